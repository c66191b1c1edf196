"""A small real matrix product in single or double precision, for kernels."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from vmcsr.backend.cpu.compiling import Lowering, Pointer, intrinsic, pointer, prefetch, uncounted
from vmcsr.backend.cpu.simd import FUSE, REGISTER_BYTES, Vector, broadcast

if TYPE_CHECKING:
    from numba.core.base import BaseContext

LANES = REGISTER_BYTES // 4  # numbers in a vector, in single precision
ROWS = 8 if REGISTER_BYTES == 64 else 6  # A block of so many rows of two vectors of sums stays in registers.
_LINE_BYTES = 64  # of the cache


def _lanes_in(pointer: types.CPointer) -> int:
    return 8 * REGISTER_BYTES // pointer.dtype.bitwidth


@intrinsic
def _lanes_of(_: object, pointer: types.CPointer) -> Lowering:
    """Return how many of the numbers that `pointer` points to fill a vector."""
    return types.int64(pointer), lambda *_: ir.IntType(64)(_lanes_in(pointer))


def _block_product(vectors: int) -> Callable[..., None]:
    """Return an intrinsic for c[r, :] = Σ_k a[r, k] b[k, :], on a block of ROWS rows that is `vectors` vectors wide.

    Each matrix is (pointer, start, row stride, column stride). The sum runs over `depth` values of k, and is added to
    the old c if `keep` is true. Only the first `height` rows of a are read, and the last of them stands for the rest.
    """

    @intrinsic
    def block_product(
        _: object, c: types.Tuple, a: types.Type, b: types.Type, height: types.Type, depth: types.Type, keep: types.Type
    ) -> Lowering:
        pointer_type = c[0]
        n_lanes = _lanes_in(pointer_type)

        def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
            vector, index = Vector(pointer_type.dtype, n_lanes).part, ir.IntType(64)
            matrices = [cgutils.unpack_tuple(builder, value) for value in values[:3]]
            height, depth, keep = values[3:]

            def at(matrix: int, row: ir.Value, column: ir.Value) -> ir.Value:
                pointer, start, row_stride, column_stride = matrices[matrix]
                offset = builder.add(builder.mul(row, row_stride), builder.mul(column, column_stride))
                return builder.gep(pointer, [builder.add(start, offset)])

            def lanes(matrix: int, row: ir.Value, number: int) -> ir.Value:
                return builder.bitcast(at(matrix, row, index(number * n_lanes)), vector.as_pointer())

            last = builder.sub(height, index(1))
            rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in map(index, range(ROWS))]
            places = [(row, number) for row in range(ROWS) for number in range(vectors)]
            sums = {place: cgutils.alloca_once_value(builder, vector(None)) for place in places}
            with cgutils.for_range(builder, depth) as loop:
                right = [builder.load(lanes(2, loop.index, number), align=4) for number in range(vectors)]
                for row in range(ROWS):
                    left = broadcast(builder, builder.load(at(1, rows[row], loop.index)), n_lanes)
                    for number in range(vectors):
                        term, total = builder.fmul(left, right[number], flags=FUSE), sums[row, number]
                        builder.store(builder.fadd(term, builder.load(total), flags=FUSE), total)
            for row, number in places:
                place, total = lanes(0, index(row), number), builder.load(sums[row, number])
                builder.store(builder.select(keep, builder.fadd(total, builder.load(place, align=4)), total), place, 4)
            return context.get_dummy_value()

        matrix = types.Tuple([pointer_type, types.int64, types.int64, types.int64])
        return types.void(matrix, matrix, matrix, types.int64, types.int64, types.boolean), generate

    return block_product


_narrow, _wide = _block_product(1), _block_product(2)


@uncounted
def product(
    c: tuple[Pointer, int, int],
    a: tuple[Pointer, int, int, int],
    b: tuple[Pointer, int, int],
    height: int,
    depth: int,
    width: int,
    keep: bool,
    ahead: tuple[int, int],
) -> None:
    """Compute c = a @ b, for three matrices of one real dtype. Starts and strides count entries.

    The product is made in whole blocks. So c needs room for a height that is rounded up to a multiple of ROWS, and each
    row of b and c is read and written up to the end of a vector. Without `keep`, the rows of c may nevertheless lie
    side by side: what the end of one row spills into the next is overwritten later.

    Args:
        c: The result (height, width), as (pointer, start, row stride).
        a: The left factor (height, depth), as (pointer, start, row stride, column stride).
        b: The right factor (depth, width), as (pointer, start, row stride).
        height: The number of rows of c.
        depth: The length of the sums.
        width: The number of columns of c.
        keep: Whether the product is added to c. Otherwise it replaces c.
        ahead: The address and the number of bytes of what the caller will read next. It is fetched into the cache bit
            by bit, while the processor is busy with the product. Any range is harmless, and (0, 0) is none.
    """
    lanes = _lanes_of(c[0])
    n_blocks = -(-width // (2 * lanes)) * -(-height // ROWS)
    lines_for_a_block = -(-ahead[1] // (_LINE_BYTES * max(n_blocks, 1)))
    wanted, line = pointer(ahead[0], np.uint8), 0
    for j in range((width - 1) // (2 * lanes) * 2 * lanes, -1, -2 * lanes):
        for i in range(0, height, ROWS):
            for _ in range(lines_for_a_block):
                prefetch(wanted, line * _LINE_BYTES)
                line += 1
            into, left = (c[0], c[1] + i * c[2] + j, c[2], 1), (a[0], a[1] + i * a[2], a[2], a[3])
            if j + lanes < width:
                _wide(into, left, (b[0], b[1] + j, b[2], 1), height - i, depth, keep)
            else:
                _narrow(into, left, (b[0], b[1] + j, b[2], 1), height - i, depth, keep)
