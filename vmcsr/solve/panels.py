"""A Cholesky factorisation A = L L† by column panels, with its work divided among the ranks.

Only the lower triangle of A is ever formed, a panel at a time, and nearly all the work is matrix products.
Every rank ends up with L, so that solves need no collective.
"""

from collections.abc import Callable
from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import struct

from vmcsr.backend.arithmetic import matmul, real_matmul
from vmcsr.backend.device import Device
from vmcsr.parallel import Communicator

# More panels waste less arithmetic on the diagonal, but each one is compiled, and costs two collectives.
# The narrowest panel and the most panels. A GPU needs wide ones, and takes far longer to compile each.
_ON_A_CPU, _ON_A_GPU = (256, 12), (2048, 6)


def panel_edges(size: int, device: Device) -> tuple[int, ...]:
    """Return the first column of each panel of a matrix with `size` columns, and then `size`, as suits `device`."""
    narrowest, most = _ON_A_CPU if device.is_cpu else _ON_A_GPU
    width = max(narrowest, 64 * -(-size // (64 * most)))
    return (*range(0, size, width), size)


class Factor(struct.PyTreeNode):
    """The Cholesky factor L of a matrix A, by panels. Every rank holds all of it.

    Attributes:
        inverses: For each panel, the inverse of L's diagonal block, (width, width).
        below: For each panel, the part of L below that block, (rows below, width).
        smallest_pivot: The least L_kk² / A_kk, or NaN if A was not positive definite.
    """

    inverses: list[jax.Array]
    below: list[jax.Array]
    smallest_pivot: jax.Array

    def solve(self, r: jax.Array) -> jax.Array:
        """Return A⁻¹ r for the vector `r`. It is computed in L's precision, and needs no collective."""
        scale = jnp.maximum(abs(r).max(), jnp.finfo(r.dtype).tiny)
        remainder = (r / scale).astype(self.inverses[0].dtype)
        forward = []
        for inverse, below in zip(self.inverses, self.below, strict=True):
            forward.append(real_matmul(inverse, remainder[: len(inverse)]))
            remainder = remainder[len(inverse) :] - real_matmul(below, forward[-1])
        # `remainder` is empty now. It grows into the conjugate of the answer, which needs no transposed copy of L.
        for inverse, below, y in zip(self.inverses[::-1], self.below[::-1], forward[::-1], strict=True):
            remainder = jnp.concatenate([real_matmul(y.conj() - real_matmul(remainder, below), inverse), remainder])
        return scale * remainder.conj().astype(r.dtype)


def factorise(
    share: Callable[[int, int], jax.Array], edges: tuple[int, ...], diagonal: jax.Array, comm: Communicator
) -> Factor:
    """Return the Cholesky factor of A = Σ_ranks share + diag(diagonal). All ranks must call it.

    Args:
        share: A function of (start, stop) that gives this rank's term of the panel [start:, start:stop].
        edges: The first column of each panel, and then the size of A, as from `panel_edges`.
        diagonal: What is added to the diagonal, (size,), the same on all ranks.
        comm: The ranks that divide the work.
    """
    size = len(diagonal)
    inverses: list[jax.Array] = []
    below: list[jax.Array] = []
    pivots = []
    for start, stop in pairwise(edges):
        width = stop - start
        height = size - start
        panel = share(start, stop)
        if below:
            # Each rank subtracts the effect of its own columns of L.
            mine = [(part, comm.share(part.shape[1])) for part in below]
            left = jnp.concatenate([part[-height:, own.start : own.stop] for part, own in mine], axis=1)
            panel -= matmul(left, left[:width].conj().T)
        panel = comm.sum(panel)
        top = panel[:width] + jnp.diag(diagonal[start:stop]).astype(panel.dtype)
        block = jax.lax.linalg.cholesky(top, symmetrize_input=False)
        inverse = jax.scipy.linalg.solve_triangular(block, jnp.eye(width, dtype=block.dtype), lower=True)
        inverses.append(inverse)
        below.append(_times_by_rows(panel[width:], inverse.conj().T, comm))
        row_norms = sum((abs(part[-height:][:width]) ** 2).sum(axis=1) for part in below[:-1])
        pivots.append((abs(block.diagonal()) ** 2 / (top.diagonal().real + row_norms)).min())
    return Factor(inverses, below, jnp.stack(pivots).min())


def _times_by_rows(a: jax.Array, b: jax.Array, comm: Communicator) -> jax.Array:
    """Return a @ b, of which each rank computes some rows."""
    if len(a) == 0:
        return a
    each = -(-len(a) // comm.size)
    mine = jnp.pad(a, ((0, each * comm.size - len(a)), (0, 0)))[comm.rank * each :][:each]
    return comm.gather(matmul(mine, b)).reshape(-1, b.shape[1])[: len(a)]
