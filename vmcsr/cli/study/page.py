"""The look that all figures of results share: their size on a journal's page, their fonts and their colours."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vmcsr.cli.study.runs import Run, tail
from vmcsr.cli.study.series import Scan
from vmcsr.cli.study.symbols import plain, settings_label, value_label
from vmcsr.errors import InputError

# Okabe and Ito's, which the colour-blind tell apart. Markers do so in grey too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^Dv<>ph"
_COLUMN, _PAGE = 3.4, 7.0  # inches, in most journals
_MOST_PANELS = 60
_STYLE: Any = {
    "font.family": "STIXGeneral",
    "mathtext.fontset": "stix",
    "font.size": 10,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": True,
    "axes.formatter.limits": (-3, 5),
    "axes.titlesize": 10,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.top": True,
    "ytick.right": True,
    "lines.linewidth": 1.0,
    "lines.markersize": 4.5,
    "errorbar.capsize": 2,
    "figure.constrained_layout.wspace": 0.05,
    "pdf.fonttype": 42,  # Journals refuse type 3.
}

Drawing = Callable[[Axes], None]  # It draws one panel.


def draw_page(drawings: Sequence[Drawing], legend: Sequence[Artist], path: Path) -> None:
    """Save a figure at `path` that has a panel for each of the `drawings`, and above them the entries of `legend`."""
    if len(drawings) > _MOST_PANELS:
        raise InputError(f"--plot {path} would have {len(drawings)} panels: name fewer runs, or fewer after --show")
    columns = {1: 1, 2: 2, 4: 2}.get(len(drawings), 3)
    rows = math.ceil(len(drawings) / columns)
    width = _COLUMN if columns == 1 else _PAGE
    with mpl.rc_context(_STYLE):
        letters = max((len(re.sub(r"\\[a-z]+|[$_^{}]", "", str(entry.get_label()))) for entry in legend), default=0)
        across = max(1, min(len(legend), int(width / (0.6 + 0.06 * letters))))
        height = rows * (2.6 if columns < 3 else 2.1) + 0.22 * math.ceil(len(legend) / across)
        figure = Figure(figsize=(width, height), layout="constrained")
        for number, drawing in enumerate(drawings):
            panel = figure.add_subplot(rows, columns, number + 1)
            drawing(panel)
            if 1 < len(drawings) <= 26:
                panel.set_title(f"({chr(ord('a') + number)}) {panel.get_title('left')}", loc="left")
        if legend:
            figure.legend(handles=legend, loc="outside upper center", ncols=across, columnspacing=1.2)
        figure.savefig(path, dpi=300)


def style_of(number: int) -> dict[str, Any]:
    """Return the colour and the marker of the curve with this `number`."""
    return {"color": COLOURS[number % len(COLOURS)], "marker": _MARKERS[number % len(_MARKERS)]}


def run_label(scan: Scan, run: Run, among: Sequence[Run]) -> str:
    """Return a label for `run`: the keys that tell it from the others `among` which it is shown, or else its folder."""
    keys = [key for key in (scan.key, *scan.splitting) if key and len({value_label(each, key) for each in among}) > 1]
    labels = [settings_label([each], keys) for each in among]
    return labels[among.index(run)] if len(set(labels)) == len(labels) else " " + plain(tail(run.name))
