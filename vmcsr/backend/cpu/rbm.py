"""The kernel behind `vmcsr.models.rbm.tables`, whose docstring has the formula and its symbols.

A site's ``level`` is the index of its value among the d local states; a ``step`` is a change of level.
"""

from typing import NamedTuple

import numpy as np

from vmcsr.backend.cpu import simd
from vmcsr.backend.cpu.compiling import inlined, kernel, piece
from vmcsr.backend.cpu.simd import lane, product_of_lanes, reciprocal, store

WIDTH = 8  # On narrower registers this gives two independent chains of products.
load, full = simd.vectors_of(WIDTH)


class Factors(NamedTuple):
    """The tables of a sum of G RBMs, which share R rows of weights and have M hidden units each.

    Apart from `images`, the arrays are all float64 or all complex128. M is a multiple of the SIMD width, and that axis
    is `packed`.

    Attributes:
        hidden: The factors F by which a step of one site multiplies z, (R, 2d − 1, M). The second index is
            step + d − 1.
        visible: The factors by which such a step multiplies the visible factor, (R, 2d − 1), indexed likewise.
        origin: The values of z with every site at level 0, (G, M).
        slope: The slopes in the exponent of a term's visible factor, which is offset + Σ slope · level, (R,).
        offset: The offset in that exponent, (G,).
        coefficients: The coefficient of each term, (G,).
        images: The row of the weights that each term uses for each site, (G, n_sites).
        first_state: The value of a site at level 0.
        spacing: The difference between the values of neighbouring levels.
        max_sites: The most sites that a move may change. Larger moves could overflow.
    """

    hidden: np.ndarray
    visible: np.ndarray
    origin: np.ndarray
    slope: np.ndarray
    offset: np.ndarray
    coefficients: np.ndarray
    images: np.ndarray
    first_state: float
    spacing: float
    max_sites: int


def packed(units: np.ndarray) -> np.ndarray:
    """Return `units`, (..., M), as the kernels read it: padded to whole vectors, and with its numbers `in_lanes`.

    The hidden units that fill up the last vector have z = 0, and change nothing.
    """
    padding = np.zeros((*units.shape[:-1], -units.shape[-1] % WIDTH))
    return simd.in_lanes(np.concatenate([units, padding], -1), WIDTH)


@inlined
def size_of(number: complex) -> float:
    """Return |Re| + |Im| of `number`, a measure of its size that needs no square root."""
    return abs(number.real) + abs(number.imag)


@inlined
def level_of(factors: Factors, value: float) -> int:
    """Return the level of a site that has this `value`, among the local states of `factors`.

    The level is clamped, so that no input can index outside the tables.
    """
    level = int((value - factors.first_state) * (1 / factors.spacing) + 0.5)
    return min(max(level, 0), factors.visible.shape[1] // 2)


@inlined
def sum_of(terms: np.ndarray) -> complex:
    """Return the sum of `terms`, which has at least one entry. NumPy's own sum takes numba far longer to compile."""
    total = terms[0]
    for g in range(1, len(terms)):
        total += terms[g]
    return total


@piece
def refresh(factors: Factors, levels: np.ndarray, p: np.ndarray, q: np.ndarray, terms: np.ndarray) -> None:
    """Compute all that is kept for a configuration from the configuration alone, in place.

    Args:
        factors: The tables of the model.
        levels: The level of each site, (n_sites,).
        p: The array that receives z / (1 + z), (G, M).
        q: The array that receives 1 / (1 + z), (G, M).
        terms: The array that receives the terms of ψ, up to a common factor, (G,).
    """
    hidden, origin, images = factors.hidden, factors.origin, factors.images
    n_terms, n_units = origin.shape
    n_steps = hidden.shape[1]
    for g in range(n_terms):
        units = range(g * n_units, (g + 1) * n_units, WIDTH)
        for j in units:
            store(p, j, load(origin, j))
        for site in range(len(levels)):
            if levels[site]:
                # j below already counts the g rows of p that come before this term's, so the shift takes them off.
                shift = (images[g, site] * n_steps + n_steps // 2 + levels[site] - g) * n_units
                for j in range(g * n_units, (g + 1) * n_units, WIDTH):
                    store(p, j, load(p, j) * load(hidden, shift + j))
        for j in range(g * n_units, (g + 1) * n_units, WIDTH):
            inverse = reciprocal(full(p, 1.0) + load(p, j))
            store(p, j, load(p, j) * inverse)
            store(q, j, inverse)
    if n_terms == 1:
        terms[0] = 1
        return

    # A term is its coefficient times its visible factor, over Π_j q_j. The size of that product goes to the exponent.
    exponents, largest = np.empty(n_terms, terms.dtype), -np.inf
    for g in range(n_terms):
        exponents[g] = factors.offset[g]
        for site in range(len(levels)):
            exponents[g] += factors.slope[images[g, site]] * levels[site]
        running = lane(full(q, 1.0), 0)
        for j in range(n_units):
            running *= lane(load(q, g * n_units + j - j % WIDTH), j % WIDTH)
            if not 1e-50 < size_of(running) < 1e50:
                exponents[g] -= np.log(size_of(running))
                running *= 1 / size_of(running)
        exponents[g] -= np.log(size_of(running))
        terms[g] = factors.coefficients[g] * np.conj(running) * (size_of(running) / abs(running) ** 2)
        largest = max(largest, exponents[g].real)
    for g in range(n_terms):
        terms[g] *= np.exp(exponents[g] - largest)


@inlined
def _site(factors: Factors, g: int, site: int, step: int) -> tuple[int, complex]:
    """Return where the row of F starts that term `g` uses for a `step` of one `site`, and the step's visible factor."""
    _, n_steps, n_units = factors.hidden.shape
    # Unsigned indices spare numba its test for negative ones.
    row, column = np.uint32(factors.images[np.uint32(g), np.uint32(site)]), np.uint32(n_steps // 2 + step)
    return (np.int64(row) * n_steps + np.int64(column)) * n_units, factors.visible[row, column]


@inlined
def ratio(
    factors: Factors, sites: np.ndarray, steps: np.ndarray, move: int, p: np.ndarray, q: np.ndarray, g: int
) -> complex:
    """Return one term of ψ after a move, divided by that term before it.

    Flips and exchanges, which change one site and two, have loops of their own, for speed.

    Args:
        factors: The tables of the model.
        sites: The sites that each of several moves changes, (moves, K).
        steps: The changes of their levels, (moves, K).
        move: The row of these two arrays that is meant.
        p: z / (1 + z) before the move, (G, M).
        q: 1 / (1 + z) before the move, (G, M).
        g: The index of the term.
    """
    hidden, base, lanes = factors.hidden, g * p.shape[1], full(p, 1.0)
    first, visible = _site(factors, g, sites[move, 0], steps[move, 0])
    if sites.shape[1] == 1:
        for j in range(0, p.shape[1], WIDTH):
            lanes = lanes * (load(q, base + j) + load(p, base + j) * load(hidden, first + j))
    elif sites.shape[1] == 2:
        second, other = _site(factors, g, sites[move, 1], steps[move, 1])
        visible *= other
        for j in range(0, p.shape[1], WIDTH):
            lanes = lanes * (load(q, base + j) + load(p, base + j) * load(hidden, first + j) * load(hidden, second + j))
    else:
        for k in range(1, sites.shape[1]):
            visible *= _site(factors, g, sites[move, k], steps[move, k])[1]
        for j in range(0, p.shape[1], WIDTH):
            moved = load(p, base + j)
            for k in range(sites.shape[1]):
                moved = moved * load(hidden, _site(factors, g, sites[move, k], steps[move, k])[0] + j)
            lanes = lanes * (load(q, base + j) + moved)
    return visible * product_of_lanes(lanes)


@inlined
def accept(factors: Factors, sites: np.ndarray, steps: np.ndarray, p: np.ndarray, q: np.ndarray, g: int) -> None:
    """Update one term's rows of p and q in place, for a flip or an exchange that has been accepted.

    Args:
        factors: The tables of the model.
        sites: The sites that change, (1, 1) or (1, 2).
        steps: The changes of their levels, in the same shape.
        p: z / (1 + z), (G, M).
        q: 1 / (1 + z), (G, M).
        g: The index of the term.
    """
    base, last = g * p.shape[1], sites.shape[1] - 1
    first, second = _site(factors, g, sites[0, 0], steps[0, 0])[0], _site(factors, g, sites[0, last], steps[0, last])[0]
    for j in range(0, p.shape[1], WIDTH):
        new_p, old_q = load(p, base + j) * load(factors.hidden, first + j), load(q, base + j)
        if last:
            new_p = new_p * load(factors.hidden, second + j)
        inverse = reciprocal(old_q + new_p)
        store(p, base + j, new_p * inverse)
        store(q, base + j, old_q * inverse)


@kernel
def move_ratios(factors: Factors, x: np.ndarray, rows: np.ndarray, sites: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return ψ(σ')/ψ(σ) for each move from a configuration σ to σ', (moves,).

    Args:
        factors: The tables of the model.
        x: The configurations σ, (n, n_sites).
        rows: The row of `x` that each move starts from, (moves,). The moves are sorted by it.
        sites: The sites that each move sets, (moves, K).
        values: Their values in σ', (moves, K).
    """
    p, q, terms = np.empty_like(factors.origin), np.empty_like(factors.origin), np.empty_like(factors.offset)
    levels = np.empty(x.shape[1], np.int64)
    steps = np.empty(sites.shape, np.int64)
    ratios = np.zeros(len(rows), terms.dtype)
    end = 0
    while end < len(rows):
        row, first = rows[end], end
        for site in range(len(levels)):
            levels[site] = level_of(factors, x[row, site])
        refresh(factors, levels, p, q, terms)
        while end < len(rows) and rows[end] == row:
            for k in range(sites.shape[1]):
                steps[end, k] = level_of(factors, values[end, k]) - levels[sites[end, k]]
            end += 1
        psi = sum_of(terms)
        inverse = np.conj(psi) * (1 / abs(psi) ** 2)
        for g in range(len(terms)):  # A term at a time, so that its p and q stay in the nearest cache.
            share = terms[g] * inverse
            for move in range(first, end):
                ratios[np.uint32(move)] += share * ratio(factors, sites, steps, np.uint32(move), p, q, g)
    return ratios
