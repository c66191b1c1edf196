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
    """All float64 or all complex128. M is a multiple of the SIMD width, and that axis is `packed`."""

    hidden: np.ndarray  # F (R, 2d − 1, M), by step + d − 1
    visible: np.ndarray  # (R, 2d − 1), likewise
    origin: np.ndarray  # z (G, M) with every site at level 0
    slope: np.ndarray  # (R,): the exponent of the visible factor is offset + Σ slope · level
    offset: np.ndarray  # (G,)
    coefficients: np.ndarray  # (G,)
    images: np.ndarray  # (G, n_sites)
    first_state: float
    spacing: float
    max_sites: int  # Larger moves could overflow.


def packed(units: np.ndarray) -> np.ndarray:
    """(..., M) as the kernels read it. The hidden units that fill up the last vector have z = 0, and change nothing."""
    return simd.in_lanes(np.concatenate([units, np.zeros((*units.shape[:-1], -units.shape[-1] % WIDTH))], -1), WIDTH)


@inlined
def size_of(number: complex) -> float:
    return abs(number.real) + abs(number.imag)


@inlined
def level_of(factors: Factors, value: float) -> int:
    """Clamped, so that no input can index outside the tables."""
    level = int((value - factors.first_state) * (1 / factors.spacing) + 0.5)
    return min(max(level, 0), factors.visible.shape[1] // 2)


@inlined
def sum_of(terms: np.ndarray) -> complex:
    """NumPy's own takes numba far longer to compile."""
    total = terms[0]
    for g in range(1, len(terms)):
        total += terms[g]
    return total


@piece
def refresh(factors: Factors, levels: np.ndarray, p: np.ndarray, q: np.ndarray, terms: np.ndarray) -> None:
    """Set p, q (G, M) and the terms (G,) of ψ, up to a common factor, from the configuration alone."""
    hidden, origin, images = factors.hidden, factors.origin, factors.images
    n_terms, n_units = origin.shape
    n_steps = hidden.shape[1]
    for g in range(n_terms):
        units = range(g * n_units, (g + 1) * n_units, WIDTH)
        for j in units:
            store(p, j, load(origin, j))
        for site in range(len(levels)):
            if levels[site]:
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
    """Where term g's row of F starts for a step of one site, and its visible factor."""
    _, n_steps, n_units = factors.hidden.shape
    # Unsigned indices spare numba its test for negative ones.
    row, column = np.uint32(factors.images[np.uint32(g), np.uint32(site)]), np.uint32(n_steps // 2 + step)
    return (np.int64(row) * n_steps + np.int64(column)) * n_units, factors.visible[row, column]


@inlined
def ratio(
    factors: Factors, sites: np.ndarray, steps: np.ndarray, move: int, p: np.ndarray, q: np.ndarray, g: int
) -> complex:
    """Term g after a move, over itself before. Flips and exchanges have loops of their own, for speed."""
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
    """Update term g's p and q for a flip or an exchange."""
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
    """ψ(σ')/ψ(σ) for each move from a row σ of ``x``. The moves are sorted by row."""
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
