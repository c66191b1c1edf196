"""log ψ, amplitude ratios and rows of the Jacobian of a pair-product state, with its images in lanes."""

from typing import NamedTuple

import numpy as np

from vmcsr.backend.cpu.compiling import inlined, kernel, uncounted
from vmcsr.backend.cpu.occupation_moves import MOST_CHANGED, list_changes, moves_of
from vmcsr.backend.cpu.pair_images import (
    SHARE,
    Tables,
    Work,
    build,
    build_all,
    describe,
    factor_of,
    minor_of,
    share_out,
    sign_of,
    work_for,
)
from vmcsr.backend.cpu.pair_sweeps import sweep
from vmcsr.backend.cpu.simd import get, get_lane, in_lanes, lanes_of, like, put, sum_of_lanes
from vmcsr.backend.cpu.tableau import entry, one_of, vectors

__all__ = [
    "MOST_CHANGED",
    "Tables",
    "Ties",
    "in_lanes",
    "lanes_of",
    "moves_of",
    "sweep",
    "vectors",
    "work_for",
]


class Ties(NamedTuple):
    """The map from the derivatives of each image by its own matrices to the derivatives by the model's parameters.

    Attributes:
        rows: Where each row of an image's f begins in the model's own flattened f, (groups, lanes, height).
        columns: How far from that beginning each column lies, (groups, lanes, width).
        modes: The mode of the configuration that each mode of the image reads, (groups, lanes, modes).
        row_factors: The factor of each row of the image's f, (groups, lanes, height).
        column_factors: That of each column, (groups, lanes, width).
        signs: The factor of the image's σ, (groups, lanes).
        n_entries: The number of entries of the model's own f.
        behind: The index of the parameter behind each entry of f. If the model has more than f, those follow for a
            matrix (modes + 1, hidden + modes), which holds the RBM's weights W beside the Jastrow couplings J, and the
            bias b in its last row.
        factors: The factor by which that parameter is multiplied, for each entry of `behind`.
    """

    rows: np.ndarray
    columns: np.ndarray
    modes: np.ndarray
    row_factors: np.ndarray
    column_factors: np.ndarray
    signs: np.ndarray
    n_entries: int
    behind: np.ndarray
    factors: np.ndarray


@kernel
def move_ratios(
    tables: Tables,
    x: np.ndarray,
    bounds: np.ndarray,
    modes: np.ndarray,
    values: np.ndarray,
    work: Work,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the amplitudes ψ of n configurations and ψ' after each of their moves, whose quotients are the ratios.

    Args:
        tables: The parameters of the state.
        x: The occupations, 0 or 1, of the configurations, (n, n_modes).
        bounds: The moves of row i are those from `bounds[i]` up to `bounds[i + 1]`, (n + 1,).
        modes: The modes that each move sets, (moves, K).
        values: Their new occupations, (moves, K).
        work: Work space with room for one whole group of images.

    Returns:
        ψ' (moves,), ψ (n,), and a scale for each row, (n,). A row's ψ and ψ' are both divided by the exponential of its
        scale.
    """
    dtype = tables.coefficients.dtype
    moved, psi, scales = np.zeros(len(modes), dtype), np.zeros(len(x), dtype), np.zeros(len(x))
    _sum_groups(tables, x, bounds, modes, values, work, np.zeros(MOST_CHANGED, np.int64), (moved, psi, scales))
    return moved, psi, scales


@uncounted
def _sum_groups(
    tables: Tables,
    x: np.ndarray,
    bounds: np.ndarray,
    modes: np.ndarray,
    values: np.ndarray,
    work: Work,
    changed: np.ndarray,
    results: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Add the images of every group to `results`, the three arrays of `move_ratios`. `changed` is work space."""
    (moved, psi, scales), held = results, np.int64(0)
    tableau, units = one_of(work.tableaux, held), work.units[held]
    for group in range(len(tables.pairs)):  # outside, so that its tables stay in the cache
        factors = tables.factors[group]
        for row in range(len(x)):
            occupied = x[row]
            if not build(tables, group, occupied, work, held, np.bool_(len(modes) > 0)):
                continue
            size, total = 1e-300, psi[row] * 0
            for weight in work.weights[held]:
                size, total = size + abs(weight), total + weight
            own = work.scales[held] + np.log(size)
            # The first group sets a row's scale. A far larger group takes it over, and the sums so far shrink.
            if group == 0 or own > scales[row] + 100:
                shrink, scales[row] = np.exp(scales[row] - own) if group else 0.0, own
                psi[row] *= shrink
                for move in range(bounds[row], bounds[row + 1]):
                    moved[move] *= shrink
            share_out(work, held, own)
            unit, shares = np.exp(own - scales[row]), get(work.kept[held], SHARE)
            total *= unit / size
            psi[row] += total
            for move in range(bounds[row], bounds[row + 1]):
                count = list_changes(occupied, modes[move], values[move], changed)
                added = describe(tables, occupied, changed, count, work.move)
                if added > 0:
                    ratio = minor_of(tables, tableau, work) * factor_of(tables, factors, units, work.move, added)
                    moved[move] += sum_of_lanes(shares * ratio) * (unit * sign_of(tables, occupied, work.move, added))
                elif added == 0:
                    moved[move] += total


@inlined
def _add_pairs(tables: Tables, ties: Ties, group: int, work: Work, shares: np.ndarray, out: np.ndarray) -> None:
    """Add the derivatives by f of one `group`, weighted with its `shares` of ψ, to `out`.

    The derivative of log det A by A is the transpose of A⁻¹, which the tableau holds. So is that of log Pf F by A, for
    F = A − Aᵀ.
    """
    tableau, lines, lanes = one_of(work.tableaux, group), work.lines, work.weights.shape[1]
    rows, columns, factors = ties.rows[group], ties.columns[group], ties.column_factors[group]
    for i in range(tables.order):
        for j in range(tables.order):
            put(work.terms, j, entry(tableau, lines[3, j], lines[2, i]) * get(shares, SHARE))
        for index in range(lanes):
            start, along, factor = rows[index, lines[0, i]], columns[index], ties.row_factors[group, index, lines[0, i]]
            for j in range(tables.order):
                column = np.uint32(lines[1, j])
                out[np.uint32(start + along[column])] += (
                    factor * factors[index, column] * get_lane(work.terms, j, index)
                )


@inlined
def _add_units(
    tables: Tables, ties: Ties, group: int, occupied: np.ndarray, work: Work, shares: np.ndarray, out: np.ndarray
) -> None:
    """Add the derivatives by W, J and b of one `group`, weighted with its `shares` of ψ, to `out`.

    They follow from ∂ log cosh θ = σ tanh θ, and from ∂ (σ J σ / 2) = σ σ / 2, whose half is among the factors of the
    ties.
    """
    hidden, units, line = tables.n_hidden, work.units[group], work.terms[: tables.n_hidden + tables.n_modes]
    real_line, real_out = line.view(ties.signs.dtype), out.view(ties.signs.dtype)
    for index in range(work.weights.shape[1]):
        share, reads, sign = get_lane(shares, SHARE, index), ties.modes[group, index], ties.signs[group, index]
        for j in range(hidden):
            line[j] = share * (get_lane(units, j, index) - get_lane(units, hidden + j, index))
        for i in range(tables.n_modes):
            line[hidden + i] = share * (sign if occupied[reads[i]] else -sign)
        # An image with no share adds nothing. The last row is that of the bias, whose σ is 1.
        for i in range(tables.n_modes + 1 if share else 0):
            sigma = abs(sign) if i == tables.n_modes else sign if occupied[reads[i]] else -sign
            target = real_out[i * len(real_line) : (i + 1) * len(real_line)]
            for j in range(len(real_line)):
                target[j] += sigma * real_line[j]


@kernel
def jacobian(tables: Tables, ties: Ties, x: np.ndarray, work: Work, out: np.ndarray) -> None:
    """Add the derivatives of log ψ by the parameters to `out`, for each of n configurations.

    Args:
        tables: The parameters of the state.
        ties: The map from the entries of the images' matrices to the parameters.
        x: The occupations, 0 or 1, of the configurations, (n, n_modes).
        work: Work space with room for all groups of images, which need not be whole.
        out: The rows of derivatives, (n, parameters). A row for which `build_all` finds no finite unit gets NaN as its
            first entry.
    """
    untied, n_entries = np.zeros(len(ties.behind), tables.pairs.dtype), ties.n_entries
    kept = work.kept
    for row in range(len(x)):
        if not np.isfinite(build_all(tables, x[row], work, np.bool_(False))):
            out[row, 0] = np.nan
            continue
        untied[:] = 0
        psi = like(kept[0], 0.0)
        for group in range(len(kept)):
            _add_pairs(tables, ties, group, work, kept[group], untied)
            if len(untied) > n_entries:
                _add_units(tables, ties, group, x[row], work, kept[group], untied[n_entries:])
            psi = psi + get(kept[group], SHARE)
        total = sum_of_lanes(psi)
        inverse = 1 / total if total else total  # A symmetry may make ψ exactly 0.
        for k in range(len(untied)):
            out[row, np.uint32(ties.behind[k])] += ties.factors[k] * inverse * untied[k]
