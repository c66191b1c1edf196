"""The figure of `vmcsr report`: how one or several runs converge, and where their time goes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vmcsr.cli.arguments import require_place_for
from vmcsr.cli.study.runs import tail
from vmcsr.cli.study.symbols import plain
from vmcsr.errors import InputError
from vmcsr.sampling.statistics import unbiased_r_hat
from vmcsr.storage.digest import Digest
from vmcsr.storage.migrate import has_biased_r_hat

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COURSES = {"step": "step", "core_minutes": "core-minutes"}  # the keys of the log that grow, and their labels
_FORMATS = (".png", ".pdf", ".svg")
_PHASES = {"sample": "sampling", "local_energies": "local energies", "solve": "solve"}
_POOLED_SAMPLES = 64  # of each chain
_MOST_NAMED = 10  # More runs than matplotlib has colours get shades, and the legend names only so many of them.
_LONGEST_NAME = 60  # characters


def check_can_plot(path: Path) -> None:
    """Raise InputError unless a figure can be written to `path`."""
    require_place_for("--plot", path)
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--plot {path}: the name must end in {', '.join(_FORMATS)}")


def draw(runs: Sequence[Digest], path: Path, against: str = "step") -> None:
    """Draw the `runs` into the file at `path`. `against` is the horizontal axis, and is one of `COURSES`."""
    from matplotlib.figure import Figure

    runs = [run for run in runs if run.log]
    if not runs:
        raise InputError("there is nothing to plot yet: no run has finished a step")
    for run in runs:
        if against not in run.log[-1]:
            raise InputError(f"--against {against}: the log of {run.path} is older than that figure. Leave it out")
    layout: Any = [["energy", "variance", "iterations"], ["acceptance", "r_hat", "time"]]
    has_spectra = any(run.spectra for run in runs)
    if has_spectra:
        layout = [[*row, "spectrum"] for row in layout]
    figure = Figure(figsize=(3.6 * len(layout[0]), 6), layout="constrained")
    panels = figure.subplot_mosaic(layout)
    colours, named = _colours(len(runs)), evenly_spaced(len(runs), _MOST_NAMED)
    for number, run in enumerate(runs):
        _draw_run(panels, run, colours[number], against, is_named=number in named)
    _zoom_in_on_the_end(panels["energy"], runs)
    labels = {"r_hat": r"$\hat R$", "iterations": "solver iterations"}
    for key in ("energy", "variance", "iterations", "acceptance", "r_hat"):
        panels[key].set(xlabel=COURSES[against], ylabel=labels.get(key, key))
    if any((_column(run, "variance") > 0).any() for run in runs):
        panels["variance"].set_yscale("log")
    panels["acceptance"].set_ylim(0, 1.05)
    panels["iterations"].set_ylim(bottom=0)
    _scale_r_hat(panels["r_hat"], runs)
    _draw_times(panels["time"], runs, colours)
    if has_spectra:
        _draw_spectra(panels["spectrum"], runs, colours)
    lines, names = panels["energy"].get_legend_handles_labels()
    columns = int(np.clip(figure.get_figwidth() // (0.7 + 0.085 * max(map(len, names))), 1, 4))
    title = f"{len(named)} of the {len(runs)} runs, which are shaded in their order" if len(named) < len(runs) else None
    figure.legend(lines, names, loc="outside upper center", ncols=columns, title=title)
    figure.set_figheight(figure.get_figheight() + 0.22 * (math.ceil(len(names) / columns) - 1))
    figure.savefig(path, dpi=130)


def evenly_spaced(count: int, most: int) -> set[int]:
    """Return up to `most` of the numbers from 0 to `count` − 1, with the first and the last."""
    return set(np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist())


def _colours(count: int) -> list[str]:
    from matplotlib import colormaps
    from matplotlib.colors import to_hex

    if count <= _MOST_NAMED:
        return [f"C{number}" for number in range(count)]
    return [to_hex(colour) for colour in colormaps["viridis"](np.linspace(0, 0.9, count))]


def _column(run: Digest, key: str) -> np.ndarray:
    return np.array([line.get(key) for line in run.log], dtype=float)


def _draw_run(panels: dict[str, "Axes"], run: Digest, colour: str, against: str, *, is_named: bool) -> None:
    steps, energy, error = (_column(run, key) for key in (against, "energy", "energy_error"))
    label = " " + plain(tail(str(run.path), _LONGEST_NAME))  # matplotlib leaves out a label that starts with _.
    if run.stride > 1:
        label += f" (one step in {run.stride})"
    panels["energy"].plot(steps, energy, color=colour, linewidth=1, label=label if is_named else None)
    panels["energy"].fill_between(steps, energy - error, energy + error, color=colour, alpha=0.3, linewidth=0)
    stages = np.nan_to_num(_column(run, "stage"))
    for step in steps[:-1][stages[1:] != stages[:-1]]:
        for key in ("energy", "variance"):
            panels[key].axvline(step, color=colour, linestyle=":", linewidth=0.8)
    if run.exact_energy is not None:
        named = any(line.get_label() == "exact" for line in panels["energy"].lines)
        name = None if named else "exact"
        panels["energy"].axhline(run.exact_energy, label=name, color="black", linestyle="--", linewidth=0.8)
    for key in ("variance", "iterations", "acceptance"):
        panels[key].plot(steps, _column(run, key), color=colour, linewidth=1)
    panels["r_hat"].plot(steps, r_hats(run), color=colour, linewidth=1)


def _chain_length(run: Digest) -> int:
    return math.ceil(run.tables["sampling"]["samples"] / run.tables["sampling"]["chains"])


def r_hats(run: Digest) -> np.ndarray:
    """Return R̂ for each line of the log of `run`, or NaN where it is unknown.

    The R̂ of short chains is noisy, so each value is the root mean square over the steps around it.
    """
    length = _chain_length(run)
    logged = zip(run.log, _column(run, "r_hat"), strict=True)
    values = np.array([unbiased_r_hat(value, length) if has_biased_r_hat(line) else value for line, value in logged])
    reach, known = _POOLED_SAMPLES // (2 * length), np.isfinite(values)
    sums, counts = (
        np.convolve(each, np.ones(2 * reach + 1))[reach : reach + len(values)]
        for each in (np.where(known, values**2, 0), known)
    )
    return np.sqrt(sums / np.where(known, counts, np.nan))


def _scale_r_hat(panel: "Axes", runs: Sequence[Digest]) -> None:
    """Let the axis of R̂ span independent samples to stuck chains, so that noise looks as small as it is."""
    for level, place, text in ((1.0, 0.87, "1: independent samples"), (math.sqrt(2), 1.43, "√2: stuck chains")):
        panel.axhline(level, color="grey", linestyle=":", linewidth=0.8)
        panel.text(0.98, place, text, color="grey", ha="right", transform=panel.get_yaxis_transform())
    panel.set_ylim(0.85, 1.5)
    if max(map(_chain_length, runs)) < 4:
        panel.text(0.5, 0.5, "needs 4 samples a chain", ha="center", transform=panel.transAxes)


def _zoom_in_on_the_end(panel: "Axes", runs: Sequence[Digest]) -> None:
    """Fit the axis of the energy to the later steps. The first lie far above them, and would flatten them."""
    late = [_column(run, "energy")[len(run.log) // 8 :] for run in runs]
    values = np.concatenate([*late, [run.exact_energy for run in runs if run.exact_energy is not None]])
    low, high = np.nanmin(values), np.nanmax(values)
    if high > low:
        panel.set_ylim(low - 0.1 * (high - low), high + 0.5 * (high - low))


def _draw_times(panel: "Axes", runs: Sequence[Digest], colours: list[str]) -> None:
    """Draw the median seconds of each phase of a step, so that the steps that compile do not count."""
    width = 0.8 / len(runs)
    for number, run in enumerate(runs):
        seconds = [np.median([line["seconds"][phase] for line in run.log]) for phase in _PHASES]
        panel.bar(np.arange(len(_PHASES)) - 0.4 + (number + 0.5) * width, seconds, width, color=colours[number])
    panel.set_xticks(range(len(_PHASES)), _PHASES.values())
    panel.set_ylabel("seconds per step")


def _draw_spectra(panel: "Axes", runs: Sequence[Digest], colours: list[str]) -> None:
    for number, run in enumerate(runs):
        spectra = run.spectra
        for age, values in enumerate(spectra, 1):
            shade = 0.15 + 0.85 * (age / len(spectra)) ** 3
            panel.loglog(np.arange(1, len(values) + 1), values, color=colours[number], alpha=shade, linewidth=1)
    panel.set(xlabel="rank", ylabel="eigenvalue of the QGT (darker is later)")
