"""Distinct configurations among this rank's samples, with their counts as weights.

Every average over samples is unchanged when each distinct configuration appears once, weighted by its count.
"""

import dataclasses
from typing import Any, Literal

import numpy as np

from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.schema import checked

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
    checked("unique", unique, Unique)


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
    return cpu.by_hashing(words) if (cpu := Device.here().load(_KERNEL)) else _by_sorting(words)


def _by_sorting(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, index, inverse = np.unique(words.view(f"V{words[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    return np.sort(index), np.argsort(np.argsort(index))[inverse]


def _trial(cpu: Any) -> tuple[Any, Any]:
    words = np.random.default_rng(0).integers(3, size=(100, 3)).astype(np.uint64)
    return cpu.by_hashing(words), _by_sorting(words)


_KERNEL = Kernel("unique", _trial, beside_any_device=True)
