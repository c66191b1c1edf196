"""Whole jobs of 3 steps, with more and more of their code compiled before, against `import netket`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.scale import sized
from benchmarks.tables import figure, ratio, table
from benchmarks.workers import timed

RBM = """
system = { model = "ising", lattice = "square", h = 3 }
ansatz.kind = "rbm"
optimizer.steps = 3
"""
DEFAULT = """
system = { model = "heisenberg", lattice = "square" }
optimizer.steps = 3
"""


class Start(NamedTuple):
    """One run of a job.

    Attributes:
        job: the text of the job file, which lacks the size.
        size: the side of the lattice.
        xla_cache: the name of XLA's cache. Runs with the same name share it, and it is empty for the first of them.
        has_kernels: whether numba's kernels have been compiled before.
        compiles_ahead: whether `vmcsr compile` runs just before, with this XLA cache. Its time does not count.
    """

    job: str
    size: int
    xla_cache: str
    has_kernels: bool = True
    compiles_ahead: bool = False


_AHEAD = "all that `vmcsr compile` prepares"
# Each key names the ansatz, and what has been compiled when the job begins.
STARTS = {
    ("RBM", "nothing"): Start(RBM, sized(6, 3), "first", has_kernels=False),
    ("RBM", "numba's kernels alone"): Start(RBM, 8, "second"),
    ("RBM", _AHEAD): Start(RBM, 8, "third", compiles_ahead=True),
    ("RBM", "a job of another size"): Start(RBM, 7, "first"),
    ("RBM", "the same job"): Start(RBM, 6, "first"),
    ("default", _AHEAD): Start(DEFAULT, 6, "fourth", compiles_ahead=True),
}
STARTS = sized(STARTS, {("RBM", "nothing"): STARTS["RBM", "nothing"]})


def _seconds(arguments: list[str], folder: str, start: Start) -> float:
    """Time Python with the `arguments`, in `folder` and with the caches that `start` names."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    caches = {"XDG_CACHE_HOME": f"{folder}/{start.xla_cache}"}
    if not start.has_kernels:
        caches["NUMBA_CACHE_DIR"] = f"{folder}/numba"
    env.update(sized(caches, {}))
    command = [sys.executable, *arguments]
    return timed(lambda: subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True))[0]


def _round() -> tuple[list[float], list[float]]:
    """Return the seconds of each start, and those of the `import netket` that follows it."""
    jobs, imports = [], []
    with tempfile.TemporaryDirectory() as folder:
        for number, start in enumerate(STARTS.values()):
            Path(folder, "job.toml").write_text(start.job)
            if start.compiles_ahead:
                _seconds(["-m", "vmcsr", "compile"], folder, start)
            run = ["-m", "vmcsr", "run", "job.toml", "--set", f"system.size={start.size}", "--out", f"run-{number}"]
            jobs.append(_seconds(run, folder, start))
            imports.append(_seconds(["-c", "import netket"], folder, start))
    return jobs, imports


def main(_: Any, rounds: int) -> None:
    jobs, imports = zip(*(_round() for _ in range(rounds)), strict=True)
    by_start = zip(STARTS, zip(*jobs, strict=True), zip(*imports, strict=True), strict=True)
    table(
        f"A job of 3 steps. `import netket` takes {figure(median(map(median, imports)))} s.",
        ["ansatz", "what had been compiled", "seconds", "over `import netket`"],
        [[*labels, figure(median(job)), ratio(job, after)] for labels, job, after in by_start],
    )
