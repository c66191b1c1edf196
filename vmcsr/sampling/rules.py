"""The moves that chains propose. Each turns one uniform number a chain into a move."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Proposal(NamedTuple):
    sites: jax.Array  # (chains, K)
    values: jax.Array  # (chains, K)
    odds: jax.Array  # (chains,): T(σ' → σ) / T(σ → σ'), and 0 where the chain has no move


class Flip(NamedTuple):
    """Give one site another of the local states; all such moves are equally likely."""

    states: np.ndarray  # (d,), in the dtype of the configurations

    @property
    def n_changed(self) -> int:
        return 1

    def propose(self, x: jax.Array, uniform: jax.Array) -> Proposal:
        others = len(self.states) - 1
        n_moves = x.shape[1] * others
        move = jnp.minimum((uniform * n_moves).astype(jnp.int32), n_moves - 1)[:, None]
        sites = move // others
        old = jnp.argmax(jnp.take_along_axis(x, sites, axis=1)[..., None] == self.states, axis=-1)
        new = (old + 1 + move % others) % len(self.states)
        return Proposal(sites, jnp.asarray(self.states)[new], jnp.ones_like(uniform))


class Exchange(NamedTuple):
    """Swap the values of a pair of sites, picked by weight among the pairs whose values differ."""

    pairs: np.ndarray  # (n_pairs, 2) int32
    weights: np.ndarray  # (n_pairs,) float64, positive

    @property
    def n_changed(self) -> int:
        return 2

    def propose(self, x: jax.Array, uniform: jax.Array) -> Proposal:
        cumulative = jnp.cumsum(self._open_weights(x), axis=0)
        total = cumulative[-1]
        pair = jnp.minimum(jnp.sum(cumulative <= uniform * total, axis=0), len(self.pairs) - 1)
        sites = jnp.asarray(self.pairs)[pair]
        values = jnp.take_along_axis(x, sites[:, ::-1], axis=1)
        total_after = self._open_weights(moved(x, sites, values)).sum(axis=0)
        return Proposal(sites, values, jnp.where(values[:, 0] != values[:, 1], total / total_after, 0))

    def _open_weights(self, x: jax.Array) -> jax.Array:
        """(n_pairs, chains): with the chains last, the gathers copy whole rows."""
        return jnp.where(x.T[self.pairs[:, 0]] != x.T[self.pairs[:, 1]], self.weights[:, None], 0)


class Shift(NamedTuple):
    """Pick a move from a table, and take it forwards or backwards: whichever stays among the local states.

    A site's value is ``first + spacing · level``, and move m adds ± ``steps[m]`` to the levels of ``sites[m]``.
    """

    sites: np.ndarray  # (M, K) int32, distinct within a move
    steps: np.ndarray  # (M, K) int32; 0 where a site only pads the move
    first: np.ndarray  # (n_sites,) float64
    spacing: np.ndarray  # (n_sites,) float64
    top: np.ndarray  # (n_sites,) int64: the highest level

    @property
    def n_changed(self) -> int:
        return self.sites.shape[1]

    def propose(self, x: jax.Array, uniform: jax.Array) -> Proposal:
        pick = jnp.minimum((uniform * 2 * len(self.sites)).astype(jnp.int32), 2 * len(self.sites) - 1)
        sites = jnp.asarray(self.sites)[pick // 2]
        steps = jnp.asarray(self.steps)[pick // 2] * (1 - 2 * (pick % 2))[:, None]
        first, spacing, top = (jnp.asarray(column)[sites] for column in (self.first, self.spacing, self.top))
        old = jnp.take_along_axis(x, sites, axis=1)
        levels = jnp.rint((old - first) / spacing)

        def fits(change: jax.Array) -> jax.Array:
            return jnp.all((levels + change >= 0) & (levels + change <= top), axis=1)

        steps = jnp.where(fits(steps)[:, None], steps, -steps)
        possible = fits(steps)
        values = jnp.where(possible[:, None], (first + spacing * (levels + steps)).astype(x.dtype), old)
        # The directions that are open before the move, over those that are open after it.
        return Proposal(sites, values, possible * (1.0 + fits(-steps)) / (1.0 + fits(2 * steps)))


Rule = Flip | Exchange | Shift


def moved(x: jax.Array, sites: jax.Array, values: jax.Array) -> jax.Array:
    """Return ``x`` (B, n_sites) with ``values`` (B, K) written at ``sites`` (B, K), for a small K."""
    for k in range(sites.shape[1]):
        x = jnp.where(jnp.arange(x.shape[1]) == sites[:, k, None], values[:, k, None], x)
    return x
