"""The dynamical structure factor of exact ground states, against the Lehmann sum over all eigenstates."""

import vmcsr.netket  # noqa: F401  # isort: skip

import functools

import numpy as np
import pytest

from benchmarks.exact_spectra import bethe_edge, exact_lines, l1_errors
from vmcsr.errors import InputError
from vmcsr.jobs.build import set_up
from vmcsr.jobs.opening import Opened
from vmcsr.jobs.request import parse
from vmcsr.jobs.resolve import resolve
from vmcsr.jobs.spectrum import design_of_spectrum
from vmcsr.measure.spectrum.amplitudes import Amplitudes
from vmcsr.measure.spectrum.basis import Basis, Reach
from vmcsr.measure.spectrum.design import Design
from vmcsr.measure.spectrum.entry import dynamical_structure_factor
from vmcsr.measure.spectrum.factors import probes_of
from vmcsr.measure.spectrum.overlaps import Overlaps, Sums
from vmcsr.measure.spectrum.waves import Waves
from vmcsr.measure.spins import structure_factor
from vmcsr.measure.survey import Survey
from vmcsr.parallel import SERIAL
from vmcsr.storage.doubts import doubts_about_measurement

SYSTEMS = {
    "ring": 'model = "heisenberg", lattice = "chain", size = 10, J2 = 0.3, units = "spin"',
    "honeycomb": 'model = "heisenberg", lattice = "honeycomb", size = 2, periodic = [true, false], units = "spin"',
    "spin 1, twisted": 'model = "heisenberg", lattice = "chain", size = 5, spin = 1, twist = 0.2, units = "spin"',
    "ising": 'model = "ising", lattice = "chain", size = 6, h = 1.5, hz = 0.3, units = "spin"',
    "bosons": 'model = "bose_hubbard", lattice = "chain", size = 5, U = 3, particles = 4, twist = 0.3',
    "spinless": 'model = "tv", lattice = "square", size = 3, V = 1, particles = 5',
    "hubbard": 'model = "hubbard", lattice = "chain", size = 6, U = 4, n_up = 3, n_down = 3',
    "tj": 'model = "tj", lattice = "chain", size = 5, periodic = false, J = 1, n_up = 2, n_down = 1',
}
QUICK = ("ring", "bosons")
WHOLE = Reach(9, 9, 9)


def stage_of(system, *overrides):
    return resolve(parse(f"system = {{ {system} }}", overrides=overrides)).stages[-1]


@functools.cache
def survey_of(name, *ansatz):
    """By default the state is a table of the exact amplitudes."""
    stage = stage_of(SYSTEMS[name], *(ansatz or ["ansatz.kind=table"]))
    setup = set_up(stage, SERIAL)
    walk = Opened(setup, setup.fresh_variables, setup.fresh_chains()).walk(8192)
    return Survey(stage.hamiltonian, stage.sector.symmetries(), walk.draw())


def spectrum_of(survey, samples=None, reach=WHOLE):
    design = Design(dict.fromkeys(probes_of(survey.hamiltonian), reach), samples, is_listed=True)
    return dynamical_structure_factor(survey, design, 0.2)


def lehmann(hamiltonian, probe, q):
    """Return the poles and the weights at each of the wave vectors `q`, from NetKet's dense matrix."""
    levels, states = np.linalg.eigh(hamiltonian.operator(physical=True).to_dense())
    x, n = np.asarray(hamiltonian.hilbert().all_states(), float), hamiltonian.n_sites
    down, up = x[:, :n], x[:, -n:]
    values = {
        "zz": hamiltonian.spin_unit * (x if x.shape[1] == n else up - down),
        "nn": x if x.shape[1] == n else up + down,
    }
    phases = np.exp(1j * hamiltonian.lattice.positions() @ hamiltonian.lattice.basis @ np.transpose(q)) / n**0.5
    weights = abs(states[:, 1:].conj().T @ (values[probe] @ phases * states[:, :1])) ** 2
    return [(levels[1:] - levels[0], each) for each in weights.T]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in SYSTEMS]
)
def test_the_poles_and_the_sum_rules_are_those_of_all_eigenstates(name):
    survey = survey_of(name)
    found = spectrum_of(survey)
    for probe in probes_of(survey.hamiltonian):
        entry, exact = found[probe], lehmann(survey.hamiltonian, probe, found["q"])
        norms, moments = np.transpose([(weights.sum(), poles @ weights) for poles, weights in exact])
        rules = {name: np.array(each["mean"]) for name, each in entry["sum_rules"].items()}
        np.testing.assert_allclose(rules["static_of_poles"], norms, atol=1e-6)
        np.testing.assert_allclose(rules["first_moment_of_poles"], moments, rtol=2e-3, atol=1e-6)
        assert rules["first_moment"].sum() == pytest.approx(moments.sum())
        assert l1_errors(entry, exact, 0.2).max() < 0.06
    assert doubts_about_measurement({"dynamical_structure_factor": found}) == []


def test_the_weights_add_up_to_the_static_structure_factor():
    survey = survey_of("ring")
    weights = spectrum_of(survey)["zz"]["weights"]
    np.testing.assert_allclose(list(map(sum, weights)), structure_factor(survey)["zz_connected"]["mean"], atol=1e-12)


def test_the_probe_alone_gives_the_single_mode_approximation():
    survey = survey_of("ring")
    found = spectrum_of(survey, reach=Reach(0, 0, 0))
    exact = [poles @ weights / weights.sum() for poles, weights in lehmann(survey.hamiltonian, "zz", found["q"])[1:]]
    np.testing.assert_allclose(np.ravel(found["zz"]["poles"][1:]), exact)


def test_samples_give_the_spectrum_of_the_exact_sum_within_their_band():
    survey, reach = survey_of("ring"), Reach(1, 1, 1)
    exact, sampled = (spectrum_of(survey, samples, reach)["zz"] for samples in (None, 2048))
    for name in ("first_moment", "static_of_poles"):
        mean, error = (np.array(sampled["sum_rules"][name][key][1:]) for key in ("mean", "error"))
        assert np.all(abs(mean - exact["sum_rules"][name]["mean"][1:]) < 5 * error) and np.all(error < 0.1 * mean)
    edge, error = (np.array(sampled["lower_edge"][key][1:]) for key in ("mean", "error"))
    assert 0.3 < np.sqrt(np.mean(((edge - exact["lower_edge"]["mean"][1:]) / error) ** 2)) < 3
    band = sampled["broadened"]
    assert np.all(np.array(band["error"][1:]) > 0) and np.sum(band["error"]) < 0.1 * np.sum(band["mean"])


@pytest.mark.slow
def test_fast_ratios_give_the_sums_of_listed_amplitudes_on_a_state_with_nodes():
    survey = survey_of(
        "ring", "ansatz.kind=pair", "ansatz.symmetry=full", "ansatz.wave_vector=0", "ansatz.spin_flip=-1"
    )
    x = survey.space.all_states().astype(survey.evaluator.dtype)
    sizes = survey.log_psi(x).real
    assert np.any(~(sizes > np.nanmax(sizes) - 25))
    waves = Waves(survey.hamiltonian.lattice, survey.symmetries)
    basis, found = Basis(survey.hamiltonian, "zz", waves.translations, Reach(2, 2, 1)), []
    for is_listed in (True, False):
        sums = Sums.zeros(basis, waves)
        overlaps = Overlaps(survey, basis, waves, Amplitudes(survey.evaluator, survey.space, is_listed=is_listed))
        overlaps.add(sums, x, None, 0.0)
        found.append(sums.matrices / sums.matrices[0, 0, 0, 0])
    np.testing.assert_allclose(*found, atol=1e-8)
    # This state is far from the ground state, which the f-sum rule shows.
    (doubt,) = doubts_about_measurement({"dynamical_structure_factor": spectrum_of(survey, reach=Reach(1, 1, 1))})
    assert doubt["code"] == "sum_rule"


def test_the_basis_grows_with_the_budget_and_keeps_within_it():
    ring = 'model = "heisenberg", lattice = "chain", size = 40'
    stages = [stage_of(ring, f"measure.spectrum_minutes={minutes}") for minutes in (0.3, 2, 12)]
    designs = [design_of_spectrum(stage, stage.measure) for stage in stages]
    assert designs[0].states < designs[1].states < designs[2].states
    assert all(
        design.seconds <= 60 * stage.measure.spectrum_minutes for design, stage in zip(designs, stages, strict=True)
    )


def test_a_spectrum_needs_a_lattice_and_a_ground_state(job_from):
    wanted = "measure.observables=dynamical_structure_factor"
    with pytest.raises(InputError, match=r"dynamical_structure_factor needs system\.lattice"):
        job_from('system = { model = "heisenberg", bonds = "bonds.txt" }', wanted, files={"bonds.txt": "0 1\n1 2\n"})
    with pytest.raises(InputError, match="is that of a ground state"):
        stage_of(SYSTEMS["ring"], wanted, "optimizer.orthogonal_to=other")


def test_the_references_of_the_benchmarks_agree_with_all_eigenstates():
    hamiltonian = stage_of(
        'model = "heisenberg", lattice = "chain", size = 8, units = "spin"', "ansatz.kind=rbm"
    ).hamiltonian
    q = np.pi * np.arange(1, 5)[:, None] / 4
    exact = lehmann(hamiltonian, "zz", q)
    np.testing.assert_allclose(bethe_edge(8), [poles[weights > 1e-6][0] for poles, weights in exact])
    by_lanczos = dict(zip(("poles", "weights"), zip(*exact_lines(hamiltonian, "zz", q), strict=True), strict=True))
    assert l1_errors(by_lanczos, exact, 0.2).max() < 1e-6
