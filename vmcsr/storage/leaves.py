"""Pytrees as flat dictionaries of NumPy arrays, for files and fingerprints."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.errors import InputError
from vmcsr.parallel.leaves import is_key, to_numpy
from vmcsr.pytrees import PyTree


def to_arrays(tree: PyTree) -> dict[str, np.ndarray]:
    """Return the leaves of `tree` by their paths, such as "params/Dense/kernel". Random keys become their integers."""
    named = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): to_numpy(leaf) for path, leaf in named}


def from_arrays(template: PyTree, arrays: Mapping[str, np.ndarray], what: str) -> PyTree:
    """Undo `to_arrays`: return a pytree like `template` that holds the values of `arrays`.

    Arrays whose names, shapes or dtypes do not fit are refused with an `InputError` that names the differences. `what`
    is the word for the tree in that message, such as "ansatz".
    """
    expected = to_arrays(template)
    differences = [
        f"{name} is {_describe(arrays.get(name))} there and {_describe(expected.get(name))} here"
        for name in sorted({*expected, *arrays})
        if _describe(arrays.get(name)) != _describe(expected.get(name))
    ]
    if differences:
        raise InputError(f"The {what} differs: {'; '.join(differences[:4])}.")
    leaves, structure = jax.tree.flatten(template)
    return jax.tree.unflatten(
        structure, [_like(leaf, arrays[name]) for name, leaf in zip(expected, leaves, strict=True)]
    )


def is_finite(tree: PyTree) -> bool:
    """Return whether no leaf of `tree` holds a NaN or an infinity."""
    return all(np.isfinite(array).all() for array in to_arrays(tree).values())


def _describe(array: np.ndarray | None) -> str:
    return "absent" if array is None else f"{array.dtype}{list(array.shape)}"


def _like(leaf: PyTree, array: np.ndarray) -> PyTree:
    """Return `array` as the kind of object that `leaf` is: a random key, an array of JAX or NumPy, or a number."""
    if is_key(leaf):
        return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(leaf))
    if isinstance(leaf, jax.Array):
        return jnp.asarray(array)
    return np.array(array) if isinstance(leaf, np.ndarray) else array.item()
