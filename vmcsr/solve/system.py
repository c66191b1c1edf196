"""The linear system (X†X + D) x = b, where D = diag_shift·I + diag_scale·diag(X†X)."""

import jax
import jax.numpy as jnp
from flax import struct

from vmcsr.qgt.jacobian import Jacobian


class System(struct.PyTreeNode):
    """The matrix S = X†X + D of a solve, as a pytree. Its vectors have the shape (P,), in the order of X's columns.

    Attributes:
        jacobian: This rank's rows of X.
        regulariser: The diagonal matrix D, as one number or as a vector (P,). It is a vector with diag_scale, and with
            the variants of SR that regularise each parameter differently.
    """

    jacobian: Jacobian
    regulariser: jax.Array

    @property
    def is_scaled(self) -> bool:
        """The flag that D is a vector with an entry for each parameter, and not one number."""
        return self.regulariser.ndim == 1

    def inverse_regulariser(self) -> jax.Array:
        """Return 1 / D, with 0 for a parameter that has D = 0, since ψ does not depend on such a parameter."""
        return jnp.where(self.regulariser > 0, 1 / self.regulariser, 0)

    def times(self, v: jax.Array) -> jax.Array:
        """Return (X†X + D) v for the vector `v`, (P,). All ranks must call it, and it makes one collective."""
        return self.jacobian.comm.sum(self.jacobian.normal_times(v)) + self.regulariser * v

    def matrix(self) -> jax.Array:
        """Return X†X + D as a (P, P) matrix. All ranks must call it, and it makes one collective."""
        layout = self.jacobian.plan.layout
        (share,) = self.jacobian.covariance((0, layout.size), layout.real_dtype)
        return self.jacobian.comm.sum(share) + jnp.diag(jnp.broadcast_to(self.regulariser, layout.size))
