"""Moves from a table, for any discrete space."""

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.errors import InputError
from vmcsr.sampling.moves import reach
from vmcsr.sampling.moves.move import Fitted, Move, Proposal
from vmcsr.sampling.space import Change, Space


class Shift(Move):
    """A move that is picked from a table, and taken forwards or backwards: whichever stays among the local states.

    A site's value is ``first + spacing · level``, and move m adds ± ``steps[m]`` to the levels of ``sites[m]``.
    """

    sites: np.ndarray  # (M, K) int32, distinct within a move
    steps: np.ndarray  # (M, K) int32; 0 where a site only pads the move
    first: np.ndarray  # (n_sites,) float64
    spacing: np.ndarray  # (n_sites,) float64
    top: np.ndarray  # (n_sites,) int64: the highest level

    @classmethod
    def of(cls, space: Space, changes: set[Change], doubt: str | None) -> Fitted:
        """Return the move whose table holds these `changes` in `space`. Raises InputError if there are none.

        `doubt` is passed on: it says why the chains may miss configurations, or is None.
        """
        if not changes:
            raise InputError(
                "system.python: no move leads from one configuration of the Hilbert space to another. "
                "Loosen its constraint, or write a script with a sampler of your own"
            )
        # A change is picked blindly, and about half of them do not fit.
        move = cls(*reach.as_arrays(changes), space.first, space.spacing, space.top)
        return Fitted(move, proposals_per_site=2, doubt=doubt)

    @property
    def n_changed(self) -> int:
        """The largest number of sites that a move of the table changes, K."""
        return self.sites.shape[1]

    def propose(self, x: jax.Array, uniform: jax.Array) -> Proposal:
        """Propose a move from each of the configurations `x`, (chains, n_sites).

        `uniform`, (chains,), picks the move and its direction. If that direction leaves the local states, the other one
        is taken. If both do, the odds are 0.
        """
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
