import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vmcsr.models.log_cosh import sum_log_cosh


@pytest.mark.parametrize(("dtype", "rtol"), [(complex, 1e-12), (np.complex64, 1e-3), (float, 1e-12)])
def test_value_and_derivative_are_numpys(dtype, rtol):
    random = np.random.default_rng(0)
    theta = random.normal(size=(20, 37)) + (10j * random.normal(size=(20, 37)) if dtype is not float else 0)
    theta = np.vstack([theta, np.zeros(37)]).astype(dtype)
    value, pull = jax.vjp(jax.jit(sum_log_cosh), theta)
    assert value.dtype == theta.dtype
    np.testing.assert_allclose(np.exp(value), np.cosh(theta).prod(axis=-1), rtol=rtol)
    np.testing.assert_allclose(pull(jnp.ones_like(value))[0], np.tanh(theta), rtol=rtol, atol=rtol)


def test_many_saturated_units_neither_overflow_nor_vanish():
    value = jax.jit(sum_log_cosh)(np.tile(np.array([1e3 + 0.25j, -1e3 + 0.25j], np.complex64), 2000))
    assert value.real == pytest.approx(4000 * (1e3 - np.log(2)), rel=1e-5) and abs(np.sin(value.imag)) < 1e-2
