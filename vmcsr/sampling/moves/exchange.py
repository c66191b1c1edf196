"""sampling.moves = "exchange"."""

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.sampling.moves import reach
from vmcsr.sampling.moves.move import Fitted, Move, Proposal, Unsuited, moved
from vmcsr.sampling.moves.shift import Shift
from vmcsr.sampling.space import Change, Space


class Exchange(Move):
    """Swap the values of a pair of sites, picked by weight among the pairs whose values differ."""

    pairs: np.ndarray  # (n_pairs, 2) int32
    weights: np.ndarray  # (n_pairs,) float64, positive

    @classmethod
    def fit(cls, space: Space, changes: set[Change]) -> Fitted:
        if np.any(space.groups < 0):
            raise Unsuited("exchanges reach every configuration only at a fixed magnetisation or particle number")
        if np.any(space.top > 1):
            raise Unsuited("exchanges cannot reach every configuration where sites have more than two states")
        doubt = 'H has other moves, so exchanges may freeze as ψ settles in a sector. Set sampling.moves = "auto"'
        swaps = set(filter(reach.is_transfer, changes))
        return exchange_or_shift(space, swaps | reach.links(space, swaps), None if swaps or not changes else doubt)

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


def exchange_or_shift(space: Space, changes: set[Change], doubt: str | None = None) -> Fitted:
    """A move that makes these changes: an exchange where they all are one, since it wastes no proposal."""
    if (
        changes
        and len(space.local_states) == 2
        and not space.has_own_constraint
        and all(map(reach.is_transfer, changes))
    ):
        return Fitted(Exchange(reach.as_arrays(changes)[0], np.ones(len(changes))), doubt=doubt)
    return Shift.of(space, changes, doubt)
