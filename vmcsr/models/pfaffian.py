"""The logarithm of a Pfaffian, in operations that lane programs know."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend import lapack

lapack.install()


@jax.custom_jvp
def log_pfaffian(upper: jax.Array) -> jax.Array:
    """Return the complex logarithm of the Pfaffian of antisymmetric matrices a of even size n, as (...).

    `upper`, (..., n (n − 1) / 2), holds the entries above their diagonals, row by row.

    Two rows and columns are eliminated at a time. The pivot a[0, 1] is first made the largest of its row, by adding
    another row and column to the second, which leaves the Pfaffian as it is.
    """
    a = _matrices(upper)
    total = jnp.zeros(a.shape[:-2], jnp.result_type(a, 1j))
    while a.shape[-1] > 2:
        n = a.shape[-1]
        first, second, rest = a[..., 0, 2:], a[..., 1, 2:], a[..., 2:, 2:]
        largest = jnp.argmax(a[..., 0, 1:].real ** 2 + a[..., 0, 1:].imag ** 2, axis=-1)
        added = (largest[..., None] == jnp.arange(1, n - 1)).astype(a.real.dtype)
        entry = (first * added).sum(axis=-1)
        sign = jnp.where((entry * a[..., 0, 1].conj()).real < 0, -1, 1).astype(added.dtype)  # so that nothing cancels
        pivot = a[..., 0, 1] + sign * entry
        second += sign[..., None] * (added[..., None] * rest).sum(axis=-2)
        outer = second[..., None] * (first / jnp.where(pivot == 0, 1, pivot)[..., None])[..., None, :]
        a = rest + outer - outer.mT
        total = total + jnp.log(pivot.astype(total.dtype))
    return total + jnp.log(a[..., 0, 1].astype(total.dtype))


@log_pfaffian.defjvp
def _derivative(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Return log Pf a and its change, d log Pf a = ½ tr(a⁻¹ da)."""
    value = log_pfaffian(*primals)
    inverse = jnp.linalg.inv(_matrices(*primals))
    rows, columns = np.triu_indices(inverse.shape[-1], 1)
    return value, (inverse[..., columns, rows] * tangents[0]).sum(axis=-1).astype(value.dtype)


def _matrices(upper: jax.Array) -> jax.Array:
    """Return the antisymmetric matrices, (..., n, n), that have the entries `upper` above their diagonals."""
    n = math.isqrt(2 * upper.shape[-1]) + 1
    place = np.zeros((n, n), np.int32)
    place[np.triu_indices(n, 1)] = np.arange(upper.shape[-1])
    return upper[..., place + place.T] * np.sign(np.arange(n) - np.arange(n)[:, None]).astype(upper.real.dtype)
