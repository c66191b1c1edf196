"""Metropolis sweeps of a pair-product state, which follow the same paths as those in JAX."""

import numpy as np

from vmcsr.backend.cpu.compiling import inlined, kernel, uncounted
from vmcsr.backend.cpu.occupation_moves import MOST_CHANGED, Moves, open_pairs, pick, toggled
from vmcsr.backend.cpu.pair_images import (
    ADDED,
    ENTERING,
    LEAVING,
    MINOR,
    NOISE,
    ORDER,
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
from vmcsr.backend.cpu.skew_tableau import pivot_modes
from vmcsr.backend.cpu.tableau import one_of, replace

# A group is built anew once the rounding that an image has collected, weighted with its share of ψ, is that of the
# number √_MOST_NOISE / floor.
_MOST_NOISE = 1e-3
_OLDEST = 16  # In any case it is built anew after so many accepted moves for each site.


@inlined
def _accept(tables: Tables, group: int, work: Work, kept: np.ndarray, added: int, factor: float) -> bool:
    """Update one `group` for the accepted move in `work`, and return False if it has to be built anew instead.

    `kept` is the group's row of `work.kept`. Its proposed shares become its shares, multiplied by `factor`.
    """
    share, m = get(kept, PROPOSED) * factor, work.move[ORDER, 0]
    # An update replaces at most two rows, and divides by the minor, which must be above the floor in every lane.
    is_small = where_less(like(kept, tables.floor**2), squared(get(kept, MINOR)), 0.0, 1.0)
    if m > 2 * (1 + tables.is_pfaffian) or sum_of_lanes(is_small).real:
        return False
    move, tableau = work.move, one_of(work.tableaux, group)
    if tables.is_pfaffian:
        noise = get(kept, NOISE) + pivot_modes(tableau, move[ENTERING], m, tables.floor, work.scratch)
    else:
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
    (n_sweeps, sweep_size, _), kept, total, accepted = numbers.shape, work.kept, open_pairs(moves, occupied, bits), 0
    reference = build_all(tables, occupied, work, np.bool_(True))
    for step in range(n_sweeps * sweep_size if np.isfinite(reference) else 0):
        done, proposal = divmod(step, sweep_size)
        count = pick(moves, occupied, bits, total, numbers[done, proposal, 0], changed)
        added = describe(tables, occupied, changed, count, work.move)
        if added > 0:
            psi = like(kept[0], 0.0)
            for group in range(len(kept)):
                ratio = minor_of(tables, one_of(work.tableaux, group), work)
                put(kept[group], MINOR, ratio)
                ratio = ratio * factor_of(tables, tables.factors[group], work.units[group], work.move, added)
                put(kept[group], PROPOSED, get(kept[group], SHARE) * ratio)
                psi = psi + get(kept[group], PROPOSED)
            # The shares are in units of |ψ|, so this size is |ψ'/ψ|.
            size, new_total = np.float64(abs(sum_of_lanes(psi))), toggled(moves, changed, count, bits, total)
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
                toggled(moves, changed, count, bits, total)
        for mode in range(len(occupied) * (proposal == sweep_size - 1)):  # only after a sweep's last proposal
            samples[done, mode] = occupied[mode]
    return accepted if np.isfinite(reference) else -1
