"""Green-function Monte Carlo, against diagonalisations."""

import shutil

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.exact import ising_ring
from tests.jobs.running import read_result
from tests.jobs.running import vmcsr as command
from tests.launching import ROOT
from tests.measure.explicit import Explicit, assert_agrees
from tests.measure.walking import fixed_node_energy, matrix_and_vector, state_of, walk
from vmcsr.backend.device import Device
from vmcsr.cli import main
from vmcsr.errors import InputError
from vmcsr.jobs.stopping import Stopped, StopRequest
from vmcsr.measure.gfmc import pilot
from vmcsr.measure.gfmc.energy import energy_from, first_settled
from vmcsr.measure.gfmc.fitting import Features
from vmcsr.measure.gfmc.hops import Guide
from vmcsr.measure.gfmc.population import Walkers
from vmcsr.parallel import SERIAL
from vmcsr.sampling.elements import with_distinct_moves
from vmcsr.sampling.terms import tabulate_terms
from vmcsr.storage.doubts import doubts_about_measurement

RBM = 'kind = "rbm", alpha = 1'
RING = 'model = "heisenberg", lattice = "chain", size = 8'
ISING = 'model = "ising", lattice = "chain", size = 8, periodic = false, h = 1'
BOSONS = 'model = "bose_hubbard", lattice = "chain", size = 5, particles = 5, U = 4'
ELECTRONS = 'model = "hubbard", lattice = "chain", size = 6, U = 4, n_up = 3, n_down = 3'


def assert_near(entry, expected, most_error):
    assert abs(entry["energy"] - expected) < 4 * entry["energy_error"] < 4 * most_error


@pytest.mark.parametrize(
    ("system", "ansatz"),
    [
        (ISING, RBM),
        pytest.param(BOSONS, RBM, marks=pytest.mark.slow),
        pytest.param(ELECTRONS, 'kind = "pair", alpha = 0', marks=pytest.mark.slow),
        pytest.param(RING, 'kind = "pair", alpha = 0, start = "random"', marks=pytest.mark.slow),
    ],
    ids=["spins", "bosons", "electrons", "false nodes"],
)
def test_without_signs_it_is_exact(system, ansatz, tmp_path):
    state = state_of(system, ansatz)
    entry = walk(state, tmp_path)
    assert_near(entry, np.linalg.eigvalsh(matrix_and_vector(state)[0])[0], 0.02)
    assert entry["fixed_node"] is False and entry["guide"] == "jastrow"


def test_a_positive_state_may_be_the_guide_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(pilot, "_GAIN_OF_A_CHEAPER_GUIDE", np.inf)
    state = state_of(ISING, RBM, roughness=0.03)
    entry = walk(state, tmp_path)
    assert_near(entry, np.linalg.eigvalsh(matrix_and_vector(state)[0])[0], 0.1)
    assert entry["fixed_node"] is False and entry["guide"] == "state"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "ansatz"),
    [
        (f"{RING}, J2 = 0.6", RBM + ', dtype = "float64"'),
        (f"{RING}, J2 = 0.6", RBM + ', dtype = "complex128"'),
        ('model = "hubbard", lattice = "square", size = [3, 2], U = 8, n_up = 2, n_down = 2', 'kind = "bond_backflow"'),
        (RING.replace("8", "7") + ", J = -1, total_sz = 1.5", RBM + ', symmetry = "translation", wave_vector = 1'),
    ],
    ids=["positive", "complex", "fermions", "another sector"],
)
def test_with_signs_it_gives_the_fixed_node_energy(system, ansatz, tmp_path):
    state = state_of(system, ansatz, roughness=0.05)
    matrix, psi = matrix_and_vector(state)
    entry, expected = walk(state, tmp_path), fixed_node_energy(matrix, psi)
    assert_near(entry, expected, 0.03 * abs(expected))
    assert entry["fixed_node"] is True
    assert np.linalg.eigvalsh(matrix)[0] + 0.03 < expected < np.vdot(psi, matrix @ psi).real + 1e-9


@pytest.mark.parametrize(
    ("system", "names"),
    [
        (ISING, ["magnetisation", "correlations", "structure_factor"]),
        pytest.param(BOSONS, ["densities"], marks=pytest.mark.slow),
    ],
)
def test_forward_walking_gives_the_ground_states_observables_under_a_poor_guide(system, names, tmp_path, monkeypatch):
    monkeypatch.setattr(pilot, "_GAIN_OF_A_CHEAPER_GUIDE", np.inf)
    state = state_of(system, RBM, f"measure.observables={','.join(names)}", "measure.gfmc=0.04")
    entry, hilbert = walk(state, tmp_path), state.setup.operator.hilbert
    ground = np.zeros(hilbert.shape)
    ground[*np.asarray(hilbert.states_to_local_indices(hilbert.all_states())).T] = np.linalg.eigh(
        matrix_and_vector(state)[0]
    )[1][:, 0]
    assert_agrees(Explicit(state.setup.stage, ground).compare(entry, names), most_error=0.3)


@pytest.mark.parametrize("system", [BOSONS, ELECTRONS, f"{RING}, J = -1, spin = 1, hx = -1".replace("8", "4")])
def test_the_kernel_walks_the_paths_of_numpy(system, kernels_on):
    setup = state_of(system, 'kind = "pair"' if "n_up" in system else RBM).setup
    features, x = Features(setup.stage.hamiltonian), setup.space.probes()
    jastrow = features.jastrow(0.1 * np.random.default_rng(0).normal(size=features.changes(x, x[::-1]).shape[1]))
    in_kernel = jastrow.guide(setup.problem.elements, Device.here())
    in_numpy = Guide(in_kernel.operator, jastrow.ratios, 8, Device.here())
    found, expected = (guide.walk(x, 3, np.arange(len(x)), 1.0, -2.0) for guide in (in_kernel, in_numpy))
    assert type(in_kernel) is not Guide and found.evaluations == expected.evaluations > 4 * len(x)
    np.testing.assert_equal(found.x, expected.x)
    np.testing.assert_allclose(found.log_weights, expected.log_weights, atol=1e-10)


def test_the_error_bar_includes_the_bias_of_too_few_walkers(kernels_on):
    """A constant guide is a poor one for 32 spins, and raises the energy by many statistical error bars."""
    setup = state_of('model = "ising", lattice = "chain", size = 32, h = 1', RBM).setup
    features, x = Features(setup.stage.hamiltonian), setup.space.probes()
    constant = features.jastrow(np.zeros(features.changes(x, x[::-1]).shape[1]))
    guide, flown = constant.guide(setup.problem.elements, Device.here()), pilot.Pilot(True, constant, 0, 6, 32, None)
    walkers = Walkers.start(flown, pilot.Design(32, 0.08, 9, 2, 1.0), x, seed=0)
    for _ in range(6000):
        walkers.advance(guide, SERIAL)
    energy = energy_from(np.array(walkers.growths), 0.08, 9)
    assert 4 * energy.statistical_error < energy.mean - ising_ring(32, 1) < 2 * energy.error
    entry = energy._asdict() | {"energy": energy.mean, "walkers": 32}
    assert [doubt["code"] for doubt in doubts_about_measurement({"gfmc": entry})] == ["gfmc_bias"]


def test_two_noisy_populations_that_agree_by_chance_do_not_rule_out_a_bias():
    main, noise = np.random.default_rng(0).normal(0, [[0.3], [1]], (2, 4000))
    first = first_settled(len(main), sweep=9)
    small = main + noise - noise[first:].mean()
    energy = energy_from(np.column_stack([main, small]), interval=1, sweep=9)
    fluctuation, error_of_the_difference = 0.3 * np.sqrt(2 * 9), 1 / np.sqrt(len(main) - first)
    assert energy.population_bias == pytest.approx(0.8 * fluctuation * error_of_the_difference, rel=0.4)


def test_terms_that_cancel_are_no_hops():
    xx, yy = np.fliplr(np.eye(4)), np.fliplr(np.diag([-1.0, 1, 1, -1]))
    space = state_of(ISING, RBM).setup.space
    operator = tabulate_terms([-xx, -yy], [[0, 1]] * 2, 0, local_states=space.local_states, dtype=np.dtype(float))
    x = space.probes()
    moves = with_distinct_moves(operator, space).connect(x)
    np.testing.assert_equal(moves.rows, np.flatnonzero(x[:, 0] != x[:, 1]))
    np.testing.assert_equal(moves.elements, -2)


class StopAfter(StopRequest):
    """Asks for a stop once it has been asked so many times."""

    def __init__(self, times):
        super().__init__()
        self.times = times

    def reason(self, *, progressed):
        self.times -= 1
        return "SIGTERM" if self.times < 0 else None


def test_a_walk_that_stops_or_is_extended_ends_like_one_that_never_did(tmp_path):
    state = state_of(ISING, RBM, "measure.observables=correlations")
    whole = walk(state, tmp_path / "whole")
    with pytest.raises(Stopped, match="SIGTERM") as stopped:
        walk(state, tmp_path / "cut", StopAfter(50))
    assert stopped.value.beyond_steps.startswith("50 of ")
    assert walk(state, tmp_path / "cut") == whole

    keys = state.setup.stage.measure
    longer = walk(state, tmp_path / "cut", keys=replace(keys, gfmc=0.03))
    assert longer["walkers"] == whole["walkers"] and longer["imaginary_time"] > 1.4 * whole["imaginary_time"]
    assert walk(state, tmp_path / "cut", StopAfter(0)) == longer
    with pytest.raises(Stopped) as stopped:  # The checkpoint is of another state.
        walk(state_of(ISING, RBM, roughness=0.01), tmp_path / "cut", StopAfter(0))
    assert stopped.value.beyond_steps.startswith("0 of ")


@pytest.mark.slow
def test_the_command_stops_on_two_ranks_and_goes_on_on_one(tmp_path):
    stored = ROOT / "tests" / "jobs" / "format1"
    alone, shared = (shutil.copytree(stored, tmp_path / name) for name in ("alone", "shared"))
    keys = ["--set", "measure.gfmc=0.02", "measure.observables=correlations"]
    assert "generations of GFMC" in command(2, "measure", shared, "--max-time", "0.1", *keys, status=75).stdout
    assert "gfmc" not in read_result(shared)
    assert main(["measure", str(shared), *keys]) == main(["measure", str(alone), *keys]) == 0
    first, second = (read_result(folder) for folder in (alone, shared))
    assert first["gfmc"]["energy"] == pytest.approx(second["gfmc"]["energy"], rel=1e-9)
    assert_near(first["gfmc"], -14.604374, 0.01)  # a Heisenberg ring of 8

    assert main(["run", str(alone / "job.toml"), "--out", str(alone), "--no-progress"]) == 0
    assert read_result(alone)["gfmc"] == first["gfmc"]


@pytest.mark.slow
def test_a_job_goes_on_from_within_its_walk(run, tmp_path):
    keys = "optimizer.steps=0", "measure.gfmc=0.02", "measure.exact=true"
    stopped = run(*keys, max_time=1e-3)
    assert stopped.result is None and stopped.beyond_steps.startswith("1 of ")
    result = run(*keys).result
    assert_near(result["gfmc"], result["exact_energy"], 0.01)
    assert result["measured"]["gfmc"] > result["gfmc"]["walkers"]


@pytest.mark.parametrize(
    ("key", "cause"),
    [("optimizer.orthogonal_to=other", "would lead back"), ("measure.gfmc=-1", "number of core-minutes")],
)
def test_refusals(key, cause):
    with pytest.raises(InputError, match=cause):
        state_of(RING, RBM, key)
