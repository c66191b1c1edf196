"""`vmcsr measure`: measure a finished run again, and add to its result."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from vmcsr.cli import FINISHED, STOPPED, console
from vmcsr.cli.summary import about_gfmc, about_spectrum, with_error
from vmcsr.errors import VmcsrWarning
from vmcsr.jobs.remeasure import read_wanted, remeasure
from vmcsr.jobs.stopping import Stopped, StopRequest, ignore_signals
from vmcsr.measure import SPECTRUM
from vmcsr.storage.doubts import CODES
from vmcsr.storage.run_folder import RunFolder


def main(arguments: Namespace) -> int:
    """Measure the run that the `arguments` name, print the new figures, and return the exit status."""
    stop, folder = StopRequest(arguments.max_time), RunFolder(arguments.folder)
    wanted = read_wanted(folder, arguments.set)
    comm = console.join_ranks()
    stop.watch_slurm(comm)
    with console.importing():
        import_module("vmcsr.jobs.result")
        from vmcsr.cli.progress import ProgressDisplay

    try:
        result, names = remeasure(folder, wanted, comm, stop, None if arguments.no_progress else ProgressDisplay())
    except Stopped as stopped:
        ignore_signals()
        console.say(f"Stopped by {stopped.reason} after {stopped.beyond_steps}. To go on, repeat this command.")
        return STOPPED
    for doubt in result.get("warnings") or ():
        if doubt["code"] in CODES and comm.rank == 0:
            warnings.warn(doubt["message"], VmcsrWarning, stacklevel=1)
    if not names:
        console.say(
            f"{folder.result_file} has all that already, from as many samples or more. Raise measure.samples or "
            "measure.lanczos, or name measure.observables."
        )
        return FINISHED
    rows = [row for name in names for row in _figures(name, _entry(result, name))]
    width = max((len(label) for label, _ in rows), default=0) + 2
    lines = [label.ljust(width) + text for label, text in rows]
    console.say("\n".join([*lines, f"Saved in {folder.result_file}: {', '.join(names)}"]))
    return FINISHED


def _entry(result: dict[str, Any], name: str) -> object:
    return {key: result[key] for key in ("energy", "energy_error")} if name == "energy" else result[name]


def _figures(label: str, entry: object) -> Iterator[tuple[str, str]]:
    """Yield the single numbers in an entry of the result, by their paths."""
    if not isinstance(entry, dict):
        return
    if label == SPECTRUM:
        yield label, about_spectrum(entry)
    if "fixed_node" in entry:
        yield label, about_gfmc(entry)
    for mean, error in (("energy", "energy_error"), ("mean", "error")):
        if error in entry and "fixed_node" not in entry and isinstance(entry.get(mean), float | None):
            yield label, with_error(float("nan") if entry[mean] is None else entry[mean], entry[error])
    for name, part in entry.items():
        yield from _figures(f"{label}.{name}", part)
