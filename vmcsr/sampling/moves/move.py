"""What a kind of move gives: a proposal with its odds, and how it is fitted to a Hilbert space."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from vmcsr.sampling.space import Change, Space


class Proposal(NamedTuple):
    """One proposed move σ → σ' for each chain: it writes `values` at `sites`, and `odds` corrects its acceptance."""

    sites: jax.Array  # (chains, K), distinct within a chain
    values: jax.Array  # (chains, K)
    odds: jax.Array  # (chains,): T(σ' → σ) / T(σ → σ'), and 0 where the chain has no move


class Move(struct.PyTreeNode):
    """A kind of Metropolis move. It is a pytree, so the fields of a subclass are arrays."""

    @classmethod
    def fit(cls, space: Space, changes: set[Change]) -> "Fitted":
        """Return the move for a job in `space`, whose Hamiltonian makes these `changes`.

        Raises `Unsuited` if this kind of move cannot work there.
        """
        raise NotImplementedError

    @property
    def n_changed(self) -> int:
        """The largest number of sites that a proposal changes, K."""
        raise NotImplementedError

    def propose(self, x: jax.Array, uniform: jax.Array) -> Proposal:
        """Propose a move from each chain's configuration in `x`, (chains, n_sites).

        `uniform`, (chains,), holds one random number in [0, 1) for each chain. The method is traced by JAX.
        """
        raise NotImplementedError


class Fitted(NamedTuple):
    """A move that has been fitted to a Hilbert space, with the length of its sweeps and any warning about it."""

    move: Move
    proposals_per_site: int = 1  # in a sweep
    doubt: str | None = None  # why the chains may miss configurations, and what to try


class Unsuited(Exception):
    """The error that a kind of move cannot work in a space. Its message says why."""


def moved(x: jax.Array, sites: jax.Array, values: jax.Array) -> jax.Array:
    """Return ``x`` (B, n_sites) with ``values`` (B, K) written at ``sites`` (B, K), for a small K."""
    for k in range(sites.shape[1]):
        x = jnp.where(jnp.arange(x.shape[1]) == sites[:, k, None], values[:, k, None], x)
    return x
