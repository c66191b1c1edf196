"""The choice between mpi4jax and mpi4py for compiled collectives, which all ranks make alike.

An mpi4jax that was built against another jaxlib imports well, and from then on JAX cannot start in that process. So it
is first tried in a process of its own. A trial that passes is remembered until the installation changes.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import subprocess
import sys
import warnings
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from vmcsr.errors import InputError, LaunchError
from vmcsr.parallel.messages import announce
from vmcsr.parallel.resources import cache_folder

if TYPE_CHECKING:
    from mpi4py import MPI

REBUILD = (
    "Build it against the installed JAX, with this MPI's mpicc on the PATH: "
    "`pip install --upgrade nanobind setuptools wheel`, then "
    "`pip install --force-reinstall --no-deps --no-build-isolation --no-cache-dir mpi4jax`."
)

_MISSING = "it is not installed"
_TRIAL_SECONDS = 120
# MPI is not started, since the launcher would take this process for a rank. So the sum is compiled but not run.
_TRIAL = """
import mpi4py
mpi4py.rc.initialize = False
import jax, mpi4jax
from mpi4py import MPI
jax.jit(lambda x: mpi4jax.allreduce(x, MPI.SUM, comm=MPI.COMM_SELF)).lower(1.0).compile()
"""


def forced_backend() -> str:
    """Return the back end that the variable VMCSR_MPI asks for: "mpi4jax", "mpi4py", or "" if it is not set."""
    name = os.environ.get("VMCSR_MPI", "").strip().lower()
    if name not in ("", "mpi4jax", "mpi4py"):
        raise InputError(f"VMCSR_MPI is {name!r}. Set it to mpi4jax or mpi4py, or unset it.")
    return name


def use_mpi4jax(comm: "MPI.Comm") -> bool:
    """Return whether to use mpi4jax, which has to work on every rank of the mpi4py communicator `comm`.

    All ranks must call it. If VMCSR_MPI asks for mpi4jax and that does not work, it raises `LaunchError`.
    """
    forced, installations = zip(*comm.allgather((forced_backend(), _installation())), strict=True)
    if "mpi4py" in forced:
        return False
    mine = installations[comm.rank]
    if mine is None:
        faults = comm.allgather(_MISSING)
    else:  # of the ranks that share an installation, the first tries it
        faults = comm.allgather(_try(mine) if installations.index(mine) == comm.rank else None)
    if not any(faults):
        faults = comm.allgather(_import())
    if not any(faults):
        return "mpi4jax" in forced or all(comm.allgather(_reaches_the_device()))
    rank, fault = next((rank, fault) for rank, fault in enumerate(faults) if fault)
    if "mpi4jax" in forced:
        raise LaunchError(
            f"VMCSR_MPI asks for mpi4jax, which does not work on rank {rank}: {fault}. {REBUILD} Or unset VMCSR_MPI."
        )
    if any(installations):
        announce(f"mpi4jax does not work on rank {rank}, so all ranks use mpi4py alone: {fault}. {REBUILD}")
    return False


def mpi4jax_fault() -> str | None:
    """Return why the mpi4jax that is installed here cannot be used, or None if it can or if there is none."""
    installation = _installation()
    return installation and _try(installation)


def _installation() -> str | None:
    """Return a hash that changes when mpi4jax, or what it is built against, is installed anew; None without it."""
    if importlib.util.find_spec("mpi4jax") is None:
        return None
    facts: list[object] = [sys.version, _TRIAL, os.environ.get("LD_LIBRARY_PATH")]
    for package in ("mpi4jax", "mpi4py", "jax", "jaxlib"):
        with contextlib.suppress(OSError):
            spec = importlib.util.find_spec(package)
            if spec and spec.origin:
                facts.append((spec.origin, os.stat(spec.origin).st_mtime_ns))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


@functools.cache
def _try(installation: str) -> str | None:
    """Try mpi4jax in a process of its own, unless this `installation` has passed before. Return the fault, or None."""
    folder = cache_folder("mpi4jax")
    if folder and os.path.exists(folder / installation):
        return None
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-W", "ignore", "-c", _TRIAL],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"a trial of it did not finish ({type(error).__name__})"
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if line.partition(":")[0].endswith(("Error", "Exception"))]
        # JAX's advice in brackets, to choose another platform, does not help here.
        return re.sub(r"\.?( \([^()]*JAX_PLATFORMS.*)?$", "", errors[-1]) if errors else "it crashes the process"
    if folder:
        with contextlib.suppress(OSError):
            (folder / installation).touch()
    return None


def _import() -> str | None:
    """Import mpi4jax into this process, and return what went wrong, or None.

    A remembered trial may have run with another MPI library, which mpi4jax notices as it is imported.
    """
    try:
        with warnings.catch_warnings():
            # Every rank would advise an older JAX, though the trial has passed with this one.
            warnings.filterwarnings("ignore", r"\s*The latest supported JAX version")
            importlib.import_module("mpi4jax")
    except Exception as error:
        return " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".")
    return None


def _reaches_the_device() -> bool:
    """Return whether mpi4jax can work where JAX will compute: on the CPU, or on a GPU if it was built with CUDA."""
    # Asking JAX for its back end would start it, so look for a GPU plugin instead.
    on_cpu = os.environ.get("JAX_PLATFORMS") == "cpu" or not entry_points(group="jax_plugins")
    return on_cpu or sys.modules["mpi4jax"].has_cuda_support()
