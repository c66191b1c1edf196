"""The observables in a result. They are found by their shape, {"mean", "error"}, and named by their path."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from vmcsr.measure import SPECTRUM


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
        is_over_sites: whether it has an entry for each site.
        origin: the site that such an array is the correlation with, or None if it is no correlation.
    """

    mean: np.ndarray
    error: np.ndarray
    distance: np.ndarray | None
    q: np.ndarray | None
    is_over_sites: bool = False
    origin: int | None = None


def estimate(mean: float | None, error: float | None = None) -> Estimate:
    """Return the estimate with this `mean` and `error`. None, which JSON has for what is not finite, becomes NaN."""
    return Estimate(*(math.nan if number is None else number for number in (mean, error)))


def scalars_in(result: dict[str, Any]) -> dict[str, Estimate]:
    """Return the observables in `result` that are single numbers, by their paths."""
    return {
        name: estimate(entry["mean"], entry["error"])
        for name, entry, _ in entries_in(_static(result))
        if not isinstance(entry["mean"], list)
    }


def arrays_in(result: dict[str, Any]) -> dict[str, Array]:
    """Return the observables in `result` that have one index, by their paths.

    A correlation from the middle of a lattice with edges takes the place of that from site 0, under the same name.
    """
    arrays = {}
    for name, entry, table in entries_in(_static(result)):
        if np.ndim(entry["mean"]) != 1:
            continue
        mean, error = (np.array(entry[key], float) for key in ("mean", "error"))
        lists = {key: table[key] for key in ("distance", "q") if isinstance(table.get(key), list)}
        along = {key: np.array(value, float) for key, value in lists.items() if len(value) == len(mean)}
        origin = table.get("site", 0) if "distance" in along and "bonds" not in table else None
        is_over_sites = origin is not None or ".sites." in name
        array = Array(mean, error, along.get("distance"), along.get("q"), is_over_sites, origin)
        arrays[name.replace(".middle.", ".") if "site" in table else name] = array
    return arrays


def _static(result: dict[str, Any]) -> dict[str, Any]:
    """Return `result` without the entries that run over time or frequency, which have figures of their own."""
    return {name: entry for name, entry in result.items() if name not in ("quench", SPECTRUM)}


def entries_in(table: dict[str, Any], path: str = "") -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Yield each observable in `table` with its name, and with its own table, which says what an array runs over."""
    for key, entry in table.items():
        if isinstance(entry, dict) and {"mean", "error"} <= entry.keys() and not isinstance(entry["mean"], dict):
            yield path + key, entry, table
        elif isinstance(entry, dict):
            yield from entries_in(entry, f"{path}{key}.")
