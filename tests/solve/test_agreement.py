"""Every method × mode × solver against an explicit NumPy Jacobian."""

import jax
import netket as nk
import numpy as np
import pytest

import vmcsr
from tests import reference as ref

N = 40
SAMPLES = ref.spins(N)
WEIGHTS = np.random.default_rng(4).uniform(0, 7, N)
ENERGIES = ref.energies_for(N)


def cases(names, quick):
    """Each of the `names` with each method. All but the `quick` pairs are slow."""
    pairs = [(name, method) for name in names for method in ref.METHODS]
    return [pair if pair in quick else pytest.param(*pair, marks=pytest.mark.slow) for pair in pairs]


@pytest.mark.parametrize(
    ("name", "method"),
    cases(["real_of_complex_leaves", "mixed", "holomorphic"], quick=[("mixed", "dense"), ("mixed", "factored")]),
)
def test_products_and_solves(name, method):
    case = ref.case(name)
    rows = ref.jacobian(case.apply_fun, case.params, SAMPLES, case.mode)
    bare, force = ref.tensor_and_force(rows, case.mode, ENERGIES, WEIGHTS)
    exact = ref.regularised(bare, 1e-3)
    v = ref.random_like(case.params)

    S = vmcsr.geometric_tensor(case.apply_fun, case.params, SAMPLES, weights=WEIGHTS, method=method, diag_shift=1e-3)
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


@pytest.mark.parametrize(
    ("name", "method"),
    cases(
        ["real", "not_holomorphic", "holomorphic"],
        quick=[("real", "dense"), ("real", "matrix_free"), ("holomorphic", "dense"), ("holomorphic", "factored")],
    ),
)
def test_against_netket(name, method):
    case = ref.case(name)
    state = nk.vqs.MCState(
        nk.sampler.ExactSampler(nk.hilbert.Spin(0.5, ref.SITES)),
        apply_fun=case.apply_fun,
        variables={"params": case.params},
        n_samples=N,
        sampler_seed=0,
    )
    theirs = nk.optimizer.qgt.QGTJacobianDense(state, mode=case.mode, diag_shift=1e-3)
    v = ref.random_like(case.params)
    solution, _ = theirs.solve(nk.optimizer.solver.cholesky, v)

    S = vmcsr.geometric_tensor(case.apply_fun, case.params, state.samples, method=method, diag_shift=1e-3)
    assert ref.error(S.to_dense(), theirs.to_dense()) < 1e-10
    assert ref.error(ref.flat(S @ v, S.mode), ref.flat(theirs @ v, S.mode)) < 1e-10
    for solver in ref.SOLVERS:
        x, _ = S.solve(v, solver=solver, tol=1e-12)
        assert ref.error(ref.flat(x, S.mode), ref.flat(solution, S.mode)) < 1e-7


@pytest.mark.parametrize(
    ("method", "name", "center", "chunk_size"),
    [
        ("matrix_free", "mixed", True, 7),
        ("matrix_free", "holomorphic", False, 1000),
        ("dense", "real", False, 1),
        ("factored", "complex_of_real_leaves", True, 13),
    ],
)
@pytest.mark.slow
def test_scale_chunks_and_no_centring(method, name, center, chunk_size):
    case = ref.case(name)
    rows = ref.jacobian(case.apply_fun, case.params, SAMPLES, case.mode)
    exact = ref.regularised(ref.tensor_and_force(rows, case.mode, None, WEIGHTS, center)[0], 1e-3, 0.05)
    v = ref.random_like(case.params)
    S = vmcsr.geometric_tensor(
        case.apply_fun,
        case.params,
        SAMPLES.reshape(4, 10, -1),
        weights=WEIGHTS.reshape(4, 10),
        method=method,
        center=center,
        diag_shift=1e-3,
        diag_scale=0.05,
        chunk_size=chunk_size,
    )
    assert ref.error(S.to_dense(), exact) < 1e-10
    assert ref.error(ref.flat(S @ v, S.mode), exact @ ref.flat(v, S.mode)) < 1e-10
    for solver in ref.SOLVERS:
        x, info = S.solve(v, solver=solver, tol=1e-12)
        assert info.converged and (solver == "cg" or info.iterations <= 4)
        assert ref.error(ref.flat(x, S.mode), np.linalg.solve(exact, ref.flat(v, S.mode))) < 1e-7


@pytest.mark.parametrize(
    ("name", "method", "x64"),
    [("float32", "factored", True), ("complex64", "matrix_free", True), ("complex64", "dense", False)],
)
@pytest.mark.slow
def test_single_precision_leaves_keep_their_dtype(name, method, x64):
    case = ref.case(name)
    rows = ref.jacobian(case.apply_fun, case.params, SAMPLES, case.mode)
    exact = ref.regularised(ref.tensor_and_force(rows, case.mode)[0], 1e-3)
    v = ref.random_like(case.params)
    with jax.enable_x64(x64):
        S = vmcsr.geometric_tensor(case.apply_fun, case.params, SAMPLES, method=method, diag_shift=1e-3)
        solves = [S.solve(v, solver=solver, tol=1e-12) for solver in ref.SOLVERS]
        product = S @ v
    assert ref.error(ref.flat(product, S.mode), exact @ ref.flat(v, S.mode)) < 1e-5
    for x, info in solves:
        assert {leaf.dtype.name for leaf in jax.tree.leaves([x, product])} == {name}
        assert info.converged
        assert ref.error(ref.flat(x, S.mode), np.linalg.solve(exact, ref.flat(v, S.mode))) < 1e-3


@pytest.mark.parametrize("dtype", [float, pytest.param(complex, marks=pytest.mark.slow)])
def test_factorisations_of_several_panels(dtype):
    model, samples = nk.models.RBM(alpha=2, param_dtype=dtype), ref.spins(600, sites=16)
    params = ref.random_like(jax.eval_shape(model.init, jax.random.key(0), samples)["params"], scale=0.1)
    S = vmcsr.geometric_tensor(model.apply, params, samples, diag_shift=1e-3)
    exact = ref.regularised(ref.tensor_and_force(ref.jacobian(model.apply, params, samples, S.mode), S.mode)[0], 1e-3)
    v = ref.random_like(params)
    for solver in ("minsr", "cholesky"):
        x, info = S.solve(v, solver=solver, tol=1e-10)
        assert info.iterations <= 5 and not info.fallbacks
        assert ref.error(ref.flat(x, S.mode), np.linalg.solve(exact, ref.flat(v, S.mode))) < 1e-7
