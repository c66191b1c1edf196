"""The figure of a study: scalars against the key that varies, and arrays over distance or over the zone."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from vmcsr.cli.figure import evenly_spaced
from vmcsr.cli.study import maps, on_lattice, zone
from vmcsr.cli.study.observed import Array
from vmcsr.cli.study.page import COLOURS, draw_page, run_label, style_of
from vmcsr.cli.study.quantities import Profile, Scalar
from vmcsr.cli.study.runs import WAVE_VECTOR, Run, tail
from vmcsr.cli.study.series import SHAPE, Scan, positions
from vmcsr.cli.study.symbols import key_label, plain, quantity_label, settings_label, value_label
from vmcsr.errors import InputError
from vmcsr.physics.lattices import Lattice

_MOST_IN_A_PANELS_LEGEND = 12  # More curves are shaded in their order, so that some can stand for all.
_MOST_NAMES_ON_AN_AXIS = 20
_OVER_DECADES = ("variance", "v_score", "relative_error")


def draw_study(scan: Scan, shown: Sequence[Scalar | Profile], path: Path) -> None:
    """Draw the quantities in `shown` for the runs of `scan`, and save the figure at `path`.

    A scalar gets one panel. An array gets a panel of curves, or maps for each run if it is over a zone of two or three
    dimensions. An array over the sites gets a map of the lattice for each run, and a panel of profiles along it.
    """
    drawings = [drawing for each in shown for drawing in _drawings(scan, each)]
    if not drawings:
        raise InputError("there is nothing to plot yet: no run has finished")
    draw_page(drawings, _legend(scan, [each for each in shown if isinstance(each, Scalar)]), path)


def _drawings(scan: Scan, shown: Scalar | Profile) -> Iterator[Callable[[Axes], None]]:
    """Yield, for each panel that the quantity `shown` needs, a function that draws it on the axes that it is given."""
    if isinstance(shown, Scalar):
        yield partial(_draw_scalar, scan, shown)
        return
    curves: dict[str, dict[Run, Array]] = {}
    for run in (run for series in scan.series for run in _in_order(scan, series) if run in shown.values):
        array = shown.values[run]
        if array.q is not None and run.lattice and run.lattice.dimension > 1:
            yield from (partial(_draw_map, scan, shown, run, plane) for plane in maps.planes(run.lattice))
        elif run.lattice and _goes_on_lattice(shown, array, run.lattice):
            if run.lattice.dimension == 2:
                yield partial(_draw_sites, scan, shown, run)
            if run.lattice.size:
                curves.setdefault("x", {})[run] = array
        else:
            variable = "r" if array.distance is not None else "q" if array.q is not None and run.lattice else "j"
            curves.setdefault(variable, {})[run] = array
    yield from (partial(_draw_curves, scan, shown._replace(values=values), name) for name, values in curves.items())


def _goes_on_lattice(profile: Profile, array: Array, lattice: Lattice) -> bool:
    """Return whether one `array` of `profile` is drawn on its `lattice`, and not against a distance or an index."""
    is_wanted = profile.is_mapped or (array.is_over_sites and array.origin is None and lattice.dimension > 1)
    return is_wanted and (lattice.dimension == 2 or lattice.size is not None)


def _legend(scan: Scan, scalars: list[Scalar]) -> list[Line2D]:
    drawn = {run for scalar in scalars for run in scalar.values}
    entries = [
        Line2D([], [], label=settings_label(series, scan.splitting), **style_of(number))
        for number, series in enumerate(scan.series)
        if scan.splitting and drawn.intersection(series)
    ]
    hollow = Line2D([], [], label="has a warning", color="grey", marker="o", markerfacecolor="white", linestyle="")
    if any(run.warnings for run in drawn):
        entries.append(hollow)
    return entries


def _axis(scan: Scan) -> tuple[dict[Run, float], str, list[str] | None]:
    """Return the horizontal axis: each run's place, the label, and if the key is no number the names of 0, 1, ..."""
    runs, key = scan.runs, scan.key
    if key is None:
        return {run: place for place, run in enumerate(runs)}, "run", [plain(tail(run.name)) for run in runs]
    places = positions(runs, key)
    label = key_label(key)
    if key in SHAPE and places is None and all(run.lattice for run in runs):
        places = [run.lattice.n_sites for run in runs if run.lattice]
        label = "$N$"
    if key == WAVE_VECTOR and places and isinstance(places[0], float):
        places = [2 * turns for turns in places]
        label = r"$k/\pi$"
    if places is not None:
        return dict(zip(runs, places, strict=True)), label, None
    names = list(dict.fromkeys(value_label(run, key) for run in runs))
    return {run: names.index(value_label(run, key)) for run in runs}, key_label(key), names


def _in_order(scan: Scan, runs: list[Run]) -> list[Run]:
    return sorted(runs, key=_axis(scan)[0].__getitem__)


def _draw_scalar(scan: Scan, scalar: Scalar, panel: Axes) -> None:
    places, label, names = _axis(scan)
    for number, series in enumerate(scan.series):
        runs = [run for run in _in_order(scan, series) if run in scalar.values]
        if runs:
            x = np.array([places[run] for run in runs])
            y, error = np.transpose([scalar.values[run] for run in runs])
            is_line = names is None and len(set(x)) == len(x)
            panel.errorbar(x, y, np.nan_to_num(error), linestyle="-" if is_line else "", **style_of(number))
            warned = [bool(run.warnings) for run in runs]
            panel.plot(x[warned], y[warned], linestyle="", markerfacecolor="white", zorder=3, **style_of(number))
    panel.set(xlabel=label, ylabel=quantity_label(scalar.name, scalar.values))
    if scalar.name in _OVER_DECADES and _spans_decades([value.mean for value in scalar.values.values()]):
        panel.set_yscale("log")
    every = list(places.values())
    if names is not None:
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 24 else {}
        ticks = sorted(evenly_spaced(len(names), _MOST_NAMES_ON_AN_AXIS))
        panel.set_xticks(ticks, [names[tick] for tick in ticks], **slant)
        panel.set_xlim(-0.5, len(names) - 0.5)
    elif _spans_decades(every):
        panel.set_xscale("log")
    elif all(isinstance(place, int) for place in every):
        panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 4, 5, 10]))


def _spans_decades(values: list[float]) -> bool:
    return 0 < 50 * min(values) <= max(values)


def _draw_curves(scan: Scan, profile: Profile, variable: str, panel: Axes) -> None:
    """Draw a curve for each run, over the `variable`: "r" (distance), "q" (wave vector), "x" (place) or "j" (index)."""
    runs = list(profile.values)
    named = evenly_spaced(len(runs), _MOST_IN_A_PANELS_LEGEND)
    lowest = 0.0
    for number, run in enumerate(runs):
        x, y, error = _points(profile, run, variable)
        lowest = min(lowest, np.nan_to_num(y).min())
        style = style_of(number)
        if len(runs) > len(COLOURS):
            style["color"] = mpl.colormaps["viridis"](0.9 * number / (len(runs) - 1))
        # Sites at one distance need not be alike. Each has its point, and the line goes through their mean.
        places, which = np.unique(x.round(6), return_inverse=True)
        panel.plot(places, np.bincount(which, y) / np.bincount(which), color=style["color"])
        label = run_label(scan, run, runs) if number in named else None
        panel.errorbar(x, y, np.nan_to_num(error), linestyle="", markersize=3.5, label=label, **style)
    if lowest < 0:
        panel.axhline(0, color="grey", linewidth=0.5, zorder=0)
    label = {"r": "distance $r$", "q": r"$q/\pi$", "x": "cell $x$ along the longest axis", "j": "index $j$"}[variable]
    panel.set(xlabel=label, ylabel=_array_label(profile, variable))
    if len(runs) > 1:
        spacing: dict[str, Any] = {"labelspacing": 0.1, "handletextpad": 0.1, "columnspacing": 0.6, "borderpad": 0.25}
        panel.legend(ncols=math.ceil(len(named) / 6), fontsize=8, frameon=True, fancybox=False, **spacing)


def _array_label(profile: Profile, variable: str) -> str:
    """Return the label for the values of `profile`, which runs over the `variable`."""
    run, array = next(iter(profile.values.items()))
    label = quantity_label(profile.name, profile.values, variable)
    if variable in "xj" and run.lattice and _goes_on_lattice(profile, array, run.lattice):
        is_staggered = on_lattice.shown_of(profile.name, array, run.lattice).is_staggered
        return f"staggered {label}" if is_staggered else label
    return f"{label}, from the middle" if variable == "r" and array.origin else label


def _points(profile: Profile, run: Run, variable: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the abscissae, the values and the error bars of the curve of one `run`."""
    array = profile.values[run]
    if variable == "x" and run.lattice:
        return on_lattice.profile_of(on_lattice.shown_of(profile.name, array, run.lattice), run.lattice)
    x, index = _along(array, run, variable)
    return x, array.mean[index], array.error[index]


def _along(array: Array, run: Run, variable: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a curve's abscissae, and the array's index at each. Wave vectors run from 0 to the end of one period."""
    index = np.arange(len(array.mean))
    if variable == "q" and array.q is not None and run.lattice:
        period = min(length for length in zone.periods(run.lattice)[:, 0] if length > 1e-9)
        points = zone.grid(run.lattice, array.q[0], period + 1e-6)
        points = points[points[:, 0] > -1e-6]
        index = zone.find_points(points, array.q, run.lattice)
        return points[index >= 0, 0] / np.pi, index[index >= 0]
    return index if array.distance is None else array.distance, index


def _draw_map(scan: Scan, profile: Profile, run: Run, plane: maps.Plane, panel: Axes) -> None:
    """Draw the map of one run in one plane, with a colour bar. All maps of a quantity have one scale of colours."""
    assert run.lattice is not None
    every = np.nan_to_num(np.concatenate([array.mean for array in profile.values.values()]))
    tiles = maps.draw_map(panel, profile.values[run], run.lattice, plane, (min(every.min(), 0), every.max()))
    bar = panel.figure.colorbar(tiles, cax=panel.inset_axes((1.04, 0, 0.05, 1)))
    bar.set_label(quantity_label(profile.name, [run], r"\mathbf{q}"))
    panel.set_title(run_label(scan, run, list(profile.values)), loc="left")


def _draw_sites(scan: Scan, profile: Profile, run: Run, panel: Axes) -> None:
    """Draw the array of one run on its lattice, with a colour bar. All maps of a quantity have one scale of colours."""
    assert run.lattice is not None
    shown = {
        each: on_lattice.shown_of(profile.name, array, each.lattice)
        for each, array in profile.values.items()
        if each.lattice
    }
    on_scale = np.concatenate([each.mean[~each.is_near] for each in shown.values()])
    discs = on_lattice.draw_sites(panel, shown[run], run.lattice, (on_scale.min(), on_scale.max()))
    extend = "both" if shown[run].is_near.any() else "neither"
    bar = panel.figure.colorbar(discs, ax=panel, location="bottom", shrink=0.8, aspect=25, extend=extend)
    bar.set_label(_array_label(profile, "j"))
    panel.set_title(run_label(scan, run, list(profile.values)), loc="left")
