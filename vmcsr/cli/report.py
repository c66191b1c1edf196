"""`vmcsr report`: run folders, finished or running, as a summary and as one CSV table."""

import csv
import statistics
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vmcsr.cli import FINISHED, figure
from vmcsr.cli.summary import describe_result, with_error
from vmcsr.schema import show
from vmcsr.storage.digest import Digest, read_run

_FIGURES = ("energy", "energy_error", "energy_per_site", "variance", "v_score", "r_hat")
_COMPARISON = ("exact_energy", "relative_error")


def main(arguments: Namespace) -> int:
    if arguments.plot:
        figure.check_can_plot(arguments.plot)
    runs = [read_run(folder) for folder in arguments.folders]
    print(summarise(runs))
    if arguments.csv:
        write_csv(runs, arguments.csv)
    if arguments.plot:
        figure.draw(runs, arguments.plot)
    return FINISHED


def varied_settings(runs: Sequence[Digest]) -> list[dict[str, Any]]:
    """For each run, its values of the keys in which the runs differ."""
    flat = [
        {f"{name}.{key}": value for name, table in run.tables.items() for key, value in table.items()} for run in runs
    ]
    keys = dict.fromkeys(key for settings in flat for key in settings)
    varied = [key for key in keys if any(settings.get(key) != flat[0].get(key) for settings in flat)]
    return [{key: settings.get(key) for key in varied} for settings in flat]


def summarise(runs: Sequence[Digest]) -> str:
    return "\n\n".join(map(_summary, runs, varied_settings(runs)))


def _summary(run: Digest, varied: dict[str, Any]) -> str:
    state = "finished" if run.result else "not finished"
    lines = [f"{run.path}: {state}, {run.steps} of {run.tables['optimizer']['steps']} steps"]
    lines += [f"{key} = {show(value)}" for key, value in varied.items()]
    if run.result:
        lines.append(describe_result(run.result))
    if recent := run.recent:
        last = recent[-1]
        phases = {phase: statistics.median(line["seconds"][phase] for line in recent) for phase in last["seconds"]}
        rows = {
            "last step": with_error(last["energy"], last["energy_error"]),
            "acceptance": f"{last['acceptance']:.2f}",
            "solver": f"{last['solver']} on {last['method']}, {last['iterations']} iterations",
            "seconds a step": ", ".join(f"{phase} {seconds:.2g}" for phase, seconds in phases.items()),
        }
        if missed := run.not_converged:
            rows["not converged"] = f"{missed} solves: raise optimizer.diag_shift or optimizer.maxiter"
        lines += [f"{label:<17}{text}" for label, text in rows.items()]
    return "\n".join(lines)


def write_csv(runs: Sequence[Digest], path: Path) -> None:
    """A row per run. One that has not finished has no figures."""
    rows = [
        {
            "run": str(run.path),
            **varied,
            "steps": run.steps,
            **{key: (run.result or {}).get(key) for key in (*_FIGURES, *_COMPARISON)},
            "warnings": " ".join(warning["code"] for warning in (run.result or {}).get("warnings", ())),
        }
        for run, varied in zip(runs, varied_settings(runs), strict=True)
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(rows[0])
        writer.writerows(map(_cell, row.values()) for row in rows)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    if isinstance(value, list):
        value = "x".join(map(str, value))
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value
