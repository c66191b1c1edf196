"""Between NetKet's Metropolis samplers and our rules: its local, exchange and fermion-hop samplers, and `MoveRule`."""

import functools

import jax
import netket as nk
import numpy as np
from netket.hilbert import AbstractHilbert, DiscreteHilbert
from netket.sampler import MetropolisSampler, Sampler

from vmcsr.errors import InputError
from vmcsr.netket.adapters.move_rule import MoveRule
from vmcsr.netket.adapters.spaces import domain_of
from vmcsr.sampling.metropolis import Metropolis
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.flip import Flip
from vmcsr.sampling.moves.move import Move

_EXCHANGE_RULES = (nk.sampler.rules.ExchangeRule, nk.sampler.rules.FermionHopRule)


def rule_of(sampler: Sampler) -> Metropolis | None:
    """Return our rule that can stand in for `sampler`, or None if there is none. There never is for a subclass."""
    if type(sampler) is not MetropolisSampler or not domain_of(sampler.hilbert).local_states:
        return None
    move = _move_of(sampler)
    if move is None:
        return None
    if sampler.sweep_size < 1:
        raise InputError(f"sweep_size must be positive, but it is {sampler.sweep_size}.")
    return Metropolis(move, sampler.sweep_size, float(sampler.machine_pow))


def sampler_for(
    rule: Metropolis, hilbert: DiscreteHilbert, n_chains: int, *, tests_constraint: bool
) -> MetropolisSampler:
    """Return NetKet's sampler that runs `n_chains` chains of our `rule` on `hilbert`.

    With `tests_constraint`, a move that leaves the space is rejected.
    """
    if type(rule.move) is Flip:
        netkets = nk.sampler.rules.LocalRule()
    elif type(rule.move) is Exchange:
        netkets = nk.sampler.rules.ExchangeRule(clusters=rule.move.pairs)
    else:
        netkets = MoveRule(rule.move, tests_constraint=tests_constraint)
    return MetropolisSampler(hilbert, netkets, n_chains=n_chains, sweep_size=rule.sweep_size)


def initial_configurations(sampler: Sampler, chains: np.ndarray, seed: int) -> np.ndarray:
    """Return a random configuration of `sampler` for each index in `chains`. It depends on that and `seed` alone."""
    keys = [np.random.SeedSequence(seed, spawn_key=(chain, 0)).generate_state(2) for chain in chains.tolist()]
    return np.array(_random_states(sampler.hilbert, jax.dtypes.canonicalize_dtype(sampler.dtype), np.array(keys)))


def _move_of(sampler: MetropolisSampler) -> Move | None:
    rule, n_sites = sampler.rule, sampler.hilbert.size
    if type(rule) is MoveRule:
        return None if rule.tests_constraint else jax.device_get(rule.move)
    if type(rule) is nk.sampler.rules.LocalRule:
        return Flip(np.array(domain_of(sampler.hilbert).local_states, jax.dtypes.canonicalize_dtype(sampler.dtype)))
    if type(rule) not in _EXCHANGE_RULES or rule.clusters.shape[1:] != (2,) or not len(rule.clusters):
        return None
    pairs = np.array(rule.clusters, np.int32)
    if pairs.min() < -n_sites or pairs.max() >= n_sites:
        raise InputError(
            f"The sampler exchanges sites {pairs.min()} to {pairs.max()}, but {sampler.hilbert} has "
            f"{n_sites} sites. Give it a graph or clusters of that size."
        )
    weights = np.ones(len(pairs)) if rule.probabilities is None else np.array(rule.probabilities, np.float64)
    return Exchange(pairs % n_sites, weights)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _random_states(hilbert: AbstractHilbert, dtype: np.dtype, key_data: jax.Array) -> jax.Array:
    keys = jax.random.wrap_key_data(key_data, impl="threefry2x32")
    return jax.vmap(lambda key: hilbert.random_state(key, dtype=dtype))(keys)
