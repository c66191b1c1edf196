"""A small matrix product in single precision, for kernels."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from vmcsr.backend.cpu.compiling import inlined, intrinsic
from vmcsr.backend.cpu.simd import FUSE, REGISTER_BYTES, Vector, broadcast

# A block of ROWS × 2 vectors of sums stays in registers.
LANES, ROWS = REGISTER_BYTES // 4, REGISTER_BYTES // 8


def _block_product(vectors: int) -> Any:
    """c[r, :] += Σ_k a[r, k] b[k, :], for ROWS rows and so many vectors. Each matrix is (pointer, start, strides)."""

    @intrinsic
    def block_product(_: Any, c: Any, a: Any, b: Any, depth: Any, keep: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            vector, index = Vector(types.float32, LANES).part, ir.IntType(64)
            matrices = [cgutils.unpack_tuple(builder, value) for value in values[:3]]

            def at(matrix: int, row: Any, column: Any) -> Any:
                pointer, start, row_stride, column_stride = matrices[matrix]
                offset = builder.add(builder.mul(row, row_stride), builder.mul(column, column_stride))
                return builder.gep(pointer, [builder.add(start, offset)])

            def lanes(matrix: int, row: Any, number: int) -> Any:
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
def product(c: Any, a: Any, b: Any, height: int, depth: int, width: int, keep: bool) -> None:
    """c = a @ b, added to c if `keep`. It runs over `height` up to ROWS, and over `width` up to LANES."""
    for j in range(0, width, 2 * LANES):
        for i in range(0, height, ROWS):
            into, left = (c[0], c[1] + i * c[2] + j, c[2], 1), (a[0], a[1] + i * a[2], a[2], a[3])
            if j + LANES < width:
                _wide(into, left, (b[0], b[1] + j, b[2], 1), depth, keep)
            else:
                _narrow(into, left, (b[0], b[1] + j, b[2], 1), depth, keep)
