"""Vector operations and a small matrix product in single precision, for numba kernels."""

from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from vmcsr.qgt.native import intrinsic

# A block of ROWS × 2 vectors of sums stays in registers. LLVM splits vectors that are too wide.
LANES, ROWS = (16, 8) if binding.get_host_cpu_features().get("avx512f") else (8, 4)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_PLACE = types.Tuple([types.CPointer(types.float32), types.int64])


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _block_product(vectors: int) -> Any:
    """c[r, :] += Σ_k a[r, k] b[k, :], for ROWS rows and so many vectors. Each matrix is (pointer, start, strides)."""

    @intrinsic
    def block_product(_: Any, c: Any, a: Any, b: Any, depth: Any, keep: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            vector, index = _VECTOR, ir.IntType(64)
            fma = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{LANES}f32"
            )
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
                    one = builder.insert_element(
                        vector(None), builder.load(at(1, index(row), loop.index)), ir.IntType(32)(0)
                    )
                    left = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), LANES)(None))
                    for number in range(vectors):
                        total = sums[row, number]
                        builder.store(builder.call(fma, [left, right[number], builder.load(total)]), total)
            for row, number in places:
                builder.store(builder.load(sums[row, number]), lanes(0, index(row), number), align=4)
            return context.get_dummy_value()

        matrix = types.Tuple([types.CPointer(types.float32), types.int64, types.int64, types.int64])
        return types.void(matrix, matrix, matrix, types.int64, types.boolean), generate

    return block_product


_narrow, _wide = _block_product(1), _block_product(2)


@numba.njit(forceinline=True)
def product(c: Any, a: Any, b: Any, height: int, depth: int, width: int, keep: bool) -> None:
    """c = a @ b, added to c if `keep`. It runs over `height` up to ROWS, and over `width` up to LANES."""
    for j in range(0, width, 2 * LANES):
        for i in range(0, height, ROWS):
            into, left = (c[0], c[1] + i * c[2] + j, c[2], 1), (a[0], a[1] + i * a[2], a[2], a[3])
            if j + LANES < width:
                _wide(into, left, (b[0], b[1] + j, b[2], 1), depth, keep)
            else:
                _narrow(into, left, (b[0], b[1] + j, b[2], 1), depth, keep)


def _vectors_at(builder: Any, places: Any) -> list[Any]:
    pairs = (cgutils.unpack_tuple(builder, place) for place in places)
    return [builder.bitcast(builder.gep(pointer, [start]), _VECTOR.as_pointer()) for pointer, start in pairs]


@intrinsic
def multiply(_: Any, c: Any, a: Any, b: Any, keep: Any) -> Any:
    """c = a * b for LANES entries, added to c if `keep`. Each is (pointer, start). LLVM leaves short loops scalar."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        at = _vectors_at(builder, values[:3])
        old, left, right = (builder.load(address, align=4) for address in at)
        total = builder.fadd(builder.select(values[3], old, _VECTOR(None)), builder.fmul(left, right))
        builder.store(total, at[0], align=4)
        return context.get_dummy_value()

    return types.void(_PLACE, _PLACE, _PLACE, types.boolean), generate


@intrinsic
def add(_: Any, c: Any, a: Any) -> Any:
    """c += a for LANES entries."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        at = _vectors_at(builder, values)
        builder.store(builder.fadd(*(builder.load(address, align=4) for address in at)), at[0], align=4)
        return context.get_dummy_value()

    return types.void(_PLACE, _PLACE), generate
