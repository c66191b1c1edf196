"""A table of moves as a NetKet rule, for any discrete space: tensor products and custom constraints too."""

from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
from netket.utils import struct

from vmcsr.sampling.rules import Shift, moved


class ShiftRule(nk.sampler.rules.MetropolisRule):
    """With `tests_constraint`, a move that leaves the space is rejected. Without, no move may leave it."""

    shift: Shift
    tests_constraint: bool = struct.field(pytree_node=False)

    def __init__(self, shift: Shift, *, tests_constraint: bool) -> None:
        self.shift, self.tests_constraint = jax.device_put(shift), tests_constraint

    def transition(
        self, sampler: Any, machine: Any, parameters: Any, state: Any, key: jax.Array, x: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        sites, values, odds = self.shift.propose(x, jax.random.uniform(key, x.shape[:1]))
        proposed = moved(x, sites, values)
        if self.tests_constraint:
            allowed = obeys_constraints(sampler.hilbert, proposed)
            proposed, odds = jnp.where(allowed[:, None], proposed, x), odds * allowed
        return proposed, jnp.log(odds)

    def __repr__(self) -> str:
        return f"ShiftRule({len(self.shift.sites)} moves)"


def factors_of(hilbert: Any, start: int = 0) -> list[tuple[Any, slice]]:
    """The factors of a tensor product, or else the space itself, each with its sites."""
    if not isinstance(hilbert, nk.hilbert.TensorHilbert):
        return [(hilbert, slice(start, start + hilbert.size))]
    factors = []
    for part in hilbert.subspaces:
        factors += factors_of(part, start)
        start += part.size
    return factors


def obeys_constraints(hilbert: Any, x: Any) -> jax.Array:
    """For each of the configurations (..., n_sites), whether it obeys the constraints of all factors."""
    allowed = jnp.ones(x.shape[:-1], bool)
    for factor, sites in factors_of(hilbert):
        if (constraint := getattr(factor, "constraint", None)) is not None:
            allowed &= constraint(x[..., sites])
    return allowed
