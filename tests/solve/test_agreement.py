"""Every method × mode × solver against an explicit NumPy Jacobian."""

import jax
import numpy as np
import pytest

import vmcsr
from tests import reference as ref

N = 40
SAMPLES = ref.spins(N)
WEIGHTS = np.random.default_rng(4).uniform(0, 7, N)
ENERGIES = ref.energies_for(N)


@pytest.mark.parametrize("method", ref.METHODS)
@pytest.mark.parametrize("name", ["real_of_complex_leaves", "mixed", "holomorphic"])
def test_products_and_solves(name, method):
    case = ref.case(name)
    rows = ref.jacobian(case.apply_fun, case.params, SAMPLES, case.mode)
    bare, force = ref.tensor_and_force(rows, case.mode, ENERGIES, WEIGHTS)
    exact = ref.regularised(bare, 1e-3)
    v = ref.random_like(case.params)

    S = vmcsr.geometric_tensor(
        case.apply_fun, case.params, SAMPLES, weights=WEIGHTS, method=method, diag_shift=1e-3
    )
    assert (S.method, S.mode) == (method, case.mode)
    assert ref.error(S.log_psi, case.apply_fun({"params": case.params}, SAMPLES)) < 1e-13
    assert ref.error(S.to_dense(), exact) < 1e-10
    assert ref.error(S.diagonal(), exact.diagonal()) < 1e-10
    assert ref.error(ref.flat(S @ v, S.mode), exact @ ref.flat(v, S.mode)) < 1e-10
    assert ref.error(ref.flat(S.force(ENERGIES), S.mode), force) < 1e-10
    for solver in ref.SOLVERS:
        x, info = S.solve(v, solver=solver, tol=1e-12)
        assert (info.solver, info.converged, info.fallbacks) == (solver, True, ())
        assert jax.tree.map(lambda leaf: leaf.dtype, x) == jax.tree.map(lambda leaf: leaf.dtype, case.params)
        assert ref.error(ref.flat(x, S.mode), np.linalg.solve(exact, ref.flat(v, S.mode))) < 1e-7
        # Refinement would also converge from a wrong factorisation, but slowly.
        assert solver == "cg" or S.solve(v, solver=solver, tol=1e-6)[1].iterations <= 4
