"""The random stream inside a NetKet sampler state.

Between draws, every rank's sampler state holds the same key. A draw derives its numbers from that key and
the global index of the chains, so no two chains share a stream, however a saved state is divided among ranks.
"""

import copy
from typing import Any

import jax
import numpy as np

from vmcsr.netket.insides import private
from vmcsr.parallel.leaves import is_key


def stream_of(state: Any) -> jax.Array | None:
    """The key of a sampler state; None for a custom state that keeps its randomness some other way."""
    if _uses_numpy(state):
        return jax.random.wrap_key_data(jax.numpy.asarray(state.rng.bit_generator.seed_seq.entropy, np.uint32))
    return next(filter(_is_single_key, jax.tree.leaves(state)), None)


def with_stream(state: Any, key: jax.Array) -> Any:
    """A copy of the state for which `stream_of` gives `key`."""
    if _uses_numpy(state):
        # NetKet's NumPy sampler works in place, and never resets its counters.
        state = copy.deepcopy(state)
        state.rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        return private.with_move_counts(state, 0, 0)
    leaves, structure = jax.tree.flatten(state)
    places = [place for place, leaf in enumerate(leaves) if _is_single_key(leaf)]
    for order, place in enumerate(places):
        leaves[place] = jax.random.fold_in(key, order) if order else key
    return jax.tree.unflatten(structure, leaves)


@jax.jit
def split_stream(key: jax.Array, first_chain: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The key for the next draw, random bits that all ranks share, and a key of this rank alone."""
    following, shared, own = jax.random.split(key, 3)
    return following, jax.random.bits(shared, (4,), np.uint32), jax.random.fold_in(own, first_chain)


def side_stream(key: jax.Array) -> jax.Array:
    """A key that no sequence of draws from `key` reaches."""
    return jax.random.fold_in(key, 0x5EED)


def _uses_numpy(state: Any) -> bool:
    return isinstance(getattr(state, "rng", None), np.random.Generator)


def _is_single_key(leaf: Any) -> bool:
    return is_key(leaf) and leaf.ndim == 0
