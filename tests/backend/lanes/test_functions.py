"""Elementary functions in lanes, against NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from tests.backend.lanes.running import in_lanes

NAMES = ["exp", "expm1", "log", "log1p", "sqrt", "tanh", "sinh", "cosh", "sin", "cos", "abs", "sign"]
COMPLEX = {name: (getattr(jnp, name), getattr(np, name)) for name in NAMES}
REAL = COMPLEX | {
    **{name: (getattr(jnp, name), getattr(np, name)) for name in ("arctan", "arcsinh", "arcsin", "arctanh", "rint")},
    "logistic": (jax.nn.sigmoid, special.expit),
    "erf": (jax.scipy.special.erf, special.erf),
    "erfc": (jax.scipy.special.erfc, special.erfc),
    "fourth root": (lambda x: x ** (1 / 4), lambda x: x ** (1 / 4)),
    "relu": (jax.nn.relu, lambda x: np.maximum(x, 0)),
    "signbit": (lambda x: 1.0 * jnp.signbit(x), lambda x: 1.0 * np.signbit(x)),
}
# These amplify the rounding of a product inside them.
ROUNDINGS = {"erfc": 100, "fourth root": 10}


def compare(functions, x, dtype, roundings):
    found = in_lanes(lambda _, x: {name: ours(x) for name, (ours, _) in functions.items()}, None, x, dtype)
    with np.errstate(all="ignore"):
        for name, (_, reference) in functions.items():
            tolerance = ROUNDINGS.get(name, roundings) * np.finfo(dtype).eps
            np.testing.assert_allclose(found[name], reference(x), rtol=tolerance, atol=1e-30, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_real_functions_are_right_to_a_few_roundings_at_every_scale(dtype):
    random = np.random.default_rng(0)
    x = np.concatenate(
        [random.uniform(-8, 8, 2000), random.choice([-1, 1], 2000) * 10 ** random.uniform(-12, 1.8, 2000)]
    )
    compare(REAL, x.astype(dtype).astype(float), dtype, 5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_zeros_infinities_and_nan_come_out_as_in_numpy(dtype):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1000, -1000, 1, -1])
    functions = {name: pair for name, pair in REAL.items() if name not in ("sin", "cos", "fourth root")}
    compare(functions, x, dtype, 5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tanh_reaches_one_and_never_passes_it(dtype):
    x = np.linspace(-25, 25, 20001)
    found = np.asarray(in_lanes(lambda _, x: jnp.tanh(x), None, x, dtype))
    assert abs(found).max() == 1
    np.testing.assert_array_equal(found[abs(x) > 20], np.sign(x[abs(x) > 20]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_complex_functions(dtype):
    random = np.random.default_rng(1)
    x = (random.uniform(-1, 1, (2000, 2)) * 10 ** random.uniform(-6, 1.3, (2000, 1))).astype(dtype).astype(float)
    functions = COMPLEX | {"1 / z": (lambda z: 1 / (1e20 * z), lambda z: 1e-20 / z), "angle": (jnp.angle, np.angle)}
    found = in_lanes(lambda _, x: {k: f(jax.lax.complex(*x)) for k, (f, _) in functions.items()}, None, x, dtype)
    for name, (_, reference) in functions.items():
        expected = reference(x @ [1, 1j]) if name != "log1p" else special.log1p(x @ [1, 1j])
        np.testing.assert_allclose(found[name], expected, rtol=30 * np.finfo(dtype).eps, err_msg=name)


def test_the_logarithm_of_a_negative_number_or_zero_gives_the_sign_of_psi():
    x = np.array([-2.0, 0.0, 3.0])
    found = np.asarray(in_lanes(lambda _, x: jnp.log(x.astype(complex)), None, x))
    np.testing.assert_allclose(found.real, [np.log(2), -np.inf, np.log(3)])
    np.testing.assert_allclose(found.imag, [np.pi, 0, 0])
