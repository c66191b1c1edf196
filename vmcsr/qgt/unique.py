"""Distinct configurations among this rank's samples, with their counts as weights.

Every average over samples is unchanged when each distinct configuration appears once, weighted by its count.
"""

import dataclasses
from typing import Any, Literal

import numpy as np

from vmcsr.errors import InputError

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
    shapes in a whole run, and "auto" merges exactly when that at least halves the rows.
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
    if unique == "auto" and size == len(x):
        return None
    counts = np.bincount(inverse, minlength=size).astype(np.float64)
    index = np.pad(index, (0, size - len(index)), mode="edge")
    return Distinct(x[index], counts, index, inverse)


def first_occurrences(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a rising ``index`` and ``inverse``, with ``x[index][inverse]`` equal to ``x`` (N > 0, n_sites).

    Rows are sorted by a hash and compared in full: a collision costs a repeated row, never a wrong one.
    """
    raw = np.ascontiguousarray(x).view(np.uint8)
    words = np.zeros((len(x), -(-raw.shape[1] // 8)), np.uint64)
    words.view(np.uint8)[:, : raw.shape[1]] = raw
    hashes = np.zeros(len(x), np.uint64)
    for column in words.T:
        hashes ^= column
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    order = np.argsort(hashes)
    hashes = hashes[order]
    (tied,) = np.nonzero(hashes[1:] == hashes[:-1])
    is_new = np.ones(len(x), bool)
    is_new[tied + 1] = (words[order[tied + 1]] != words[order[tied]]).any(axis=1)

    first = np.empty(len(x), np.intp)  # For each row, the earliest one that equals it.
    first[order] = np.minimum.reduceat(order, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    is_first = first == np.arange(len(x))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first]
