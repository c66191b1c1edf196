"""The tableau of a Pfaffian, for as many antisymmetric matrices F at once as a vector has lanes.

An even number of the modes of F are in use. Their tableau T is F with those modes pivoted, as `tableau.replace` pivots
a row and a column, and is antisymmetric too. If the modes e₁, e₂, ... take the places of l₁, l₂, ..., the Pfaffian is
multiplied by that of T on the modes (e₁, l₁, e₂, l₂, ...). Pivoting those modes, in any pairs, then gives the new T.
"""

from typing import Any

import numpy as np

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
from vmcsr.backend.cpu.tableau import (
    POOR_PIVOT,
    TINY,
    Scratch,
    Tableau,
    catch_up,
    entry,
    replace,
    swap_lane,
    swap_lane_of_lines,
    two_columns,
    width_of_entries,
)


@inlined
def skew_minor(tableau: Tableau, modes: np.ndarray, m: int, scratch: Scratch) -> Any:
    """Return the Pfaffian of T in `tableau` on the first `m` of the `modes`, as a vector. `scratch` is work space."""
    first = entry(tableau, modes[0], modes[1])
    if m == 2:
        return first
    if m == 4:
        kept = first * entry(tableau, modes[2], modes[3])
        kept = kept + entry(tableau, modes[0], modes[3]) * entry(tableau, modes[1], modes[2])
        return less_product(kept, entry(tableau, modes[0], modes[2]), entry(tableau, modes[1], modes[3]))
    return _large_minor(tableau, modes, m, scratch.minor)


@uncounted
def _large_minor(tableau: Tableau, modes: np.ndarray, m: int, matrix: np.ndarray) -> Any:
    """Return what `skew_minor` does, by elimination in `matrix`, with pivots for each lane."""
    for i in range(m):
        put(matrix, i * m + i, 0.0)
        for j in range(i + 1, m):
            value = entry(tableau, modes[i], modes[j])
            put(matrix, i * m + j, value)
            put(matrix, j * m + i, 0.0 - value)
    product = like(matrix, 1.0)
    for k in range(0, m, 2):
        for i in range(k + 2, m):  # A quarter turn of two modes into each other leaves the Pfaffian as it is.
            here, there = squared(get(matrix, k * m + k + 1)), squared(get(matrix, k * m + i))
            for first, second, apart in (((k + 1) * m, i * m, 1), (k + 1, i, m)):
                for j in range(k, m):
                    one, other = get(matrix, first + j * apart), get(matrix, second + j * apart)
                    put(matrix, first + j * apart, where_less(here, there, other, one))
                    put(matrix, second + j * apart, where_less(here, there, 0.0 - one, other))
        pivot = get(matrix, k * m + k + 1)
        product = product * pivot
        inverse = reciprocal(where_less(squared(pivot), TINY**2, TINY, pivot))
        for i in range(k + 2, m):
            upper, lower = get(matrix, k * m + i) * inverse, get(matrix, (k + 1) * m + i) * inverse
            for j in range(k + 2, m):
                value = get(matrix, i * m + j) + lower * get(matrix, k * m + j)
                put(matrix, i * m + j, less_product(value, upper, get(matrix, (k + 1) * m + j)))
    return product


@uncounted
def _pivot_pair(tableau: Tableau, first: int, second: int, scratch: Scratch) -> Any:
    """Pivot the modes `first` and `second` of `tableau`, and return the estimate of `replace` for its rounding."""
    scratch.pair[0], scratch.pair[1] = first, second
    return replace(tableau, scratch.pair, scratch.pair, np.int64(2), scratch)


@inlined
def pivot_modes(tableau: Tableau, modes: np.ndarray, m: int, floor: float, scratch: Scratch) -> Any:
    """Update `tableau` for a move of the first `m` of the `modes`, which are 2 or 4. `scratch` is work space.

    The result is a vector with an estimate of the mean square of what is subtracted from an entry of T. It is infinite,
    and T is no longer valid, if each way to pair the modes has a pivot below `floor` in some lane.
    """
    partner, least = 1, np.inf
    for candidate in range(1, m):
        sizes = squared(entry(tableau, modes[0], modes[candidate])) + TINY
        badness = sum_of_lanes(reciprocal(sizes)).real
        partner, least = (candidate, badness) if badness < least else (partner, least)
    if not least * floor**2 < 1:
        return like(scratch.minor, np.inf)
    noise = _pivot_pair(tableau, modes[0], modes[partner], scratch)
    if m == 4:
        noise = noise + _pivot_pair(tableau, modes[1 + (partner == 1)], modes[3 - (partner == 3)], scratch)
    return noise


@uncounted
def pivot_in_pairs(tableau: Tableau, modes: np.ndarray, floor: float, scratch: Scratch, pivots: np.ndarray) -> None:
    """Bring the first n modes of T into use, by elimination with a choice of pivots.

    Args:
        tableau: The tableau, which holds F and is changed in place.
        modes: The labels of those modes, (n,).
        floor: The smallest size of a pivot. A column below it is raised past it, as in `tableau.pivot_in`.
        scratch: The work space.
        pivots: The array that receives n / 2 vectors, whose product is the Pfaffian of F on those modes.
    """
    down, order, swaps, entries = scratch.columns, scratch.order, scratch.swaps, tableau.entries
    n, width, n_swaps = len(modes), width_of_entries(tableau), 0
    for i in range(n):
        order[i] = i
    for k in range(0, n, 2):
        first = order[k]
        two_columns(tableau, first, first, down)
        # The common partner of the first mode has the largest sum of squares over the lanes.
        best, most, largest = k + 1, -1.0, like(down, 0.0)
        for candidate in range(k + 1, n):
            squares = squared(get(down, 2 * order[candidate]))
            largest, total = where_less(largest, squares, squares, largest), sum_of_lanes(squares).real
            if total > most:
                best, most = candidate, total
        raised = where_less(largest, floor * floor, floor, 0.0)
        for candidate in range(k + 1, n if sum_of_lanes(raised).real else 0):
            row, added = order[candidate], raised * (2.0 + (candidate * candidate + k) * 0.618034 % 1)
            put(down, 2 * row, get(down, 2 * row) + added)
            put(entries, row * width + first, get(entries, row * width + first) + added)
            put(entries, first * width + row, get(entries, first * width + row) - added)
        order[k + 1], order[best] = order[best], order[k + 1]
        second, signs = order[k + 1], like(down, -1.0 if best == k + 1 else 1.0)  # `down` holds minus the pivot.
        # A lane in which that pivot is poor swaps its own best mode into that place, until the end of the elimination.
        is_poor = where_less(squared(get(down, 2 * second)), largest * POOR_PIVOT, 1.0, 0.0)
        for index in range(len(swaps) // len(order) if sum_of_lanes(is_poor).real else 0):
            if lane(is_poor, index).real:
                other, most = second, 0.0
                for candidate in range(k + 2, n):
                    size = lane(squared(get(down, 2 * order[candidate])), index).real
                    if size > most:
                        other, most = order[candidate], size
                swap_lane_of_lines(tableau, second, other, index)
                swap_lane(down, 2 * second, 2 * other, np.int64(1), np.int64(1), index)
                swaps[n_swaps, 0], swaps[n_swaps, 1], swaps[n_swaps, 2] = index, second, other
                signs, n_swaps = with_lane(signs, 0.0 - signs, index), n_swaps + 1
        put(pivots, k // 2, signs * get(down, 2 * second))
        _pivot_pair(tableau, modes[first], modes[second], scratch)
    catch_up(tableau)
    for done in range(n_swaps - 1, -1, -1):
        swap_lane_of_lines(tableau, swaps[done, 1], swaps[done, 2], swaps[done, 0])
