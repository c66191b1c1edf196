"""`vmcsr report`: one run folder in words, or several as a table, finished or running."""

import statistics
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vmcsr.cli import FINISHED, figure
from vmcsr.cli.arguments import require_place_for
from vmcsr.cli.console import printable
from vmcsr.cli.study.quantities import Profile, Quantities, Scalar
from vmcsr.cli.study.runs import Run, varied_keys
from vmcsr.cli.study.series import Scan
from vmcsr.cli.study.table import describe_study, write_rows, write_table
from vmcsr.cli.summary import about_sectors, about_stages, describe_result, labelled, with_error
from vmcsr.errors import InputError
from vmcsr.measure import SPECTRUM
from vmcsr.schema import show
from vmcsr.storage.digest import Digest, read_run

_QUENCH = "quench"


def main(arguments: Namespace) -> int:
    """Print the report on the folders that `arguments` names, write its table and figure, and return the status."""
    if arguments.plot:
        figure.check_can_plot(arguments.plot)
    if arguments.csv:
        require_place_for("--csv", arguments.csv)
    digests = [read_run(folder) for folder in arguments.folders]
    runs = [Run(digest) for digest in digests]
    if any(text.partition(".")[0] in (_QUENCH, SPECTRUM) for text in arguments.show):
        _report_dynamics(runs, arguments)
        return FINISHED
    found = Quantities(runs)
    named = [each for text in arguments.show for each in found.pick(text)]
    picked = list({(each.name, isinstance(each, Profile) and each.is_mapped): each for each in named}.values())
    scalars = [each for each in picked if isinstance(each, Scalar)]
    if picked and not (scalars or arguments.plot):
        raise InputError(f"--show {picked[0].name} is an array: add --plot FILE, or an @ and the place of one entry")
    # --against names either a quantity of the log, along which each run is drawn, or a key that varies among the runs.
    course = None if picked or arguments.against not in figure.COURSES else arguments.against
    scan = Scan(runs, arguments.against) if picked or (arguments.against and not course) else None

    is_study = len(runs) > 1 and any(run.result for run in runs)
    print(describe_study(runs, scalars or found.usual()) if scalars or is_study else summarise(digests))
    if arguments.csv:
        write_csv(digests, arguments.csv, scalars)
    if arguments.plot and scan:
        from vmcsr.cli.study.panels import draw_study

        draw_study(scan, picked or found.usual(), arguments.plot)
    elif arguments.plot:
        figure.draw(digests, arguments.plot, course or "step")
    return FINISHED


def _report_dynamics(runs: Sequence[Run], arguments: Namespace) -> None:
    """Print, tabulate and draw what --show in the `arguments` names of the quenches or the spectra of the `runs`."""
    from vmcsr.cli.study.in_time import InTime
    from vmcsr.cli.study.spectra import Spectra

    subjects = {text.partition(".")[0] for text in arguments.show}
    if len(subjects) > 1:
        raise InputError(f"--show: {_QUENCH} and {SPECTRUM} each need a figure of their own. Name one of them alone")
    (subject,) = subjects
    having = [run for run in runs if subject in run.result]
    if not having:
        remedy = "Add a table [quench] to the job" if subject == _QUENCH else "Add it to measure.observables"
        raise InputError(f"--show {subject}: no finished run has that. {remedy}, and run the job with the same --out")
    shown = (InTime if subject == _QUENCH else Spectra)(having, arguments.show)
    print(shown.describe())
    if arguments.csv:
        write_rows(shown.rows(), arguments.csv)
    if arguments.plot:
        shown.draw(Scan(having, arguments.against), arguments.plot)


def summarise(digests: Sequence[Digest]) -> str:
    """Return a paragraph on each of the runs in `digests`, with its values of the keys in which they differ."""
    runs = [Run(digest) for digest in digests]
    keys = varied_keys(runs)
    return "\n\n".join(_summary(run.digest, {key: run.settings.get(key) for key in keys}) for run in runs)


def _summary(run: Digest, varied: dict[str, Any]) -> str:
    state = "finished" if run.result else "not finished"
    lines = [f"{printable(run.path)}: {state}, {run.steps} of {run.planned} steps"]
    lines += [f"{key} = {show(value)}" for key, value in varied.items()]
    if run.result:
        lines.append(describe_result(run.result))
    else:
        lines += [labelled(*row) for row in (*about_sectors(run.sectors), *about_stages(run.stages))]
    recent = run.recent
    if recent:
        last = recent[-1]
        phases = {
            phase: statistics.median(line["seconds"].get(phase, 0) for line in recent) for phase in last["seconds"]
        }
        rows = {
            "last step": with_error(last["energy"], last["energy_error"]),
            "acceptance": f"{last['acceptance']:.2f}",
            "solver": f"{last['solver']} on {last['method']}, {last['iterations']} iterations",
            "seconds a step": ", ".join(f"{phase} {seconds:.2g}" for phase, seconds in phases.items()),
        }
        if "core_minutes" in last:
            rows["core-minutes"] = f"{last['core_minutes']:,.1f}"
        if run.not_converged:
            rows["not converged"] = f"{run.not_converged} solves: raise optimizer.diag_shift or optimizer.maxiter"
        lines += [f"{label:<17}{text}" for label, text in rows.items()]
    return "\n".join(lines)


def write_csv(digests: Sequence[Digest], path: Path, picked: Sequence[Scalar] = ()) -> None:
    """Write a CSV file at `path` with a row for each run in `digests`, and columns for the `picked` scalars too."""
    write_table(Quantities([Run(digest) for digest in digests]), path, picked)
