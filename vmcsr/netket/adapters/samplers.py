"""Our Metropolis chains in the place of NetKet's local, exchange and fermion-hop samplers, and of `MoveRule`."""

import functools
from dataclasses import replace
from typing import Any

import jax
import netket as nk
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.errors import InputError
from vmcsr.netket.adapters.models import amplitude_of
from vmcsr.netket.adapters.move_rule import MoveRule
from vmcsr.netket.adapters.spaces import checked_configurations, in_sector, local_states
from vmcsr.sampling.metropolis import Advance, Metropolis, advance
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.flip import Flip
from vmcsr.sampling.moves.move import Move

_EXCHANGE_RULES = (nk.sampler.rules.ExchangeRule, nk.sampler.rules.FermionHopRule)


def can_sample(sampler: Any) -> bool:
    """Whether `advance_chains` can stand in for this sampler. It never does for a subclass."""
    if type(sampler) is not nk.sampler.MetropolisSampler or not local_states(sampler.hilbert):
        return False
    if type(sampler.rule) in _EXCHANGE_RULES:
        return sampler.rule.clusters.shape[1:] == (2,) and len(sampler.rule.clusters) > 0
    if type(sampler.rule) is MoveRule:
        return not sampler.rule.tests_constraint
    return type(sampler.rule) is nk.sampler.rules.LocalRule


def initial_configurations(sampler: Any, chains: Any, seed: int, counter: int = 0) -> np.ndarray:
    """Random configurations (len(chains), n_sites). Row i depends on (seed, chains[i], counter) alone."""
    chains, dtype = _checked_chains(chains, seed, counter), jax.dtypes.canonicalize_dtype(sampler.dtype)
    if not len(chains):
        return np.zeros((0, sampler.hilbert.size), dtype)
    keys = [np.random.SeedSequence(seed, spawn_key=(chain, counter)).generate_state(2) for chain in chains.tolist()]
    return np.array(_random_states(sampler.hilbert, dtype, np.array(keys)))


def advance_chains(
    sampler: Any,
    model: Any,
    variables: Any,
    configurations: Any,
    chains: Any,
    seed: int,
    counter: int,
    *,
    chain_length: int,
    n_discard: int = 0,
    may_round: float = 0.0,
) -> Advance:
    """Advance this rank's chains, with global indices ``chains``, from ``configurations`` (C, n_sites).

    ``counter`` is the number of sweeps done so far: 0 at first, and then the one that the last call returned.
    """
    if not can_sample(sampler):
        raise InputError(f"There is no fast path for {sampler}. Use its own sample method.")
    if min(chain_length, n_discard) < 0 or sampler.sweep_size < 1:
        raise InputError(
            f"sweep_size must be positive, and chain_length and n_discard must not be negative, but they are "
            f"{sampler.sweep_size}, {chain_length} and {n_discard}."
        )
    hilbert, dtype = sampler.hilbert, jax.dtypes.canonicalize_dtype(sampler.dtype)
    chains = _checked_chains(chains, seed, counter)
    start = checked_configurations(hilbert, configurations).astype(dtype, copy=False)
    if start.shape[:-1] != chains.shape:
        raise InputError(f"{len(chains)} chains need one configuration each, not an array of shape {start.shape}.")

    metropolis = Metropolis(_move(sampler, dtype), sampler.sweep_size, float(sampler.machine_pow))
    result = advance(
        metropolis,
        amplitude_of(model, hilbert),
        variables,
        start,
        chains,
        int(seed),
        int(counter),
        chain_length=chain_length,
        n_discard=n_discard,
        device=replace(Device.here(chunk_size=sampler.chunk_size), may_round=may_round),
    )
    if result.samples.size and not in_sector(hilbert, result.samples):
        raise InputError(
            f"The moves of {sampler.rule} leave the constrained sector of {hilbert}. Use moves that keep the "
            "constraint, such as MetropolisExchange (MetropolisFermionHop for fermions), or drop it."
        )
    return result


def _move(sampler: Any, dtype: np.dtype) -> Move:
    if type(sampler.rule) is MoveRule:
        return jax.device_get(sampler.rule.move)
    if type(sampler.rule) not in _EXCHANGE_RULES:
        return Flip(np.array(local_states(sampler.hilbert), dtype))
    pairs, n_sites = np.array(sampler.rule.clusters, np.int32), sampler.hilbert.size
    if pairs.min() < -n_sites or pairs.max() >= n_sites:
        raise InputError(
            f"The sampler exchanges sites {pairs.min()} to {pairs.max()}, but {sampler.hilbert} has "
            f"{n_sites} sites. Give it a graph or clusters of that size."
        )
    weights = sampler.rule.probabilities
    return Exchange(pairs % n_sites, np.ones(len(pairs)) if weights is None else np.array(weights, np.float64))


def _checked_chains(chains: Any, seed: int, counter: int) -> np.ndarray:
    chains = np.asarray(chains, np.int64)
    if not 0 <= seed < 2**64 or counter < 0:
        raise InputError(f"The seed must be in [0, 2**64) and the counter not negative, not {seed} and {counter}.")
    if chains.ndim != 1 or chains.min(initial=0) < 0 or len(np.unique(chains)) < len(chains):
        raise InputError("Chain indices must be distinct and not negative, or chains would share random numbers.")
    return chains


@functools.partial(jax.jit, static_argnums=(0, 1))
def _random_states(hilbert: Any, dtype: np.dtype, key_data: jax.Array) -> jax.Array:
    keys = jax.random.wrap_key_data(key_data, impl="threefry2x32")
    return jax.vmap(lambda key: hilbert.random_state(key, dtype=dtype))(keys)
