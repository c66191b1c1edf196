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

JOB = """
system = { model = "ising", lattice = "square", h = 3 }
ansatz.kind = "rbm"
optimizer.steps = 3
"""


class Start(NamedTuple):
    """One run of the job. All runs of a round share the folder of numba's kernels, which the first one fills."""

    size: int
    xla_cache: str  # Runs with the same name here share XLA's cache.


STARTS = {
    "nothing": Start(sized(6, 3), "first"),
    "the kernels": Start(8, "second"),
    "the kernels, and a job of another size": Start(7, "first"),
    "the same job": Start(sized(6, 3), "first"),
}
STARTS = sized(STARTS, {"nothing": STARTS["nothing"]})


def _seconds(arguments: list[str], folder: str, xla_cache: str) -> float:
    """Time Python with the `arguments`, with all of its caches in `folder`."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    env.update(sized({"XDG_CACHE_HOME": f"{folder}/{xla_cache}", "NUMBA_CACHE_DIR": f"{folder}/numba"}, {}))
    command = [sys.executable, *arguments]
    return timed(lambda: subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True))[0]


def _round() -> tuple[list[float], list[float]]:
    """Return the seconds of each start, and those of the `import netket` that follows it."""
    jobs, imports = [], []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.toml").write_text(JOB)
        for number, start in enumerate(STARTS.values()):
            run = ["-m", "vmcsr", "run", "job.toml", "--set", f"system.size={start.size}", "--out", f"run-{number}"]
            jobs.append(_seconds(run, folder, start.xla_cache))
            imports.append(_seconds(["-c", "import netket"], folder, start.xla_cache))
    return jobs, imports


def main(_: Any, rounds: int) -> None:
    jobs, imports = zip(*(_round() for _ in range(rounds)), strict=True)
    by_start = zip(STARTS, zip(*jobs, strict=True), zip(*imports, strict=True), strict=True)
    table(
        f"A job of 3 steps with an RBM. `import netket` takes {figure(median(map(median, imports)))} s.",
        ["compiled before", "seconds", "over `import netket`"],
        [[label, figure(median(job)), ratio(job, after)] for label, job, after in by_start],
    )
