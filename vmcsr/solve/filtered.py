"""A solve that drops the eigenmodes of S whose force is lost in the noise, as jVMC does.

With S + D = V Λ V†, the force on mode k is a sum over samples, ρ_k = Σ_n t_nk with t_nk = conj((XV)_nk) e_n.
Its signal-to-noise ratio is |ρ_k| over the standard error of that sum, and

    d = Σ_k V_k (V†b)_k / Λ_k / (1 + (threshold / ratio_k)⁶).
"""

import jax
import jax.numpy as jnp

from vmcsr.backend.arithmetic import real_matmul
from vmcsr.solve.cg import Outcome
from vmcsr.solve.pinv import eigenmodes
from vmcsr.solve.system import System


def solve_filtered(system: System, b: jax.Array, e: jax.Array, threshold: float, n_samples: float) -> Outcome:
    """`e` (n, c) is this rank's. The residual is that of the solve before the filter. Collective."""
    x, residual = _solve(system, b, e, threshold, n_samples)
    return Outcome(x, 1, float(residual), stalled=True)


@jax.jit
def _solve(
    system: System, b: jax.Array, e: jax.Array, threshold: float, n_samples: float
) -> tuple[jax.Array, jax.Array]:
    jacobian, (vectors, inverse) = system.jacobian, eigenmodes(system)
    inverse_weights = jnp.where(jacobian.weights > 0, 1 / jacobian.weights, 0)

    def moments(vector: jax.Array) -> tuple[jax.Array, jax.Array]:
        terms = (jacobian.times(vector).conj() * e).sum(axis=1)
        return terms.sum(), (abs(terms) ** 2 * inverse_weights).sum()

    force, square = jacobian.comm.sum(jax.lax.map(moments, vectors.T, batch_size=32))
    signal = abs(force) ** 2
    noise = jnp.maximum(square - signal, 0) / n_samples
    kept = jnp.where(noise > 0, 1 / (1 + (threshold**2 * noise / signal) ** 3), 1)
    amplitudes = inverse * real_matmul(b.conj(), vectors).conj()
    left, norm = b - system.times(real_matmul(vectors, amplitudes)), jnp.linalg.norm(b)
    x = real_matmul(vectors, kept * amplitudes)
    return system.from_rank_zero((x, jnp.linalg.norm(left) / jnp.where(norm > 0, norm, 1)))
