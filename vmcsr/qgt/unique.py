"""Distinct configurations among this rank's samples, with their counts as weights.

Every average over samples is unchanged when each distinct configuration appears once, weighted by its count.
"""

import dataclasses
from typing import Any, Literal

import numpy as np

from vmcsr.errors import InputError
from vmcsr.qgt.kernels import kernel

Unique = bool | Literal["auto"]

_MIN_SIZE = 64


@dataclasses.dataclass(frozen=True)
class Distinct:
    """U rows that stand for N samples. Rows past the distinct ones are padding, with count 0."""

    samples: np.ndarray  # (U, n_sites)
    counts: np.ndarray  # (U,) float64
    index: np.ndarray  # (U,): where each row is among the flattened samples
    inverse: np.ndarray  # (N,): which row each sample is


def check_unique(unique: Any) -> None:
    if not (isinstance(unique, bool) or unique == "auto"):
        raise InputError(f'unique must be "auto", True or False, not {unique!r}.')


def distinct_samples(samples: Any, unique: Unique = "auto") -> Distinct | None:
    """Merge repeated rows of ``samples`` (..., n_sites); return None to use the samples as they are.

    U is N halved, rounding up, as often as the distinct rows allow. Compiled code thus meets at most log₂ N
    shapes in a whole run, and some loops skip the padding. "auto" merges when an eighth of the rows are repeats.
    """
    check_unique(unique)
    x = np.asarray(samples)
    x = x.reshape(-1, x.shape[-1])
    if not unique or not len(x):
        return None
    index, inverse = first_occurrences(x)
    size = len(x)
    while (size + 1) // 2 >= max(len(index), _MIN_SIZE):
        size = (size + 1) // 2
    if unique == "auto" and len(index) > 7 / 8 * len(x):
        return None
    counts = np.bincount(inverse, minlength=size).astype(np.float64)
    index = np.append(index, np.full(size - len(index), index[-1]))
    return Distinct(x.take(index, axis=0), counts, index, inverse)


def first_occurrences(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a rising ``index`` and ``inverse``, with ``x[index][inverse]`` equal to ``x`` (N > 0, n_sites)."""
    raw = np.ascontiguousarray(x).view(np.uint8)
    words = np.zeros((len(x), -(-raw.shape[1] // 8)), np.uint64)
    words.view(np.uint8)[:, : raw.shape[1]] = raw
    return _by_hashing(words)


@kernel
def _by_hashing(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that meet in the table are compared in full, so a collision only costs time."""
    slots = 4
    while slots < 3 * len(words):
        slots *= 2
    table, index, inverse = np.full(slots, -1, np.int64), np.empty(len(words), np.int64), np.empty(len(words), np.int64)
    count = 0
    for row in range(len(words)):
        mixed = np.uint64(0)
        for column in range(words.shape[1]):
            mixed ^= words[row, column]
            mixed ^= mixed >> np.uint64(32)
            mixed *= np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(29)
        slot = np.int64((mixed * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)) & (slots - 1)
        while table[slot] >= 0:
            differences = np.uint64(0)
            for column in range(words.shape[1]):
                differences |= words[row, column] ^ words[index[table[slot]], column]
            if not differences:
                break
            slot = (slot + 1) & (slots - 1)
        if table[slot] < 0:
            table[slot], index[count] = count, row
            count += 1
        inverse[row] = table[slot]
    return index[:count], inverse
