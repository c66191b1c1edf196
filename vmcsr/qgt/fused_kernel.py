"""The CPU kernel behind `vmcsr.qgt.fused`, whose docstring has the formula and the layout.

A tile of samples goes forward and back while it is in the cache. Each thread takes a fixed range of tiles and
has its own sums, so the result does not depend on timing.
"""

from typing import Any

import jax
import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from vmcsr.qgt import native
from vmcsr.qgt.native import data, intrinsic, operand, result, size
from vmcsr.qgt.threads import WORKER, run_shares, serve

# A block of ROWS × 2 vectors of sums stays in registers. LLVM splits vectors that are too wide.
LANES, ROWS = (16, 8) if binding.get_host_cpu_features().get("avx512f") else (8, 4)
TILE = 128
_TARGET = "vmcsr_fused_product"


def _block_product(vectors: int) -> Any:
    """c[r, :] += Σ_k a[r, k] b[k, :], for ROWS rows and so many vectors. Each matrix is (pointer, start, strides)."""

    @intrinsic
    def block_product(_: Any, c: Any, a: Any, b: Any, depth: Any, keep: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            vector, index = ir.VectorType(ir.FloatType(), LANES), ir.IntType(64)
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
def _product(c: Any, a: Any, b: Any, height: int, depth: int, width: int, keep: bool) -> None:
    """c = a @ b, added to c if `keep`."""
    for j in range(0, width, 2 * LANES):
        for i in range(0, height, ROWS):
            into, left = (c[0], c[1] + i * c[2] + j, c[2], 1), (a[0], a[1] + i * a[2], a[2], a[3])
            if j + LANES < width:
                _wide(into, left, (b[0], b[1] + j, b[2], 1), depth, keep)
            else:
                _narrow(into, left, (b[0], b[1] + j, b[2], 1), depth, keep)


@numba.njit(fastmath={"reassoc", "contract"})
def _share(frame: int, thread: int) -> None:
    a, v = data(operand(frame, 0), np.float32), data(operand(frame, 3), np.float32)
    n, inputs = size(operand(frame, 0), 0), size(operand(frame, 0), 1)
    parts, outputs = size(operand(frame, 1), 1), size(operand(frame, 1), 2)
    g = numba.carray(data(operand(frame, 1), np.float32), (n, parts, outputs))
    p, centre = data(operand(frame, 2), np.float32), data(operand(frame, 4), np.float32)
    layers = numba.carray(data(operand(frame, 5), np.int32), (size(operand(frame, 5), 0), 5))
    sums, threads, length = (
        data(result(frame, 0), np.float32),
        size(result(frame, 0), 0),
        size(result(frame, 0), 1),
    )
    z, z_start = data(result(frame, 1), np.float32), thread * TILE * outputs
    rows = numba.carray(z, (threads, TILE, outputs))[thread]
    for k in range(thread * length, (thread + 1) * length):
        sums[k] = 0
    totals = np.zeros(2, np.float32)

    for tile in range(n // TILE * thread // threads, n // TILE * (thread + 1) // threads):
        first = tile * TILE
        for layer in range(len(layers)):
            a_at, n_in, z_at, n_out, v_at = _as_integers(layers[layer])
            _product(
                (z, z_start + z_at, outputs),
                (a, first * inputs + a_at, inputs, 1),
                (v, v_at, n_out),
                TILE,
                n_in,
                n_out,
                False,
            )
        for row in range(TILE):
            # With one part, the second is the first again, and gets no weight.
            line, real, imaginary = rows[row], g[first + row, 0], g[first + row, parts - 1]
            y0, y1 = np.float32(0), np.float32(0)
            for j in range(outputs):
                y0 += real[j] * line[j]
                y1 += imaginary[j] * line[j]
            w0 = p[first + row] * (y0 - centre[0])
            w1 = p[first + row] * (y1 - centre[parts - 1]) * np.float32(parts - 1)
            totals[0] += w0
            totals[1] += w1
            for j in range(outputs):
                line[j] = w0 * real[j] + w1 * imaginary[j]
        for layer in range(len(layers)):
            a_at, n_in, z_at, n_out, v_at = _as_integers(layers[layer])
            into = (sums, thread * length + v_at, n_out)
            if n_in == 1:  # and that input is 1
                total = numba.carray(sums, threads * length)[into[1] : into[1] + n_out]
                for row in range(TILE):
                    line = rows[row, z_at : z_at + n_out]
                    for j in range(n_out):
                        total[j] += line[j]
                continue
            _product(
                into,
                (a, first * inputs + a_at, 1, inputs),
                (z, z_start + z_at, outputs),
                n_in,
                TILE,
                n_out,
                True,
            )
    for part in range(parts):
        sums[(thread + 1) * length - LANES + part] = totals[part]


@numba.njit(forceinline=True)
def _as_integers(row: np.ndarray) -> tuple[Any, ...]:
    return np.int64(row[0]), np.int64(row[1]), np.int64(row[2]), np.int64(row[3]), np.int64(row[4])


def _worker(slot: int) -> int:
    serve(_share, slot)
    return 0


def _handler(frame: int) -> int:
    if not native.answer_query(frame):
        run_shares(_share, frame, size(result(frame, 0), 0))
    return 0


def fused_product(*operands: Any, threads: int) -> jax.Array:
    """Of (a, g, p, v, centre, layers): the packed product, and Σ w in the last LANES entries."""
    native.register_worker(WORKER, _worker)
    native.register(_TARGET, _handler)
    g, v = operands[1], operands[3]
    shapes = (threads, len(v) + LANES), (threads, TILE, g.shape[2])
    sums, _ = jax.ffi.ffi_call(_TARGET, [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes])(*operands)
    return sums.sum(axis=0)
