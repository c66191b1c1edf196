"""Loops over samples, a chunk at a time.

All chunks have one size, so one body is compiled. The last overlaps the one before instead of being padded.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def map_chunks(function: Callable[[Any], Any], per_sample: Any, largest: int) -> Any:
    """`function` of each chunk of `per_sample`, joined along the first axis."""
    n, size, count = _plan(per_sample, largest)
    if count == 1:
        return function(per_sample)
    function = jax.jit(function)  # traced once, for its shapes and for the loop

    def step(k: jax.Array, results: Any) -> Any:
        start = jnp.minimum(k * size, n - size)
        part = function(_cut(per_sample, start, size))
        return jax.tree.map(lambda r, x: jax.lax.dynamic_update_slice_in_dim(r, x, start, 0), results, part)

    shapes = jax.eval_shape(function, _cut(per_sample, jnp.asarray(0), size))
    empty = jax.tree.map(lambda s: jnp.zeros((n, *s.shape[1:]), s.dtype), shapes)
    return jax.lax.fori_loop(0, count, step, empty)


def sum_chunks(
    function: Callable[[Any, jax.Array], Any],
    per_sample: Any,
    weights: jax.Array,
    largest: int,
    *,
    skip_padding: bool = False,
) -> Any:
    """Σ function(chunk, its weights). A sample that comes twice has weight 0 the second time.

    With `skip_padding` the loop ends at the last weight above 0. JAX cannot transpose such a loop.
    """
    n, size, count = _plan(per_sample, largest)
    if count == 1:
        return function(per_sample, weights)
    function = jax.jit(function)

    def step(k: jax.Array, total: Any) -> Any:
        start = jnp.minimum(k * size, n - size)
        chunk, p = _cut((per_sample, weights), start, size)
        part = function(chunk, jnp.where(start + jnp.arange(size) >= k * size, p, 0))
        return jax.tree.map(jnp.add, total, part)

    shapes = jax.eval_shape(function, *_cut((per_sample, weights), jnp.asarray(0), size))
    needed = jnp.where(weights > 0, jnp.arange(n) // size + 1, 0).max() if skip_padding else count
    return jax.lax.fori_loop(0, needed, step, jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes))


def _plan(per_sample: Any, largest: int) -> tuple[int, int, int]:
    n = len(jax.tree.leaves(per_sample)[0])
    count = -(-n // max(largest, 1))
    return n, -(-n // count), count


def _cut(tree: Any, start: jax.Array, size: int) -> Any:
    return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), tree)
