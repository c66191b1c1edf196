"""A pytree's leaves as NumPy arrays, and their hash. JAX is imported late, as in `mpi.py`."""

import hashlib
from typing import Any


def is_key(leaf: Any) -> bool:
    import jax

    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def to_numpy(leaf: Any) -> Any:
    """A random key becomes its integers."""
    import jax
    import numpy as np

    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)


def checksum(tree: Any) -> str:
    """A hash of the shapes, dtypes and bytes of a pytree's leaves."""
    import jax

    hashed = hashlib.blake2b(digest_size=16)
    for array in map(to_numpy, jax.tree.leaves(tree)):
        hashed.update(f"{array.shape}{array.dtype}".encode())
        hashed.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
    return hashed.hexdigest()
