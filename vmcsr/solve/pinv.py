"""The solver `pinv`: the least-squares solution of least norm, from the eigenmodes of X†X + D."""

import jax
import jax.numpy as jnp

from vmcsr.backend.arithmetic import real_matmul
from vmcsr.solve.cg import Outcome
from vmcsr.solve.system import System


def solve_by_pseudo_inverse(system: System, b: jax.Array) -> Outcome:
    """Collective."""
    x, residual = _solve(system, b)
    return Outcome(x, 1, float(residual), stalled=True)


def eigenmodes(system: System) -> tuple[jax.Array, jax.Array]:
    """V and w with (X†X + D)⁻¹ = V diag(w) V†. Eigenvalues that rounding could have made get w = 0."""
    # With diag_scale, what is dropped must not depend on the scale of each parameter.
    ones = jnp.ones(system.jacobian.plan.layout.size, system.regulariser.dtype)
    scale = jnp.sqrt(system.inverse_regulariser()) if system.is_scaled else ones
    values, vectors = jnp.linalg.eigh(scale[:, None] * system.matrix() * scale)
    noise = 8 * jnp.finfo(values.dtype).eps * values[-1]
    # A negative eigenvalue is pure rounding, so it shows how large that is.
    return scale[:, None] * vectors, jnp.where(values > jnp.maximum(noise, -4 * values[0]), 1 / values, 0)


@jax.jit
def _solve(system: System, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    vectors, inverse = eigenmodes(system)

    def apply(r: jax.Array) -> jax.Array:
        return real_matmul(vectors, inverse * real_matmul(r.conj(), vectors).conj())

    x = apply(b)
    x += apply(b - system.times(x))
    norm = jnp.linalg.norm(b)
    return system.from_rank_zero((x, jnp.linalg.norm(b - system.times(x)) / jnp.where(norm > 0, norm, 1)))
