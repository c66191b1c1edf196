"""Moves of modes that are empty or occupied, inside the kernels of determinants. They are picked as JAX picks them."""

from typing import NamedTuple

import numpy as np

from vmcsr.backend.cpu.compiling import inlined
from vmcsr.backend.cpu.open_pairs import PairTable, pair_at_count, pair_table, toggle

MOST_CHANGED = 8  # modes, in one move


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


def moves_of(n_modes: int, pairs: np.ndarray, modes: np.ndarray, steps: np.ndarray) -> Moves:
    """Return the `Moves` among `n_modes` modes with these `modes` and `steps`, and exchanges of the `pairs`, (n, 2)."""
    table = pair_table(np.array(pairs, np.int32), np.ones(len(pairs)), n_modes, 2)
    return Moves(table, np.array(modes, np.int32, order="C"), np.array(steps, np.int32, order="C"))


@inlined
def open_pairs(moves: Moves, occupied: np.ndarray, bits: np.ndarray) -> float:
    """Mark in `bits` the pairs of `moves` that are open in the configuration `occupied`, and return their number.

    The result is 1 if the moves are no exchanges.
    """
    total = 1.0
    bits[:] = 0
    for mode in range(len(occupied) if len(bits) else 0):
        if occupied[mode]:
            total = toggle(moves.pairs, np.int32(mode), bits)
    return total


@inlined
def toggled(moves: Moves, changed: np.ndarray, count: int, bits: np.ndarray, total: float) -> float:
    """Update the `bits` of the `total` open pairs of `moves` for the first `count` modes `changed`, and count them."""
    for k in range(count if len(bits) else 0):
        total = toggle(moves.pairs, np.int32(changed[k]), bits)
    return total


@inlined
def pick(moves: Moves, occupied: np.ndarray, bits: np.ndarray, total: float, number: float, changed: np.ndarray) -> int:
    """Choose one of the `moves` by a uniform `number`, write the modes that it changes to `changed`, and count them.

    The count is 0 if the move cannot be made from `occupied`. `bits` marks the open pairs, and `total` is their number.
    """
    table, count = moves.pairs, 0
    if len(bits):
        pair = min(pair_at_count(bits, int(number * total)), len(table.pairs) - 1)
        changed[0], changed[1] = table.pairs[pair, 0], table.pairs[pair, 1]
        return 2 * (occupied[changed[0]] != occupied[changed[1]])
    move, forwards = min(int(number * len(moves.modes)), len(moves.modes) - 1), 0
    for k in range(moves.modes.shape[1]):
        changed[count] = mode = moves.modes[move, k]
        if not moves.steps.shape[1]:
            count += occupied[mode] != occupied[moves.modes[move, k ^ 1]]
        elif moves.steps[move, k]:
            count, forwards = count + 1, forwards + ((moves.steps[move, k] > 0) != occupied[mode])
    # A shift can be made only if all its steps fit forwards, or all backwards.
    return count * (forwards == 0 or forwards == count)


@inlined
def list_changes(occupied: np.ndarray, modes: np.ndarray, values: np.ndarray, changed: np.ndarray) -> int:
    """Write those of the `modes` whose new `values` differ from `occupied` to `changed`, and return their count."""
    count = 0
    for k in range(len(modes)):
        changed[count] = modes[k]
        count += values[k] != occupied[np.uint32(modes[k])]
    return count
