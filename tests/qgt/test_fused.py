"""The CPU kernel for X†X v against the JAX code that it stands in for."""

import flax.linen as nn
import jax
import netket as nk
import numpy as np
import pytest

import vmcsr
from tests import reference as ref
from vmcsr.qgt.fused import can_fuse, fuse
from vmcsr.solve.tensor import system_of

pytestmark = pytest.mark.usefixtures("kernels_on")


class TwoOutputs(nn.Module):
    @nn.compact
    def __call__(self, x):
        for width in (50, 17):
            x = nn.tanh(nn.Dense(width, param_dtype=float)(x))
        out = nn.Dense(2, param_dtype=float)(x)
        return out[..., 0] + 1j * out[..., 1]


@pytest.mark.parametrize(
    ("model", "mode"),
    [
        pytest.param(nk.models.RBM(alpha=2), "real", marks=pytest.mark.slow),
        pytest.param(nk.models.RBM(param_dtype=complex), "holomorphic", marks=pytest.mark.slow),
        (TwoOutputs(), "complex"),
    ],
)
def test_the_kernel_equals_jax_and_cg_reaches_double_precision_with_it(model, mode):
    n = 4001  # no multiple of a tile
    samples, weights = ref.spins(n, sites=23), np.random.default_rng(0).uniform(size=n)
    params = ref.random_like(jax.eval_shape(model.init, jax.random.key(0), samples)["params"], scale=0.1)
    S = vmcsr.geometric_tensor(model.apply, params, samples, weights=weights, diag_shift=1e-3)
    jacobian, v = system_of(S).jacobian, S.layout.flatten(ref.random_like(params))
    assert S.mode == mode and can_fuse(jacobian.plan, n, jacobian.device)

    product = jax.jit(lambda jacobian: jacobian.normal_times(v.astype(jacobian.mean.dtype)))
    for threads in (1, 3):
        fused = fuse(jacobian).replace(threads=threads)
        assert ref.error(product(fused), product(jacobian)) < 1e-5
        with fused.in_a_loop():
            helped = [np.asarray(product(fused)) for _ in range(20)]
        np.testing.assert_array_equal(helped, [product(fused)] * 20)

    b = S.force(ref.energies_for(n))
    x, info = S.solve(b, solver="cg", tol=1e-11)
    assert info.converged and ref.error(ref.flat(S @ x, mode), ref.flat(b, mode)) < 1.01e-11
