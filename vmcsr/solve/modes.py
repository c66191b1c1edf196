"""The largest eigenmodes of the tensor as a preconditioner for CG, and how each solve improves them for the next.

With the eigenpairs A ≈ U†ΛU and the shift λ,

    M⁻¹ = I + U† [(Λ_least + λ) / (Λ + λ) − 1] U

brings all these eigenvalues down to the least of them. A is X†X; with diag_scale it is D^−½ X†X D^−½, and λ is 1.

CG is also the Lanczos method: its residuals span a space in which it knows the preconditioned tensor as a tridiagonal
matrix. The largest eigenvectors of that matrix are the large modes that M has missed. They are added to M after the
solve, at no cost in products with S. The tensors of neighbouring steps share their large modes, so within a few steps M
becomes as good as the exact modes of the last step would be.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from flax import struct

from vmcsr.backend.arithmetic import matmul, placed, with_precision
from vmcsr.parallel import Communicator
from vmcsr.qgt.fused import weighted_projection
from vmcsr.solve.system import System

# A solve records so many of its first residuals, and so many new modes at most are taken from them.
RECORDED, MOST_NEW = 128, 48
# U is orthonormal to single precision only, so a larger cut could leave M⁻¹ indefinite.
_DEEPEST_CUT = 1e-5
# At each lesson the known modes keep this share of their height, so that those which the tensor has lost fade away.
_MEMORY = 0.9
# The known modes are brought down to this share of the unknown ones, so that the Lanczos method finds those next.
_LEVEL = 0.7
# Rounding makes CG find a mode again and again. Such a copy has an eigenvalue within this relative distance of an
# earlier one, or overlaps an earlier vector by more than this.
_COPY_DISTANCE, _COPY_OVERLAP = 1e-3, 0.3


class LargeModes(struct.PyTreeNode):
    """The preconditioner M⁻¹. It also serves for nearby tensors, such as those of the next steps.

    Attributes:
        basis: The eigenvectors U, (rank, P), in single precision. A place that is still free is a row of zeros.
        values: The eigenvalues Λ, (rank,), in rising order. A free place has the least of them.
        is_divided: Whether `basis` has only this rank's share of the rows, as after `divided`.
    """

    basis: jax.Array
    values: jax.Array
    is_divided: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def unknown(cls, system: System, rank: int) -> "LargeModes":
        """Return the identity for `system`, with free places for so many modes as `rank` says."""
        layout = system.jacobian.plan.layout
        basis = np.zeros((rank, layout.size), with_precision(layout.dtype, np.float32))
        return cls(*placed((basis, np.zeros(rank, np.float32))))

    def divided(self, comm: Communicator) -> "LargeModes":
        """Return the same M⁻¹, of which each rank of `comm` applies a share. That takes one more sum over the ranks."""
        mine = comm.share(len(self.basis))
        return self.replace(basis=self.basis[mine.start : mine.stop], is_divided=True)

    def __call__(self, system: System, r: jax.Array) -> jax.Array:
        """Return the preconditioned residual for `r`, (P,), with the shift that `system` has now.

        All ranks must call it.
        """
        comm = system.jacobian.comm
        shift = 1 if system.is_scaled else system.regulariser
        cut = jnp.maximum((self.values[0] + shift) / (self.values + shift), _DEEPEST_CUT)
        r = root_of_inverse(system) * r
        # CG works with ‖b‖ = 1, so r is far from underflow unless D gives it another scale.
        size = jnp.maximum(abs(r).max(), jnp.finfo(r.dtype).tiny) if system.is_scaled else 1
        mine = comm.share(len(cut)) if self.is_divided else range(len(cut))
        change = weighted_projection(self.basis, cut[mine.start : mine.stop] - 1, r / size, system.jacobian.device)
        return root_of_inverse(system) * (r + size * (comm.sum(change) if self.is_divided else change))


def root_of_inverse(system: System) -> jax.Array | int:
    """Return D^−½ if the D of `system` is a vector, and otherwise 1."""
    return jnp.sqrt(system.inverse_regulariser()) if system.is_scaled else 1


class Lesson(NamedTuple):
    """What CG has recorded in its first iterations. Rows beyond those that it has made are 0, and the last is spare.

    Attributes:
        residuals: The residuals r, each divided by √(r†M⁻¹r), (RECORDED, P), in single precision.
        steps: The length α of each step along its direction, (RECORDED,).
        slopes: The products r†M⁻¹r, (RECORDED,).
    """

    residuals: jax.Array
    steps: jax.Array
    slopes: jax.Array


def improved(modes: LargeModes, lesson: Lesson, system: System) -> LargeModes:
    """Return the `modes` with what CG has learnt while it solved `system` with them. All ranks must call it."""
    comm = system.jacobian.comm
    shift = 1.0 if system.is_scaled else float(system.regulariser)
    ritz_values, mixtures = comm.host_broadcast(_ritz_pairs(lesson))
    if len(ritz_values) < 2:
        return modes
    padded = np.zeros((MOST_NEW, RECORDED), np.float32)
    padded[: len(mixtures), : mixtures.shape[1]] = mixtures
    found, overlaps = _candidates(modes, lesson.residuals, padded, system)
    values = np.asarray(modes.values, float)
    rotation, values = comm.host_broadcast(_merged(values, ritz_values - shift, np.asarray(overlaps), shift))
    basis = _rotated(rotation.astype(modes.basis.dtype), modes.basis, found)
    return modes.replace(basis=basis, values=placed(values.astype(np.float32)))


def _ritz_pairs(lesson: Lesson) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest distinct eigenvalues of CG's tridiagonal matrix, falling, and their eigenvectors as rows."""
    steps, slopes = np.asarray(lesson.steps, float), np.asarray(lesson.slopes, float)
    is_sound = (steps > 0) & (slopes > 0) & np.isfinite(steps + slopes)
    count = int(np.cumprod(is_sound[:-1]).sum())
    wanted = min(count // 3, MOST_NEW)
    if not wanted:
        return np.zeros(0), np.zeros((0, count))
    steps, falls = steps[:count], slopes[1:count] / slopes[: count - 1]
    diagonal = 1 / steps + np.append(0, falls / steps[:-1])
    values, vectors = scipy.linalg.eigh_tridiagonal(diagonal, -np.sqrt(falls) / steps[:-1])
    values, vectors = _distinct(values[::-1], vectors.T[::-1])
    return values[:wanted], vectors[:wanted]


def _distinct(values: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the falling Ritz `values` and their `vectors`, which are rows, with each mode only once.

    The copies of a mode share its part of the first residual, so that part is the mode itself. A vector with next to no
    such part is a copy that is still forming, as Cullum and Willoughby have shown.
    """
    is_new = np.append(True, -np.diff(values) > _COPY_DISTANCE * values[1:])
    parts = np.add.reduceat(vectors[:, :1] * vectors, np.flatnonzero(is_new))
    sizes = np.linalg.norm(parts, axis=1)
    is_real = sizes > _COPY_DISTANCE * np.median(sizes)
    return values[is_new][is_real], parts[is_real] / sizes[is_real, None]


@jax.jit
def _candidates(
    modes: LargeModes, residuals: jax.Array, mixtures: jax.Array, system: System
) -> tuple[jax.Array, jax.Array]:
    """Return the Ritz vectors Y as rows like those of U, and Y [U; Y]†."""
    found = (matmul(mixtures, residuals) * root_of_inverse(system)).conj().astype(residuals.dtype)
    adjoint = found.conj().T
    return found, jnp.concatenate([matmul(modes.basis, adjoint), matmul(found, adjoint)]).conj().T


def _merged(
    values: np.ndarray, ritz_values: np.ndarray, overlaps: np.ndarray, shift: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix that turns the rows [U; Y] into the next U, and the next eigenvalues.

    Args:
        values: The eigenvalues Λ of U, (rank,), in rising order.
        ritz_values: Those of the first rows of Y, in falling order and without the shift.
        overlaps: Y [U; Y]†, (MOST_NEW, rank + MOST_NEW).
        shift: The shift λ.
    """
    rank, count = len(values), len(ritz_values)
    overlaps = overlaps.astype(np.result_type(overlaps, float))
    with_known, among_new = overlaps[:count, :rank], overlaps[:count, rank : rank + count]
    is_known = values > values[0]
    cut = np.maximum((values[0] + shift) / (values + shift), _DEEPEST_CUT)
    chosen = _without_copies(among_new + (with_known * (cut - 1)) @ with_known.conj().T)
    if not chosen:
        return np.eye(rank, rank + MOST_NEW), values

    # M is a level plus the heights of its modes above that level.
    level = values[0] if is_known.any() else _LEVEL * max(ritz_values[chosen[-1]], 0)
    heights = np.zeros(rank + MOST_NEW)
    heights[:rank] = _MEMORY * (values - values[0])
    heights[rank + np.array(chosen)] = np.maximum(ritz_values[chosen] - level, 0)
    products = np.block([[np.eye(rank), overlaps[:, :rank].conj().T], [overlaps]])
    roots = np.sqrt(heights)
    heights, vectors = np.linalg.eigh(roots[:, None] * products * roots)
    heights, vectors = heights[-rank:], vectors[:, -rank:]
    is_kept = heights > _DEEPEST_CUT * heights[-1]
    is_kept[0] = False  # This place holds the level.
    rotation = (vectors * np.where(is_kept, 1 / np.sqrt(np.where(is_kept, heights, 1)), 0)).conj().T * roots
    next_level = _LEVEL * min(max(ritz_values[chosen[-1]], 0), level + heights[is_kept].min(initial=np.inf))
    return rotation, np.where(is_kept, level + heights, next_level)


def _without_copies(products: np.ndarray) -> list[int]:
    """Return the numbers of the Ritz vectors that are no copies, from their `products` Y M⁻¹ Y†, which should be I."""
    chosen: list[int] = []
    for k, row in enumerate(abs(products)):
        if abs(row[k] - 1) < _COPY_OVERLAP and (row[chosen] < _COPY_OVERLAP).all():
            chosen.append(k)
    return chosen


@jax.jit
def _rotated(rotation: jax.Array, basis: jax.Array, found: jax.Array) -> jax.Array:
    return matmul(rotation, jnp.concatenate([basis, found]))
