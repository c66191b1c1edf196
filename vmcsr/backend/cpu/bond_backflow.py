"""log ψ, amplitude ratios, Metropolis sweeps and rows of the Jacobian of a bond-backflow state."""

from typing import NamedTuple

import numpy as np

from vmcsr.backend.cpu.backflow_rows import (
    CHANNELS_AT_ONCE,
    MODE,
    Tables,
    Work,
    begin_move,
    build,
    build_all,
    minor,
    place,
    run_network,
    step_of,
    undo_move,
    update,
    weigh_all,
    weight_of,
    work_for,
)
from vmcsr.backend.cpu.compiling import inlined, kernel, uncounted
from vmcsr.backend.cpu.occupation_moves import MOST_CHANGED, Moves, list_changes, moves_of, open_pairs, pick, toggled
from vmcsr.backend.cpu.simd import get_number, in_lanes, lanes_of, width_of
from vmcsr.backend.cpu.tableau import vectors

__all__ = [
    "CHANNELS_AT_ONCE",
    "MOST_CHANGED",
    "Tables",
    "Ties",
    "in_lanes",
    "lanes_of",
    "moves_of",
    "vectors",
    "work_for",
]

_MOST_UPDATES = 48  # A chain builds its G anew after so many accepted moves, before their rounding errors matter.


class Ties(NamedTuple):
    """Where the derivatives by each number in the `Tables` go in a row of the Jacobian.

    Attributes:
        hidden: The first of the entries (states, channels) for each kind, bond and neighbour, (kinds, P, P).
        linear: The first of the entries (the other spin on the own site, states), in the same shape.
        readout: The first of the entries (channels,) for each kind and bond, (kinds, P).
        couplings: The entry for each element of J, (M, M).
        orbitals: The first of the n entries for each row of each image's Φ, (images, M). It is empty if Φ is fixed.
        n_channels: The number of hidden units of a bond, without those that only pad.
        unit: The factor by which the parameters exceed the Φ of the tables.
    """

    hidden: np.ndarray
    linear: np.ndarray
    readout: np.ndarray
    couplings: np.ndarray
    orbitals: np.ndarray
    n_channels: int
    unit: float


@kernel
def move_ratios(
    tables: Tables, x: np.ndarray, bounds: np.ndarray, modes: np.ndarray, values: np.ndarray, work: Work
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the amplitudes ψ of B configurations and ψ' after each of their moves, whose quotients are the ratios.

    Args:
        tables: The numbers of the state.
        x: The occupations, 0 or 1, of the configurations, (B, M).
        bounds: The moves of row i are those from `bounds[i]` up to `bounds[i + 1]`, (B + 1,).
        modes: The modes that each move sets, (moves, K).
        values: Their new occupations, (moves, K).
        work: The work space.

    Returns:
        ψ' (moves,), ψ (B,), and a scale for each row, (B,). A row's ψ and ψ' are both divided by the exponential of its
        scale.
    """
    dtype, changed = tables.coefficients.dtype, np.zeros(MOST_CHANGED, np.int64)
    moved, psi, scales = np.zeros(len(modes), dtype), np.zeros(len(x), dtype), np.zeros(len(x))
    for row in range(len(x)):
        sign, exponent = place(tables, x[row], work)
        if sign:
            scales[row] = exponent + build_all(tables, work, x.shape[1] * (len(modes) > 0))
            psi[row] = sign * work.shares.sum()
            some = slice(bounds[row], bounds[row + 1])
            _after_moves(tables, x[row], modes[some], values[some], work, changed, sign, moved[some])
    return moved, psi, scales


@uncounted
def _after_moves(
    tables: Tables,
    occupied: np.ndarray,
    modes: np.ndarray,
    values: np.ndarray,
    work: Work,
    changed: np.ndarray,
    sign: float,
    moved: np.ndarray,
) -> None:
    """Write ψ' for the moves from one configuration to `moved`. `changed` is work space."""
    for move in range(len(modes)):
        count = list_changes(occupied, modes[move], values[move], changed)
        n_hops, m, factor = begin_move(tables, work, changed, count)
        for image in range(len(work.shares) if factor else 0):
            moved[move] += sign * factor * work.shares[image] * minor(tables, work, image, m)
        undo_move(tables, work, n_hops)


@kernel
def sweep(
    tables: Tables, moves: Moves, power: float, x: np.ndarray, numbers: np.ndarray, work: Work
) -> tuple[np.ndarray, np.ndarray]:
    """Run Metropolis sweeps of several chains, one chain after another. They follow the same paths as those in JAX.

    Args:
        tables: The numbers of the state.
        moves: The moves to propose.
        power: The chains sample |ψ| to this power.
        x: The occupations, 0 or 1, that each chain starts from, (chains, M).
        numbers: Uniform random numbers, (chains, sweeps, sweep_size, 2): one to pick each move, and one to accept it.
        work: The work space.

    Returns:
        The occupations after each sweep, (chains, sweeps, M), and each chain's count of accepted moves. A chain that
        has met a number that is not finite has the count −1, and its samples are not valid.
    """
    n_chains, n_sweeps = numbers.shape[:2]
    samples, accepted = np.zeros((n_chains, n_sweeps, x.shape[1]), x.dtype), np.zeros(n_chains, np.int64)
    bits, changed = np.zeros(moves.pairs.toggles.shape[1], np.uint64), np.zeros(MOST_CHANGED, np.int64)
    scratch = bits, changed, np.zeros_like(work.shares)
    for chain in range(n_chains):
        accepted[chain] = _chain(tables, moves, power, x[chain].copy(), numbers[chain], work, scratch, samples[chain])
    return samples, accepted


@uncounted
def _chain(
    tables: Tables,
    moves: Moves,
    power: float,
    occupied: np.ndarray,
    numbers: np.ndarray,
    work: Work,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    samples: np.ndarray,
) -> int:
    """Run the sweeps of one chain from `occupied`, write `samples`, and return the count of accepted moves, or −1."""
    (n_sweeps, sweep_size, _), (bits, changed, minors) = numbers.shape, scratch
    total, accepted, age, unit = open_pairs(moves, occupied, bits), 0, _MOST_UPDATES, 0.0
    for step in range(n_sweeps * sweep_size):
        done, proposal = divmod(step, sweep_size)
        if age >= _MOST_UPDATES:
            if not place(tables, occupied, work)[0]:
                return -1
            unit, age = build_all(tables, work, len(occupied)), 0
        count = pick(moves, occupied, bits, total, numbers[done, proposal, 0], changed)
        n_hops, m, factor = begin_move(tables, work, changed, count)
        if n_hops:
            before = after = work.shares[0] * 0
            for image in range(len(minors)):
                minors[image] = minor(tables, work, image, m)
                before, after = before + work.shares[image], after + work.shares[image] * minors[image]
            if not np.isfinite(abs(after) * factor):
                return -1
            size, new_total = abs(factor * after) / abs(before), toggled(moves, changed, count, bits, total)
            if numbers[done, proposal, 1] < total / new_total * (size * size if power == 2 else size**power):
                total, accepted, age, unit = new_total, accepted + 1, age + 1, unit + np.log(abs(after))
                for mode in changed[:count]:
                    occupied[mode] ^= 1
                    couplings, direction = tables.couplings[mode], -step_of(tables, work, mode)
                    for other in range(len(occupied)):
                        work.field[other] += direction * couplings[other]
                if age < _MOST_UPDATES:
                    _accept(tables, work, m, minors, abs(after), unit)
            else:
                toggled(moves, changed, count, bits, total)
                undo_move(tables, work, n_hops)
        for mode in range(len(occupied) * (proposal == sweep_size - 1)):  # only after a sweep's last proposal
            samples[done, mode] = occupied[mode]
    return accepted


@inlined
def _accept(tables: Tables, work: Work, m: int, minors: np.ndarray, size: float, unit: float) -> None:
    """Update all images for a move with these `minors`, which has made the unit of the shares larger by `size`.

    `unit` is the logarithm of the new unit. An image that comes near a node, or leaves one, would lose its digits in an
    update, and is built anew.
    """
    is_weighed = False
    for image in range(len(minors)):
        if tables.floor < abs(minors[image]) ** 2 < 1 / tables.floor:
            update(tables, work, image, m)
            work.shares[image] *= minors[image] / size
    for image in range(len(minors)):
        if not tables.floor < abs(minors[image]) ** 2 < 1 / tables.floor:
            if not is_weighed:
                weigh_all(tables, work)
            is_weighed = True
            build(tables, work, image, len(work.states))
            work.shares[image] *= np.exp(work.scales[image] - unit)


@kernel
def jacobian(tables: Tables, ties: Ties, x: np.ndarray, work: Work, out: np.ndarray) -> None:
    """Add the derivatives of log ψ to `out`, (B, parameters), for the occupations `x`, (B, M).

    `tables` has the numbers of the state, `ties` says where each derivative goes, and `work` is the work space. A row
    whose numbers of fermions are not the state's gets NaN as its first entry.
    """
    n_modes, n = x.shape[1], tables.n_used
    slopes, column = np.zeros(tables.neighbours.shape[1], out.dtype), np.zeros(n, out.dtype)
    of_units = np.zeros(ties.n_channels, out.dtype)
    for row in range(len(x)):
        if not place(tables, x[row], work)[0]:
            out[row, 0] = np.nan
            continue
        build_all(tables, work, n_modes + n * (len(ties.orbitals) > 0))
        total = work.shares.sum()
        inverse = 1 / total if total else total  # A symmetry may make ψ exactly 0.
        for image in range(len(work.shares)):
            work.shares[image] *= inverse
        for slot in range(n):
            _add_network(tables, ties, work, slot, slopes, of_units, out[row])
            _add_orbitals(tables, ties, work, slot, column, out[row])
        for mode in range(n_modes):
            for other in range(n_modes if x[row, mode] else 0):
                out[row, ties.couplings[mode, other]] += 0.5 * x[row, other]


@uncounted
def _add_network(
    tables: Tables, ties: Ties, work: Work, slot: int, slopes: np.ndarray, of_units: np.ndarray, out: np.ndarray
) -> None:
    """Add the derivatives by the network through the row `slot` of A to `out`. The other two arrays are work space.

    The derivative of log det A by the weight of a neighbour in that row is G[neighbour, slot].
    """
    mode, lanes, n_channels = work.changed_rows[MODE, slot], width_of(work.hidden), ties.n_channels
    neighbours, kind = tables.neighbours[mode], np.int64(tables.kinds[mode])
    readout = tables.readout[kind * len(work.hidden) :]
    for bond in range(len(neighbours)):
        slopes[bond] = 0
        for image in range(len(work.shares)):
            entry = get_number(work.g[image], neighbours[bond] * tables.width * lanes + slot)
            slopes[bond] += work.shares[image] * entry * tables.factors[mode, bond]
    run_network(tables, work, mode, slot)
    for bond in range(len(neighbours)):
        for channel in range(n_channels):
            unit = (bond // lanes * tables.n_channels + channel) * lanes + bond % lanes
            z = work.hidden[unit]
            clipped = min(max(z, -1.0), 1.0)
            out[ties.readout[kind, bond] + channel] += slopes[bond] * (clipped + 1) * (2 * z - clipped + 1) / 4
            of_units[channel] = slopes[bond] * readout[unit] * (clipped + 1) / 2
        for seen in range(len(neighbours)):
            if seen and neighbours[seen] == mode:  # It only pads.
                break
            state = work.states[neighbours[seen]]
            out[ties.linear[kind, bond, seen] + 4 * (work.states[mode] >> 1) + state] += slopes[bond]
            target = out[ties.hidden[kind, bond, seen] + state * n_channels :]
            for channel in range(n_channels):
                target[channel] += of_units[channel]


@uncounted
def _add_orbitals(tables: Tables, ties: Ties, work: Work, slot: int, column: np.ndarray, out: np.ndarray) -> None:
    """Add the derivatives by Φ through the row `slot` of A to `out`. They are its weights times a column of A⁻¹."""
    neighbours, n_modes = tables.neighbours[work.changed_rows[MODE, slot]], len(work.states)
    apart = tables.width * width_of(work.matrix)
    for image in range(len(ties.orbitals)):
        share = work.shares[image] / ties.unit
        for k in range(len(column)):
            column[k] = share * get_number(work.g[image], (n_modes + k) * apart + slot)
        for bond in range(len(neighbours)):
            weight, target = (
                weight_of(tables, work, slot, neighbours[0], bond),
                out[ties.orbitals[image, neighbours[bond]] :],
            )
            for k in range(len(column)):
                target[k] += weight * column[k]
