"""The observables of quenches against time: as a table, as rows of CSV, and as a figure."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from vmcsr.cli.study.observed import Array, entries_in
from vmcsr.cli.study.page import Drawing, draw_page, run_label, style_of
from vmcsr.cli.study.quantities import indices_at, places_of
from vmcsr.cli.study.runs import Run, each_once
from vmcsr.cli.study.series import Scan
from vmcsr.cli.study.symbols import quantity_label
from vmcsr.cli.summary import about_quench, with_error
from vmcsr.errors import InputError

_INFIDELITY = "infidelity"
# Beside the figures that change, "--show quench" has these arrays: the first at the distance 1, and the second whole.
_USUAL_ARRAYS = (
    ("correlations.zz", "correlations.zz_connected"),
    ("densities.correlations.nn", "densities.correlations.nn_connected"),
)
_CHANGE = 8  # error bars, by which a figure has to vary for it to be shown without being named
_MOST_MARKERS = 41


class Course(NamedTuple):
    """One observable of a quench at all its times.

    Attributes:
        mean, error: (times,) for a single figure, and (times, n) for an array.
        along: what such an array runs over, or None for a single figure.
    """

    mean: np.ndarray
    error: np.ndarray
    along: Array | None = None

    def at(self, indices: np.ndarray) -> "Course":
        """Return the mean of an array's entries at these `indices`. They may be copies, so the error stays."""
        return Course(self.mean[:, indices].mean(axis=1), self.error[:, indices].mean(axis=1))


class InTime:
    """What the `texts` after --show name of the quenches of the `runs`. A name that no run has raises InputError."""

    def __init__(self, runs: Sequence[Run], texts: Sequence[str]) -> None:
        self._runs, self._courses = runs, {run: _courses_of(run) for run in runs}
        self._names = each_once(self._courses.values())
        self._shown = dict(each for text in texts for each in self._pick(text.partition(".")[2]))

    def describe(self) -> str:
        """Return a table for each run, with a row for each time and a column for each single figure."""
        tables = []
        for run in self._runs:
            curves = {name: each[run] for name, each in self._shown.items() if run in each and each[run].along is None}
            columns = [["t", *(f"{time:g}" for time in _times(run))]]
            columns += [[name, *map(_as_text, course.mean, course.error)] for name, course in curves.items()]
            aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
            lines = map("  ".join, zip(*aligned, strict=True))
            tables.append("\n".join([f"{run.name}: {about_quench(run.result['quench'])}", *lines]))
        return "\n\n".join(tables)

    def rows(self) -> list[dict[str, object]]:
        """Return a row for each run and time. An array has a column for each of its entries, by their indices."""
        rows: list[dict[str, object]] = []
        for run in self._runs:
            for number, time in enumerate(_times(run).tolist()):
                row = {"run": run.name, "time": time, "trusted": time <= run.result["quench"]["trusted_until"]}
                for name, course in ((name, each[run]) for name, each in self._shown.items() if run in each):
                    for index in np.ndindex(course.mean.shape[1:]):
                        column = ".".join([name, *map(str, index)])
                        row[column] = float(course.mean[number][index])
                        row[f"{column}_error"] = float(course.error[number][index])
                rows.append(row)
        return rows

    def draw(self, scan: Scan, path: Path) -> None:
        """Save a figure at `path`, with a curve for each figure and a map for each array. `scan` names the runs."""
        drawings: list[Drawing] = []
        for name, courses in self._shown.items():
            if next(iter(courses.values())).along is None:
                drawings.append(partial(_draw_curves, name, courses, self._runs))
            else:
                titles = {run: run_label(scan, run, self._runs) if len(self._runs) > 1 else "" for run in courses}
                drawings += [partial(_draw_map, name, run, course, titles[run]) for run, course in courses.items()]
        legend: list[Artist] = []
        if len(self._runs) > 1:
            labels = (run_label(scan, run, self._runs) for run in self._runs)
            legend += [Line2D([], [], label=label, **style_of(number)) for number, label in enumerate(labels)]
        if any(run.result["quench"]["trusted_until"] < _times(run)[-1] for run in self._runs):
            legend.append(Line2D([], [], label="not trusted", color="grey", marker="o", mfc="white", linestyle=":"))
        draw_page(drawings, legend, path)

    def _pick(self, text: str) -> Iterator[tuple[str, dict[Run, Course]]]:
        """Yield the names that `text` stands for, with their courses. It is what follows "quench." after --show."""
        if not text:
            yield from (each for usual in self._usual() for each in self._pick(usual))
            return
        start, at, place = text.rpartition("@") if "@" in text else (text, "", "")
        names = [name for name in self._names if f"{name}.".startswith(f"{start}.")]
        if not names:
            raise InputError(f"--show quench.{text}: no quench has that. There are {', '.join(self._names)}")
        for name in names:
            courses = {run: each[name] for run, each in self._courses.items() if name in each}
            yield (f"{name}@{place}", _at_place(name, place, courses)) if at else (name, courses)

    def _usual(self) -> list[str]:
        """Return what "--show quench" stands for: the single figures that change, correlations, and the error."""

        def changes(course: Course | None) -> bool:
            if course is None or course.along is not None:
                return False
            return bool(np.ptp(course.mean) > _CHANGE * np.median(course.error) + 1e-9)

        usual = [name for name in self._names if any(changes(each.get(name)) for each in self._courses.values())]
        for near, whole in _USUAL_ARRAYS:
            along = next((each[near].along for each in self._courses.values() if near in each), None)
            if along is not None:
                usual += [f"{near}@{1 if along.distance is None else np.unique(along.distance)[1]:.4g}", whole]
        return [*(name for name in usual if name != _INFIDELITY), _INFIDELITY]


def _times(run: Run) -> np.ndarray:
    return np.array(run.result["quench"]["time"], float)


def _as_text(mean: float, error: float) -> str:
    return f"{mean:.2g}" if np.isnan(error) else with_error(mean, error)


def _courses_of(run: Run) -> dict[str, Course]:
    """Return the observables of the quench of `run` that are single figures or have one index, by their names."""
    quench, courses = run.result["quench"], {}
    for name, entry, table in entries_in(quench):
        mean, error = (np.array(entry[key], float) for key in ("mean", "error"))
        if mean.ndim == 1:
            courses[name] = Course(mean, error)
        elif mean.ndim == 2:
            lists = (table.get(key) for key in ("distance", "q"))
            distance, q = (np.array(each, float) if each and len(each) == mean.shape[1] else None for each in lists)
            courses[name] = Course(mean, error, Array(mean[0], error[0], distance, q))
    infidelity = np.array(quench[_INFIDELITY], float)
    return courses | {_INFIDELITY: Course(infidelity, np.nan * infidelity)}


def _at_place(name: str, place: str, courses: dict[Run, Course]) -> dict[Run, Course]:
    """Return the entry at `place` of the array `name` that has these `courses`, in each run that has such a place."""
    arrays = {run: course.along for run, course in courses.items() if course.along is not None}
    indices = {run: indices_at(place, array, run) for run, array in arrays.items()}
    found = {run: courses[run].at(chosen) for run, chosen in indices.items() if len(chosen)}
    if not found:
        expected = f"Expected {places_of(next(iter(arrays.values())))}" if arrays else "It is no array: leave out the @"
        raise InputError(f"--show quench.{name}@{place}: no run has that place. {expected}")
    return found


def _draw_curves(name: str, courses: dict[Run, Course], runs: Sequence[Run], panel: Axes) -> None:
    """Draw the figure `name` of each run against time. Where it is not trusted, its line is dotted."""
    for run, course in courses.items():
        times, style = _times(run), style_of(runs.index(run))
        trusted = int(np.count_nonzero(times <= run.result["quench"]["trusted_until"]))
        style |= {"markersize": 3.5 if len(times) <= _MOST_MARKERS else 0}
        error = np.nan_to_num(course.error)
        panel.fill_between(
            times, course.mean - error, course.mean + error, color=style["color"], alpha=0.25, linewidth=0
        )
        panel.plot(times[trusted - 1 :], course.mean[trusted - 1 :], linestyle=":", markerfacecolor="white", **style)
        panel.plot(times[:trusted], course.mean[:trusted], **style)
    panel.set(xlabel="time $t$", ylabel=quantity_label(name, courses))
    panel.margins(x=0.02)
    if name == _INFIDELITY and any(course.mean.any() for course in courses.values()):
        panel.set_yscale("log", nonpositive="mask")
        panel.set_xlim(left=0)


def _draw_map(name: str, run: Run, course: Course, title: str, panel: Axes) -> None:
    """Draw the array `name` of one `run` as colours over time. A correlation is shown by its change since t = 0."""
    assert course.along is not None
    distance, q, times = course.along.distance, course.along.q, _times(run)
    if distance is not None:
        along, variable, label = distance, "r", "distance $r$"
    elif q is not None and q.shape[1] == 1:
        along, variable, label = q[:, 0] / np.pi, "q", r"$q/\pi$"
    else:
        along, variable, label = np.arange(course.mean.shape[1]), "j", "index $j$"
    places, which = np.unique(along.round(6), return_inverse=True)
    values = np.column_stack([course.at(np.flatnonzero(which == number)).mean for number in range(len(places))])
    colours: dict[str, object] = {"cmap": "viridis"}
    quantity = quantity_label(name, [run], variable)
    if distance is not None:
        values, quantity = values - values[0], f"change of {quantity}"
        largest = np.nanmax(abs(values)) or 1.0
        colours = {"cmap": "RdBu_r", "clim": (-largest, largest)}
    tiles = panel.pcolormesh(places, times, values, shading="nearest", rasterized=True)
    tiles.set(**colours)
    if run.result["quench"]["trusted_until"] < times[-1]:
        panel.axhline(run.result["quench"]["trusted_until"], color="black", linestyle=":")
    panel.figure.colorbar(tiles, cax=panel.inset_axes((1.04, 0, 0.05, 1))).set_label(quantity)
    panel.set(xlabel=label, ylabel="time $t$", ylim=(0, times[-1]))
    panel.tick_params(direction="out", top=False, right=False)
    panel.set_title(title, loc="left")
