"""The numba kernels behind `rbm_tables`, whose docstring has the formula and its symbols.

A site's ``level`` is the index of its value among the d local states; a ``step`` is a change of level.
"""

from typing import NamedTuple

import numba
import numpy as np

from vmcsr.sampling.kernels import kernel
from vmcsr.sampling.lanes import WIDTH, load, ones_like, product, reciprocal, store

_REFRESH_EVERY = 256  # Accepted moves; each adds a few roundings to p and q.
_SMALLEST_TERM = 1e-100  # Below this, the next move could take a term to zero for good.

_inlined = numba.njit(inline="always")


class Factors(NamedTuple):
    """All float64 or all complex128. M is a multiple of the SIMD width."""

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


@_inlined
def _size(number: complex) -> float:
    return abs(number.real) + abs(number.imag)


@_inlined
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
        running = q[g, 0] * 0 + 1
        for j in range(n_units):
            running *= q[g, j]
            if not 1e-50 < _size(running) < 1e50:
                exponents[g] -= np.log(_size(running))
                running *= 1 / _size(running)
        exponents[g] -= np.log(_size(running))
        terms[g] = factors.coefficients[g] * np.conj(running) * (_size(running) / abs(running) ** 2)
    largest = max([exponent.real for exponent in exponents])
    for g in range(n_terms):
        terms[g] *= np.exp(exponents[g] - largest)


@_inlined
def _locate(factors: Factors, g: int, sites: np.ndarray, steps: np.ndarray, starts: np.ndarray) -> complex:
    """Note where term g's rows of F start for this move, and return its visible factor."""
    _, n_steps, n_units = factors.hidden.shape
    visible = factors.visible[0, n_steps // 2]  # One, in the right type.
    for k in range(len(sites)):
        row, column = factors.images[g, sites[k]], n_steps // 2 + steps[k]
        starts[k] = (row * n_steps + column) * n_units
        visible *= factors.visible[row, column]
    return visible


@_inlined
def _moved_p(hidden: np.ndarray, starts: np.ndarray, p: np.ndarray, base: int, j: int) -> complex:
    """p · F, for the lanes of units from j on."""
    lanes = load(p, base + j) * load(hidden, starts[0] + j)
    for k in range(1, len(starts)):
        lanes = lanes * load(hidden, starts[k] + j)
    return lanes


@_inlined
def _hidden_ratio(hidden: np.ndarray, starts: np.ndarray, p: np.ndarray, q: np.ndarray, g: int) -> complex:
    base = g * p.shape[1]
    lanes = ones_like(p)
    for j in range(0, p.shape[1], WIDTH):
        lanes = lanes * (load(q, base + j) + _moved_p(hidden, starts, p, base, j))
    return product(lanes)


@kernel
def weighted_ratios(
    factors: Factors,
    x: np.ndarray,
    rows: np.ndarray,
    sites: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Σ weight · ψ(σ')/ψ(σ) for each row of ``x``, over moves that are sorted by row."""
    p, q, terms = np.empty_like(factors.origin), np.empty_like(factors.origin), np.empty_like(factors.offset)
    levels = np.empty(x.shape[1], np.int64)
    n_changed = sites.shape[1]
    where, steps, starts = (
        np.empty(n_changed, np.int64),
        np.empty(n_changed, np.int64),
        np.empty(n_changed, np.int64),
    )
    sums = np.zeros(len(x), weights.dtype)
    move = 0
    while move < len(rows):
        row = rows[move]
        for site in range(len(levels)):
            levels[site] = _level(factors, x[row, site])
        _refresh(factors, levels, p, q, terms)
        total = sums[row]
        while move < len(rows) and rows[move] == row:
            for k in range(n_changed):
                where[k] = sites[move, k]
                steps[k] = _level(factors, values[move, k]) - levels[where[k]]
            for g in range(len(terms)):
                visible = _locate(factors, g, where, steps, starts)
                total += weights[move] * terms[g] * (visible * _hidden_ratio(factors.hidden, starts, p, q, g))
            move += 1
        psi = terms.sum()
        sums[row] = total * np.conj(psi) * (1 / abs(psi) ** 2)
    return sums


@_inlined
def _open_weight(pairs: np.ndarray, weights: np.ndarray, levels: np.ndarray, cumulative: np.ndarray) -> float:
    """The weight of the pairs whose sites differ, with its running sum."""
    total = 0.0
    for pair in range(len(pairs)):
        total += weights[pair] * (levels[np.uint32(pairs[pair, 0])] != levels[np.uint32(pairs[pair, 1])])
        cumulative[pair] = total
    return total


@kernel
def sweep(
    factors: Factors, pairs: np.ndarray, weights: np.ndarray, power: float, x: np.ndarray, numbers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Metropolis sweeps from each row of ``x``: exchanges, or flips if there are no pairs."""
    n_chains, n_sweeps, sweep_size, _ = numbers.shape
    n_sites, others = x.shape[1], factors.visible.shape[1] // 2
    samples, accepted = np.empty((n_chains, n_sweeps, n_sites), x.dtype), np.zeros(n_chains, np.int64)
    p, q = np.empty_like(factors.origin), np.empty_like(factors.origin)
    terms, new_terms = np.empty_like(factors.offset), np.empty_like(factors.offset)
    levels = np.empty(n_sites, np.int64)
    n_changed = 2 if len(pairs) else 1
    sites, steps, starts = (
        np.empty(n_changed, np.int64),
        np.empty(n_changed, np.int64),
        np.empty(n_changed, np.int64),
    )
    cumulative, new_cumulative = np.empty(len(pairs)), np.empty(len(pairs))

    for chain in range(n_chains):
        for site in range(n_sites):
            levels[site] = _level(factors, x[chain, site])
        _refresh(factors, levels, p, q, terms)
        psi = terms.sum()
        total = new_total = _open_weight(pairs, weights, levels, cumulative)
        for done in range(n_sweeps):
            for proposal in range(sweep_size):
                pick = numbers[chain, done, proposal, 0]
                if n_changed == 1:
                    move = min(int(pick * (n_sites * others)), n_sites * others - 1)
                    site, shift = (move, 0) if others == 1 else divmod(move, others)
                    sites[0] = site
                    steps[0] = shift + 1 - (others + 1) * (levels[site] + shift >= others)
                else:
                    pair = 0
                    for candidate in range(len(pairs) - 1):
                        pair += cumulative[candidate] <= pick * total
                    sites[0], sites[1] = pairs[pair, 0], pairs[pair, 1]
                    steps[0] = levels[sites[1]] - levels[sites[0]]
                    steps[1] = -steps[0]
                    if steps[0] == 0:
                        continue
                for k in range(n_changed):
                    levels[sites[k]] += steps[k]
                odds = 1.0
                if n_changed == 2:
                    new_total = _open_weight(pairs, weights, levels, new_cumulative)
                    odds = total / new_total

                new_psi = psi * 0
                for g in range(len(terms)):
                    visible = _locate(factors, g, sites, steps, starts)
                    new_terms[g] = terms[g] * (visible * _hidden_ratio(factors.hidden, starts, p, q, g))
                    new_psi += new_terms[g]
                squared = (new_psi * np.conj(new_psi)).real / (psi * np.conj(psi)).real
                if not numbers[chain, done, proposal, 1] < odds * (squared if power == 2 else squared ** (power / 2)):
                    for k in range(n_changed):
                        levels[sites[k]] -= steps[k]
                    continue

                accepted[chain] += 1
                total = new_total
                for pair in range(len(pairs)):
                    cumulative[pair] = new_cumulative[pair]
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
                    _locate(factors, g, sites, steps, starts)
                    base = g * p.shape[1]
                    for j in range(0, p.shape[1], WIDTH):
                        new_p, old_q = _moved_p(factors.hidden, starts, p, base, j), load(q, base + j)
                        inverse = reciprocal(old_q + new_p)
                        store(p, base + j, new_p * inverse)
                        store(q, base + j, old_q * inverse)
            for site in range(n_sites):
                samples[chain, done, site] = factors.first_state + factors.spacing * levels[site]
    return samples, accepted
