import jax.numpy as jnp
import numpy as np
import pytest

import vmcsr
from tests import reference as ref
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
