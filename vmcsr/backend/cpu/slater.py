"""The CPU kernel behind `vmcsr.models.slater_jastrow`, whose docstring has the formulas.

A configuration's state is the matrix G = M A⁻¹, stored with a row for each fermion, and the Jastrow field h = Jσ.
"""

from typing import NamedTuple

import numpy as np

from vmcsr.backend.cpu.compiling import inlined, kernel, uncounted
from vmcsr.backend.cpu.open_pairs import PairTable, pair_at_count, pair_at_weight, pair_table, running_weight, toggle

__all__ = ["Tables", "by_exchanges", "move_ratios", "pair_table"]

# G is computed afresh after so many accepted hops, and after one whose ratio is further than this factor from 1.
_REFRESH_EVERY, _STEEPEST = 128, 1e4
# A singular A has a pivot of 0. That is replaced by this share of the largest entry of M, so that a chain can leave.
_LEAST_PIVOT = 1e-18


class Tables(NamedTuple):
    """A product of determinants and a Jastrow factor, of which either may be absent.

    Attributes:
        orbitals: Mᵀ of each block, with the blocks one below the other, (fermions, modes of a block).
        starts: The first row of each block in `orbitals`, and then the number of rows, (blocks + 1,).
        couplings: J, (n_sites, n_sites), or an empty matrix. It has the dtype of `orbitals`.
    """

    orbitals: np.ndarray
    starts: np.ndarray
    couplings: np.ndarray


@inlined
def _size(z: complex) -> float:
    return abs(z.real) + abs(z.imag)


@inlined
def _exchange_in(tables: Tables, g: np.ndarray, block: int, fermion: int, mode: int) -> None:
    """Update the rows of one `block` of `g`, so that the fermion of the row `fermion` is in this `mode`."""
    inverse = 1 / g[fermion, mode]
    for k in range(g.shape[1]):
        g[fermion, k] *= inverse
    for other in range(tables.starts[block], tables.starts[block + 1]):
        factor = g[other, mode]
        for k in range(g.shape[1] if other != fermion else 0):
            g[other, k] -= factor * g[fermion, k]


@uncounted
def _refresh(tables: Tables, x: np.ndarray, g: np.ndarray, owners: np.ndarray, field: np.ndarray) -> bool:
    """Compute `g` and the Jastrow `field` of the configuration `x`, and return whether ψ is other than 0 there.

    `owners` gets the row of `g` for the fermion in each mode, and −1 for an empty mode.
    """
    for site in range(len(tables.couplings)):
        field[site] = 0
    for site in range(len(tables.couplings)):
        for k in range(len(field) if x[site] else 0):
            field[k] += tables.couplings[site, k] * x[site]
    largest, is_sound, n_modes = 0.0, True, g.shape[1]
    for row in range(len(g)):
        for k in range(n_modes):
            g[row, k] = tables.orbitals[row, k]
            largest = max(largest, _size(g[row, k]))
    for block in range(len(tables.starts) - 1):  # This is Gauss-Jordan elimination with partial pivoting.
        fermion, end = tables.starts[block], tables.starts[block + 1]
        for mode in range(n_modes):
            site = block * n_modes + mode
            owners[site] = -1
            if x[site] <= 0:
                continue
            if fermion == end:
                is_sound = False
                continue
            pivot = fermion
            for row in range(fermion + 1, end):
                pivot = row if _size(g[row, mode]) > _size(g[pivot, mode]) else pivot
            for k in range(n_modes if pivot != fermion else 0):
                g[fermion, k], g[pivot, k] = g[pivot, k], g[fermion, k]
            if g[fermion, mode] == 0:
                g[fermion, mode], is_sound = _LEAST_PIVOT * (largest or 1.0), False
            _exchange_in(tables, g, block, fermion, mode)
            owners[site] = fermion
            fermion += 1
        is_sound &= fermion == end
    return is_sound


@inlined
def _jastrow_change(tables: Tables, field: np.ndarray, first: int, step: float, second: int, other: float) -> complex:
    """Return the change of the Jastrow exponent when the sites `first` and `second` change by `step` and `other`."""
    return step * field[first] + other * field[second] + step * other * tables.couplings[first, second]


@kernel
def move_ratios(tables: Tables, x: np.ndarray, rows: np.ndarray, sites: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return ψ(σ')/ψ(σ) for M moves, (M,), or NaN for one that starts where ψ = 0 or changes a block's fermions.

    Args:
        tables: The model.
        x: The configurations σ, (B, n_sites), in float64.
        rows: The row of `x` that each move starts from, (M,). Equal rows should follow each other.
        sites: The one or two distinct sites that each move writes to, (M, K).
        values: What it writes there, (M, K), in float64.
    """
    ratios = np.empty(len(rows), tables.orbitals.dtype)
    g, field = np.empty_like(tables.orbitals), np.empty(x.shape[1], tables.orbitals.dtype)
    owners, before = np.empty(x.shape[1], np.int64), np.zeros(x.shape[1] + 1, np.int64)
    has_determinants, n_modes, last = len(tables.starts) > 1, g.shape[1], sites.shape[1] - 1
    row, is_sound = -1, False
    for move in range(len(rows)):
        if rows[move] != row:
            row = rows[move]
            is_sound = _refresh(tables, x[row], g, owners, field)
            for site in range(x.shape[1]):
                before[site + 1] = before[site] + (x[row, site] > 0)
        first, second = np.int64(sites[move, 0]), np.int64(sites[move, last])
        step = values[move, 0] - x[row, first]
        other = values[move, last] - x[row, second] if last else 0.0
        ratios[move] = (
            np.exp(_jastrow_change(tables, field, first, step, second, other)) if len(tables.couplings) else 1
        )
        if has_determinants and (step or other):
            source, target = (first, second) if step < 0 else (second, first)
            block = source // n_modes
            if is_sound and step * other < 0 and target // n_modes == block:
                passed = abs(before[target] - before[source]) - (source < target)
                ratios[move] *= (1 - 2 * (passed % 2)) * g[owners[source], target - block * n_modes]
            else:
                ratios[move] = np.nan
    return ratios


@kernel
def by_exchanges(
    tables: Tables, table: PairTable, power: float, x: np.ndarray, numbers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run Metropolis sweeps that exchange the values of two sites, which follow the same paths as those in JAX.

    Args:
        tables: The model. Its sites have two values.
        table: The pairs of sites that may be exchanged. None joins two blocks of the determinants.
        power: The chains sample |ψ| to this power.
        x: The configuration that each chain starts from, (chains, n_sites), in float64.
        numbers: Uniform random numbers, (chains, sweeps, sweep_size, 2): one to pick each move, and one to accept it.

    Returns:
        The configuration after each sweep, (chains, sweeps, n_sites), and each chain's count of accepted moves.
    """
    n_chains, n_sweeps, sweep_size, _ = numbers.shape
    n_sites, pairs = x.shape[1], table.pairs
    samples, accepted = np.empty((n_chains, n_sweeps, n_sites)), np.zeros(n_chains, np.int64)
    g, field = np.empty_like(tables.orbitals), np.empty(n_sites, tables.orbitals.dtype)
    owners, now = np.empty(n_sites, np.int64), np.empty(n_sites)
    bits, cumulative = np.empty(table.toggles.shape[1], np.uint64), np.empty(len(pairs))
    has_determinants, n_modes = len(tables.starts) > 1, g.shape[1]

    for chain in range(n_chains):
        bits[:] = 0
        for site in range(n_sites):
            now[site] = x[chain, site]
            if now[site] != now[0]:
                toggle(table, site, bits)
        _refresh(tables, now, g, owners, field)
        total = running_weight(table, now, cumulative)
        for done in range(n_sweeps):
            for proposal in range(sweep_size):
                pick = numbers[chain, done, proposal, 0] * total
                if len(bits):
                    pair = min(pair_at_count(bits, int(pick)), len(pairs) - 1)
                else:
                    running_weight(table, now, cumulative)
                    pair = pair_at_weight(cumulative, pick)
                source, target = np.int64(pairs[pair, 0]), np.int64(pairs[pair, 1])
                source, target = (source, target) if now[source] > now[target] else (target, source)
                step = now[source] - now[target]
                if step == 0 or (has_determinants and owners[source] < 0):
                    continue

                block = source // n_modes if has_determinants else 0
                hop = 1.0
                if has_determinants:
                    ratio = g[owners[source], target - block * n_modes]
                    hop = ratio.real**2 + ratio.imag**2
                weight = hop if power == 2 else hop ** (power / 2)
                if len(tables.couplings):
                    weight *= np.exp(power * _jastrow_change(tables, field, source, -step, target, step).real)
                now[source], now[target] = now[target], now[source]
                toggle(table, source, bits)
                new_total = toggle(table, target, bits) if len(bits) else running_weight(table, now, cumulative)
                if not numbers[chain, done, proposal, 1] < weight * total / new_total:
                    now[source], now[target] = now[target], now[source]
                    toggle(table, source, bits)
                    toggle(table, target, bits)
                    continue

                accepted[chain] += 1
                total = new_total
                if accepted[chain] % _REFRESH_EVERY == 0 or not _STEEPEST**-2 < hop < _STEEPEST**2:
                    _refresh(tables, now, g, owners, field)
                    continue
                for k in range(len(tables.couplings)):
                    field[k] += step * (tables.couplings[target, k] - tables.couplings[source, k])
                if has_determinants:
                    _exchange_in(tables, g, block, owners[source], target - block * n_modes)
                    owners[source], owners[target] = -1, owners[source]
            for site in range(n_sites):
                samples[chain, done, site] = now[site]
    return samples, accepted
