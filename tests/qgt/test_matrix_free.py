"""What the method `matrix_free` keeps of a model, and its products in single precision."""

import flax.linen as nn
import jax
import numpy as np
import pytest

import vmcsr
from tests import reference as ref
from vmcsr.qgt.matrix_free import MatrixFreeJacobian
from vmcsr.solve.tensor import system_of


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(7, param_dtype=float)(x)).sum(axis=-1)


class Tied(nn.Module):
    """It uses its only matrix twice, so it has no layer whose factors could be kept."""

    @nn.compact
    def __call__(self, x):
        w = self.param("w", nn.initializers.normal(0.3), (x.shape[-1],) * 2, float)
        return nn.tanh(nn.tanh(x @ w) @ w).sum(axis=-1)


@pytest.mark.parametrize(
    ("model", "chunk_size", "keeps_factors"), [(Network(), None, True), (Network(), 16, False), (Tied(), None, False)]
)
def test_products_in_single_precision_are_close_and_the_solve_is_exact(model, chunk_size, keeps_factors):
    samples = ref.spins(50)
    params = model.init(jax.random.key(0), samples)["params"]
    S = vmcsr.geometric_tensor(
        model.apply, params, samples, method="matrix_free", chunk_size=chunk_size, diag_shift=0.1
    )
    X = system_of(S).jacobian
    assert isinstance(X, MatrixFreeJacobian) != keeps_factors
    bare, _ = ref.tensor_and_force(ref.jacobian(model.apply, params, samples, "real"), "real", np.zeros(50))
    b = ref.random_like(params)

    product = X.in_single_precision().normal_times(X.plan.to_columns(b).astype(np.float32))
    assert product.dtype == np.float32
    assert (
        1e-9
        < ref.error(ref.flat(X.plan.from_columns(product.astype(float)), "real"), bare @ ref.flat(b, "real"))
        < 1e-5
    )

    x, info = S.solve(b, tol=1e-11)
    assert info.solver == "cg"
    assert ref.error(ref.flat(x, "real"), np.linalg.solve(ref.regularised(bare, 0.1, 0), ref.flat(b, "real"))) < 1e-9
