"""A matrix product in single precision whose left factor has only two values, as the spins that an RBM reads do.

Four entries of a row of that factor can be combined in only 16 ways. So the 16 combinations of the four matching rows
of the right factor are tabulated, and one addition from that table takes the place of four multiplications. This is
known as the method of the Four Russians.
"""

import numpy as np

from vmcsr.backend.cpu.compiling import Pointer, inlined, uncounted
from vmcsr.backend.cpu.simd import store, vectors_of

BITS = 4  # entries of the left factor that make one code
WIDTH = 16  # columns of the right factor that are tabulated at a time
_MOST_TABLES = 16  # So many stay in the nearest cache.
_TABLE = WIDTH << BITS
WORK_SPACE = _MOST_TABLES * _TABLE

_load, _full = vectors_of(WIDTH)


@inlined
def _tabulate(tables: Pointer, at: int, b: Pointer, start: int, stride: int, n_rows: int, low: float) -> None:
    """Write the table of the `n_rows` rows of `b` from `start` on into `tables`, from its entry `at` on.

    Entry m of the table is the sum of those rows, each times 1 if its bit of m is set and times `low` otherwise.
    """
    zero = _full(b, 0.0)
    first = _load(b, start)
    second = _load(b, start + stride) if n_rows > 1 else zero
    third = _load(b, start + 2 * stride) if n_rows > 2 else zero
    fourth = _load(b, start + 3 * stride) if n_rows > 3 else zero
    low_pairs = (low * (first + second), first + low * second, low * first + second, first + second)
    high_pairs = (low * (third + fourth), third + low * fourth, low * third + fourth, third + fourth)
    for high in range(4):
        for rest in range(4):
            store(tables, at + (4 * high + rest) * WIDTH, high_pairs[high] + low_pairs[rest])


@uncounted
def product_of_bits(
    c: tuple[Pointer, int, int],
    codes: tuple[Pointer, int, int],
    b: tuple[Pointer, int, int],
    shape: tuple[int, int, int],
    low: float,
    tables: Pointer,
    keep: bool,
) -> None:
    """Compute c = a @ b in float32, where each entry of a is 1 or `low`. Starts and strides count entries.

    The rows of b and c are read and written in whole runs of WIDTH, with the same freedom as in `products.product`.

    Args:
        c: The result (height, width), as (pointer, start, row stride), with room for a multiple of four rows.
        codes: The left factor a, as (pointer, start, row stride) of bytes, with a multiple of four rows. Byte k of a
            row is WIDTH times the number whose bit j says whether entry BITS·k + j of that row of a is 1.
        b: The right factor (depth, width), as (pointer, start, row stride).
        shape: The height, the depth and the width. The width is at least WIDTH.
        low: The other value of a.
        tables: Room for WORK_SPACE numbers, which begins on a cache line.
        keep: Whether the product is added to c. Otherwise it replaces c.
    """
    height, depth, width = shape
    n_codes = -(-depth // BITS)
    passes = -(-n_codes // _MOST_TABLES)
    at_once = -(-n_codes // passes)
    zero = _full(tables, 0.0)
    for j in range((width - 1) // WIDTH * WIDTH, -1, -WIDTH):
        for first in range(0, n_codes, at_once):
            count = min(at_once, n_codes - first)
            for k in range(count):
                row = BITS * (first + k)
                _tabulate(tables, k * _TABLE, b[0], b[1] + row * b[2] + j, b[2], depth - row, np.float32(low))
            adds = keep or first > 0
            for i in range(0, height, 4):
                place, step = codes[1] + i * codes[2] + first, codes[2]
                sum0, sum1, sum2, sum3 = zero, zero, zero, zero
                for k in range(count):
                    sum0 = sum0 + _load(tables, k * _TABLE + np.int64(codes[0][place + k]))
                    sum1 = sum1 + _load(tables, k * _TABLE + np.int64(codes[0][place + k + step]))
                    sum2 = sum2 + _load(tables, k * _TABLE + np.int64(codes[0][place + k + 2 * step]))
                    sum3 = sum3 + _load(tables, k * _TABLE + np.int64(codes[0][place + k + 3 * step]))
                sums = (sum0, sum1, sum2, sum3)
                for row in range(4):
                    at = c[1] + (i + row) * c[2] + j
                    store(c[0], at, sums[row] + _load(c[0], at) if adds else sums[row])
