import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vmcsr
from tests import reference as ref
from vmcsr.optim.state import state_from_arrays, state_to_arrays
from vmcsr.solve.experience import Experience
from vmcsr.solve.nystrom import sketch
from vmcsr.solve.tensor import system_of

P, N = 200, 2000
SPREAD = np.geomspace(3, 1e-3, P)


def linear(variables, x):
    """S is close to diag(SPREAD²)."""
    return (x * SPREAD) @ variables["params"]["w"]


@pytest.mark.parametrize(("dtype", "scale"), [(float, 0.0), pytest.param(complex, 1e-9, marks=pytest.mark.slow)])
def test_it_finds_the_largest_eigenvalues_and_cuts_the_iterations(dtype, scale):
    params = {"w": jnp.zeros(P, dtype)}
    S = vmcsr.geometric_tensor(linear, params, ref.spins(N, P), diag_shift=1e-3, diag_scale=scale)
    exact, b = np.asarray(S.to_dense()), ref.random_like(params)
    _, plain = S.solve(b, solver="cg", tol=1e-9)
    x, info = S.solve(b, preconditioner="nystrom", tol=1e-9)
    assert (info.solver, info.preconditioner, info.converged) == ("cg", "nystrom", True)
    assert info.iterations < plain.iterations / 5
    assert ref.error(x["w"], np.linalg.solve(exact, b["w"])) < 1e-7
    if not scale:
        values = sketch(system_of(S), 0, rank=P // 2).values
        np.testing.assert_allclose(values[-20:], np.linalg.eigvalsh(exact)[-20:] - 1e-3, rtol=0.02)


def test_a_sketch_serves_later_steps_and_survives_a_checkpoint():
    params, sr = {"w": jnp.zeros(P)}, vmcsr.NaturalGradient(linear, preconditioner="nystrom")
    data = [(params, ref.spins(N, P, seed), ref.energies_for(N, seed)) for seed in range(2)]
    _, state, _ = sr.update(sr.init(params), *data[0])
    assert state.experience.sketch is not None
    restored = state_from_arrays(sr.init(params), state_to_arrays(state), keep_caches=True)
    jax.tree.map(np.testing.assert_array_equal, *(sr.update(s, *data[1])[:2] for s in (state, restored)))


def test_a_sketch_is_kept_while_it_helps_and_left_out_if_it_never_paid():
    def after(*iterations):
        experience, costs = Experience(sketch="kept"), (100, 1, 300)
        for count in iterations:
            experience = experience.after_sketched_cg(count, *costs)
        return experience.sketch, experience.skip_sketch > 0

    assert after(100, 110, 110, 110) == ("kept", False)
    assert after(100, 110, 150, 160) == (None, False)
    assert after(290, 310) == (None, True)
