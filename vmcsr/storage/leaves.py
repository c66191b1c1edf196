"""Pytrees as flat dictionaries of NumPy arrays, for files and fingerprints."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.errors import InputError
from vmcsr.parallel.leaves import is_key, to_numpy


def to_arrays(tree: Any) -> dict[str, np.ndarray]:
    """The leaves by path, such as "params/Dense/kernel". Random keys become their integers."""
    named = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): to_numpy(leaf) for path, leaf in named}


def from_arrays(template: Any, arrays: Mapping[str, np.ndarray], what: str) -> Any:
    """Undo `to_arrays`. Arrays that do not fit `template` are refused, naming the differences."""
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


def is_finite(tree: Any) -> bool:
    return all(np.isfinite(array).all() for array in to_arrays(tree).values())


def _describe(array: np.ndarray | None) -> str:
    return "absent" if array is None else f"{array.dtype}{list(array.shape)}"


def _like(leaf: Any, array: np.ndarray) -> Any:
    if is_key(leaf):
        return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(leaf))
    if isinstance(leaf, jax.Array):
        return jnp.asarray(array)
    return np.array(array) if isinstance(leaf, np.ndarray) else array.item()
