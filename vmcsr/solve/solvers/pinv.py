"""The solver `pinv`: the least-squares solution of least norm, from the eigenmodes of X†X + D."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from vmcsr.backend.arithmetic import real_matmul
from vmcsr.solve.iteration import Solution, relative_norm
from vmcsr.solve.sizes import EIGENSOLVER
from vmcsr.solve.solvers.base import Solved, Solver
from vmcsr.solve.system import System


class PseudoInverse(Solver):
    """The solver that diagonalises X†X + D on every rank. It takes a singular system, and can damp noisy modes."""

    takes = ("snr",)

    def seconds(self) -> float:
        """Estimate the seconds of forming the (P, P) matrix and of diagonalising it."""
        sizes = self.sizes
        return sizes.columns**2 * (sizes.own_rows + EIGENSOLVER * sizes.columns) / sizes.device.rates.flops

    def bytes(self) -> float:
        """Estimate the bytes on a rank of the matrix, its eigenvectors, and the rows that it is formed from."""
        return 8 * self.sizes.word * self.sizes.columns**2 + self.sizes.row_chunk_bytes

    def suits_auto(self) -> bool:
        """Return False, since this solver drops modes, and so may give another x than the others."""
        return False

    def solve(self, system: System, b: jax.Array, x0: jax.Array | None) -> Solved:
        """Solve `system` for `b` in its eigenbasis, which needs no starting point `x0`. All ranks must call it."""
        x, residual = _solve(system, b, self.task.damping)
        return self.task.report(self.name, Solution(x, 1, float(residual), stalled=True))


def _eigenmodes(system: System) -> tuple[jax.Array, jax.Array]:
    """Return V and w with (X†X + D)⁻¹ = V diag(w) V†. Eigenvalues that rounding could have made get w = 0."""
    # With diag_scale, what is dropped must not depend on the scale of each parameter.
    ones = jnp.ones(system.jacobian.plan.layout.size, system.regulariser.dtype)
    scale = jnp.sqrt(system.inverse_regulariser()) if system.is_scaled else ones
    values, vectors = jnp.linalg.eigh(scale[:, None] * system.matrix() * scale)
    noise = 8 * jnp.finfo(values.dtype).eps * values[-1]
    # A negative eigenvalue is pure rounding, so it shows how large that is.
    return scale[:, None] * vectors, jnp.where(values > jnp.maximum(noise, -4 * values[0]), 1 / values, 0)


@jax.jit
def _solve(system: System, b: jax.Array, damping: Callable | None) -> tuple[jax.Array, jax.Array]:
    """Return the solution x, and the relative residual that it has before any `damping`."""
    vectors, inverse = _eigenmodes(system)

    def apply(weights: jax.Array, r: jax.Array) -> jax.Array:
        return real_matmul(vectors, weights * real_matmul(r.conj(), vectors).conj())

    x = apply(inverse, b)
    if damping is None:
        x += apply(inverse, b - system.times(x))
    residual = relative_norm(b - system.times(x), b)
    if damping is not None:
        x = apply(damping(system.jacobian, vectors) * inverse, b)
    return system.jacobian.comm.from_rank_zero((x, residual))
