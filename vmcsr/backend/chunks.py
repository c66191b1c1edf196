"""Loops over samples, a chunk at a time.

All chunks have one size, so one body is compiled. The last overlaps the one before instead of being padded.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from vmcsr.pytrees import PyTree


def map_chunks(function: Callable[[PyTree], PyTree], per_sample: PyTree, largest: int) -> PyTree:
    """Apply a function to the samples a chunk at a time, and join its results along their first axis.

    Args:
        function: A map from a chunk of `per_sample` to a tree of arrays with one row for each sample of the chunk.
        per_sample: A tree of arrays (n, ...), with one row for each of n samples.
        largest: The most samples that a chunk may have.

    Returns:
        A tree of arrays (n, ...), as `function(per_sample)` would give.
    """
    n, size, count = _plan(per_sample, largest)
    if count == 1:
        return function(per_sample)
    function = jax.jit(function)  # traced once, for its shapes and for the loop

    def step(k: jax.Array, results: PyTree) -> PyTree:
        start = jnp.minimum(k * size, n - size)
        part = function(_cut(per_sample, start, size))
        return jax.tree.map(lambda r, x: jax.lax.dynamic_update_slice_in_dim(r, x, start, 0), results, part)

    shapes = jax.eval_shape(function, _cut(per_sample, jnp.asarray(0), size))
    empty = jax.tree.map(lambda s: jnp.zeros((n, *s.shape[1:]), s.dtype), shapes)
    return jax.lax.fori_loop(0, count, step, empty)


def sum_chunks(
    function: Callable[[PyTree, jax.Array], PyTree],
    per_sample: PyTree,
    weights: jax.Array,
    largest: int,
    *,
    skip_padding: bool = False,
) -> PyTree:
    """Return the sum of `function(chunk, its weights)` over the chunks of the samples.

    A sample that comes twice, where the last chunk overlaps the one before, has weight 0 the second time.

    Args:
        function: A map from a chunk of `per_sample` and its weights to a tree of arrays. A sample of weight 0 must add
            nothing to them.
        per_sample: A tree of arrays (n, ...), with one row for each of n samples.
        weights: The weight of each sample, (n,).
        largest: The most samples that a chunk may have.
        skip_padding: Whether the loop ends with the chunk of the last weight above 0. JAX cannot transpose such a loop.
    """
    n, size, count = _plan(per_sample, largest)
    if count == 1:
        return function(per_sample, weights)
    function = jax.jit(function)

    def step(k: jax.Array, total: PyTree) -> PyTree:
        start = jnp.minimum(k * size, n - size)
        chunk, p = _cut((per_sample, weights), start, size)
        part = function(chunk, jnp.where(start + jnp.arange(size) >= k * size, p, 0))
        return jax.tree.map(jnp.add, total, part)

    shapes = jax.eval_shape(function, *_cut((per_sample, weights), jnp.asarray(0), size))
    needed = jnp.where(weights > 0, jnp.arange(n) // size + 1, 0).max() if skip_padding else count
    return jax.lax.fori_loop(0, needed, step, jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes))


def _plan(per_sample: PyTree, largest: int) -> tuple[int, int, int]:
    """Return the number of samples, the size of a chunk, and the number of chunks."""
    n = len(jax.tree.leaves(per_sample)[0])
    count = -(-n // max(largest, 1))
    size = -(-n // count)
    return n, size, count


def _cut(tree: PyTree, start: jax.Array, size: int) -> PyTree:
    """Return `size` rows of each leaf of `tree`, from the row `start` on."""
    return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), tree)
