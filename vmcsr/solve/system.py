"""The linear system (X†X + D) x = b, where D = diag_shift·I + diag_scale·diag(X†X)."""

import jax
import jax.numpy as jnp
from flax import struct

from vmcsr.qgt.jacobian import Jacobian


class System(struct.PyTreeNode):
    """`regulariser` is D: a number, or with diag_scale a vector of length P."""

    jacobian: Jacobian
    regulariser: jax.Array

    @property
    def is_scaled(self) -> bool:
        return self.regulariser.ndim == 1

    def inverse_regulariser(self) -> jax.Array:
        """1 / D, and 0 for a parameter with D = 0, which ψ does not depend on."""
        return jnp.where(self.regulariser > 0, 1 / self.regulariser, 0)

    def times(self, v: jax.Array) -> jax.Array:
        """(X†X + D) v. One collective."""
        return self.jacobian.comm.sum(self.jacobian.normal_times(v)) + self.regulariser * v

    def matrix(self) -> jax.Array:
        """X†X + D as (P, P). One collective."""
        layout = self.jacobian.plan.layout
        (share,) = self.jacobian.covariance((0, layout.size), layout.real_dtype)
        return self.jacobian.comm.sum(share) + jnp.diag(jnp.broadcast_to(self.regulariser, layout.size))
