"""The loop in real time on an Ising ring, against explicit formulas and the matrix exponential. It needs no NetKet."""

import dataclasses
import functools

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg

from vmcsr import vmc
from vmcsr.evolution.loop import TimeLoop
from vmcsr.evolution.points import draw_points
from vmcsr.evolution.state import Evolution, TimeState, restored
from vmcsr.evolution.stratified import StratifiedDraws
from vmcsr.evolution.velocity import EquationOfMotion
from vmcsr.storage.checkpoints import read_checkpoint
from vmcsr.vmc.loop import Pauses

SITES = 10
SPACE = vmc.Sites(SITES)
STATES = SPACE.all_states()
SHIFTS = (np.arange(SITES)[:, None] + np.arange(SITES)) % SITES
X, Z = np.array([[0, 1], [1, 0]]), np.diag([1, -1])
SAMPLED, SUMMED = 512, len(STATES)


def rbm(variables, spins):
    return jnp.log(jnp.cosh(spins[..., SHIFTS] @ variables["params"]["filters"])).sum(axis=(-1, -2))


def real_jastrow(variables, spins):
    """Real parameters, of which one half sets |ψ| and the other its phase."""
    pairs = (spins[..., SHIFTS[:, 1:4]] * spins[..., None]).sum(axis=-2)
    return pairs @ variables["params"]["sizes"] + 1j * pairs @ variables["params"]["phases"]


def first_variables(model):
    random = np.random.default_rng(0)
    if model is real_jastrow:
        return jax.device_put({"params": {"sizes": np.array([0.15, 0.02, 0.0]), "phases": np.array([0.03, 0.0, 0.0])}})
    filters = 0.02 * random.normal(size=(SITES, 3, 2)) @ [1, 1j]
    filters[:2, 0] += 0.35
    filters[[0, 2], 1] += 0.15
    return jax.device_put({"params": {"filters": filters}})


@functools.cache
def operator(field):
    bonds = [(-np.kron(Z, Z), (site, (site + 1) % SITES)) for site in range(SITES)]
    return vmc.sum_of_terms(SPACE, bonds + [(-field * X, (site,)) for site in range(SITES)])


COUPLING = -np.diag((STATES * np.roll(STATES, 1, axis=1)).sum(axis=1)).astype(float)
FLIPS = (STATES.astype(float) @ STATES.T == SITES - 2).astype(float)


def matrix(field):
    return COUPLING - field * FLIPS


@functools.cache
def problem_of(model, n_samples):
    return vmc.Problem(
        vmc.wave_function_of(model, SPACE), None, vmc.Sampling(n_samples, precision="full", unique=False)
    )


def start(model=rbm, n_samples=SUMMED, field_at=lambda time: 2.0):
    evolution = Evolution(problem_of(model, n_samples), lambda time: operator(field_at(time)), SITES)
    chains = vmc.MetropolisChains.start(vmc.flips(SPACE), SPACE, n_chains=32)
    return evolution, TimeState(first_variables(model), chains)


def vector(model, variables):
    psi = np.exp(np.asarray(model(variables, STATES)))
    return psi / np.linalg.norm(psi)


def evolve(evolution, state, times, model=rbm, pauses=None):
    def measure(state):
        psi = vector(model, state.variables)
        return {"x": float(np.vdot(psi, FLIPS @ psi).real / SITES)}

    return TimeLoop(evolution, measure, pauses or Pauses()).run(state, times)


def exact_states(psi, times):
    levels, vectors = scipy.linalg.eigh(matrix(2.0))
    return [vectors @ (np.exp(-1j * levels * time) * (vectors.T @ psi)) for time in times]


def x_of(states):
    return np.array([np.vdot(psi, FLIPS @ psi).real / SITES for psi in states])


@pytest.mark.parametrize("model", [rbm, real_jastrow])
def test_the_velocity_is_the_least_squares_fit_of_the_exact_one(model):
    evolution, state = start(model)
    problem = evolution.problem_at(0.0)
    found = EquationOfMotion(problem).velocity(problem, state.variables, draw_points(problem, state)[0])

    psi = vector(model, state.variables)
    wanted = -1j * matrix(2.0) @ psi
    wanted -= psi * np.vdot(psi, wanted)
    flat, unflatten = jax.flatten_util.ravel_pytree(state.variables["params"])
    steps = 1e-6 * np.eye(len(flat))
    ahead, behind = (
        [np.asarray(model({"params": unflatten(flat + sign * step)}, STATES)) for step in steps] for sign in (1, -1)
    )
    tangents = psi[:, None] * (np.array(ahead) - behind).T / 2e-6
    tangents -= np.outer(psi, psi.conj() @ tangents)
    tensor, force = tangents.conj().T @ tangents, tangents.conj().T @ wanted
    if model is real_jastrow:
        tensor, force = tensor.real, force.real
    velocity = np.linalg.solve(tensor + found.shift * np.eye(len(flat)), force)

    own = jax.flatten_util.ravel_pytree(found.of_parameters)[0]
    np.testing.assert_allclose(tangents @ own, tangents @ velocity, atol=1e-5)
    assert found.error_rate == pytest.approx(np.linalg.norm(tangents @ velocity - wanted), rel=1e-3)
    assert found.spread == pytest.approx(np.linalg.norm(wanted))
    assert found.energy == pytest.approx(np.vdot(psi, matrix(2.0) @ psi).real)


@pytest.mark.parametrize(("n_samples", "most"), [(SUMMED, 1e-3), (SAMPLED, 5e-3)])
def test_the_state_follows_the_exact_one_within_its_integrated_error(n_samples, most):
    (evolution, state), times = start(n_samples=n_samples), [0.0, 0.15, 0.3]
    last = evolve(evolution, state, times)
    exact = exact_states(vector(rbm, state.variables), times)
    assert [each["time"] for each in last.measured] == times and last.trusted_until == 0.3
    assert np.ptp(x_of(exact)) > 0.03
    np.testing.assert_allclose([each["x"] for each in last.measured], x_of(exact), atol=most)
    infidelity = 1 - abs(np.vdot(exact[-1], vector(rbm, last.variables))) ** 2
    assert infidelity < last.infidelity < 100 * infidelity


def test_a_hamiltonian_that_changes_in_time_is_followed():
    evolution, state = start(field_at=lambda time: 1 + 10 * time)
    psi = vector(rbm, state.variables)
    for middle in np.arange(0.0005, 0.2, 0.001):
        psi = scipy.sparse.linalg.expm_multiply(-0.001j * scipy.sparse.csr_array(matrix(1 + 10 * middle)), psi)
    assert abs(np.vdot(psi, vector(rbm, evolve(evolution, state, [0.2]).variables))) ** 2 > 1 - 1e-4


def test_an_ansatz_that_is_too_small_is_distrusted_before_it_is_wrong():
    (evolution, state), times = start(real_jastrow), np.linspace(0, 2.5, 26).tolist()
    last = evolve(evolution, state, times, real_jastrow)
    errors = abs(
        [each["x"] for each in last.measured] - x_of(exact_states(vector(real_jastrow, state.variables), times))
    )
    assert errors.max() > 0.01 and 0 < last.trusted_until < times[np.argmax(errors > 0.01)]


def test_a_stopped_evolution_goes_on_exactly(tmp_path):
    (evolution, state), times = start(n_samples=SAMPLED), [0.0, 0.05, 0.1]
    whole, asked = evolve(evolution, state, times), iter(range(100))
    stopped = evolve(evolution, state, times, pauses=Pauses(tmp_path, stop=lambda: next(asked) == whole.step - 1))
    assert stopped.step == whole.step - 1 and len(stopped.measured) == 2
    resumed = evolve(evolution, restored(evolution.problem, state, read_checkpoint(tmp_path)), times)
    assert (resumed.log, resumed.measured) == (whole.log, whole.measured)
    np.testing.assert_array_equal(resumed.variables["params"]["filters"], whole.variables["params"]["filters"])


def test_the_weighted_points_stand_for_the_state_and_the_held_out_ones_are_others():
    evolution, state = start(n_samples=SAMPLED)
    problem, psi, means = evolution.problem_at(0.0), vector(rbm, state.variables), []
    state = dataclasses.replace(state, power=1.2)
    for _ in range(40):
        points, chains = draw_points(problem, state)
        state = dataclasses.replace(state, chains=chains, log=(*state.log, None))
        weights = np.exp(2 * np.asarray(rbm(state.variables, points.x)).real - points.log_densities)
        means.append(np.average(points.energies.real, weights=weights * points.fitted))
        assert not np.any(points.fitted * points.checked) and points.checked.sum() == SAMPLED // 5
    exact = np.vdot(psi, matrix(2.0) @ psi).real
    assert np.mean(means[5:]) == pytest.approx(exact, abs=4 * np.std(means[5:]) / 35**0.5)


def test_parameters_that_are_not_finite_end_the_evolution_with_what_was_measured():
    evolution, state = start()
    broken = dataclasses.replace(state, variables=jax.tree.map(lambda leaf: np.nan * leaf, state.variables))
    last = TimeLoop(evolution, lambda _: {}, Pauses()).run(broken, [0.0, 0.1])
    assert last.has_broken_down and last.time == 0 and len(last.measured) == 1


def test_stratified_draws_have_each_configuration_as_often_as_it_is_expected():
    evolution, state = start()
    evaluator = evolution.problem.evaluator(state.variables, state.chains.dtype)
    samples, _ = StratifiedDraws.in_place_of(state.chains).draw(evaluator, 2.0, 256, 0)
    counts = (samples.reshape(-1, SITES).astype(float) @ STATES.T == SITES).sum(axis=0)
    np.testing.assert_allclose(counts, 32 * 256 * abs(vector(rbm, state.variables)) ** 2, atol=1)
