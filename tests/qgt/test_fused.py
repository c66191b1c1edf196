"""The CPU kernel for products with X against the JAX code that it stands in for."""

import flax.linen as nn
import jax
import netket as nk
import numpy as np
import pytest

import vmcsr
from tests import reference as ref
from vmcsr.solve.tensor import system_of

pytestmark = pytest.mark.usefixtures("kernels_on")


class TwoOutputs(nn.Module):
    @nn.compact
    def __call__(self, x):
        for width in (50, 17):
            x = nn.tanh(nn.Dense(width, param_dtype=float)(x))
        out = nn.Dense(2, param_dtype=float)(x)
        return out[..., 0] + 1j * out[..., 1]


class Shared(nn.Module):
    @nn.compact
    def __call__(self, x):
        h = nn.tanh(nn.Dense(37, param_dtype=float)(x[:, :21].reshape(-1, 3, 7)))
        return nn.tanh(nn.Dense(29, param_dtype=float)(h)).sum(axis=(1, 2))


@pytest.mark.parametrize(
    ("model", "mode", "method", "low"),
    [
        pytest.param(nk.models.RBM(alpha=2), "real", "factored", 0, marks=pytest.mark.slow),
        pytest.param(nk.models.RBM(param_dtype=complex), "holomorphic", "factored", -1, marks=pytest.mark.slow),
        pytest.param(nk.models.RBM(param_dtype=complex), "holomorphic", "dense", -1, marks=pytest.mark.slow),
        pytest.param(Shared(), "real", "matrix_free", -1, marks=pytest.mark.slow),
        (TwoOutputs(), "complex", "factored", -1),
    ],
)
def test_the_kernel_equals_jax_and_cg_reaches_double_precision_with_it(model, mode, method, low):
    n = 4001  # no multiple of a tile
    samples, weights = np.maximum(ref.spins(n, sites=23), low), np.random.default_rng(0).uniform(size=n)
    params = ref.random_like(jax.eval_shape(model.init, jax.random.key(0), samples)["params"], scale=0.1)
    S = vmcsr.geometric_tensor(model.apply, params, samples, weights=weights, diag_shift=1e-3, method=method)
    jacobian, v = system_of(S).jacobian, S.layout.flatten(ref.random_like(params))
    assert S.mode == mode and jacobian.kernel_threads

    @jax.jit
    def products(X):
        u = v.astype(X.mean.dtype)
        return X.normal_times(u), X.adjoint_times(X.times(u))

    expected, _ = products(jacobian.in_plain_jax())
    single = jacobian.in_single_precision()
    assert any(getattr(block, "bits", None) for block in single.blocks) == (method == "factored")
    for X, tolerance in ((jacobian, 1e-12), (single, 1e-5)):
        first, *again = (products(X.replace(kernel_threads=3)) for _ in range(20))
        assert max(ref.error(product, expected) for product in first) < tolerance
        np.testing.assert_array_equal(again, [first] * 19)  # whichever threads have taken the shares

    b = S.force(ref.energies_for(n))
    x, info = S.solve(b, solver="cg", tol=1e-11)
    assert info.converged and ref.error(ref.flat(S @ x, mode), ref.flat(b, mode)) < 1.01e-11


def test_a_caller_can_transpose_the_product():
    model, samples = nk.models.RBM(alpha=2), ref.spins(4001, sites=23)
    params = ref.random_like(jax.eval_shape(model.init, jax.random.key(0), samples)["params"], scale=0.1)
    S = vmcsr.geometric_tensor(model.apply, params, samples)
    (transposed,) = jax.linear_transpose(lambda v: S @ v, params)(params)
    assert ref.error(ref.flat(transposed, "real"), ref.flat(S @ params, "real")) < 1e-12
