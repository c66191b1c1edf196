"""A row for each run, on the console and as CSV."""

import csv
import json
import math
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from vmcsr.cli.study.quantities import Quantities, Scalar
from vmcsr.cli.study.runs import Run, tail, varied_keys
from vmcsr.cli.summary import labelled, with_error
from vmcsr.schema import show
from vmcsr.storage.results import OF_THE_ENERGY

_COMPARISON = ("exact_energy", "relative_error")


def describe_study(runs: Sequence[Run], columns: Sequence[Scalar]) -> str:
    """Return a table of the `runs` with these `columns`, and below it each kind of warning in words."""
    keys = varied_keys(runs)
    rows = [["run", *keys, *(column.name for column in columns), "warnings"]]
    for run in runs:
        settings = [_setting(run.settings.get(key)) for key in keys]
        rows.append([run.name, *settings, *(_figure(column, run) for column in columns), ", ".join(_doubts(run))])
    lines = _aligned(rows, shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf)
    messages: dict[str, str] = {}
    for run in runs:
        for warning in run.warnings:
            messages.setdefault(warning["code"], f"{run.name}: {warning['message']}")
    if messages:
        lines += ["", *(labelled(code, text) for code, text in messages.items())]
    return "\n".join(lines)


def _aligned(rows: list[list[str]], room: float) -> list[str]:
    """Return the `rows` as lines. Columns that find no `room` go below the others, with the first column again."""
    first, *others = ([cell.ljust(max(map(len, column))) for cell in column] for column in zip(*rows, strict=True))
    lines: list[str] = []
    block = first
    for column in others:
        if block is not first and len(block[0]) + 2 + len(column[0]) > room:
            lines, block = [*lines, *block, ""], first
        block = [f"{start}  {cell}" for start, cell in zip(block, column, strict=True)]
    return [line.rstrip() for line in lines + block]


def _setting(value: object) -> str:
    if isinstance(value, list) and all(isinstance(entry, str) for entry in value):
        value = ",".join(value) or None
    return tail("-" if value is None else value if isinstance(value, str) else show(value).replace(" ", ""))


def _figure(column: Scalar, run: Run) -> str:
    mean = column.values[run].mean if run in column.values else math.nan
    if math.isnan(mean):
        return "-"
    return f"{mean:.1e}" if column.name == "relative_error" else with_error(*column.values[run])


def _doubts(run: Run) -> list[str]:
    digest = run.digest
    progress = [] if run.result else [f"not finished ({digest.steps} of {digest.planned} steps)"]
    solves = [f"{digest.not_converged} solves not converged"] if digest.not_converged else []
    return progress + [warning["code"] for warning in run.warnings] + solves


def write_table(found: Quantities, path: Path, picked: Sequence[Scalar] = ()) -> None:
    """Write a row of CSV for each run in `found` to `path`. A cell is empty where a run has no such figure.

    `picked` may add columns for entries of arrays.
    """
    keys, rows = varied_keys(found.runs), []
    gap = [found.scalar("gap")] if found.gaps else []
    columns = [*gap, *found.observables(), *(column for column in picked if "@" in column.name)]
    for run in found.runs:
        row = {"run": run.name, **{key: run.settings.get(key) for key in keys}, "steps": run.digest.steps}
        row |= {key: run.result.get(key) for key in (*OF_THE_ENERGY, *_COMPARISON)}
        row["warnings"] = " ".join(warning["code"] for warning in run.warnings)
        if found.gaps:
            row["gap_above"] = found.gaps[run].above.name if run in found.gaps else None
        for name, values in columns:
            row[name], row[f"{name}_error"] = values.get(run, (None, None))
        rows.append(row)
    write_rows(rows, path)


def write_rows(rows: Sequence[dict[str, object]], path: Path) -> None:
    """Write the `rows` as CSV to `path`, under a line with their keys. A cell is empty where a row lacks a key."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_cell(row.get(key)) for key in columns] for row in rows)


def _cell(value: object) -> object:
    """Return `value` as a cell. A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, list):
        kinds = set(map(type, value))
        if kinds & {list, dict}:
            value = json.dumps(value)
        elif len(value) == 1:
            value = value[0]
        else:
            value = (" " if str in kinds else "x").join(map(str, value))
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value
