"""The numba kernels behind `rbm_tables`, whose docstring has the formula and its symbols.

A site's ``level`` is the index of its value among the d local states; a ``step`` is a change of level.
"""

from typing import NamedTuple

import numpy as np

from vmcsr.qgt.kernels import inlined, kernel
from vmcsr.sampling.lanes import WIDTH, lane, load, ones_like, product, reciprocal, store
from vmcsr.sampling.open_pairs import PairTable, pair_at_count, pair_at_weight, running_weight, toggle

_REFRESH_EVERY = 256  # Accepted moves; each adds a few roundings to p and q.
_SMALLEST_TERM = 1e-100  # Below this, the next move could take a term to zero for good.


class Factors(NamedTuple):
    """All float64 or all complex128. M is a multiple of the SIMD width, and that axis is `in_lanes`."""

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


@inlined
def _size(number: complex) -> float:
    return abs(number.real) + abs(number.imag)


@inlined
def _level(factors: Factors, value: float) -> int:
    """Clamped, so that no input can index outside the tables."""
    level = int((value - factors.first_state) * (1 / factors.spacing) + 0.5)
    return min(max(level, 0), factors.visible.shape[1] // 2)


@kernel
def _refresh(factors: Factors, levels: np.ndarray, p: np.ndarray, q: np.ndarray, terms: np.ndarray) -> None:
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
            inverse = reciprocal(ones_like(p) + load(p, j))
            store(p, j, load(p, j) * inverse)
            store(q, j, inverse)
    if n_terms == 1:
        terms[0] = 1
        return

    exponents = factors.offset.copy()
    for g in range(n_terms):
        for site in range(len(levels)):
            exponents[g] += factors.slope[images[g, site]] * levels[site]
        running = lane(ones_like(q), 0)
        for j in range(n_units):
            running *= lane(load(q, g * n_units + j - j % WIDTH), j % WIDTH)
            if not 1e-50 < _size(running) < 1e50:
                exponents[g] -= np.log(_size(running))
                running *= 1 / _size(running)
        exponents[g] -= np.log(_size(running))
        terms[g] = factors.coefficients[g] * np.conj(running) * (_size(running) / abs(running) ** 2)
    largest = max([exponent.real for exponent in exponents])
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
def _ratio(
    factors: Factors, sites: np.ndarray, steps: np.ndarray, move: int, p: np.ndarray, q: np.ndarray, g: int
) -> complex:
    """Term g after a move, over itself before. Flips and exchanges have loops of their own, for speed."""
    hidden, base, lanes = factors.hidden, g * p.shape[1], ones_like(p)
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
    return visible * product(lanes)


@inlined
def _accept(factors: Factors, sites: np.ndarray, steps: np.ndarray, p: np.ndarray, q: np.ndarray, g: int) -> None:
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
            levels[site] = _level(factors, x[row, site])
        _refresh(factors, levels, p, q, terms)
        while end < len(rows) and rows[end] == row:
            for k in range(sites.shape[1]):
                steps[end, k] = _level(factors, values[end, k]) - levels[sites[end, k]]
            end += 1
        psi = terms.sum()
        inverse = np.conj(psi) * (1 / abs(psi) ** 2)
        for g in range(len(terms)):  # A term at a time, so that its p and q stay in the nearest cache.
            share = terms[g] * inverse
            for move in range(first, end):
                ratios[np.uint32(move)] += share * _ratio(factors, sites, steps, np.uint32(move), p, q, g)
    return ratios


@kernel
def sweep(
    factors: Factors, table: PairTable, power: float, x: np.ndarray, numbers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Metropolis sweeps from each row of ``x``: exchanges, or flips if there are no pairs."""
    n_chains, n_sweeps, sweep_size, _ = numbers.shape
    n_sites, others = x.shape[1], factors.visible.shape[1] // 2
    samples, accepted = np.empty((n_chains, n_sweeps, n_sites), x.dtype), np.zeros(n_chains, np.int64)
    p, q = np.empty_like(factors.origin), np.empty_like(factors.origin)
    terms, new_terms = np.empty_like(factors.offset), np.ones_like(factors.offset)
    levels = np.empty(n_sites, np.int64)
    pairs, bits = table.pairs, np.empty(table.toggles.shape[1], np.uint64)
    n_changed = 2 if len(pairs) else 1
    sites, steps = np.empty((1, n_changed), np.int32), np.empty((1, n_changed), np.int64)
    cumulative, new_cumulative = np.empty(len(pairs)), np.empty(len(pairs))

    for chain in range(n_chains):
        for site in range(n_sites):
            levels[site] = _level(factors, x[chain, site])
        _refresh(factors, levels, p, q, terms)
        psi = terms.sum()
        total = new_total = running_weight(table, levels, cumulative)
        bits[:] = 0
        for site in range(n_sites):
            if levels[site]:
                toggle(table, site, bits)
        for done in range(n_sweeps):
            for proposal in range(sweep_size):
                pick = numbers[chain, done, proposal, 0]
                if n_changed == 1:
                    move = min(int(pick * (n_sites * others)), n_sites * others - 1)
                    site, shift = (move, 0) if others == 1 else divmod(move, others)
                    sites[0, 0] = site
                    steps[0, 0] = shift + 1 - (others + 1) * (levels[np.uint32(site)] + shift >= others)
                else:
                    if len(bits):
                        pair = min(pair_at_count(bits, int(pick * total)), len(pairs) - 1)
                    else:
                        pair = pair_at_weight(cumulative, pick * total)
                    sites[0, 0], sites[0, 1] = pairs[np.uint32(pair), 0], pairs[np.uint32(pair), 1]
                    steps[0, 0] = levels[np.uint32(sites[0, 1])] - levels[np.uint32(sites[0, 0])]
                    steps[0, 1] = -steps[0, 0]
                    if steps[0, 0] == 0:
                        continue
                for k in range(n_changed):
                    levels[np.uint32(sites[0, k])] += steps[0, k]
                if len(bits):
                    toggle(table, sites[0, 0], bits)
                    new_total = toggle(table, sites[0, 1], bits)
                elif n_changed == 2:
                    new_total = running_weight(table, levels, new_cumulative)
                odds = total / new_total if n_changed == 2 else 1.0

                if len(terms) == 1:
                    new_psi = _ratio(factors, sites, steps, 0, p, q, 0)
                    squared = (new_psi * np.conj(new_psi)).real
                else:
                    new_psi = psi * 0
                    for g in range(len(terms)):
                        new_terms[g] = terms[g] * _ratio(factors, sites, steps, 0, p, q, g)
                        new_psi += new_terms[g]
                    squared = (new_psi * np.conj(new_psi)).real / (psi * np.conj(psi)).real
                if not numbers[chain, done, proposal, 1] < odds * (squared if power == 2 else squared ** (power / 2)):
                    for k in range(n_changed):
                        levels[np.uint32(sites[0, k])] -= steps[0, k]
                        toggle(table, sites[0, k], bits)
                    continue

                accepted[chain] += 1
                total = new_total
                for pair in range(0 if len(bits) else len(pairs)):
                    cumulative[pair] = new_cumulative[pair]
                if len(terms) == 1 and accepted[chain] % _REFRESH_EVERY:
                    _accept(factors, sites, steps, p, q, 0)
                    continue
                largest, smallest = 0.0, np.inf
                for g in range(len(terms)):
                    largest, smallest = max(largest, _size(new_terms[g])), min(smallest, _size(new_terms[g]))
                if accepted[chain] % _REFRESH_EVERY == 0 or smallest < _SMALLEST_TERM * largest:
                    _refresh(factors, levels, p, q, terms)
                    psi = terms.sum()
                    continue
                psi = new_psi * (1 / largest)
                for g in range(len(terms)):
                    terms[g] = new_terms[g] * (1 / largest)
                    _accept(factors, sites, steps, p, q, g)
            for site in range(n_sites):
                samples[chain, done, site] = factors.first_state + factors.spacing * levels[site]
    return samples, accepted
