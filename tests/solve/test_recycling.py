"""What CG carries from step to step, and the tolerance that follows the noise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vmcsr
from tests import reference as ref
from tests.solve.test_nystrom import SPREAD, N, P, linear
from vmcsr.optim.state import state_from_arrays, state_to_arrays
from vmcsr.solve.solvers import cg


@pytest.fixture(autouse=True)
def modes_at_any_price(monkeypatch):
    for name in ("_SHARE_OF_AN_ITERATION", "_SHARE_WHILE_FILLING", "_SHARE_WHEN_FULL"):
        monkeypatch.setattr(cg, name, 1e9)


def data(params, seed, n=N):
    return params, ref.spins(n, P, seed), ref.energies_for(n, seed)


def explicit(samples, energies, shift, scale=0.0):
    """Return S + D and F of the model `linear`."""
    X = (samples - samples.mean(axis=0)) * SPREAD / len(samples) ** 0.5
    S = X.T @ X
    return S + np.diag(shift + scale * S.diagonal()), 2 * X.T @ (energies - energies.mean()) / len(samples) ** 0.5


@pytest.mark.parametrize(("dtype", "scale"), [(float, 0.0), pytest.param(complex, 1e-9, marks=pytest.mark.slow)])
def test_later_steps_take_far_fewer_iterations_to_the_same_direction(dtype, scale):
    params = {"w": jnp.zeros(P, dtype)}
    sr = vmcsr.NaturalGradient(linear, solver="cg", diag_scale=scale, tol=1e-8)
    state, infos = sr.init(params), []
    for seed in range(6):
        direction, state, info = sr.update(state, *data(params, seed))
        infos.append(info)
    assert {info.preconditioner for info in infos} == {"recycled"}
    assert infos[-1].iterations < infos[0].iterations / 3
    matrix, force = explicit(*data(params, 5)[1:], 1e-3, scale)
    assert ref.error(direction["w"], np.linalg.solve(matrix, force if dtype is complex else force.real)) < 1e-6
    # The modes are so nearly orthonormal that rounding changes M⁻¹ by less than 1% in any direction.
    basis, values = np.asarray(state.experience.modes.basis), np.asarray(state.experience.modes.values, float)
    errors = abs(basis @ basis.conj().T - np.diag(values > values[0]))
    roots_of_cuts = np.sqrt(values[0] / values)
    assert (errors / np.outer(roots_of_cuts, roots_of_cuts)).max() < 1e-2


def test_modes_that_the_tensor_has_lost_cost_no_accuracy_and_are_replaced():
    def turned(variables, x):
        return (x * variables["spread"]) @ variables["params"]["w"]

    params, sr = {"w": jnp.zeros(P)}, vmcsr.NaturalGradient(turned, solver="cg")
    state, counts = sr.init(params), []
    for seed, spread in enumerate([SPREAD] * 4 + [SPREAD[::-1]] * 5):
        _, state, info = sr.update(state, *data(params, seed), model_state={"spread": spread})
        assert info.converged
        counts.append(info.iterations)
    assert counts[-1] < counts[0] / 2


@pytest.mark.parametrize("preconditioner", ["auto", pytest.param("nystrom", marks=pytest.mark.slow)])
def test_the_modes_survive_a_checkpoint(preconditioner):
    params = {"w": jnp.zeros(P)}
    sr = vmcsr.NaturalGradient(linear, solver="cg", preconditioner=preconditioner)
    _, state, _ = sr.update(sr.init(params), *data(params, 0))
    assert np.any(state.experience.modes.basis)
    restored = state_from_arrays(sr.init(params), state_to_arrays(state), keep_caches=True)
    jax.tree.map(np.testing.assert_array_equal, *(sr.update(s, *data(params, 1))[:2] for s in (state, restored)))


def test_the_automatic_tolerance_leaves_an_error_far_below_the_noise():
    params, samples, energies = data({"w": jnp.zeros(P)}, 0)
    found = {}
    for tol in ("auto", 1e-5):
        sr = vmcsr.NaturalGradient(linear, solver="cg", tol=tol)
        found[tol] = sr.update(sr.init(params), params, samples, energies)
    assert found["auto"][2].converged and found["auto"][2].iterations < 0.7 * found[1e-5][2].iterations
    matrix, force = explicit(samples, energies.real, 1e-3)
    exact = np.linalg.solve(matrix, force)  # The energies are random, so this direction is nothing but noise.
    error = np.asarray(found["auto"][0]["w"]) - exact
    assert error @ matrix @ error < 0.02 * exact @ matrix @ exact


def test_weights_that_may_be_exact_get_the_usual_tolerance():
    params = {"w": jnp.zeros(P)}
    sr = vmcsr.NaturalGradient(linear, solver="cg", tol="auto")
    assert sr.update(sr.init(params), *data(params, 0), weights=np.ones(N))[2].residual <= 1e-5


def test_a_solve_without_local_energies_refuses_the_automatic_tolerance():
    params = {"w": jnp.ones(P)}
    with pytest.raises(vmcsr.InputError, match="Give tol a number"):
        vmcsr.geometric_tensor(linear, params, ref.spins(N, P), diag_shift=1e-3).solve(params, tol="auto")
