"""The product R R† of rows of X, from a copy of those rows in 16-bit integers, on a CPU.

A processor multiplies 16-bit integers up to twice as fast as floats, and adds up their products exactly. Each row is
therefore cut into pieces of up to `_DEPTH` columns, and each piece is rounded to whole multiples of a unit of its own.
The result is the exact Gram matrix of rows that are off by about 2·10⁻⁴. Unlike a product in single precision, it is
never indefinite, however small the shift. It only preconditions the solve, which is refined with the true X.

Packed rows are an int32 array (pieces, rows, words). The last word of a piece is its unit, as a float32, and each other
word holds two integers. The ranks swap rows for pieces, so that none holds all rows of the Jacobian.
"""

from collections.abc import Sequence
from functools import partial
from types import ModuleType

import jax
import numpy as np
from numpy.typing import DTypeLike

from vmcsr.backend.aligned import aligned_zeros
from vmcsr.backend.arithmetic import round_up
from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.backend.threads import map_threads, shares
from vmcsr.parallel import Communicator
from vmcsr.pytrees import PyTree
from vmcsr.qgt.blocks import Block, DenseBlock, OuterBlock, SparseBlock
from vmcsr.qgt.gram import in_groups, split_blocks
from vmcsr.qgt.stored import StoredJacobian
from vmcsr.qgt.structure.plan import Plan

_DEPTH = 512
# The largest integer, and the largest Euclidean length of a piece. The product of two such pieces just fits in 32 bits.
_LIMITS = (32_767.0, 46_000.0)
_GROUP_BYTES = 2**24  # of packed rows, which stay in the processor's last cache while they are multiplied
_LEAST_WORK = 2e8  # multiplications that are worth a kernel
_SPARE_ROWS = 64  # The kernel works in whole tiles, and so reads and writes beyond the last row.

# One block on the host: a, (n, T, in), and g, (n, c, T, out), of a layer, or else None and the rows, (n, c, width).
_Factors = tuple[np.ndarray | None, np.ndarray]


def suits_packing(plan: Plan, counts: Sequence[int], device: Device, *, weighted: bool) -> bool:
    """Say whether the rows of `plan` are to be packed on `device`, when the ranks have these `counts` of samples.

    `weighted` says that the columns have weights, so that the rows of all blocks are formed. All ranks answer alike.
    """
    _, formed = split_blocks(plan.shapes, weighted=weighted)
    width = sum(block.width for block in formed.values())
    parts = 2 if plan.layout.holomorphic else plan.parts
    return max(counts) * sum(counts) * parts**2 * width >= _LEAST_WORK and device.offers(KERNEL)


def packed_product(jacobian: StoredJacobian, column_weights: jax.Array | None) -> jax.Array:
    """Return this rank's share of R W R†, where R are the columns of X in the blocks whose rows are formed.

    `column_weights` are the diagonal of W, (P,), or None for the identity. The result is in double precision. Its upper
    left corner has a row and a column for each row of X over all ranks, and only the lower triangle of that corner is
    meant. All ranks must call it, outside `jit`.
    """
    comm, device = jacobian.comm, jacobian.device
    cpu = device.load(KERNEL)
    is_complex = jacobian.plan.layout.holomorphic
    parts = 2 if is_complex else jacobian.plan.parts  # A complex row is packed as two real ones.
    row_counts = [parts * count for count in jacobian.counts]
    size = sum(row_counts)

    mean = _real_and_imaginary(np.asarray(jacobian.mean), axis=0)
    root_p = np.sqrt(np.asarray(jacobian.weights, float))
    root_weights = np.ones(mean.shape[1]) if column_weights is None else np.sqrt(np.asarray(column_weights))
    starts = np.cumsum([0, *(block.width for block in jacobian.blocks)])
    _, formed = split_blocks(jacobian.blocks, weighted=column_weights is not None)

    # Rows whose length in bytes is a power of two would compete for the same places in the cache.
    gram = aligned_zeros((size + _SPARE_ROWS, round_up(size + _SPARE_ROWS, 16) + 8), np.float64)
    for group in in_groups(formed, _GROUP_BYTES // (2 * max(row_counts))):
        columns = np.concatenate([np.arange(starts[k], starts[k + 1]) for k in group])
        factors = [_on_host(formed[k], mean.dtype) for k in group]
        packed = _room_for(len(columns), parts * len(root_p), comm.size)
        _pack(cpu, factors, mean.take(columns, axis=1), root_weights[columns], root_p, packed, device.threads)
        _multiply(cpu, _some_pieces_of_all_rows(packed, row_counts, comm), size, gram, device.threads)
    return jax.device_put(_as_complex(gram[:size, :size]) if is_complex else gram, may_alias=True)


def _real_and_imaginary(x: np.ndarray, axis: int) -> np.ndarray:
    """Return a real `x` as it is, and a complex one as its real and imaginary parts, joined along `axis`."""
    return np.concatenate([x.real, x.imag], axis) if np.iscomplexobj(x) else x


def _on_host(block: Block, dtype: DTypeLike) -> _Factors:
    """Return `block` as C-contiguous real arrays of this `dtype`. Complex rows become two parts, Re and Im."""
    if not isinstance(block, OuterBlock):
        rows = block.values if isinstance(block, DenseBlock) else _written_out(block)
        return None, np.ascontiguousarray(_real_and_imaginary(np.asarray(rows), axis=1), dtype)
    a, g = np.asarray(block.a), np.asarray(block.g)
    if np.iscomplexobj(a):  # a ⊗ g = Re a ⊗ g + Im a ⊗ ig: twice the positions, with real inputs.
        a, g = _real_and_imaginary(a, axis=1), np.concatenate([g, 1j * g], axis=2)
    return np.ascontiguousarray(a, dtype), np.ascontiguousarray(_real_and_imaginary(g, axis=1), dtype)


_written_out = jax.jit(SparseBlock.rows)


def _room_for(width: int, n_rows: int, ranks: int) -> np.ndarray:
    """Return zeros for `n_rows` packed rows of this `width`, in as many pieces for each of the `ranks`."""
    pieces = round_up(-(-width // _DEPTH), ranks)
    pairs = -(-width // (2 * pieces))
    return np.zeros((pieces, n_rows + _SPARE_ROWS * (ranks == 1), pairs + 1), np.int32)


def _pack(
    cpu: ModuleType | None,
    factors: list[_Factors],
    mean: np.ndarray,
    root_weights: np.ndarray,
    root_p: np.ndarray,
    packed: np.ndarray,
    threads: int,
) -> None:
    """Write the rows √p (O − ⟨O⟩) √W of this rank's samples into `packed`: by the kernel `cpu`, or else in NumPy."""
    if cpu is None:
        rows = [g if a is None else (a.swapaxes(1, 2)[:, None] @ g).reshape(*g.shape[:2], -1) for a, g in factors]
        centred = root_p[:, None, None] * (np.concatenate(rows, axis=2) - mean) * root_weights
        _pack_in_numpy(centred.reshape(-1, mean.shape[1]), packed)
        return
    table = [
        (0, g.ctypes.data, 0, 1, g.shape[2]) if a is None else (a.ctypes.data, g.ctypes.data, *a.shape[1:], g.shape[3])
        for a, g in factors
    ]
    operands = np.array(table, np.int64), mean, root_weights.astype(np.float32), root_p, _LIMITS
    map_threads(
        lambda some: cpu.pack(*operands, (some.start, some.stop), packed), shares(len(root_p), threads), threads
    )


def _pack_in_numpy(rows: np.ndarray, packed: np.ndarray) -> None:
    """Round the `rows`, (n_rows, width), into the first rows of `packed`. This is the twin of the kernel's rounding."""
    pieces, _, words = packed.shape
    padded = np.pad(rows, ((0, 0), (0, 2 * (words - 1) * pieces - rows.shape[1])))
    by_piece = padded.reshape(len(rows), pieces, -1).swapaxes(0, 1)
    with np.errstate(all="ignore"):  # A row that is not finite gets a unit that is not, which the solver notices.
        units = np.maximum(abs(by_piece).max(axis=2) / _LIMITS[0], np.linalg.norm(by_piece, axis=2) / _LIMITS[1])
        integers = np.rint(by_piece / np.where(units > 0, units, 1)[:, :, None]).astype(np.int16, order="C")
        packed[:, : len(rows), -1] = units.astype(np.float32).view(np.int32)
    packed[:, : len(rows), :-1] = integers.view(np.int32)


def _unpacked(packed: np.ndarray) -> np.ndarray:
    """Return the rows that `packed` stands for, (rows, width), in double precision."""
    by_piece = packed[:, :, :-1].copy().view(np.int16) * packed[:, :, -1:].view(np.float32).astype(float)
    return by_piece.swapaxes(0, 1).reshape(packed.shape[1], -1)


def _multiply(cpu: ModuleType | None, packed: np.ndarray, size: int, gram: np.ndarray, threads: int) -> None:
    """Add R Rᵀ of the first `size` rows of `packed` to `gram`: by the kernel `cpu`, or else in NumPy."""
    if cpu is None:
        rows = _unpacked(packed[:, :size])
        gram[:size, :size] += rows @ rows.T
    else:
        map_threads(lambda thread: cpu.multiply(packed, size, thread, threads, gram), range(threads), threads)


def _some_pieces_of_all_rows(packed: np.ndarray, row_counts: Sequence[int], comm: Communicator) -> np.ndarray:
    """Swap this rank's `packed` rows for an equal share of the pieces of all ranks' rows, with spare rows after them.

    `row_counts` are each rank's rows without padding. All ranks of `comm` must call it.
    """
    if comm.size == 1:
        return packed
    received = np.asarray(_exchange(comm, packed.reshape(comm.size, -1, *packed.shape[1:])))
    spare = np.zeros((received.shape[1], _SPARE_ROWS, received.shape[3]), np.int32)
    return np.concatenate([*(part[:, :count] for part, count in zip(received, row_counts, strict=True)), spare], axis=1)


@partial(jax.jit, static_argnums=0)
def _exchange(comm: Communicator, by_rank: jax.Array) -> jax.Array:
    return comm.exchange(by_rank)


def _as_complex(real: np.ndarray) -> np.ndarray:
    """Return the lower triangle of Z Z†, from that of R Rᵀ, where the rows of R are Re and Im of those of Z in turn."""
    gram = real[0::2, 0::2] + real[1::2, 1::2] + 1j * (real[1::2, 0::2] - real[0::2, 1::2])
    np.fill_diagonal(gram.imag, 0)  # Its second term has been read from above the diagonal of R Rᵀ.
    return gram


def _trial(cpu: ModuleType) -> tuple[PyTree, PyTree]:
    """Return the rows of a layer and of a dense block, and the lower triangle of R Rᵀ, from the kernel and NumPy."""
    random = np.random.default_rng(0)
    n = 37
    found: list[np.ndarray] = []
    expected: list[np.ndarray] = []
    for dtype in (np.float64, np.float32):
        a, g, rows, mean = (random.normal(size=shape) for shape in ((n, 3, 13), (n, 2, 3, 45), (n, 2, 7), (2, 592)))
        factors = [_on_host(block, dtype) for block in (OuterBlock(a, g), DenseBlock(rows))]  # type: ignore[arg-type]
        operands = factors, mean.astype(dtype), random.random(592), random.random(n)
        for results, module in ((found, cpu), (expected, None)):
            packed = _room_for(592, 2 * n, 1)
            gram = np.zeros((packed.shape[1], packed.shape[1]))
            _pack(module, *operands, packed, 2)
            _multiply(module, packed, 2 * n, gram, 2)
            results += [_unpacked(packed), np.tril(gram[: 2 * n, : 2 * n])]
    return found, expected


KERNEL = Kernel("gram", _trial, 2e-4)
