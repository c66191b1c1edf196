"""What a kind of move gives: a proposal with its odds, and how it is fitted to a Hilbert space."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from vmcsr.sampling.space import Change, Space


class Proposal(NamedTuple):
    sites: jax.Array  # (chains, K), distinct within a chain
    values: jax.Array  # (chains, K)
    odds: jax.Array  # (chains,): T(σ' → σ) / T(σ → σ'), and 0 where the chain has no move


class Move(struct.PyTreeNode):
    """Its fields are arrays."""

    @classmethod
    def fit(cls, space: Space, changes: set[Change]) -> "Fitted":
        """For a job in `space`, whose Hamiltonian makes these `changes`. It may raise `Unsuited`."""
        raise NotImplementedError

    @property
    def n_changed(self) -> int:
        """K, the most sites that a proposal changes."""
        raise NotImplementedError

    def propose(self, x: jax.Array, uniform: jax.Array) -> Proposal:
        """From each chain's configuration (chains, n_sites), and one number in [0, 1) for each. It is traced."""
        raise NotImplementedError


class Fitted(NamedTuple):
    move: Move
    proposals_per_site: int = 1  # in a sweep
    doubt: str | None = None  # why the chains may miss configurations, and what to try


class Unsuited(Exception):
    """Why a kind of move cannot work in a space."""


def moved(x: jax.Array, sites: jax.Array, values: jax.Array) -> jax.Array:
    """Return ``x`` (B, n_sites) with ``values`` (B, K) written at ``sites`` (B, K), for a small K."""
    for k in range(sites.shape[1]):
        x = jnp.where(jnp.arange(x.shape[1]) == sites[:, k, None], values[:, k, None], x)
    return x
