"""sampling.moves = "flip"."""

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.sampling.moves import reach
from vmcsr.sampling.moves.move import Fitted, Move, Proposal, Unsuited
from vmcsr.sampling.moves.shift import Shift
from vmcsr.sampling.space import Change, Space


class Flip(Move):
    """Give one site another of the local states; all such moves are equally likely."""

    states: np.ndarray  # (d,), in the dtype of the configurations

    @classmethod
    def fit(cls, space: Space, changes: set[Change]) -> Fitted:
        if np.any(space.groups >= 0):
            raise Unsuited("changing one site leaves the sector of fixed magnetisation or particle number")
        steps, remedy = reach.single_steps(space), 'Set sampling.moves = "auto"'
        if space.has_own_constraint:
            return Shift.of(space, steps, reach.doubt(reach.count_pieces(space, steps), remedy))
        changed_alone = {change[0][0] for change in changes if len(change) == 1}
        together = any(site not in changed_alone for change in changes for site, _ in change)
        doubt = f"H changes some sites only together, so single flips may freeze as ψ settles in a sector. {remedy}"
        return Fitted(cls(np.array(space.local_states)), doubt=doubt if together else None)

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
