"""Any of our moves as a NetKet rule, for any discrete space: tensor products and custom constraints too."""

import jax
import jax.numpy as jnp
import netket as nk
from netket.utils import struct

from vmcsr.netket.adapters.spaces import obeys_constraints
from vmcsr.pytrees import Variables
from vmcsr.sampling.moves.move import Move, moved


class MoveRule(nk.sampler.rules.MetropolisRule):
    """NetKet's rule for a `move` of ours.

    With `tests_constraint`, a move that leaves the space is rejected. Without, no move may leave it.
    """

    move: Move
    tests_constraint: bool = struct.field(pytree_node=False)

    def __init__(self, move: Move, *, tests_constraint: bool) -> None:
        self.move, self.tests_constraint = jax.device_put(move), tests_constraint

    def transition(
        self,
        sampler: nk.sampler.MetropolisSampler,
        machine: object,
        parameters: Variables,
        state: nk.sampler.SamplerState,
        key: jax.Array,
        x: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """Propose a move from each row of `x` with the random `key`, in the space of `sampler`, and give its log odds.

        NetKet also passes the `machine`, its `parameters` and the sampler's `state`, which no move of ours needs.
        """
        sites, values, odds = self.move.propose(x, jax.random.uniform(key, x.shape[:1]))
        proposed = moved(x, sites, values)
        if self.tests_constraint:
            allowed = obeys_constraints(sampler.hilbert, proposed)
            proposed, odds = jnp.where(allowed[:, None], proposed, x), odds * allowed
        return proposed, jnp.log(odds)

    def __repr__(self) -> str:
        return f"MoveRule({type(self.move).__name__})"
