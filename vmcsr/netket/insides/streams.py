"""The random stream inside a NetKet sampler state. `vmcsr.vmc.chains` says how draws use it."""

import copy

import jax
import numpy as np
from netket.sampler import SamplerState

from vmcsr.netket.insides import private
from vmcsr.parallel.leaves import is_key


def stream_of(state: SamplerState) -> jax.Array | None:
    """Return the key of a sampler `state`, or None for a custom one that keeps its randomness some other way."""
    if _uses_numpy(state):
        return jax.random.wrap_key_data(jax.numpy.asarray(state.rng.bit_generator.seed_seq.entropy, np.uint32))
    return next(filter(_is_single_key, jax.tree.leaves(state)), None)


def with_stream(state: SamplerState, key: jax.Array) -> SamplerState:
    """Return a copy of `state` for which `stream_of` gives `key`."""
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


def _uses_numpy(state: SamplerState) -> bool:
    return isinstance(getattr(state, "rng", None), np.random.Generator)


def _is_single_key(leaf: jax.Array) -> bool:
    return is_key(leaf) and leaf.ndim == 0
