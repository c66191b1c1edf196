"""Changes of a single site, for sampling.moves = "flip"."""

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.sampling.moves import reach
from vmcsr.sampling.moves.move import Fitted, Move, Proposal, Unsuited
from vmcsr.sampling.moves.shift import Shift
from vmcsr.sampling.space import Change, Space


class Flip(Move):
    """A move that gives one site another of the local states. All such moves are equally likely."""

    states: np.ndarray  # (d,), the values that a site takes

    @classmethod
    def fit(cls, space: Space, changes: set[Change]) -> Fitted:
        """Return the moves of single sites in `space`. Raises `Unsuited` if the space fixes a sum, such as Σ σᶻ.

        The result has a `doubt` if the Hamiltonian's `changes` alter some sites only together. A space with a
        constraint of its own gets a `Shift` by one level instead, with a `doubt` if that may not reach all of it.
        """
        if np.any(space.groups >= 0):
            raise Unsuited("changing one site leaves the sector of fixed magnetisation or particle number")
        steps = reach.single_steps(space)
        remedy = 'Set sampling.moves = "auto"'
        if space.has_own_constraint:
            return Shift.of(space, steps, reach.doubt(reach.count_pieces(space, steps), remedy))
        changed_alone = {change[0][0] for change in changes if len(change) == 1}
        together = any(site not in changed_alone for change in changes for site, _ in change)
        doubt = f"H changes some sites only together, so single flips may freeze as ψ settles in a sector. {remedy}"
        return Fitted(cls(np.array(space.local_states, space.probes().dtype)), doubt=doubt if together else None)

    @property
    def n_changed(self) -> int:
        """The number of sites that a flip changes, which is 1."""
        return 1

    def propose(self, x: jax.Array, uniform: jax.Array) -> Proposal:
        """Propose a flip in each of the configurations `x`, (chains, n_sites), picked by `uniform`, (chains,).

        The way back is as likely, so the odds are 1.
        """
        others = len(self.states) - 1
        n_moves = x.shape[1] * others
        move = jnp.minimum((uniform * n_moves).astype(jnp.int32), n_moves - 1)[:, None]
        sites = move // others
        old = jnp.argmax(jnp.take_along_axis(x, sites, axis=1)[..., None] == self.states, axis=-1)
        new = (old + 1 + move % others) % len(self.states)
        return Proposal(sites, jnp.asarray(self.states)[new].astype(x.dtype), jnp.ones_like(uniform))
