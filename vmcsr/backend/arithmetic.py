"""Small operations on arrays, in the forms that XLA is fast at.

Complex matrix products are done as real ones. On a CPU, XLA multiplies complex matrices at under half the speed of
real ones, and it makes a real factor complex first, which doubles the work again.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from vmcsr.pytrees import PyTree


def real_matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    """Return `a @ b` as one product of XLA's, at the full precision of the dtype on any device.

    The shapes are those that `jnp.matmul` takes. Complex factors work too, but `matmul` is faster for large ones.
    """
    # Without HIGHEST, a GPU rounds float32 factors to 10 bits.
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    """Return `a @ b`, (m, n), for the matrices `a` (m, k) and `b` (k, n), each real or complex, by one real product."""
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
def to_device(tree: PyTree) -> PyTree:
    """Return `tree` with each leaf as a JAX array. This takes a fifth of the time of `jnp.asarray` on each leaf."""
    return tree


def placed(tree: PyTree) -> PyTree:
    """Return the arrays of `tree` on the device, in the form that the results of compiled code have. Nothing compiles.

    Under NetKet's mesh, JAX tells such results from arrays that have merely been put on the device, and would compile a
    function once for each kind. A NumPy array that begins on a cache line is taken over without a copy.
    """
    mesh = jax.sharding.get_mesh()
    sharding = None if mesh.empty else jax.NamedSharding(mesh, jax.P())
    return jax.device_put(tree, sharding, may_alias=True)


def round_up(size: int, multiple: int) -> int:
    """Return the smallest number that is at least `size` and is divisible by `multiple`."""
    return size + -size % multiple


def with_precision(dtype: DTypeLike, precision: DTypeLike) -> np.dtype:
    """Return the dtype that is real or complex as `dtype` is, and whose parts have the real dtype `precision`."""
    return np.result_type(precision, np.complex64) if np.dtype(dtype).kind == "c" else np.dtype(precision)


def to_precision(x: jax.Array, precision: DTypeLike) -> jax.Array:
    """Return `x` in the `precision` of a real dtype, such as float32. A complex array stays complex."""
    return x.astype(with_precision(x.dtype, precision))
