"""A randomized Nyström sketch, which estimates the largest eigenpairs of the tensor in one pass over the rows of X.

The sketch is Y = AΩ for a random matrix Ω. A is X†X, or with diag_scale D^−½ X†X D^−½.
"""

from functools import partial

import jax
import jax.numpy as jnp

from vmcsr.backend.arithmetic import matmul, real_matmul, to_precision, with_precision
from vmcsr.solve.modes import LargeModes, root_of_inverse
from vmcsr.solve.system import System


def _orthonormal(seed: int, size: int, rank: int) -> jax.Array:
    """Return a random matrix Ω, (size, rank), with orthonormal columns.

    Cholesky's method is enough to make them so, since a tall random matrix is well conditioned. A subsampled Hadamard
    matrix gives the same iterations and saves no time, since X is not held as rows.
    """
    signs = jax.random.rademacher(jax.random.key(seed), (size, rank), jnp.float32)
    return real_matmul(signs, _inverse_root(real_matmul(signs.T, signs)))


@partial(jax.jit, static_argnames="rank")
def sketch(system: System, seed: int, *, rank: int) -> LargeModes:
    """Build the preconditioner for `system` from its `rank` largest eigenpairs, with a random Ω drawn from `seed`.

    It takes one pass over the rows of X, and two collectives. All ranks must call it, and all get the same result.
    """
    jacobian = system.jacobian
    omega = _orthonormal(seed, jacobian.plan.layout.size, rank)

    def of_rows(x: jax.Array) -> jax.Array:
        x = to_precision(x, jnp.float32) * jnp.asarray(root_of_inverse(system), jnp.float32)
        return matmul(matmul(x, omega).conj().T, x)

    y = jacobian.comm.sum(jacobian.sum_over_rows(of_rows, 512))  # Y†
    # A small shift keeps Ω†AΩ positive definite, and is taken off again below.
    nudge = 4 * jnp.finfo(jnp.float32).eps * jnp.linalg.norm(y) + jnp.finfo(jnp.float32).tiny ** 0.25
    y = (y + nudge * omega.T).astype(with_precision(y.dtype, jnp.result_type(float)))
    b = matmul(_inverse_root(matmul(y, omega.astype(y.real.dtype))).conj().T, y)  # A ≈ B†B
    values, vectors = jnp.linalg.eigh(matmul(b, b.conj().T))
    basis = matmul((vectors / jnp.sqrt(values)).conj().T, b)
    found = LargeModes(to_precision(basis, jnp.float32), jnp.maximum(values - nudge, 0).astype(jnp.float32))
    # If rounding has defeated the sketch, this is the identity.
    is_sound = jnp.isfinite(basis).all()
    return jacobian.comm.from_rank_zero(jax.tree.map(lambda x: jnp.where(is_sound, x, 0), found))


def _inverse_root(a: jax.Array) -> jax.Array:
    """Return R with R†AR = I, for the positive definite matrix A given as `a`."""
    lower = jnp.linalg.cholesky(a)
    return jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(a), dtype=a.dtype), lower=True).conj().T
