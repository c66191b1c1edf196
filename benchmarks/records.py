"""Run the job files in benchmarks/jobs/records/, and compare their energies with the best that are known.

Each job runs alone on one core. Runs are kept in benchmarks/cache/records/, and one that was cut short begins anew, so
that all of its time is counted. `python -m benchmarks.records NAME ...` takes only these jobs.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.one_core import costs_of_job
from benchmarks.scale import CACHE, sized
from benchmarks.tables import table
from vmcsr.cli.summary import with_error

JOBS = Path(__file__).with_name("jobs") / "records"


class Goal(NamedTuple):
    """What one energy of a job should reach.

    Attributes:
        job: the name of the job file.
        method: "variational" for the energy of the state, or the table of the result that has the energy.
        energy: the value that the energy plus two error bars should be at or below.
        most_error: if it is given, `energy` is exact, and should be within two error bars of at most this size.
    """

    job: str
    method: str
    energy: float
    most_error: float | None = None

    def is_met_by(self, energy: float, error: float) -> bool:
        if self.most_error is None:
            return energy + 2 * error <= self.energy
        return abs(energy - self.energy) <= 2 * error <= 2 * self.most_error


TARGETS = [
    Goal("heisenberg-10x10-gfmc", "gfmc", -268.621064, most_error=0.005),
    Goal("hubbard-8x4-cylinder", "variational", -23.33),
    Goal("hubbard-8x4-cylinder", "gfmc", -23.42),
    Goal("kitaev-24", "variational", -4.75),  # That is 3e-3 above the exact energy.
]
# The lowest variational energies that VarBench or the Quantum Many-Body Leaderboard list.
PUBLISHED = [
    Goal("j1j2-6x6-0.7", "lanczos", -76.30910),
    Goal("j1j2-6x6-0.9", "lanczos", -93.29335),
    Goal("tv-8x8-1", "variational", -29.38006),
    Goal("tv-8x8-2", "variational", -18.63395),
    Goal("tv-8x8-4", "variational", -10.24860),
    Goal("hubbard-8x8-4", "lanczos", -72.35072),
]
_ALL_JOBS = [goal.job for goal in TARGETS + PUBLISHED]
_TOY = ["--set", "system.size=4", "system.particles=3", "optimizer.steps=2", "measure.samples=256"]


def run(job: str) -> dict[str, Any]:
    """Return the result of `job`, with its "cpu_seconds" and its "peak_bytes"."""
    folder = CACHE / "records" / job
    if not (folder / "row.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        core = min(os.sched_getaffinity(0))
        costs = costs_of_job(core, JOBS / f"{job}.toml", "--out", folder, *sized([], _TOY), stdout=sys.stderr)
        (folder / "row.json").write_text(json.dumps(json.loads((folder / "result.json").read_text()) | costs))
    return json.loads((folder / "row.json").read_text())


def _row(goal: Goal) -> list[str]:
    result = run(goal.job)
    entry = result if goal.method == "variational" else result[goal.method]
    energy, error = entry["energy"], entry["energy_error"]
    met = "yes" if goal.is_met_by(energy, error) else "**no**"
    costs = f"{result['cpu_seconds'] / 60:.1f}", f"{result['peak_bytes'] / 1e9:.1f}"
    return [f"`{goal.job}`", goal.method, with_error(energy, error), str(goal.energy), met, *costs]


def print_tables(jobs: list[str]) -> None:
    for goals, compared_with, verdict in (TARGETS, "target", "met"), (PUBLISHED, "best listed", "below it"):
        rows = [_row(goal) for goal in goals if goal.job in jobs]
        if rows:
            table("Total energies.", ["job", "method", "energy", compared_with, verdict, "core-minutes", "GB"], rows)


def main(*_: Any) -> None:
    print_tables(sized(_ALL_JOBS, ["tv-8x8-1"]))


if __name__ == "__main__":
    print_tables(sys.argv[1:] or _ALL_JOBS)
