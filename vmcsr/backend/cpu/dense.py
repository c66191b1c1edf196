"""Elimination and products for dense matrices whose rows are whole numbers of SIMD vectors.

A matrix is a flat row of vectors, as `simd.get` reads them. Its `width` is the number of vectors from one row to the
next, and `simd.get_number` reads its single entries.
"""

import numpy as np

from vmcsr.backend.cpu.compiling import inlined, uncounted
from vmcsr.backend.cpu.simd import get, get_number, less_product, put, reciprocal, spread, width_of

_TINY = 1e-18  # With a smaller pivot, a determinant is as good as 0.
_GOOD_PIVOT = 0.3  # In a matrix that is near the identity, a pivot of this size needs no search for a better one.


@inlined
def _size(number: complex) -> float:
    return abs(number.real) + abs(number.imag)


@inlined
def _swap_in_pivot(matrix: np.ndarray, m: int, width: int, k: int) -> float:
    """Bring the row with the largest entry in column `k`, among those from `k` on, to that place. Return the sign."""
    lanes, best, largest = width_of(matrix), k, -1.0
    for i in range(k, m):
        size = _size(get_number(matrix, i * width * lanes + k))
        best, largest = (i, size) if size > largest else (best, largest)
    for j in range(k // lanes, width):
        upper, lower = get(matrix, k * width + j), get(matrix, best * width + j)
        put(matrix, k * width + j, lower)
        put(matrix, best * width + j, upper)
    return 1.0 if best == k else -1.0


@uncounted
def solve(matrix: np.ndarray, m: int, width: int, floor: float) -> tuple[complex, float]:
    """Turn the `m` rows [A | B] of `matrix`, in which A is square, into [· | A⁻¹ B], by Gauss-Jordan elimination.

    Each row takes `width` vectors. A pivot below `floor` is raised to it, so that a singular A has a tiny determinant
    and a huge inverse, whose product is nearly right.

    Returns:
        Two numbers d and s in double precision, for which det A = d exp(s).
    """
    lanes = width_of(matrix)
    product, scale = 1.0, 0.0
    for k in range(m):
        sign, first = _swap_in_pivot(matrix, m, width, k), k // lanes
        pivot = get_number(matrix, k * width * lanes + k)
        pivot = floor if _size(pivot) < floor else pivot
        product *= sign * pivot
        if not 1e-100 < _size(product) < 1e100:
            product, scale = product / _size(product), scale + np.log(_size(product))
        inverse = spread(matrix, 1 / pivot)
        for j in range(first, width):
            put(matrix, k * width + j, get(matrix, k * width + j) * inverse)
        for i in range(m):
            entry = get_number(matrix, i * width * lanes + k)
            if i == k or entry == 0:  # Orbitals that keep the spins apart leave half of the entries 0.
                continue
            factor = spread(matrix, entry)
            for j in range(first, width):
                put(matrix, i * width + j, less_product(get(matrix, i * width + j), factor, get(matrix, k * width + j)))
    return product, scale


@inlined
def determinant(matrix: np.ndarray, m: int, width: int) -> complex:
    """Return the determinant of `matrix`, which has `m` rows of `width` vectors, and is overwritten.

    The matrix should differ from the identity mostly in its last rows and columns.
    """
    lanes = width_of(matrix)
    product = 1.0
    for k in range(m):
        pivot = get_number(matrix, k * width * lanes + k)
        if k < m - 1 and _size(pivot) < _GOOD_PIVOT:
            product *= _swap_in_pivot(matrix, m, width, k)
            pivot = get_number(matrix, k * width * lanes + k)
            if _size(pivot) < _TINY:
                return product * pivot
        product *= pivot
        inverse = reciprocal(spread(matrix, pivot))
        for j in range(width - 1, k // lanes - 1, -1):  # The vector with the column k is needed until the last.
            scaled = get(matrix, k * width + j) * inverse
            for i in range(k + 1, m):
                factor = spread(matrix, get_number(matrix, i * width * lanes + k))
                put(matrix, i * width + j, less_product(get(matrix, i * width + j), factor, scaled))
    return product


@uncounted
def subtract_product(
    target: np.ndarray, height: int, width: int, left: np.ndarray, depth: int, right: np.ndarray, right_width: int
) -> None:
    """Subtract the product of the matrices `left` and `right` from `target`.

    Args:
        target: A matrix of `height` rows, a multiple of 4, of `width` vectors each, a multiple of 2.
        height: The number of rows of `target` and of `left`.
        width: The number of vectors in each of their rows.
        left: The left factor, of whose columns only the first `depth` count.
        depth: The number of rows of `right`.
        right: The right factor, which is the last `width` vectors of each row.
        right_width: The number of vectors in each of its rows.
    """
    apart = width * width_of(left)
    for i in range(0, height, 4):
        for j in range(0, width, 2):
            at = i * width + j
            a0, a1, b0, b1 = get(target, at), get(target, at + 1), get(target, at + width), get(target, at + width + 1)
            below = at + 2 * width
            c0, c1 = get(target, below), get(target, below + 1)
            d0, d1 = get(target, below + width), get(target, below + width + 1)
            for k in range(depth):
                place, entry = (k + 1) * right_width - width + j, i * apart + k
                x, y = get(right, place), get(right, place + 1)
                a, b = spread(left, get_number(left, entry)), spread(left, get_number(left, entry + apart))
                c = spread(left, get_number(left, entry + 2 * apart))
                d = spread(left, get_number(left, entry + 3 * apart))
                a0, a1 = less_product(a0, a, x), less_product(a1, a, y)
                b0, b1 = less_product(b0, b, x), less_product(b1, b, y)
                c0, c1 = less_product(c0, c, x), less_product(c1, c, y)
                d0, d1 = less_product(d0, d, x), less_product(d1, d, y)
            for first, second in ((a0, a1), (b0, b1), (c0, c1), (d0, d1)):
                put(target, at, first)
                put(target, at + 1, second)
                at += width
