"""Run a job on one core, and count what it costs."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def costs_of_job(core: int, job: Path, *arguments: str | Path, **for_popen: Any) -> dict[str, float]:
    """Run `vmcsr run JOB ARGUMENTS` on this `core`, and return its "cpu_seconds" and its "peak_bytes"."""
    command = ["taskset", "-c", str(core), sys.executable, "-m", "vmcsr", "run", job, *arguments]
    process = subprocess.Popen(command, **for_popen)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{job} has failed"
    return {"cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_bytes": 1024 * usage.ru_maxrss}
