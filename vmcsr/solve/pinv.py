"""The solver `pinv`: the least-squares solution of least norm, from the eigenmodes of X†X + D."""

import jax
import jax.numpy as jnp

from vmcsr.qgt.arithmetic import real_matmul
from vmcsr.solve.cg import Outcome
from vmcsr.solve.system import System


@jax.jit
def solve_by_pseudo_inverse(system: System, b: jax.Array) -> Outcome:
    """Eigenvalues that rounding could have made are dropped. Collective."""
    # With diag_scale, what is dropped must not depend on the scale of each parameter.
    scale = jnp.sqrt(system.inverse_regulariser()) if system.is_scaled else jnp.ones(len(b), b.real.dtype)
    values, vectors = jnp.linalg.eigh(scale[:, None] * system.matrix() * scale)
    noise = 8 * jnp.finfo(values.dtype).eps * values[-1]
    # A negative eigenvalue is pure rounding, so it shows how large that is.
    inverse = jnp.where(values > jnp.maximum(noise, -4 * values[0]), 1 / values, 0)

    def apply(r: jax.Array) -> jax.Array:
        return scale * real_matmul(vectors, inverse * real_matmul((scale * r).conj(), vectors).conj())

    x = apply(b)
    x += apply(b - system.times(x))
    norm = jnp.linalg.norm(b)
    x, residual = system.from_rank_zero(
        (x, jnp.linalg.norm(b - system.times(x)) / jnp.where(norm > 0, norm, 1))
    )
    return Outcome(x, jnp.int32(1), residual, stalled=jnp.bool_(True))
