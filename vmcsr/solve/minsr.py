"""The solver `minsr`: factorise in sample space, and apply Woodbury's identity.

    (X†X + D)⁻¹ = D⁻¹ − D⁻¹ X† (I + X D⁻¹ X†)⁻¹ X D⁻¹

For D = λ and b = X†e this is X†(XX† + λ)⁻¹ e.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from vmcsr.qgt.gram import Gram, from_all_ranks, own_rows, stays_factored
from vmcsr.qgt.matrix_free import MatrixFreeJacobian
from vmcsr.qgt.stored import StoredJacobian
from vmcsr.solve.panels import Factor, factorise, panel_edges
from vmcsr.solve.system import System

# With so many columns for each row, the factorisation is under a tenth of the arithmetic.
_WIDE = 4


class SampleSpaceInverse(struct.PyTreeNode):
    """`factor` is of XX† + λ if D is a number λ, else of I + X D⁻¹ X†."""

    factor: Factor

    def __call__(self, system: System, r: jax.Array) -> jax.Array:
        jacobian, inverse = system.jacobian, system.inverse_regulariser()
        projected = jacobian.times(inverse * r if system.is_scaled else r)
        y = self.factor.solve(from_all_ranks(jacobian, jacobian.comm.gather(projected)))
        return inverse * (r - jacobian.comm.sum(jacobian.adjoint_times(own_rows(jacobian, y))))


@partial(jax.jit, static_argnums=1)
def factorise_in_sample_space(system: System, precision: Any) -> SampleSpaceInverse:
    """Collective. Where the rows' products are most of the work, only they are done in a lower `precision`.

    Woodbury's identity magnifies the rounding of the factor by ‖S‖ / λ, but that of the rows far less.
    """
    jacobian = system.jacobian
    stored = jacobian.stored() if isinstance(jacobian, MatrixFreeJacobian) else jacobian
    assert isinstance(stored, StoredJacobian)
    edges = panel_edges(sum(jacobian.counts) * jacobian.plan.parts)
    formed = sum(block.width for block in stored.blocks if system.is_scaled or not stays_factored(block))
    of_factor = jnp.result_type(float) if formed >= _WIDE * edges[-1] else precision
    gram = Gram(stored, system.inverse_regulariser() if system.is_scaled else None, of_factor, precision, edges)
    diagonal = jnp.full(gram.size, 1.0 if system.is_scaled else system.regulariser)
    return SampleSpaceInverse(factorise(gram.panel, diagonal, jacobian.comm))
