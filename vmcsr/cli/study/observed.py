"""The observables in a result. They are found by their shape, {"mean", "error"}, and named by their path."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """A single figure and its error bar, which is NaN if it has none."""

    mean: float
    error: float = math.nan


class Array(NamedTuple):
    """An observable with one index, which runs over separations, wave vectors, or something else such as sites.

    Attributes:
        mean: (n,), the values.
        error: (n,), their error bars.
        distance: (n,), the length of each separation, or None.
        q: (n, dimension), each wave vector, or None.
    """

    mean: np.ndarray
    error: np.ndarray
    distance: np.ndarray | None
    q: np.ndarray | None


def estimate(mean: float | None, error: float | None = None) -> Estimate:
    """Return the estimate with this `mean` and `error`. None, which JSON has for what is not finite, becomes NaN."""
    return Estimate(*(math.nan if number is None else number for number in (mean, error)))


def scalars_in(result: dict[str, Any]) -> dict[str, Estimate]:
    """Return the observables in `result` that are single numbers, by their paths."""
    return {
        name: estimate(entry["mean"], entry["error"])
        for name, entry, _ in _entries(result)
        if not isinstance(entry["mean"], list)
    }


def arrays_in(result: dict[str, Any]) -> dict[str, Array]:
    """Return the observables in `result` that have one index, by their paths."""
    arrays = {}
    for name, entry, siblings in _entries(result):
        if np.ndim(entry["mean"]) != 1:
            continue
        count = len(entry["mean"])
        along = {key: np.array(value, float) for key, value in siblings.items() if len(value) == count}
        distance, q = along.get("distance"), along.get("q")
        arrays[name] = Array(np.array(entry["mean"], float), np.array(entry["error"], float), distance, q)
    return arrays


def _entries(table: dict[str, Any], path: str = "") -> Iterator[tuple[str, dict[str, Any], dict[str, list]]]:
    """Yield each observable in `table` with its name, and the lists beside it that say what an array runs over."""
    lists = {key: table[key] for key in ("distance", "k", "q") if isinstance(table.get(key), list)}
    for key, entry in table.items():
        if isinstance(entry, dict) and {"mean", "error"} <= entry.keys() and not isinstance(entry["mean"], dict):
            yield path + key, entry, lists
        elif isinstance(entry, dict):
            yield from _entries(entry, f"{path}{key}.")
