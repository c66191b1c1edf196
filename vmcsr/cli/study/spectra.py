"""Dynamical structure factors along a path through the zone: as a table, as rows of CSV, and as a figure."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from vmcsr.cli.figure import evenly_spaced
from vmcsr.cli.study.page import Drawing, draw_page, run_label, style_of
from vmcsr.cli.study.runs import Run
from vmcsr.cli.study.series import Scan
from vmcsr.cli.study.symbols import quantity_label
from vmcsr.cli.study.zone_path import ZonePath, label_of, path_through
from vmcsr.cli.summary import about_spectrum, with_error
from vmcsr.errors import InputError
from vmcsr.measure import SPECTRUM

_CUTS = 3  # wave vectors, at which the spectrum is drawn with its error band


class _Shown(NamedTuple):
    """The spectrum of one `probe` of a `run` along a `path`.

    Attributes:
        omega: the frequencies, (n,).
        mean, error: the broadened spectrum at each stretch of the path, (stretches, n).
        edge, edge_error: its lower edge there, (stretches,), which is NaN where it has no weight.
    """

    run: Run
    probe: str
    path: ZonePath
    omega: np.ndarray
    mean: np.ndarray
    error: np.ndarray
    edge: np.ndarray
    edge_error: np.ndarray

    @classmethod
    def of(cls, run: Run, probe: str) -> "_Shown":
        if run.lattice is None:
            raise InputError(f"{run.name}: this version cannot read the lattice of that run")
        entry = run.result[SPECTRUM][probe]
        path = path_through(run.lattice, np.array(run.result[SPECTRUM]["q"], float))
        figures = (entry[name][part] for name in ("broadened", "lower_edge") for part in ("mean", "error"))
        on_the_path = (np.array(each, float)[path.entries] for each in figures)
        return cls(run, probe, path, np.array(entry["broadened"]["omega"]), *on_the_path)

    def label(self, variable: str) -> str:
        return quantity_label(f"{SPECTRUM}.{self.probe}", [self.run], variable)


class Spectra:
    """The spectra of the `runs` that the `texts` after --show name. A probe that no run has raises InputError."""

    def __init__(self, runs: Sequence[Run], texts: Sequence[str]) -> None:
        self._runs = runs
        known = [probe for probe in ("zz", "nn") if any(probe in run.result[SPECTRUM] for run in runs)]
        named = [text.partition(".")[2] for text in texts]
        for probe in set(named) - {"", *known}:
            raise InputError(f"--show {SPECTRUM}.{probe}: no run has that. There is {' and '.join(known)}")
        probes = [probe for probe in known if probe in named or "" in named]
        self._shown = [_Shown.of(run, probe) for run in runs for probe in probes if probe in run.result[SPECTRUM]]

    def describe(self) -> str:
        """Return a table for each spectrum, with its weight and its lower edge at each wave vector of the path."""
        tables = []
        for shown in self._shown:
            entry = shown.run.result[SPECTRUM]
            lines = [
                f"{shown.run.name}: {about_spectrum(entry)}",
                f"{'q / π':>20}{f'weight of {shown.probe}':>16}  lower edge",
            ]
            for q, index, edge, error in zip(
                shown.path.q, shown.path.entries, shown.edge, shown.edge_error, strict=True
            ):
                place = ", ".join(f"{each:.3g}" for each in (q / np.pi).round(9) + 0)
                lowest = "" if np.isnan(edge) else with_error(edge, error)
                lines.append(f"{place:>20}{sum(entry[shown.probe]['weights'][index]):>16.4g}  {lowest}")
            tables.append("\n".join(lines))
        return "\n\n".join(tables)

    def rows(self) -> list[dict[str, object]]:
        """Return a row for each spectrum, each wave vector of its path and each frequency."""
        rows: list[dict[str, object]] = []
        for shown in self._shown:
            for place, q, means, errors in zip(shown.path.places, shown.path.q, shown.mean, shown.error, strict=True):
                where = {"run": shown.run.name, "probe": shown.probe, "path": round(float(place), 4)}
                where |= {f"q{axis}": each for axis, each in zip("xyz", (q.round(9) + 0).tolist(), strict=False)}
                points = np.column_stack([shown.omega.round(9), means, errors]).tolist()
                rows += [where | {"omega": omega, "intensity": mean, "error": error} for omega, mean, error in points]
        return rows

    def draw(self, scan: Scan, path: Path) -> None:
        """Save a figure at `path`, with a map and a panel of cuts for each spectrum. `scan` names the runs."""
        drawings: list[Drawing] = []
        for shown in self._shown:
            title = run_label(scan, shown.run, self._runs) if len(self._runs) > 1 else ""
            drawings += [partial(_draw_map, shown, title), partial(_draw_cuts, shown)]
        draw_page(drawings, [], path)


def _draw_map(shown: _Shown, title: str, panel: Axes) -> None:
    """Draw the spectrum as colours along its path, with a dot at each lower edge.

    The colours follow the root of the intensity, since a Bragg peak would otherwise hide the continuum.
    """
    path, step = shown.path, shown.omega[1] - shown.omega[0]
    omega_edges = np.append(shown.omega, shown.omega[-1] + step) - step / 2
    tiles = panel.pcolormesh(
        path.edges, omega_edges, shown.mean.T, cmap="magma", norm=PowerNorm(0.5, 0), rasterized=True
    )
    panel.plot(
        path.places, shown.edge, "o", markersize=2.2, color="white", markeredgecolor="black", markeredgewidth=0.3
    )
    panel.set_xticks(list(path.ticks), list(path.ticks.values()))
    variable = "q" if path.q.shape[1] == 1 else r"\mathbf{q}"
    panel.set(xlabel=f"${variable}$", ylabel=r"$\omega$", xlim=(0, path.edges[-1]), ylim=(0, shown.omega[-1]))
    panel.tick_params(direction="out", top=False, right=False)
    panel.figure.colorbar(tiles, cax=panel.inset_axes((1.04, 0, 0.05, 1))).set_label(shown.label(variable))
    panel.set_title(title, loc="left")


def _draw_cuts(shown: _Shown, panel: Axes) -> None:
    """Draw the spectrum with its error band, at a few wave vectors up to that with the most weight."""
    weights = shown.mean.sum(axis=1)
    strongest = int(np.argmax(weights >= (1 - 1e-6) * weights.max()))
    before = np.flatnonzero(weights[: strongest + 1] > 0.1 * weights.max())
    for number, place in enumerate(sorted(evenly_spaced(len(before), _CUTS))):
        stretch, colour = before[place], style_of(number)["color"]
        mean, error = shown.mean[stretch], np.nan_to_num(shown.error[stretch])
        panel.fill_between(shown.omega, mean - error, mean + error, color=colour, alpha=0.35, linewidth=0)
        panel.plot(shown.omega, mean, color=colour, linewidth=0.8, label=f"$q$ = {label_of(shown.path.q[stretch])}")
    panel.set(xlabel=r"$\omega$", ylabel=shown.label("q"), xlim=(0, shown.omega[-1]))
    panel.set_ylim(bottom=0)
    if len(before):
        panel.legend()
