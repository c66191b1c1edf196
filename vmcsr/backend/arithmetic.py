"""Small operations on arrays, in the forms that XLA is fast at.

Complex matrix products are done as real ones. On a CPU, XLA multiplies complex matrices at under half the speed of
real ones, and it makes a real factor complex first, which doubles the work again.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def real_matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    # Without HIGHEST, a GPU rounds float32 factors to 10 bits.
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    """a @ b for two matrices, each real or complex."""
    m, n = a.shape[0], b.shape[1]
    if not jnp.iscomplexobj(b):
        if not jnp.iscomplexobj(a):
            return real_matmul(a, b)
        both = real_matmul(jnp.concatenate([a.real, a.imag]), b)
        return jax.lax.complex(both[:m], both[m:])
    right = jnp.concatenate([b.real, b.imag], axis=1)
    if jnp.iscomplexobj(a):
        a = jnp.concatenate([a.real, a.imag], axis=1)
        right = jnp.concatenate([right, jnp.concatenate([-b.imag, b.real], axis=1)])
    both = real_matmul(a, right)
    return jax.lax.complex(both[:, :n], both[:, n:])


@jax.jit
def to_device(tree: Any) -> Any:
    """`jnp.asarray` of each leaf, in a fifth of the time."""
    return tree


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def with_precision(dtype: Any, precision: Any) -> np.dtype:
    """The real or complex dtype, as `dtype` is, whose parts have the real dtype `precision`."""
    return np.result_type(precision, np.complex64) if np.dtype(dtype).kind == "c" else np.dtype(precision)


def to_precision(x: jax.Array, precision: Any) -> jax.Array:
    return x.astype(with_precision(x.dtype, precision))
