"""Metropolis sweeps of a pair-product state, which follow the same paths as those in JAX."""

from typing import NamedTuple

import numpy as np

from vmcsr.backend.cpu.compiling import inlined, kernel, uncounted
from vmcsr.backend.cpu.open_pairs import PairTable, pair_at_count, toggle
from vmcsr.backend.cpu.pair_images import (
    ADDED,
    ENTERING,
    LEAVING,
    MINOR,
    MOST_CHANGED,
    NOISE,
    PROPOSED,
    REMOVED,
    SHARE,
    Tables,
    Work,
    build,
    build_all,
    describe,
    factor_of,
    minor_of,
    move_units,
    share_out,
    sign_of,
)
from vmcsr.backend.cpu.simd import get, like, put, squared, sum_of_lanes, where_less
from vmcsr.backend.cpu.tableau import one_of, replace

# A group is built anew once the rounding that an image has collected, weighted with its share of ψ, is that of the
# number √_MOST_NOISE / floor.
_MOST_NOISE = 1e-3
_OLDEST = 16  # In any case it is built anew after so many accepted moves for each site.


class Moves(NamedTuple):
    """The moves that a sweep proposes: exchanges if `pairs` has any, and otherwise a row of `modes`, picked blindly.

    Attributes:
        pairs: The pairs of modes whose occupations an exchange may swap.
        modes: The modes that each of the other moves may change, (moves, K).
        steps: What such a move adds to their occupations, as a `Shift` has it, (moves, K). If this array has no
            columns, the modes in columns 0 and 1 swap their values, as do those in columns 2 and 3.
    """

    pairs: PairTable
    modes: np.ndarray
    steps: np.ndarray


@inlined
def _pick(moves: Moves, occupied: np.ndarray, bits: np.ndarray, total: float, pick: float, changed: np.ndarray) -> int:
    """Choose a move by the uniform number `pick`, write the modes that it changes to `changed`, and return their count.

    The count is 0 if the move cannot be made. `bits` marks the open pairs, and `total` is their number.
    """
    table, count = moves.pairs, 0
    if len(bits):
        pair = min(pair_at_count(bits, int(pick * total)), len(table.pairs) - 1)
        changed[0], changed[1] = table.pairs[pair, 0], table.pairs[pair, 1]
        return 2 * (occupied[changed[0]] != occupied[changed[1]])
    move, forwards = min(int(pick * len(moves.modes)), len(moves.modes) - 1), 0
    for k in range(moves.modes.shape[1]):
        changed[count] = mode = moves.modes[move, k]
        if not moves.steps.shape[1]:
            count += occupied[mode] != occupied[moves.modes[move, k ^ 1]]
        elif moves.steps[move, k]:
            count, forwards = count + 1, forwards + ((moves.steps[move, k] > 0) != occupied[mode])
    # A shift can be made only if all its steps fit forwards, or all backwards.
    return count * (forwards == 0 or forwards == count)


@inlined
def _accept(tables: Tables, group: int, work: Work, kept: np.ndarray, added: int, factor: float) -> bool:
    """Update one `group` for the accepted move in `work`, and return False if it has to be built anew instead.

    `kept` is the group's row of `work.kept`. Its proposed shares become its shares, multiplied by `factor`.
    """
    share, m = get(kept, PROPOSED) * factor, added * (1 + tables.are_spins)
    # An update replaces at most two rows, and divides by the minor, which must be above the floor in every lane.
    if m > 2 or sum_of_lanes(where_less(like(kept, tables.floor**2), squared(get(kept, MINOR)), 0.0, 1.0)).real:
        return False
    move, tableau = work.move, one_of(work.tableaux, group)
    noise = get(kept, NOISE) + replace(tableau, move[ENTERING], move[LEAVING], m, work.scratch)
    put(kept, SHARE, share)
    put(kept, NOISE, noise)
    for k in range(added):
        move_units(tables, tables.factors[group], work.units[group], move[ADDED, k], move[REMOVED, k])
    return sum_of_lanes(noise * squared(share)).real * tables.floor**2 < _MOST_NOISE


@kernel
def sweep(
    tables: Tables, moves: Moves, power: float, x: np.ndarray, numbers: np.ndarray, work: Work
) -> tuple[np.ndarray, np.ndarray]:
    """Run Metropolis sweeps of several chains, one chain after another.

    Args:
        tables: The parameters of the state.
        moves: The moves to propose.
        power: The chains sample |ψ| to this power.
        x: The occupations, 0 or 1, that each chain starts from, (chains, n_modes).
        numbers: Uniform random numbers, (chains, sweeps, sweep_size, 2): one to pick each move, and one to accept it.
        work: Work space with room for all groups of images, with whole tableaux.

    Returns:
        The occupations after each sweep, (chains, sweeps, n_modes), and each chain's count of accepted moves. A chain
        that has met a number that is not finite has the count −1, and its samples are not valid.
    """
    n_chains, n_sweeps = numbers.shape[:2]
    samples, accepted = np.zeros((n_chains, n_sweeps, x.shape[1]), x.dtype), np.zeros(n_chains, np.int64)
    bits, changed = np.zeros(moves.pairs.toggles.shape[1], np.uint64), np.zeros(MOST_CHANGED, np.int64)
    for chain in range(n_chains):
        accepted[chain] = _chain(
            tables, moves, power, x[chain].copy(), numbers[chain], work, bits, changed, samples[chain]
        )
    return samples, accepted


@uncounted
def _chain(
    tables: Tables,
    moves: Moves,
    power: float,
    occupied: np.ndarray,
    numbers: np.ndarray,
    work: Work,
    bits: np.ndarray,
    changed: np.ndarray,
    samples: np.ndarray,
) -> int:
    """Run the sweeps of one chain from `occupied`, write `samples`, and return the count of accepted moves, or −1.

    `occupied` follows the chain, and `bits` and `changed` are work space.
    """
    (n_sweeps, sweep_size, _), kept, total, accepted = numbers.shape, work.kept, 1.0, 0
    bits[:] = 0
    for mode in range(len(occupied) if len(bits) else 0):
        if occupied[mode]:
            total = toggle(moves.pairs, np.int32(mode), bits)
    reference = build_all(tables, occupied, work, np.bool_(True))
    for step in range(n_sweeps * sweep_size if np.isfinite(reference) else 0):
        done, proposal = divmod(step, sweep_size)
        count = _pick(moves, occupied, bits, total, numbers[done, proposal, 0], changed)
        added = describe(tables, occupied, changed, count, work.move)
        if added > 0:
            psi = like(kept[0], 0.0)
            for group in range(len(kept)):
                ratio = minor_of(tables, one_of(work.tableaux, group), work, added)
                put(kept[group], MINOR, ratio)
                ratio = ratio * factor_of(tables, tables.factors[group], work.units[group], work.move, added)
                put(kept[group], PROPOSED, get(kept[group], SHARE) * ratio)
                psi = psi + get(kept[group], PROPOSED)
            # The shares are in units of |ψ|, so this size is |ψ'/ψ|.
            size, new_total = np.float64(abs(sum_of_lanes(psi))), total
            for k in range(count if len(bits) else 0):
                new_total = toggle(moves.pairs, np.int32(changed[k]), bits)
            if not np.isfinite(size):
                reference = np.nan
                break
            if numbers[done, proposal, 1] < total / new_total * (size * size if power == 2 else size**power):
                factor = sign_of(tables, occupied, work.move, added) / size
                total, reference, accepted = new_total, reference + np.log(size), accepted + 1
                for k in range(count):
                    occupied[changed[k]] ^= 1
                is_old = accepted % (_OLDEST * tables.n_sites) == 0
                for group in range(len(kept)):
                    if is_old or not _accept(tables, group, work, kept[group], added, factor):
                        build(tables, group, occupied, work, group, np.bool_(True))
                        share_out(work, group, reference)
            else:
                for k in range(count):
                    toggle(moves.pairs, np.int32(changed[k]), bits)
        for mode in range(len(occupied) * (proposal == sweep_size - 1)):  # only after a sweep's last proposal
            samples[done, mode] = occupied[mode]
    return accepted if np.isfinite(reference) else -1
