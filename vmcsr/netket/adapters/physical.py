"""A model in the physical basis, for NetKet's own code. Ours takes the model and its `Gauge` apart again."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from netket.hilbert import DiscreteHilbert

from vmcsr.netket.adapters.spaces import obeys_constraints
from vmcsr.pytrees import PyTree, Variables


@dataclasses.dataclass(frozen=True, eq=False)
class InPhysicalBasis:
    """The function ψ(x) · exp(i (x · slopes + offset)) within the constraints of `hilbert`, and 0 outside them.

    It has the variables of `model`, which gives log ψ.
    """

    model: nn.Module
    hilbert: DiscreteHilbert
    slopes: np.ndarray
    offset: float

    def apply(self, variables: Variables, x: jax.Array, **options: Any) -> PyTree:
        """Return what the model's own `apply` does for these `variables`, `x` and `options`, with the phases added."""
        out = self.model.apply(variables, x, **options)
        return (self._with_phases(out[0], x), out[1]) if isinstance(out, tuple) else self._with_phases(out, x)

    __call__ = apply

    def arguments_of_a_state(self) -> dict[str, object]:
        """Return the arguments that give this function to an `MCState`."""
        model, with_phases = self.model, self._with_phases
        if not isinstance(model, nk.models.AbstractARNN):
            return {"model": None, "apply_fun": self}

        class Signed(type(model)):  # type: ignore[misc]
            """The autoregressive model with phases. Direct sampling needs its other methods."""

            def __call__(self, x: jax.Array) -> jax.Array:
                return with_phases(super().__call__(x), x)

        return {"model": Signed(**{field.name: getattr(model, field.name) for field in dataclasses.fields(model)})}

    def _with_phases(self, log_psi: jax.Array, x: jax.Array) -> jax.Array:
        if self.slopes.any():  # The angles are taken in turns, in which those of a sign rule are exact.
            turns = jnp.sum(x * (self.slopes / (2 * np.pi)), axis=-1) + round(self.offset / (2 * np.pi), 13)
            log_psi += 2j * np.pi * (turns % 1)
        return jnp.where(obeys_constraints(self.hilbert, x), log_psi, -jnp.inf)
