"""The CPU kernel behind `vmcsr.qgt.packed_gram`, whose docstring has the format of the packed rows and its reasons.

One thread computes each entry of a result, so the result does not depend on the number of threads.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from vmcsr.backend.cpu.compiling import Lowering, Pointer, emit_prefetch, floats, inlined, intrinsic, kernel, pointer
from vmcsr.backend.cpu.products import LANES, ROWS, product
from vmcsr.backend.cpu.simd import FUSE, REGISTER_BYTES, broadcast

if TYPE_CHECKING:
    from numba.core.base import BaseContext

# The sums of a tile of R Rᵀ stay in registers. It has so many rows, and so many vectors of columns.
TILE_ROWS, _TILE_VECTORS = (6, 3) if REGISTER_BYTES == 64 else (2, 5)
TILE_COLUMNS = _TILE_VECTORS * LANES


@kernel
def pack(
    blocks: np.ndarray,
    mean: np.ndarray,
    root_weights: np.ndarray,
    root_p: np.ndarray,
    limits: tuple[float, float],
    samples: tuple[int, int],
    packed: np.ndarray,
) -> None:
    """Form the rows √p (O − ⟨O⟩) √W of some samples, and write them as pieces of 16-bit integers.

    Args:
        blocks: An int64 table with a row for each block of O, in the order of their columns. For a layer, the row holds
            the addresses of a, (n, T, in), and of g, (n, c, T, out), and then T, in and out. For a block that is given
            by its rows, (n, c, width), it holds 0, the address of these rows, 0, 1 and the width. All these arrays are
            C-contiguous, and have the dtype of `mean`.
        mean: ⟨O⟩ for the columns of these blocks, (c, width).
        root_weights: √W for the same columns, (width,), in float32.
        root_p: The square roots of the weights of this rank's samples, (n,), in float64.
        limits: The largest size of one integer, and the largest Euclidean length of the integers of a piece.
        samples: The first sample to do, and the one after the last.
        packed: The int32 array to write into, (pieces, n·c, words). Row c·k + part belongs to sample k.
    """
    parts = len(mean)
    pieces, _, words = packed.shape
    depth = 2 * (words - 1)
    row = np.zeros(pieces * depth, np.float32)
    most_positions, most_in, most_out = 1, 1, 1
    for block in blocks:
        if block[0]:
            most_positions = max(most_positions, block[2])
            most_in = max(most_in, block[3] + ROWS)
            most_out = max(most_out, block[4] + LANES)
    inputs = np.zeros(most_positions * most_in, np.float32)
    gradients = np.zeros(most_positions * most_out, np.float32)
    outer = np.zeros(most_in * most_out, np.float32)
    single_mean = mean.astype(np.float32)

    for sample in range(samples[0], samples[1]):
        for part in range(parts):
            place = sample * parts + part
            column = 0
            for block in blocks:
                positions, n_in, n_out = block[2], block[3], block[4]
                g = pointer(block[1], mean.dtype.type)
                if block[0]:
                    a = pointer(block[0], mean.dtype.type)
                    _copy(a, sample * positions * n_in, positions * n_in, inputs)
                    _copy(g, place * positions * n_out, positions * n_out, gradients)
                    left, right = (floats(inputs), 0, 1, n_in), (floats(gradients), 0, n_out)
                    g_bytes = positions * n_out * mean.itemsize
                    next_g = (block[1] + (place + 1) * g_bytes, g_bytes)
                    product((floats(outer), 0, n_out), left, right, n_in, positions, n_out, False, next_g)
                    _centre(outer, single_mean[part, column:], root_weights[column:], n_in * n_out, row[column:])
                else:
                    given = numba.carray(g, (place + 1) * n_out)[place * n_out :]
                    _centre(given, mean[part, column:], root_weights[column:], n_out, row[column:])
                column += n_in * n_out
            for piece in range(pieces):
                _round(row[piece * depth :], depth, root_p[sample], limits, packed[piece, place])


@inlined
def _copy(source: Pointer, start: int, count: int, target: np.ndarray) -> None:
    for k in range(count):
        target[k] = source[start + k]


@inlined
def _centre(values: np.ndarray, mean: np.ndarray, factors: np.ndarray, count: int, target: np.ndarray) -> None:
    for k in range(count):
        target[k] = np.float32(values[k] - mean[k]) * factors[k]


@inlined
def _round(values: np.ndarray, depth: int, factor: float, limits: tuple[float, float], piece: np.ndarray) -> None:
    """Write the first `depth` of the `values` into `piece` as 16-bit integers, and then their unit times `factor`."""
    square = np.float32(0)
    largest_bits = np.int32(0)
    bits = pointer(np.int64(values.ctypes.data), np.int32)
    for k in range(depth):
        square += values[k] * values[k]
        largest_bits = max(largest_bits, np.int32(bits[k] & 0x7FFFFFFF))  # Floats are ordered as their bits are.
    address = np.int64(piece.ctypes.data)
    unit_of_piece = pointer(address + 2 * depth, np.float32)
    piece[depth // 2] = largest_bits
    unit = max(np.sqrt(square) / limits[1], unit_of_piece[0] / limits[0], 1e-30)
    inverse = np.float32(1 / unit)
    integers = pointer(address, np.int16)
    for k in range(depth):
        integers[k] = np.int32(np.rint(values[k] * inverse))
    unit_of_piece[0] = factor * unit if np.isfinite(square) else np.nan


@intrinsic
def _add_tile(_: object, *arguments: types.Type) -> Lowering:
    """Add one piece's term to a tile of R Rᵀ. The arguments are (gram, stride, left, right, words), all integers.

    `gram` is the address of the tile's first entry, and `stride` the number of entries from one row to the next. `left`
    is the address of the piece of the tile's first row, which the other rows follow at distances of `words` words.
    `right` is that of the pieces of the tile's columns, transposed to (words, TILE_COLUMNS).
    """
    word, long, double = ir.IntType(32), ir.IntType(64), ir.DoubleType()
    sums_type, halves_type = ir.VectorType(word, LANES), ir.VectorType(ir.IntType(16), 2 * LANES)
    doubles_type = ir.VectorType(double, LANES)
    places = [(row, number) for row in range(TILE_ROWS) for number in range(_TILE_VECTORS)]

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        gram, stride, left, right, words = cgutils.unpack_tuple(builder, values[0])
        pairs = builder.sub(words, long(1))

        def at(address: ir.Value, entry: ir.Type, row: ir.Value, row_stride: ir.Value, column: ir.Value) -> ir.Value:
            index = builder.add(builder.mul(row, row_stride), column)
            return builder.gep(builder.inttoptr(address, entry.as_pointer()), [index])

        def load(place: ir.Value, kind: ir.Type) -> ir.Value:
            return builder.load(builder.bitcast(place, kind.as_pointer()), align=4)

        def of_rows(row: int, k: ir.Value, kind: ir.Type) -> ir.Value:
            return load(at(left, word, long(row), words, k), kind)

        def of_columns(number: int, k: ir.Value, kind: ir.Type) -> ir.Value:
            return load(at(right, word, k, long(TILE_COLUMNS), long(number * LANES)), kind)

        def in_gram(row: int, number: int) -> ir.Value:
            return at(gram, double, long(row), stride, long(number * LANES))

        for row, number in places:
            emit_prefetch(builder, in_gram(row, number))
        sums = {place: cgutils.alloca_once_value(builder, sums_type(None)) for place in places}
        with cgutils.for_range(builder, pairs) as loop:
            rows = [broadcast(builder, of_rows(row, loop.index, word), LANES) for row in range(TILE_ROWS)]
            for number in range(_TILE_VECTORS):
                column = of_columns(number, loop.index, halves_type)
                for row in range(TILE_ROWS):
                    term = _products_in_pairs(context, builder, builder.bitcast(rows[row], halves_type), column)
                    builder.store(builder.add(builder.load(sums[row, number]), term), sums[row, number])
        for row, number in places:
            row_unit = broadcast(builder, builder.fpext(of_rows(row, pairs, ir.FloatType()), double), LANES)
            column_units = builder.fpext(of_columns(number, pairs, ir.VectorType(ir.FloatType(), LANES)), doubles_type)
            term = builder.fmul(builder.sitofp(builder.load(sums[row, number]), doubles_type), row_unit)
            old = load(in_gram(row, number), doubles_type)
            total = builder.fadd(old, builder.fmul(term, column_units, flags=FUSE), flags=FUSE)
            builder.store(total, builder.bitcast(in_gram(row, number), doubles_type.as_pointer()), align=8)
        return context.get_dummy_value()

    return types.void(types.StarArgTuple.from_types(arguments)), generate


def _products_in_pairs(context: Any, builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Emit a[2k] b[2k] + a[2k + 1] b[2k + 1] as 32-bit integers, for two vectors of 16-bit ones.

    On x86 this is one instruction. It is asked for by name, since LLVM does not always recognise it in the sum.
    """
    word = ir.IntType(32)
    feature, name = ("+avx512bw", "avx512.pmaddw.d.512") if REGISTER_BYTES == 64 else ("+avx2", "avx2.pmadd.wd")
    if feature in context.codegen().magic_tuple()[2].split(","):
        signature = ir.FunctionType(ir.VectorType(word, LANES), [a.type, b.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.{name}"), [a, b])
    wide = ir.VectorType(word, 2 * LANES)
    products = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
    masks = [ir.VectorType(word, LANES)(list(range(first, 2 * LANES, 2))) for first in range(2)]
    return builder.add(*(builder.shuffle_vector(products, products, mask) for mask in masks))


@kernel
def multiply(packed: np.ndarray, n_rows: int, thread: int, threads: int, gram: np.ndarray) -> None:
    """Add R Rᵀ to `gram`, on and below the diagonal, in the strips of columns that belong to one thread.

    Args:
        packed: The rows R, (pieces, rows, words). At least TILE_ROWS + TILE_COLUMNS spare rows follow the real ones.
        n_rows: The number of real rows.
        thread: The number of this thread.
        threads: The number of threads that share the work.
        gram: A float64 matrix with at least as many rows and columns as `packed` has rows. Entries beyond `n_rows`, and
            some above the diagonal, are changed too.
    """
    words = packed.shape[2]
    right = np.empty((words, TILE_COLUMNS), np.int32)
    for piece in packed:
        for strip in range(-(-n_rows // TILE_COLUMNS)):
            turn = strip % (2 * threads)  # Strips get shorter, so the threads take them back and forth.
            if min(turn, 2 * threads - 1 - turn) != thread:
                continue
            first = strip * TILE_COLUMNS
            for k in range(words):
                for column in range(TILE_COLUMNS):
                    right[k, column] = piece[first + column, k]
            for row in range(first, n_rows, TILE_ROWS):
                tile = np.int64(gram.ctypes.data) + row * gram.strides[0] + first * gram.strides[1]
                left = np.int64(piece.ctypes.data) + row * piece.strides[0]
                _add_tile(tile, gram.shape[1], left, np.int64(right.ctypes.data), words)
