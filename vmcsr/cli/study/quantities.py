"""What the runs have to show, and what the names after --show pick of it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vmcsr.cli.study.gaps import find_gaps
from vmcsr.cli.study.observed import Array, Estimate
from vmcsr.cli.study.runs import Run, each_once
from vmcsr.cli.study.zone import find_points
from vmcsr.errors import InputError

_NEAR = 0.011  # So 1.41 is √2.
_MOMENTS = "correlations.sites.z"
_PINNED = 10  # error bars. With a smaller magnetisation, the correlations show an order better.
_NUMBER = r"([+-]?)(\d+\.?\d*|\.\d+)?\*?(pi|π)?(?:/(0*[1-9]\d*\.?\d*))?"


class Scalar(NamedTuple):
    """A quantity that is one number for each run: its `name`, and its `values` in the runs that have it."""

    name: str
    values: dict[Run, Estimate]


class Profile(NamedTuple):
    """A quantity that is an array, such as a correlation.

    Attributes:
        name: its path in a result.
        values: the array in each run that has it.
        is_mapped: whether it is to be drawn on the lattice, although it could be drawn against the distance.
    """

    name: str
    values: dict[Run, Array]
    is_mapped: bool = False


class Quantities:
    """The scalars and arrays that the `runs` have, by name. `gaps` holds the energy gaps between those runs."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.gaps = find_gaps(runs)
        gap = {run: {"gap": gap.size} for run, gap in self.gaps.items()}
        self._scalars = {run: run.figures | gap.get(run, {}) | run.scalars for run in runs}
        self._names = each_once(self._scalars.values())
        self._array_names = each_once(run.arrays for run in runs)

    def scalar(self, name: str) -> Scalar:
        """Return the scalar called `name`, with its value in each run that has it."""
        return Scalar(name, {run: found[name] for run, found in self._scalars.items() if name in found})

    def observables(self) -> list[Scalar]:
        """Return the scalars that the jobs asked for in their tables [measure]."""
        return [self.scalar(name) for name in each_once(run.scalars for run in self.runs)]

    def usual(self) -> list[Scalar]:
        """Return what is shown without --show: the energy, any relative error and gap, and the observables."""
        first = [self.scalar(name) for name in ("energy", "relative_error", "gap") if name in self._names]
        return first + self.observables()

    def pick(self, text: str) -> list[Scalar | Profile]:
        """Return the quantities that `text`, one word after --show, stands for. Raise `InputError` if there are none.

        The word is a whole name, or its first parts, such as "correlations". An @ and a place after the name of an
        array pick its entry there, as in "structure_factor.zz@pi,pi", and "@map" draws it on the lattice. The word
        "stripes" stands for the maps of the density and of the spins.
        """
        if text == "stripes":
            return [each for name in self._names_for_stripes() for each in self.pick(f"{name}@map")]
        if text in self._names:
            return [self.scalar(text)]
        start, at, place = text.rpartition("@") if "@" in text else (text, "", "")
        scalars, arrays = (
            [name for name in names if f"{name}.".startswith(f"{start}.")] for names in (self._names, self._array_names)
        )
        if not arrays and (at or not scalars):
            raise InputError(self._not_found(text))
        profiles = [
            Profile(name, {run: run.arrays[name] for run in self.runs if name in run.arrays}) for name in arrays
        ]
        if place == "map":
            return list(map(_mapped, profiles))
        if at:
            return [_entries_at(profile, place) for profile in profiles]
        return [*map(self.scalar, scalars), *profiles]

    def _names_for_stripes(self) -> list[str]:
        """Return the arrays that show stripes: the density, and pinned spins or else the spin correlations."""
        moments = [run.arrays[_MOMENTS] for run in self.runs if _MOMENTS in run.arrays]
        are_pinned = any(np.sum(each.mean**2) > _PINNED**2 * np.sum(each.error**2) for each in moments)
        wanted = ["densities.sites.n", _MOMENTS if are_pinned else "correlations.dot"]
        names = [name for name in wanted if name in self._array_names]
        if not names:
            raise InputError(
                '--show stripes: no finished run has densities or correlations. Add them by "vmcsr measure" with '
                "--set measure.observables=densities,correlations"
            )
        return names

    def _not_found(self, text: str) -> str:
        if not self._names:
            return f"--show {text}: no run has finished yet"
        problem = "no finished run has that as an array" if "@" in text else "no finished run has that"
        if text == "gap":
            problem = (
                "a gap needs two finished runs of one Hamiltonian that differ in total_sz, particle numbers, "
                "ansatz.wave_vector, ansatz.spin_flip or optimizer.orthogonal_to"
            )
        arrays = f"\narrays: {', '.join(self._array_names)}" if self._array_names else ""
        return f"--show {text}: {problem}. There are\nscalars: {', '.join(self._names)}{arrays}"


def _mapped(profile: Profile) -> Profile:
    """Return `profile` for drawing on the lattice, with the runs in which it is an array over the sites of one."""
    values = {run: array for run, array in profile.values.items() if array.is_over_sites and run.lattice}
    if not values:
        raise InputError(f"--show {profile.name}@map: that needs an array over the sites, and a system.lattice")
    return Profile(profile.name, values, is_mapped=True)


def _entries_at(profile: Profile, place: str) -> Scalar:
    """Return the entry of `profile` at `place` as a scalar. A run whose cluster lacks the place is left out."""
    name = f"{profile.name}@{place}"
    values = {}
    for run, array in profile.values.items():
        chosen = indices_at(place, array, run)
        if len(chosen):
            # Entries at one distance may be copies of each other, so their errors do not average out.
            values[run] = Estimate(float(array.mean[chosen].mean()), float(array.error[chosen].mean()))
    if not values:
        raise InputError(
            f"--show {name}: no run has that place. Expected {places_of(next(iter(profile.values.values())))}"
        )
    return Scalar(name, values)


def indices_at(place: str, array: Array, run: Run) -> np.ndarray:
    """Return the indices of the entries at `place`, which is a wave vector, a distance, "far" or an index."""
    point = coordinates(place)
    if array.q is not None:
        if len(point) != array.q.shape[1]:
            return np.array([])
        found = find_points(np.array([point]), array.q, run.lattice, _NEAR)
        return found[found >= 0]
    along = np.arange(len(array.mean)) if array.distance is None else array.distance
    point = [along.max()] if place == "far" else point
    if len(point) != 1:
        return np.array([])
    misses = abs(along - point[0])
    if misses.min() > _NEAR:
        return np.array([])
    return np.flatnonzero(misses < misses.min() + 1e-6)


def coordinates(place: str) -> list[float]:
    """Return the numbers in `place`, which is text such as "4pi/3,0". The list is empty for any other text."""
    parts = [re.fullmatch(_NUMBER, part) for part in place.lower().replace(" ", "").strip("()").split(",")]
    if not all(part and (part[2] or part[3]) for part in parts):
        return []
    terms = [part.groups() for part in parts if part]
    return [float(sign + (size or "1")) * (np.pi if pi else 1) / float(over or 1) for sign, size, pi, over in terms]


def places_of(array: Array) -> str:
    """Return the words for the places that `array` has, for an error message."""
    if array.q is not None:
        places = [",".join(f"{x / np.pi + 0:.4g}pi" if x else "0" for x in q) for q in array.q.round(9)]
    elif array.distance is not None:
        places = ["far", *(f"{distance:.4g}" for distance in np.unique(array.distance.round(6)))]
    else:
        return f"an index from 0 to {len(array.mean) - 1}"
    more = " ..." if len(places) > 40 else ""
    return f"one of {' '.join(places[:40])}{more}"
