"""Σ log cosh θ over hidden units, for any size of θ.

On a CPU, XLA calls the C library for each complex exponential and logarithm. Here complex θ = x + iy needs one
real exponential for each unit, and one logarithm for many. With y = kπ + r and e = exp(−2|x|),

    cosh θ = (−1)^k exp|x| · [(1 + e) cos r + i sign(x) (1 − e) sin r] / 2.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# So many factors, none above 1, share a logarithm. Their product stays in range even in single precision.
_FACTORS = 16
# Taylor's series in r², exact to rounding for |r| ≤ π/2.
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in range(11)]
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)]  # of sin r / r


def sum_log_cosh(theta: jax.Array) -> jax.Array:
    """Return Σ log cosh θ over the last axis of the real or complex `theta`, up to a multiple of 2πi."""
    if jnp.iscomplexobj(theta):
        return _of_parts(theta.real, theta.imag)
    theta = jnp.where(theta < 0, -theta, theta)
    return (theta + jnp.log1p(jnp.exp(-2 * theta)) - math.log(2)).sum(axis=-1)


def _pieces(x: jax.Array, y: jax.Array) -> tuple[jax.Array, ...]:
    """Return k, cosh x / exp|x|, sinh x / exp|x|, cos r and sin r, for θ = x + iy and y = kπ + r."""
    k = jnp.round(y / np.pi)
    r = y - k * np.pi
    sign = jnp.where(x < 0, -1, 1).astype(x.dtype)
    e = jnp.exp(-2 * sign * x)
    return k, (1 + e) / 2, sign * (1 - e) / 2, _series(_COSINE, r * r), r * _series(_SINE, r * r)


def _series(coefficients: list[float], square: jax.Array) -> jax.Array:
    """Return Σ_n coefficients[n] · squareⁿ, by Horner's rule."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * square + coefficient
    return total


@jax.custom_jvp
def _of_parts(x: jax.Array, y: jax.Array) -> jax.Array:
    """Return Σ log cosh(x + iy) over the last axis."""
    k, cosh, sinh, cos, sin = _pieces(x, y)
    factors = jax.lax.complex(cosh * cos, sinh * sin)
    groups = jnp.pad(factors, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % _FACTORS)], constant_values=1)
    logarithms = jnp.log(groups.reshape(*x.shape[:-1], groups.shape[-1] // _FACTORS, _FACTORS).prod(axis=-1))
    return logarithms.sum(axis=-1) + jax.lax.complex(abs(x).sum(axis=-1), np.pi * (k.sum(axis=-1) % 2))


@_of_parts.defjvp
def _derivative(
    parts: tuple[jax.Array, jax.Array], changes: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """Return `_of_parts` at `parts` = (x, y), and its change for `changes` = (dx, dy): d log cosh θ = tanh θ dθ."""
    _, cosh, sinh, cos, sin = _pieces(*parts)
    scale = 1 / ((cosh * cos) ** 2 + (sinh * sin) ** 2)
    real = scale * sinh * cosh  # Re tanh θ
    imaginary = scale * (cosh - sinh) * (cosh + sinh) * sin * cos  # Im tanh θ
    dx, dy = changes
    change = jax.lax.complex((real * dx - imaginary * dy).sum(axis=-1), (real * dy + imaginary * dx).sum(axis=-1))
    return _of_parts(*parts), change
