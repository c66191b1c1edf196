"""Start real MPI jobs from tests."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])

# mpi4jax needs a compiler to install. CI has one, so there a missing mpi4jax fails instead of skipping.
_NO_MPI4JAX = importlib.util.find_spec("mpi4jax") is None and not os.environ.get("CI")
BACKENDS = ["mpi4py", pytest.param("mpi4jax", marks=pytest.mark.skipif(_NO_MPI4JAX, reason="no mpi4jax"))]


def run_ranks(n, command, *, backend=None, env=None, cwd=None, timeout=180):
    """Run `command` under `mpirun -n n`, or alone if n is 0. A job that outlives `timeout` fails the test."""
    environment = {**os.environ, "PATH": PATH, "PYTHONPATH": str(ROOT), **(env or {})}
    if backend is not None:
        environment["VMCSR_MPI"] = backend
    launcher = [shutil.which("mpirun", path=PATH) or "mpirun", "-n", str(n)] if n else []
    arguments = [*launcher, *map(str, command)]
    with subprocess.Popen(
        arguments,
        env=environment,
        cwd=cwd,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            # mpirun's proxy ends the ranks when mpirun goes.
            os.killpg(process.pid, signal.SIGKILL)
            out, err = process.communicate(timeout=30)
            pytest.fail(f"{arguments} still ran after {timeout} s:\n{out}\n{err}")
    return subprocess.CompletedProcess(arguments, process.returncode, out, err)
