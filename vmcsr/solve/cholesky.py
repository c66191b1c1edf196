"""The solver `cholesky`: form X†X + D in parameter space and factorise it."""

from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from vmcsr.qgt.moments import covariance_from, has_pairs, second_moments
from vmcsr.qgt.stored import StoredJacobian
from vmcsr.solve.panels import Factor, factorise, panel_edges
from vmcsr.solve.system import System


class ParameterSpaceInverse(struct.PyTreeNode):
    factor: Factor

    def __call__(self, system: System, r: jax.Array) -> jax.Array:
        return self.factor.solve(r)


def factorise_in_parameter_space(system: System, precision: Any) -> ParameterSpaceInverse:
    """Collective."""
    jacobian: Any = system.jacobian
    # Pairs round on the scale of the uncentred O, which only a shift of the whole diagonal hides.
    by_pairs = isinstance(jacobian, StoredJacobian) and not system.is_scaled and float(system.regulariser) > 0
    moments = second_moments(jacobian, precision) if by_pairs and has_pairs(jacobian.blocks) else None
    return _factorise(system, moments, precision)


@partial(jax.jit, static_argnums=2)
def _factorise(system: System, moments: Any, precision: Any) -> ParameterSpaceInverse:
    jacobian: Any = system.jacobian
    size = jacobian.plan.layout.size
    edges = panel_edges(size)
    if moments is None:
        panels = jacobian.covariance(edges, precision)
    else:
        whole = covariance_from(moments, jacobian, precision)
        panels = [whole[start:, start:stop] for start, stop in pairwise(edges)]
    shares = dict(zip(edges, panels, strict=False))
    diagonal = jnp.broadcast_to(system.regulariser, size)
    if system.is_scaled:
        diagonal = jnp.where(diagonal > 0, diagonal, 1)  # the empty row of a parameter that ψ ignores
    return ParameterSpaceInverse(factorise(lambda start, _: shares[start], diagonal, jacobian.comm))
