"""`vmcsr plan` against the measured peak of `vmcsr run`, on the workloads that a job file can describe."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.scale import sized
from benchmarks.tables import table

HEISENBERG = 'model = "heisenberg", lattice = "square", size = 6'
JOBS = {
    "tfi": (f'model = "ising", lattice = "square", size = {sized(10, 4)}, h = 3', "alpha = 1", sized(4096, 256)),
    "j1j2": (f"{HEISENBERG}, J2 = 0.5", "alpha = 2", 4096),
    "mlp": (HEISENBERG, 'kind = "mlp", features = [256, 256]', 2048),
    "cnn": (f"{HEISENBERG}, J2 = 0.5", 'kind = "cnn", residual = false', 1024),
    "vit": (f"{HEISENBERG}, J2 = 0.5", 'kind = "vit", features = 60, heads = 10', 512),
}


def _row(name: str) -> list[str]:
    system, ansatz, samples = JOBS[name]
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.toml")
        job.write_text(
            f"system = {{ {system} }}\nansatz = {{ {ansatz} }}\nsampling.samples = {samples}\n"
            f"measure.samples = {samples}\noptimizer = {{ steps = 3, diag_shift = 1e-3 }}"
        )

        def figure_in(pattern: str, *arguments: object) -> float:
            command = [sys.executable, "-m", "vmcsr", *map(str, arguments)]
            return float(
                re.findall(pattern, subprocess.run(command, check=True, capture_output=True, text=True).stdout)[0]
            )

        planned = figure_in(r"memory per rank +(\S+)", "plan", job)
        peak = figure_in(r"peak of the process +(\S+)", "run", job, "--profile", "--out", Path(folder, "run")) / 1000
    return [f"`{name}`", f"{planned:.2f}", f"{peak:.2f}", f"{planned / peak:.2f}"]


def main(names: Sequence[str], _: int) -> None:
    table(
        "GB per rank: `vmcsr plan` against a run's peak.",
        ["workload", "planned", "measured", "ratio"],
        [_row(name) for name in names if name in JOBS],
    )
