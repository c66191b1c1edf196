"""Exchanges of the values of two sites, for sampling.moves = "exchange"."""

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.sampling.moves import reach
from vmcsr.sampling.moves.move import Fitted, Move, Proposal, Unsuited, moved
from vmcsr.sampling.moves.shift import Shift
from vmcsr.sampling.space import Change, Space


class Exchange(Move):
    """A move that swaps the values of a pair of sites, picked by weight among the pairs whose values differ."""

    pairs: np.ndarray  # (n_pairs, 2) int32
    weights: np.ndarray  # (n_pairs,) float64, positive

    @classmethod
    def fit(cls, space: Space, changes: set[Change]) -> Fitted:
        """Return the exchanges among the Hamiltonian's `changes`, with enough others to reach all of `space`.

        Raises `Unsuited` unless every site has at most two states and belongs to a fixed sum, such as Σ σᶻ.
        """
        if np.any(space.groups < 0):
            raise Unsuited("exchanges reach every configuration only at a fixed magnetisation or particle number")
        if np.any(space.top > 1):
            raise Unsuited("exchanges cannot reach every configuration where sites have more than two states")
        doubt = 'H has other moves, so exchanges may freeze as ψ settles in a sector. Set sampling.moves = "auto"'
        swaps = set(filter(reach.is_transfer, changes))
        return exchange_or_shift(space, swaps | reach.links(space, swaps), None if swaps or not changes else doubt)

    @property
    def n_changed(self) -> int:
        """The number of sites that an exchange changes, which is 2."""
        return 2

    def propose(self, x: jax.Array, uniform: jax.Array) -> Proposal:
        """Propose an exchange in each of the configurations `x`, (chains, n_sites), picked by `uniform`, (chains,).

        The odds are the total weight of the pairs that differ before the exchange, over that after it.
        """
        cumulative = jnp.cumsum(self._open_weights(x), axis=0)
        total = cumulative[-1]
        pair = jnp.minimum(jnp.sum(cumulative <= uniform * total, axis=0), len(self.pairs) - 1)
        sites = jnp.asarray(self.pairs)[pair]
        values = jnp.take_along_axis(x, sites[:, ::-1], axis=1)
        total_after = self._open_weights(moved(x, sites, values)).sum(axis=0)
        return Proposal(sites, values, jnp.where(values[:, 0] != values[:, 1], total / total_after, 0))

    def _open_weights(self, x: jax.Array) -> jax.Array:
        """Return the weight of each pair whose values differ in `x`, and 0 for the others, as (n_pairs, chains).

        With the chains last, the gathers copy whole rows.
        """
        return jnp.where(x.T[self.pairs[:, 0]] != x.T[self.pairs[:, 1]], self.weights[:, None], 0)


def exchange_or_shift(space: Space, changes: set[Change], doubt: str | None = None) -> Fitted:
    """Return a move that makes these `changes` in `space`, with the `doubt` that the user is to be warned of, if any.

    It is an `Exchange` where all the changes are exchanges, since that wastes no proposal, and else a `Shift`.
    """
    if (
        changes
        and len(space.local_states) == 2
        and not space.has_own_constraint
        and all(map(reach.is_transfer, changes))
    ):
        return Fitted(Exchange(reach.as_arrays(changes)[0], np.ones(len(changes))), doubt=doubt)
    return Shift.of(space, changes, doubt)
