"""The solver `cholesky`: form X†X + D in parameter space and factorise it."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from vmcsr.solve.panels import Factor, factorise, panel_edges
from vmcsr.solve.system import System


class ParameterSpaceInverse(struct.PyTreeNode):
    factor: Factor

    def __call__(self, system: System, r: jax.Array) -> jax.Array:
        return self.factor.solve(r)


@partial(jax.jit, static_argnums=1)
def factorise_in_parameter_space(system: System, precision: Any) -> ParameterSpaceInverse:
    """Collective."""
    size = system.jacobian.plan.layout.size
    edges = panel_edges(size)
    shares = dict(zip(edges, system.jacobian.covariance(edges, precision), strict=False))
    diagonal = jnp.broadcast_to(system.regulariser, size)
    if system.is_scaled:
        diagonal = jnp.where(diagonal > 0, diagonal, 1)  # the empty row of a parameter that ψ ignores
    return ParameterSpaceInverse(factorise(lambda start, _: shares[start], diagonal, system.jacobian.comm))
