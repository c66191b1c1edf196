"""Distinct configurations among this rank's samples, with their counts as weights.

Every average over samples is unchanged when each distinct configuration appears once, weighted by its count.
"""

import dataclasses
from types import ModuleType
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.schema import checked

Unique = bool | Literal["auto"]

_MIN_SIZE = 64


@dataclasses.dataclass(frozen=True)
class Distinct:
    """U rows that stand for this rank's N samples. Rows past the distinct ones are padding, with count 0.

    Attributes:
        samples: the configuration of each row, (U, n_sites).
        counts: how many samples each row stands for, (U,), as float64.
        index: where each row is among the flattened samples, (U,).
        inverse: which row each sample is, (N,).
    """

    samples: np.ndarray
    counts: np.ndarray
    index: np.ndarray
    inverse: np.ndarray


def check_unique(unique: object) -> None:
    """Raise `InputError` unless the option `unique` is True, False or "auto"."""
    checked("unique", unique, Unique)


def distinct_samples(samples: ArrayLike, unique: Unique = "auto") -> Distinct | None:
    """Merge repeated rows of this rank's `samples`, (..., n_sites), or return None to use the samples as they are.

    `unique` says whether to merge. With "auto" they are merged when an eighth of the rows are repeats.

    The number of rows U is the number of samples N halved, rounding up, as often as the distinct rows allow. Compiled
    code thus meets at most log₂ N shapes in a whole run, and some loops skip the padding.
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
    """Find the distinct rows of `x`, (N, n_sites), where N > 0. Rows are compared byte by byte.

    Returns:
        `index`, the rising places at which each distinct row first occurs, and `inverse`, (N,), such that
            `x[index][inverse]` equals `x`.
    """
    raw = np.ascontiguousarray(x).view(np.uint8)
    words = np.zeros((len(x), -(-raw.shape[1] // 8)), np.uint64)
    words.view(np.uint8)[:, : raw.shape[1]] = raw
    cpu = Device.here().load(_KERNEL)
    return cpu.by_hashing(words) if cpu else _by_sorting(words)


def _by_sorting(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the first occurrences among the rows of `words` in NumPy. This is the twin of the CPU kernel."""
    _, index, inverse = np.unique(words.view(f"V{words[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    return np.sort(index), np.argsort(np.argsort(index))[inverse]


def _trial(cpu: ModuleType) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    words = np.random.default_rng(0).integers(3, size=(100, 3)).astype(np.uint64)
    return cpu.by_hashing(words), _by_sorting(words)


_KERNEL = Kernel("unique", _trial, beside_any_device=True)
