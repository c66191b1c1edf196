"""A randomized Nyström preconditioner for CG.

A sketch Y = AΩ gives the largest eigenpairs A ≈ U†ΛU, and with the shift λ

    M⁻¹ = I + U† [(Λ_last + λ) / (Λ + λ) − 1] U

brings them all down to the smallest of them. A is X†X; with diag_scale it is D^−½ X†X D^−½, and λ is 1.
"""

from functools import partial

import jax
import jax.numpy as jnp
from flax import struct

from vmcsr.backend.arithmetic import matmul, real_matmul, to_precision, with_precision
from vmcsr.solve.sizes import EIGENSOLVER, Sizes
from vmcsr.solve.system import System

# U is orthonormal to single precision only, so a larger cut could leave M⁻¹ indefinite.
_DEEPEST_CUT = 1e-5


class Nystrom(struct.PyTreeNode):
    """The preconditioner M⁻¹ that a sketch gives. It also serves for nearby tensors, such as those of the next steps.

    Attributes:
        basis: The eigenvectors U, (rank, P), in single precision. Here `rank` is the number of eigenpairs.
        values: The eigenvalues Λ, (rank,), in rising order.
    """

    basis: jax.Array
    values: jax.Array

    def __call__(self, system: System, r: jax.Array) -> jax.Array:
        """Return the preconditioned residual for `r`, (P,), with the shift that `system` has now."""
        shift = 1 if system.is_scaled else system.regulariser
        cut = jnp.maximum((self.values[0] + shift) / (self.values + shift), _DEEPEST_CUT)
        r = _scale(system) * r
        size = jnp.maximum(abs(r).max(), jnp.finfo(r.dtype).tiny)
        along = real_matmul(self.basis, (r / size).astype(self.basis.dtype))
        change = real_matmul(((cut - 1) * along).conj().astype(self.basis.dtype), self.basis).conj()
        return _scale(system) * (r + size * change)


def _scale(system: System) -> jax.Array | int:
    """Return D^−½ if D is a vector, and otherwise 1."""
    return jnp.sqrt(system.inverse_regulariser()) if system.is_scaled else 1


def _orthonormal(seed: int, size: int, rank: int) -> jax.Array:
    """Return a random matrix Ω, (size, rank), with orthonormal columns.

    Cholesky's method is enough to make them so, since a tall random matrix is well conditioned. A subsampled Hadamard
    matrix gives the same iterations and saves no time, since X is not held as rows.
    """
    signs = jax.random.rademacher(jax.random.key(seed), (size, rank), jnp.float32)
    return real_matmul(signs, _inverse_root(real_matmul(signs.T, signs)))


@partial(jax.jit, static_argnames="rank")
def sketch(system: System, seed: int, *, rank: int) -> Nystrom:
    """Build the preconditioner for `system` from its `rank` largest eigenpairs, with a random Ω drawn from `seed`.

    It takes one pass over the rows of X, and two collectives. All ranks must call it, and all get the same result.
    """
    jacobian = system.jacobian
    omega = _orthonormal(seed, jacobian.plan.layout.size, rank)

    def of_rows(x: jax.Array) -> jax.Array:
        x = to_precision(x, jnp.float32) * jnp.asarray(_scale(system), jnp.float32)
        return matmul(matmul(x, omega).conj().T, x)

    y = jacobian.comm.sum(jacobian.sum_over_rows(of_rows, 512))  # Y†
    # A small shift keeps Ω†AΩ positive definite, and is taken off again below.
    nudge = 4 * jnp.finfo(jnp.float32).eps * jnp.linalg.norm(y) + jnp.finfo(jnp.float32).tiny ** 0.25
    y = (y + nudge * omega.T).astype(with_precision(y.dtype, jnp.result_type(float)))
    b = matmul(_inverse_root(matmul(y, omega.astype(y.real.dtype))).conj().T, y)  # A ≈ B†B
    values, vectors = jnp.linalg.eigh(matmul(b, b.conj().T))
    basis = matmul((vectors / jnp.sqrt(values)).conj().T, b)
    found = Nystrom(to_precision(basis, jnp.float32), jnp.maximum(values - nudge, 0))
    # If rounding has defeated the sketch, this is the identity.
    is_sound = jnp.isfinite(basis).all()
    return jacobian.comm.from_rank_zero(jax.tree.map(lambda x: jnp.where(is_sound, x, 0), found))


def sketch_seconds(sizes: Sizes, rank: int) -> tuple[float, float]:
    """Estimate the seconds to make a sketch of `rank` eigenpairs for these `sizes`, and those to apply it once."""
    rates = sizes.device.rates
    basis = sizes.word * rank * sizes.columns  # the bytes of U
    rows = sizes.word * sizes.rows * sizes.columns / sizes.ranks  # the bytes of a rank's rows of X
    flops = (rows * rank + 3 * basis * rank + EIGENSOLVER * rank**3) * sizes.word / 4
    making = flops / rates.flops + rates.copying * (rows + 10 * basis) + sizes.network_seconds(2 * basis, 2)
    return making, 2 * rates.streaming * basis


def _inverse_root(a: jax.Array) -> jax.Array:
    """Return R with R†AR = I, for the positive definite matrix A given as `a`."""
    lower = jnp.linalg.cholesky(a)
    return jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(a), dtype=a.dtype), lower=True).conj().T
