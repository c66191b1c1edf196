"""Run the job files in benchmarks/jobs/, and print the table of docs/results.md.

Runs are kept in benchmarks/cache/runs/, and one that has stopped goes on. The minutes are those from the making
of a run's folder to its result, so they include compiling and the final measurement.
"""

import subprocess
import sys
from pathlib import Path

from benchmarks.scale import CACHE, sized
from benchmarks.tables import table
from vmcsr.cli.summary import with_error
from vmcsr.storage.digest import read_run

JOBS = Path(__file__).with_name("jobs")
# The energy plus two error bars should be at or below this.
TARGETS = {
    "ising-6x6": -115.230,
    "heisenberg-6x6": -97.722,
    "j1j2-6x6": -72.38,
    "heisenberg-10x10": -268.0,
    "hubbard-4x4": -19.52,
}
_TOY = ["--set=system.size=4", "--set=sampling.samples=256", "--set=optimizer.steps=20", "--set=measure.samples=256"]


def run(name: str) -> None:
    folder = CACHE / "runs" / name
    if not (folder / "result.json").exists():
        subprocess.run(
            [sys.executable, "-m", "vmcsr", "run", JOBS / f"{name}.toml", "--out", folder, *sized([], _TOY)],
            check=True,
            stdout=sys.stderr,
        )


def report(names: list[str], picture: Path) -> None:
    from matplotlib.figure import Figure

    figure, rows = Figure(figsize=(2.8 * len(names), 2.8), layout="constrained"), []
    for name, panel in zip(names, figure.subplots(1, len(names), squeeze=False, sharey=True)[0], strict=True):
        found = read_run(folder := CACHE / "runs" / name)
        energy, error, reference = (found.result[key] for key in ("energy", "energy_error", "exact_energy"))
        minutes = ((folder / "result.json").stat().st_mtime - (folder / "versions.json").stat().st_mtime) / 60
        met = "yes" if energy + 2 * error <= TARGETS[name] else "**no**"
        rows.append([f"`{name}`", with_error(energy, error), TARGETS[name], met, f"{reference:.4f}", f"{minutes:.1f}"])
        errors = [1 - line["energy"] / reference for line in found.log]
        means = [abs(sum(errors[k : k + 10])) / 10 for k in range(0, len(errors) - 9, 10)]
        panel.semilogy(range(5, 10 * len(means), 10), means)
        panel.axhline(1 - TARGETS[name] / reference, color="black", linestyle="--", linewidth=0.8)
        panel.set(title=name, xlabel="step", xlim=(0, 1.05 * len(errors)))
    figure.supylabel("relative error", fontsize="medium")
    figure.savefig(picture, dpi=110)
    table("Total energies.", ["job", "energy", "target", "met", "reference", "minutes"], rows)


def main(names: list[str], _: int) -> None:
    for name in names:
        run(name)
    report(names, CACHE / "results.png")
