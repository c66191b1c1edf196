"""Each observable against the whole vector of a rough state."""

import numpy as np
import pytest

from tests.measure.coverage import opened
from tests.measure.explicit import Explicit, whole_vector
from tests.measure.systems import check, job_of, observe, rough_state, survey_of
from vmcsr.errors import InputError
from vmcsr.measure import survey
from vmcsr.measure.fidelity import fidelity
from vmcsr.measure.geometry import Orbits
from vmcsr.measure.jackknife import Groups, estimate
from vmcsr.parallel import SERIAL
from vmcsr.physics.lattices import Lattice

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("spin 1, twisted", marks=pytest.mark.slow),
        "ising",
        pytest.param("bosons", marks=pytest.mark.slow),
        pytest.param("spinless", marks=pytest.mark.slow),
        "tj",
    ],
)
def test_all_that_a_system_has(name):
    """tests/manual/check_observables.py has the other systems."""
    job = job_of(name)
    check(job, rough_state(job))


def test_electrons_with_a_part_of_the_products_for_each_sample(monkeypatch):
    monkeypatch.setattr(survey, "MOST_PRODUCTS", 25)
    job = job_of("hubbard", "measure.region=[0, 3, 4]")
    result = check(job, rough_state(job))
    assert list(result["renyi"]) == ["0,3-4"]
    assert result["densities"]["n_up"] == {"mean": pytest.approx(0.5), "error": 0}
    assert result["structure_factor"]["zz"]["error"][0] == 0


def test_kagome_has_its_zones_after_the_first():
    job = job_of("kagome", "system.sign_rule=auto", "ansatz.symmetry=translation", "ansatz.wave_vector=[0, 1]")
    factor = check(job, rough_state(job, own_ansatz=True))["structure_factor"]
    assert factor["k"][:5] == [[0, 0], [0, 1], [1, 0], [1, 1], [0, 2]]
    assert sorted(factor["k"]) == [[a, b] for a in range(4) for b in range(4)]
    assert factor["peak"]["mean"] == pytest.approx(max(factor["zz"]["mean"]))


def test_dimers_count_the_configurations_where_psi_is_zero(job_from):
    """A third of the configurations of four spins have no amplitude at k = π/2."""
    text = 'system = { model = "heisenberg", lattice = "chain", size = 4 }'
    job = job_from(text, "ansatz.symmetry=translation", "ansatz.wave_vector=1")
    state = rough_state(job, own_ansatz=True)
    assert np.sum(abs(whole_vector(job.hamiltonian, state)) > 1e-12) == 4
    result = check(job, state, ["dimers", "total_spin"])
    assert result["total_spin"]["spin"] == {"mean": pytest.approx(1), "error": 0}


def test_a_rare_flip_counts_in_full():
    job = job_of("ising")
    state = rough_state(job, 2048)
    state.parameters = {**state.parameters, "visible_bias": state.parameters["visible_bias"] + 3.5}
    found = observe(job, state, ["magnetisation"])["magnetisation"]
    exact = Explicit(job, whole_vector(job.hamiltonian, state)).magnetisation(found)["x"]
    assert found["z"]["mean"] == 1  # No sample has a flipped spin, and the plain estimator would give half.
    assert found["x"]["mean"] == pytest.approx(exact, rel=1e-3)


def test_the_gauge_and_the_fidelity_between_gauges():
    jobs = job_of("spin 1, twisted"), job_of("spin 1, twisted", "system.twist=0.1", "system.sign_rule=true")
    states = rough_state(jobs[0]), rough_state(jobs[1], 8192).fork()
    a, b = (whole_vector(job.hamiltonian, state) for job, state in zip(jobs, states, strict=True))
    physical = opened(jobs[0], states[0].model, states[0].variables).as_netket_state()
    np.testing.assert_allclose(whole_vector(jobs[0].hamiltonian, physical, is_physical=True), a, atol=1e-12)
    first, second = map(survey_of, jobs, states)
    found = fidelity(first, second)
    assert abs(found["mean"] - abs(np.vdot(a, b)) ** 2) < 4 * found["error"] < 0.05 < found["mean"] < 0.95
    assert fidelity(first, first) == {"mean": pytest.approx(1), "error": pytest.approx(0, abs=1e-6)}


def test_an_entropy_that_the_samples_cannot_give_is_none():
    job = job_of("spinless", "system.size=6", "system.particles=18", f"measure.region={list(range(0, 36, 2))}")
    (entropy,) = observe(job, rough_state(job, 256), ["renyi"])["renyi"].values()
    assert np.isnan(entropy["mean"])


def test_classes_of_pairs_are_the_orbits():
    group = Lattice("kagome", (2, 3), (True, False)).space_group()
    n, classes = group.shape[1], Orbits(group).of_pairs
    lowest = (group[:, :, None] * n + group[:, None]).min(axis=0)
    np.testing.assert_array_equal(classes.ravel(), np.unique(lowest, return_inverse=True)[1].ravel())


@pytest.mark.parametrize("chains", [1, 40, 300])
def test_error_bars_of_a_ratio_allow_for_autocorrelation(chains):
    random, length, scores = np.random.default_rng(0), 9600 // chains, []
    for _ in range(150):
        values = np.repeat(random.normal([2, 3], 1, (chains * length // 8, 2)), 8, axis=0)
        means = Groups(range(len(values)), chains, length, SERIAL).mean(values.__getitem__)
        found = estimate(means[:, 0] / means[:, 1])
        scores.append((found["mean"] - 2 / 3) / found["error"])
    assert 0.85 < np.std(scores) < 1.2


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("ising", "measure.observables=densities", "densities needs bosons or fermions. This system has magnetisation"),
        ("bosons", "measure.observables=dimers", "dimers needs spins"),
        ("spinless", "measure.observables=pairing", "pairing needs fermions with spin"),
        ("ising", "measure.region=[0, 7]", "not all, of the sites 0 to 6"),
        ("tj", "measure.region=[0, 1, 2, 3, 4, 5]", "not all, of the sites 0 to 5"),
    ],
)
def test_what_does_not_apply_is_refused_with_the_job(name, override, message):
    with pytest.raises(InputError, match=message):
        job_of(name, override)
