"""A whole job of 3 steps, with empty caches and with warm ones, against `import netket`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.scale import sized
from benchmarks.tables import figure, ratio, table
from benchmarks.workers import timed

JOB = f"""
system = {{ model = "ising", lattice = "square", size = {sized(6, 3)}, h = 3 }}
ansatz.kind = "rbm"
optimizer.steps = 3
"""


def _round() -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.toml").write_text(JOB)
        env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
        env.update(sized({"XDG_CACHE_HOME": f"{folder}/jax", "NUMBA_CACHE_DIR": f"{folder}/numba"}, {}))

        def seconds(*arguments: str) -> float:
            command = [sys.executable, *arguments]
            return timed(lambda: subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True))[0]

        jobs = [seconds("-m", "vmcsr", "run", "job.toml", "--out", out) for out in ("cold", "warm")]
        return [*jobs, seconds("-c", "import netket")]


def main(_: Any, rounds: int) -> None:
    cold, warm, imports = zip(*(_round() for _ in range(rounds)), strict=True)
    table(
        f"A job of 3 steps with an RBM. `import netket` takes {figure(median(imports))} s.",
        ["caches", "seconds", "over `import netket`"],
        [[label, figure(median(job)), ratio(job, imports)] for label, job in (("empty", cold), ("warm", warm))],
    )
