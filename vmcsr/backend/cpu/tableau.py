"""The tableau of a determinant, for as many matrices at once as a vector has lanes.

Of the rows of a tall matrix Φ, a square choice is in use, and T = Φ[unused] Φ[used]⁻¹. To use m other rows in place
of as many multiplies the determinant by det B, where B is the m × m part of T with those rows and columns. Then

    T ← T − (T[:, columns] + I[:, rows]) B⁻¹ (T[rows] − I[columns]),

and the rows of Φ that came and went swap their places. These terms are collected, and subtracted many at a time,
since one alone would wait for memory.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from vmcsr.backend.aligned import aligned_zeros
from vmcsr.backend.cpu.compiling import inlined, uncounted
from vmcsr.backend.cpu.simd import (
    get,
    lane,
    less_product,
    like,
    put,
    reciprocal,
    squared,
    sum_of_lanes,
    where_less,
    with_lane,
)

LARGEST_MINOR = 8
_DEPTH = 16  # terms that may be pending
_STRIDE = _DEPTH + 1  # odd, so that the rows of `left` do not compete for one set of the cache
POOR_PIVOT = 0.05**2  # A lane takes a pivot of its own if the common one is so far below its best, in squares.
TINY = 1e-15
_HEIGHT, _WIDTH, _PENDING = range(3)


class Tableau(NamedTuple):
    """The matrix T, with the updates that have not yet been subtracted from it.

    The first three arrays are flat rows of vectors, as `simd.get` reads them, and their shapes here count vectors.

    Attributes:
        entries: T before the pending terms are subtracted, (height, width).
        left: The left factors of the pending terms, one in each column, (height, _STRIDE).
        right: Their right factors, (width, _STRIDE). Over the pending columns, T = entries − left rightᵀ.
        places: For the label of each row of Φ, its row of T if it is unused, and otherwise its column.
        sizes: The height and the width of T, rounded up to multiples of four, and the number of pending terms.
    """

    entries: np.ndarray
    left: np.ndarray
    right: np.ndarray
    places: np.ndarray
    sizes: np.ndarray


class Scratch(NamedTuple):
    """The work space of the functions on a tableau. The shapes of the first three arrays count vectors.

    Attributes:
        columns: Two columns of T, (height, 2).
        rows: Two rows of T, (width, 2).
        minor: The matrix B, of up to (LARGEST_MINOR, LARGEST_MINOR), or for a Pfaffian twice as high and wide.
        order: The order in which `pivot_in` takes the rows, (height,).
        swaps: The rows that it has swapped in single lanes, (lanes · height, 3): a lane, and the labels of two rows.
        pair: The labels of two modes of a Pfaffian that are pivoted together, (2,).
    """

    columns: np.ndarray
    rows: np.ndarray
    minor: np.ndarray
    order: np.ndarray
    swaps: np.ndarray
    pair: np.ndarray


def vectors(count: int, dtype: DTypeLike, lanes: int, groups: int = 1) -> np.ndarray:
    """Return zeros of `dtype`, (groups, count · lanes), that begin on a cache line.

    Each of the `groups` rows has room for `count` vectors, with `lanes` numbers each.
    """
    return aligned_zeros((groups, count * lanes), dtype)


def tableaux(height: int, width: int, dtype: DTypeLike, lanes: int, groups: int) -> tuple[Tableau, Scratch]:
    """Allocate the tableaux of several groups of matrices, and one work space that they share.

    Args:
        height: The number of rows of T.
        width: The number of its columns.
        dtype: The real or complex dtype of its entries.
        lanes: The number of lanes in a vector, which is that of the matrices in a group.
        groups: The number of groups.

    Returns:
        A `Tableau` whose arrays have one more axis in front, from which `one_of` takes a group's, and the `Scratch`.
    """
    n_labels = height + width
    height = -(-height // 4) * 4
    width = -(-width // 4) * 4
    many = Tableau(
        entries=vectors(height * width, dtype, lanes, groups),
        left=vectors(height * _STRIDE, dtype, lanes, groups),
        right=vectors(width * _STRIDE, dtype, lanes, groups),
        places=np.zeros((groups, n_labels), np.int64),
        sizes=np.zeros((groups, 3), np.int64),
    )
    scratch = Scratch(
        columns=vectors(2 * height, dtype, lanes)[0],
        rows=vectors(2 * width, dtype, lanes)[0],
        minor=vectors((2 * LARGEST_MINOR) ** 2, dtype, lanes)[0],
        order=np.zeros(height, np.int64),
        swaps=np.zeros((lanes * height, 3), np.int64),
        pair=np.zeros(2, np.int64),
    )
    return many, scratch


@inlined
def one_of(many: Tableau, group: int) -> Tableau:
    """Return the tableau of one `group`, as views into `many`, which `tableaux` has made."""
    return Tableau(many.entries[group], many.left[group], many.right[group], many.places[group], many.sizes[group])


@inlined
def fill(tableau: Tableau, matrix: np.ndarray, stride: int, rows: np.ndarray, columns: np.ndarray) -> None:
    """Set T in `tableau` to the given `rows` and `columns` of `matrix`, padded with zeros, with no terms pending.

    `matrix` is a flat row of vectors, in which each row takes `stride` vectors.
    """
    height, width = (len(rows) + 3) // 4 * 4, (len(columns) + 3) // 4 * 4
    tableau.sizes[_HEIGHT], tableau.sizes[_WIDTH], tableau.sizes[_PENDING] = height, width, 0
    for i in range(height):
        filled = len(columns) if i < len(rows) else 0
        for j in range(filled):
            put(tableau.entries, i * width + j, get(matrix, rows[i] * stride + columns[j]))
        for j in range(filled, width):
            put(tableau.entries, i * width + j, 0.0)


@inlined
def entry(tableau: Tableau, row: int, column: int) -> Any:
    """Return one entry of T in `tableau`, as a vector, with the pending terms subtracted.

    `row` is the label of a row of Φ that is unused, and `column` the label of one that is in use.
    """
    i, j = tableau.places[np.uint32(row)], tableau.places[np.uint32(column)]
    value = get(tableau.entries, i * tableau.sizes[_WIDTH] + j)
    for k in range(tableau.sizes[_PENDING]):
        value = less_product(value, get(tableau.left, i * _STRIDE + k), get(tableau.right, j * _STRIDE + k))
    return value


@inlined
def minor(tableau: Tableau, rows: np.ndarray, columns: np.ndarray, m: int, scratch: Scratch) -> Any:
    """Return det B as a vector: the factor by which the determinant changes if m rows of Φ are replaced.

    Args:
        tableau: The tableau, which is not changed.
        rows: The labels of the rows of Φ that come into use.
        columns: The labels of those that they replace.
        m: How many of the first labels of each array count, at most LARGEST_MINOR.
        scratch: The work space.
    """
    if m == 1:
        return entry(tableau, rows[0], columns[0])
    if m == 2:
        kept = entry(tableau, rows[0], columns[0]) * entry(tableau, rows[1], columns[1])
        return less_product(kept, entry(tableau, rows[0], columns[1]), entry(tableau, rows[1], columns[0]))
    for i in range(m):
        for j in range(m):
            put(scratch.minor, i * m + j, entry(tableau, rows[i], columns[j]))
    return _determinant(scratch.minor, m)


@inlined
def _determinant(matrix: np.ndarray, m: int) -> Any:
    """Return the determinant of `matrix`, which has m × m vectors and is overwritten.

    It is found by elimination, with pivots for each lane: an expansion would cancel where a matrix is nearly singular.
    """
    product = like(matrix, 1.0)
    for k in range(m):
        for i in range(k + 1, m):
            here, there = squared(get(matrix, k * m + k)), squared(get(matrix, i * m + k))
            for j in range(k, m):
                upper, lower = get(matrix, k * m + j), get(matrix, i * m + j)
                put(matrix, k * m + j, where_less(here, there, lower, upper))
                put(matrix, i * m + j, where_less(here, there, 0.0 - upper, lower))
        pivot = get(matrix, k * m + k)
        product = product * pivot
        inverse = reciprocal(where_less(squared(pivot), TINY**2, TINY, pivot))
        for i in range(k + 1, m):
            factor = get(matrix, i * m + k) * inverse
            for j in range(k + 1, m):
                put(matrix, i * m + j, less_product(get(matrix, i * m + j), factor, get(matrix, k * m + j)))
    return product


@uncounted
def _less_pending(
    source: np.ndarray,
    target: np.ndarray,
    steps: tuple[int, int, int, int, int, int],
    many: np.ndarray,
    length: int,
    two: np.ndarray,
    first: int,
    second: int,
    pending: int,
) -> None:
    """Write two lines of T, which are both rows or both columns, with the pending terms subtracted.

    Args:
        source: The entries of the tableau.
        target: The array that receives the lines, which may be `source`.
        steps: Where each of the two lines begins and how far apart its entries are: in `source`, and then in `target`.
        many: The factor of the pending terms that has a row for each entry of a line.
        length: The number of entries in a line, a multiple of four.
        two: The other factor, of which the lines need one row each.
        first: That row for the first line.
        second: That row for the second line.
        pending: The number of pending terms.
    """
    a, b, apart, to_a, to_b, to_apart = steps
    for i in range(0, length, 4):
        at = i * apart
        a0, a1 = get(source, a + at), get(source, a + at + apart)
        a2, a3 = get(source, a + at + 2 * apart), get(source, a + at + 3 * apart)
        b0, b1 = get(source, b + at), get(source, b + at + apart)
        b2, b3 = get(source, b + at + 2 * apart), get(source, b + at + 3 * apart)
        for k in range(pending):
            x, y, at = get(two, first * _STRIDE + k), get(two, second * _STRIDE + k), i * _STRIDE + k
            z0, z1 = get(many, at), get(many, at + _STRIDE)
            z2, z3 = get(many, at + 2 * _STRIDE), get(many, at + 3 * _STRIDE)
            a0, b0 = less_product(a0, z0, x), less_product(b0, z0, y)
            a1, b1 = less_product(a1, z1, x), less_product(b1, z1, y)
            a2, b2 = less_product(a2, z2, x), less_product(b2, z2, y)
            a3, b3 = less_product(a3, z3, x), less_product(b3, z3, y)
        at = i * to_apart
        for value, other in ((a0, b0), (a1, b1), (a2, b2), (a3, b3)):
            put(target, to_a + at, value)
            put(target, to_b + at, other)
            at += to_apart


@inlined
def two_columns(tableau: Tableau, j: int, k: int, out: np.ndarray) -> None:
    """Write the columns `j` and `k` of T to `out`, which is (height, 2) vectors."""
    entries, left, right, _, sizes = tableau
    steps = j, k, sizes[_WIDTH], np.int64(0), np.int64(1), np.int64(2)
    _less_pending(entries, out, steps, left, sizes[_HEIGHT], right, j, k, sizes[_PENDING])


@inlined
def _two_rows(tableau: Tableau, i: int, k: int, out: np.ndarray) -> None:
    """Write the rows `i` and `k` of T to `out`, which is (width, 2) vectors."""
    entries, left, right, _, sizes = tableau
    steps = i * sizes[_WIDTH], k * sizes[_WIDTH], np.int64(1), np.int64(0), np.int64(1), np.int64(2)
    _less_pending(entries, out, steps, right, sizes[_WIDTH], left, i, k, sizes[_PENDING])


@inlined
def catch_up(tableau: Tableau) -> None:
    """Subtract all pending terms from the entries of `tableau`."""
    entries, left, right, _, sizes = tableau
    width = sizes[_WIDTH]
    for i in range(0, sizes[_HEIGHT] if sizes[_PENDING] else 0, 2):
        steps = i * width, (i + 1) * width, np.int64(1)
        _less_pending(entries, entries, steps + steps, right, width, left, i, i + 1, sizes[_PENDING])
    sizes[_PENDING] = 0


@inlined
def _add(memory: np.ndarray, index: int, number: float) -> None:
    put(memory, index, get(memory, index) + number)


@inlined
def replace(tableau: Tableau, rows: np.ndarray, columns: np.ndarray, m: int, scratch: Scratch) -> Any:
    """Update the tableau for one or two rows of Φ that come into use in place of others.

    Args:
        tableau: The tableau, which is changed in place.
        rows: The labels of the rows of Φ that come into use.
        columns: The labels of those that they replace.
        m: How many of the first labels of each array count, 1 or 2.
        scratch: The work space.

    Returns:
        A vector with an estimate of the mean square of what is subtracted from an entry of T.
    """
    _, left, right, places, sizes = tableau
    if sizes[_PENDING] + m > _DEPTH:
        catch_up(tableau)
    i0, i1, j0, j1 = places[rows[0]], places[rows[m - 1]], places[columns[0]], places[columns[m - 1]]
    down, across, k = scratch.columns, scratch.rows, sizes[_PENDING]
    two_columns(tableau, j0, j1, down)
    _two_rows(tableau, i0, i1, across)
    # B = [[a, b], [c, d]], which the identity fills up if m = 1. Divided by det B, they give B⁻¹ = [[d, −b], [−c, a]].
    a, b, c, d = get(down, 2 * i0), like(down, 0.0), like(down, 0.0), like(down, 1.0)
    if m == 2:
        b, c, d = get(down, 2 * i0 + 1), get(down, 2 * i1), get(down, 2 * i1 + 1)
    inverse = reciprocal(less_product(a * d, b, c))
    a, b, c, d = a * inverse, b * inverse, c * inverse, d * inverse
    for n in range(m):
        _add(down, 2 * places[rows[n]] + n, 1.0)
        _add(across, 2 * places[columns[n]] + n, -1.0)
        places[rows[n]], places[columns[n]] = places[columns[n]], places[rows[n]]
    of_left = of_right = like(down, 0.0)
    for i in range(sizes[_HEIGHT]):
        x, y = get(down, 2 * i), get(down, 2 * i + 1)
        first, second = less_product(x * d, y, c), less_product(y * a, x, b)
        put(left, i * _STRIDE + k, first)
        put(left, i * _STRIDE + k + 1, second)  # With m = 1 it is not counted as pending.
        of_left = of_left + (squared(first) if m == 1 else squared(first) + squared(second))
    for j in range(sizes[_WIDTH]):
        x, y = get(across, 2 * j), get(across, 2 * j + 1)
        put(right, j * _STRIDE + k, x)
        put(right, j * _STRIDE + k + 1, y)
        of_right = of_right + (squared(x) if m == 1 else squared(x) + squared(y))
    sizes[_PENDING] += m
    return of_left * of_right * (1.0 / (m * sizes[_HEIGHT] * sizes[_WIDTH]))


@inlined
def swap_lane(memory: np.ndarray, a: int, b: int, apart: int, count: int, index: int) -> None:
    """Swap the lane `index` between two lines of `count` vectors, which begin at `a` and `b`, with the step `apart`."""
    for n in range(count):
        x, y = get(memory, a + n * apart), get(memory, b + n * apart)
        put(memory, a + n * apart, with_lane(x, y, index))
        put(memory, b + n * apart, with_lane(y, x, index))


@inlined
def width_of_entries(tableau: Tableau) -> int:
    """Return the number of vectors from one row of the entries of `tableau` to the next."""
    return tableau.sizes[_WIDTH]


@uncounted
def swap_lane_of_lines(tableau: Tableau, i: int, j: int, index: int) -> None:
    """Swap the rows `i` and `j` of a square `tableau`, and also those columns, in the lane `index` alone."""
    entries, left, right, _, sizes = tableau
    width, one = sizes[_WIDTH], np.int64(1)
    swap_lane(entries, i * width, j * width, one, width, index)
    swap_lane(entries, i, j, width, width, index)
    for factor in (left, right):
        swap_lane(factor, i * _STRIDE, j * _STRIDE, one, sizes[_PENDING], index)


@inlined
def pivot_in(
    tableau: Tableau, rows: np.ndarray, columns: np.ndarray, floor: float, scratch: Scratch, pivots: np.ndarray
) -> None:
    """Use the first n rows of T in place of its first n columns, by elimination with a choice of pivots.

    Args:
        tableau: The tableau, which is changed in place.
        rows: The labels of those rows, (n,).
        columns: The labels of those columns, (n,).
        floor: The smallest size of a pivot. A column below it is raised past it, so that a singular matrix has a tiny
            determinant and a huge tableau, whose products are nearly right.
        scratch: The work space.
        pivots: The array that receives n vectors, whose product is the determinant of that n × n part of T.
    """
    entries, left, right, places, sizes = tableau
    down, across, _, order, swaps, _ = scratch
    n, width, n_swaps = len(rows), sizes[_WIDTH], 0
    for i in range(n):
        order[i] = i
    for k in range(n):
        if sizes[_PENDING] == _DEPTH:
            catch_up(tableau)
        two_columns(tableau, k, k, down)
        # The common pivot is in the row with the largest sum of squares over the lanes.
        best, most, largest = k, -1.0, like(down, 0.0)
        for candidate in range(k, n):
            squares = squared(get(down, 2 * order[candidate]))
            largest, total = where_less(largest, squares, squares, largest), sum_of_lanes(squares).real
            if total > most:
                best, most = candidate, total
        raised = where_less(largest, floor * floor, floor, 0.0)
        for row in range(k, n if sum_of_lanes(raised).real else k):  # One entry alone would use up its row.
            put(down, 2 * order[row], get(down, 2 * order[row]) + raised * (2.0 + (row * row + k) * 0.618034 % 1))
        order[k], order[best] = order[best], order[k]
        i, signs = order[k], like(down, 1.0 if best == k else -1.0)
        # A lane in which that pivot is poor swaps its own best row into that place, until the end of the elimination.
        is_poor = where_less(squared(get(down, 2 * i)), largest * POOR_PIVOT, 1.0, 0.0)
        for index in range(len(swaps) // len(order) if sum_of_lanes(is_poor).real else 0):
            if lane(is_poor, index).real:
                other, most = i, 0.0
                for candidate in range(k + 1, n):
                    size = lane(squared(get(down, 2 * order[candidate])), index).real
                    if size > most:
                        other, most = order[candidate], size
                swap_lane(entries, i * width, other * width, np.int64(1), width, index)
                swap_lane(left, i * _STRIDE, other * _STRIDE, np.int64(1), sizes[_PENDING], index)
                swap_lane(down, 2 * i, 2 * other, np.int64(1), np.int64(1), index)
                swaps[n_swaps, 0], swaps[n_swaps, 1], swaps[n_swaps, 2] = index, rows[i], rows[other]
                signs, n_swaps = with_lane(signs, 0.0 - signs, index), n_swaps + 1
        pivot = get(down, 2 * i)
        pivot = where_less(squared(pivot), floor * floor, floor, pivot)
        put(pivots, k, signs * pivot)
        _two_rows(tableau, i, i, across)
        put(down, 2 * i, pivot + 1.0)
        put(across, 2 * k, pivot - 1.0)
        inverse, pending = reciprocal(pivot), sizes[_PENDING]
        for row in range(sizes[_HEIGHT]):
            put(left, row * _STRIDE + pending, get(down, 2 * row) * inverse)
        for column in range(width):
            put(right, column * _STRIDE + pending, get(across, 2 * column))
        places[rows[i]], places[columns[k]], sizes[_PENDING] = k, i, pending + 1
    catch_up(tableau)
    for done in range(n_swaps - 1, -1, -1):  # The rows that a lane has swapped are columns now.
        swap_lane(entries, places[swaps[done, 1]], places[swaps[done, 2]], width, sizes[_HEIGHT], swaps[done, 0])
