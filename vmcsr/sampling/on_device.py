"""The amplitude ratios of a whole block of samples in one compiled call, for a device that is not a CPU.

The moves go through a loop in chunks of one size. Their number sets how often it runs, never a shape.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from vmcsr.backend.arithmetic import round_up
from vmcsr.pytrees import PyTree
from vmcsr.sampling.full_pass import FullPass
from vmcsr.sampling.moves.move import moved
from vmcsr.sampling.ratios import Ratios


@functools.partial(jax.jit, static_argnums=(0, 1))
def summarise_slots(
    ratios: Ratios, chunk: int, tables: PyTree, in_slots: Partial, summarise: Partial, x: jax.Array, used: int
) -> jax.Array:
    """List the moves of a block of configurations, evaluate ψ(σ')/ψ(σ) for each, and reduce the ratios.

    Args:
        ratios: the model's amplitude ratios.
        chunk: the number of moves that are evaluated at once.
        tables: the result of `ratios.prepare`.
        in_slots: maps `x` to the operator's `Slots`.
        summarise: maps those slots and their ratios, (B, C), to the result, such as the local energies.
        x: the configurations σ, (B, n_sites).
        used: only so many rows, the first of `x`, are evaluated. The others have the ratio 1, as empty slots do.

    Returns:
        The result of `summarise`, for all B rows.
    """
    slots = in_slots(x)
    shape, size = slots.elements.shape, slots.elements.size
    is_move = ((slots.elements != 0) & (jnp.arange(len(x)) < used)[:, None]).ravel()
    places = jnp.cumsum(is_move, dtype=jnp.int32) - 1
    indices = jnp.arange(size, dtype=jnp.int32)
    # The slots that hold a move are packed to the front, so that no chunk is spent on empty ones.
    order = jnp.zeros_like(indices).at[jnp.where(is_move, places, size)].set(indices, mode="drop")
    sites, values = (array.reshape(size, -1)[order] for array in (slots.sites, slots.values))
    found = ratios_of_moves(ratios, chunk, tables, x, order // shape[1], sites, values, places[-1] + 1)
    return summarise(slots, jnp.where(is_move, found[places], 1).reshape(shape))


@functools.partial(jax.jit, static_argnums=(0, 1))
def ratios_of_moves(
    ratios: Ratios,
    chunk: int,
    tables: PyTree,
    x: jax.Array,
    rows: jax.Array,
    sites: jax.Array,
    values: jax.Array,
    count: int | jax.Array,
) -> jax.Array:
    """Return ψ(σ')/ψ(σ) for a padded list of M moves, (M,).

    Args:
        ratios: the model's amplitude ratios.
        chunk: the number of moves that are evaluated at once.
        tables: the result of `ratios.prepare`.
        x: the configurations σ, (B, n_sites).
        rows: the row of `x` that each move starts from, (M,).
        sites: the sites that each move writes to, (M, K).
        values: what it writes there, (M, K).
        count: only so many moves, the first ones, are evaluated. The other entries of the result mean nothing.
    """
    if not isinstance(ratios, FullPass):
        propose = functools.partial(ratios.propose, tables, ratios.cache(tables, x), x)
        return jnp.exp(_in_chunks(lambda *moves: propose(*moves)[0], (rows, sites, values), count, chunk))

    # The samples go first, as moves that change nothing, so that the model is compiled for one shape only.
    n = len(x)
    width = sites.shape[1]
    still = (jnp.arange(n, dtype=rows.dtype), jnp.zeros((n, width), sites.dtype), jnp.repeat(x[:, :1], width, axis=1))
    moves = jax.tree.map(lambda *parts: jnp.concatenate(parts), still, (rows, sites, values))
    log_psi = _in_chunks(lambda rows, *move: ratios.cache(tables, moved(x[rows], *move)), moves, n + count, chunk)
    return jnp.exp(log_psi[n:] - log_psi[rows])


def _in_chunks(
    function: Callable[..., jax.Array], moves: tuple[jax.Array, ...], count: int | jax.Array, chunk: int
) -> jax.Array:
    """Apply `function` to the first `count` rows of the arrays `moves`, `chunk` rows at a time, in a compiled loop.

    The result has an entry for each row of `moves`. Those beyond `count` mean nothing.
    """

    @jax.jit  # traced once, for its dtype and for the loop
    def of_chunk(start: jax.Array) -> jax.Array:
        picked = jnp.minimum(start + jnp.arange(chunk), count - 1)  # Unlike padding, the last move is sure to be valid.
        return function(*(array[picked] for array in moves))

    def step(k: jax.Array, results: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_slice_in_dim(results, of_chunk(k * chunk), k * chunk, 0)

    zero = jnp.int32(0)
    size = len(moves[0])
    empty = jnp.zeros(round_up(size, chunk), of_chunk.eval_shape(zero).dtype)
    return jax.lax.fori_loop(zero, jnp.int32(-(-count // chunk)), step, empty)[:size]
