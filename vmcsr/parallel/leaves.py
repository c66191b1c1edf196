"""A pytree's leaves as NumPy arrays, and their hash. JAX is imported late, as in `mpi.py`."""

import hashlib
from typing import TYPE_CHECKING

from vmcsr.pytrees import PyTree

if TYPE_CHECKING:
    import numpy as np


def is_key(leaf: object) -> bool:
    """Return whether `leaf` is an array of JAX's typed random keys, which NumPy cannot hold."""
    import jax

    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def to_numpy(leaf: PyTree) -> "np.ndarray":
    """Return one `leaf` of a pytree as a NumPy array. A random key becomes its integers."""
    import jax
    import numpy as np

    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)


def checksum(tree: PyTree) -> str:
    """Return a hash of the shapes, dtypes and bytes of the leaves of `tree`, as hexadecimal text."""
    import jax

    hashed = hashlib.blake2b(digest_size=16)
    for array in map(to_numpy, jax.tree.leaves(tree)):
        hashed.update(f"{array.shape}{array.dtype}".encode())
        hashed.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
    return hashed.hexdigest()


def are_same_arrays(one: PyTree, other: PyTree) -> bool:
    """Return whether the trees `one` and `other` hold the very same objects, and not merely equal numbers."""
    import jax

    own, others = jax.tree.leaves_with_path(one), jax.tree.leaves_with_path(other)
    return len(own) == len(others) and all(a[0] == b[0] and a[1] is b[1] for a, b in zip(own, others, strict=True))
