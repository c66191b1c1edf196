"""A small matrix product in single precision, for kernels."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from llvmlite import ir
from numba import types
from numba.core import cgutils

from vmcsr.backend.cpu.compiling import Lowering, Pointer, inlined, intrinsic
from vmcsr.backend.cpu.simd import FUSE, REGISTER_BYTES, Vector, broadcast

if TYPE_CHECKING:
    from numba.core.base import BaseContext

# A block of ROWS × 2 vectors of sums stays in registers.
LANES, ROWS = REGISTER_BYTES // 4, REGISTER_BYTES // 8


def _block_product(vectors: int) -> Callable[..., None]:
    """Return an intrinsic for c[r, :] = Σ_k a[r, k] b[k, :], on a block of ROWS rows that is `vectors` vectors wide.

    Each matrix is (pointer, start, row stride, column stride). The sum runs over `depth` values of k, and is added to
    the old c if `keep` is true.
    """

    @intrinsic
    def block_product(
        _: object, c: types.Type, a: types.Type, b: types.Type, depth: types.Type, keep: types.Type
    ) -> Lowering:
        def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
            vector, index = Vector(types.float32, LANES).part, ir.IntType(64)
            matrices = [cgutils.unpack_tuple(builder, value) for value in values[:3]]

            def at(matrix: int, row: ir.Value, column: ir.Value) -> ir.Value:
                pointer, start, row_stride, column_stride = matrices[matrix]
                offset = builder.add(builder.mul(row, row_stride), builder.mul(column, column_stride))
                return builder.gep(pointer, [builder.add(start, offset)])

            def lanes(matrix: int, row: ir.Value, number: int) -> ir.Value:
                return builder.bitcast(at(matrix, row, index(number * LANES)), vector.as_pointer())

            places = [(row, number) for row in range(ROWS) for number in range(vectors)]
            sums = {}
            for row, number in places:
                old = builder.select(values[4], builder.load(lanes(0, index(row), number), align=4), vector(None))
                sums[row, number] = cgutils.alloca_once_value(builder, old)
            with cgutils.for_range(builder, values[3]) as loop:
                right = [builder.load(lanes(2, loop.index, number), align=4) for number in range(vectors)]
                for row in range(ROWS):
                    left = broadcast(builder, builder.load(at(1, index(row), loop.index)), LANES)
                    for number in range(vectors):
                        term, total = builder.fmul(left, right[number], flags=FUSE), sums[row, number]
                        builder.store(builder.fadd(term, builder.load(total), flags=FUSE), total)
            for row, number in places:
                builder.store(builder.load(sums[row, number]), lanes(0, index(row), number), align=4)
            return context.get_dummy_value()

        matrix = types.Tuple([types.CPointer(types.float32), types.int64, types.int64, types.int64])
        return types.void(matrix, matrix, matrix, types.int64, types.boolean), generate

    return block_product


_narrow, _wide = _block_product(1), _block_product(2)


@inlined
def product(
    c: tuple[Pointer, int, int],
    a: tuple[Pointer, int, int, int],
    b: tuple[Pointer, int, int],
    height: int,
    depth: int,
    width: int,
    keep: bool,
) -> None:
    """Compute c = a @ b in float32. Starts and strides count entries.

    The product is made in whole blocks, so the matrices must have room for the rounded sizes below.

    Args:
        c: The result (height, width), as (pointer, start, row stride).
        a: The left factor (height, depth), as (pointer, start, row stride, column stride).
        b: The right factor (depth, width), as (pointer, start, row stride).
        height: The number of rows of c, which is rounded up to a multiple of ROWS.
        depth: The length of the sums.
        width: The number of columns of c, which is rounded up to a multiple of LANES.
        keep: Whether the product is added to c. Otherwise it replaces c.
    """
    for j in range(0, width, 2 * LANES):
        for i in range(0, height, ROWS):
            into, left = (c[0], c[1] + i * c[2] + j, c[2], 1), (a[0], a[1] + i * a[2], a[2], a[3])
            if j + LANES < width:
                _wide(into, left, (b[0], b[1] + j, b[2], 1), depth, keep)
            else:
                _narrow(into, left, (b[0], b[1] + j, b[2], 1), depth, keep)
