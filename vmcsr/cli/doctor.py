"""`vmcsr doctor`: what is installed, where the ranks run, how fast they talk, and what to mend."""

import math
import os
import socket
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections import defaultdict
from typing import NamedTuple

from vmcsr.cli import FAILED, FINISHED, console
from vmcsr.cli.libraries import REINSTALL, import_fault
from vmcsr.errors import LaunchError
from vmcsr.parallel import Communicator, launched
from vmcsr.parallel.gpus import gpu_name
from vmcsr.parallel.launch import forced_start
from vmcsr.parallel.mpi4jax_trial import REBUILD, forced_backend, mpi4jax_fault
from vmcsr.parallel.resources import usable_cores, usable_memory, usable_threads
from vmcsr.parallel.slurm import seconds_left
from vmcsr.parallel.world import FEW_THREADS, lacks_threads, library_name
from vmcsr.storage.versions import package_versions

_SLOW_LATENCY = 1e-3  # seconds; a solve by CG makes hundreds of sums
_RANKS_SHOWN = 32
_PROBE = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(MPI.Get_library_version())"


class Rank(NamedTuple):
    """What one rank finds out about itself.

    Attributes:
        host: The name of its host.
        cores: The cores that it may run on.
        threads: The number of threads that it may use.
        devices: The names of its JAX devices.
        visible_gpus: A name for the GPU that it takes, or None if it sees none.
        versions: The version of each package, with None for one that is not installed.
        mpi4jax_fault: Why its mpi4jax cannot be used, or None.
    """

    host: str
    cores: list[int]
    threads: int
    devices: list[str]
    visible_gpus: str | None
    versions: dict[str, str | None]
    mpi4jax_fault: str | None = None


class Ailment(NamedTuple):
    """A problem that the doctor has found: `what` is wrong, and its `remedy`."""

    what: str
    remedy: str


def main(arguments: Namespace) -> int:
    """Print the doctor's report, and return the exit status. The command takes nothing from `arguments`."""
    report, healthy = examine()
    console.say(report)
    return FINISHED if healthy else FAILED


def examine() -> tuple[str, bool]:
    """Return the report, and whether jobs can run as they were launched. All ranks must call it."""
    rows = [("versions", ", ".join(f"{name} {number}" for name, number in package_versions().items() if number))]
    try:
        comm = console.join_ranks()
    except LaunchError as error:
        rows += [("launcher", _launcher()), ("MPI library", _mpi_library() or "none")]
        return _format(rows, [Ailment("The ranks cannot talk to each other.", str(error))]), False

    for number, fault in enumerate(comm.host_gather(import_fault())):
        if fault:
            place = f" on rank {number}" if comm.size > 1 else ""
            return _format(rows, [Ailment(f"No job can run{place}: {fault}.", REINSTALL)]), False

    ranks = comm.host_gather(_describe_this_rank())
    library = _mpi_library()
    rows += [("launcher", _launcher()), ("MPI library", library or "none"), ("back end", comm.backend)]
    rows.append(("hosts", ", ".join(dict.fromkeys(rank.host for rank in ranks))))
    for number, rank in enumerate(ranks[:_RANKS_SHOWN]):
        place = f"{rank.host}, cores {_ranges(rank.cores)}, threads {rank.threads}"
        rows.append((f"rank {number}", f"{place}, devices {' '.join(rank.devices)}"))
    if len(ranks) > _RANKS_SHOWN:
        rows.append(("", f"and {len(ranks) - _RANKS_SHOWN} more ranks"))
    rows += [("memory", f"{usable_memory() / 1e9:.3g} GB for the ranks on the first host")]
    if comm.rank == 0:
        rows.append(("to stop", _how_to_stop()))
    problems = find_problems(ranks, comm.backend, library)
    if comm.size > 1 and lacks_threads():
        problems.append(Ailment(*FEW_THREADS))
    if comm.size == 1:
        rows.append(("allreduce", "latency and bandwidth need ranks: mpirun -n 2 vmcsr doctor"))
    else:
        latency = _time_sum(comm, 1, 50)
        seconds = _time_sum(comm, 2**20, 2)
        speed = f"latency {latency * 1e6:.1f} µs, bandwidth {4 * 2**20 / seconds / 1e9:.2g} GB/s (4 MiB)"
        rows.append(("allreduce", speed))
        if latency > _SLOW_LATENCY:
            problems.append(
                Ailment(
                    f"A sum over ranks takes {latency * 1e3:.1f} ms, which slows every solve.",
                    "Give each rank an idle core of its own, and between hosts use the cluster's own MPI.",
                )
            )
    return _format(rows, problems), True


def find_problems(ranks: list[Rank], backend: str, library: str | None) -> list[Ailment]:
    """Return what is wrong with the installation and with the placing of the ranks.

    Args:
        ranks: What each rank has found out about itself, in rank order.
        backend: The communicator's back end: "serial", "mpi4py" or "mpi4jax".
        library: The name of the MPI library, or None if mpi4py can load none.
    """
    problems = []
    versions = ranks[0].versions
    broken = [(number, rank.mpi4jax_fault) for number, rank in enumerate(ranks) if rank.mpi4jax_fault]
    if library is None:
        missing = "an MPI library that mpi4py can load" if versions["mpi4py"] else "mpi4py"
        remedy = "Install vmcsr's extra `mpi`, and `pip install mpich` or load the cluster's MPI module."
        problems.append(Ailment(f"Without {missing}, jobs run on one rank only.", remedy))
    elif broken:
        number, fault = broken[0]
        what = f"mpi4jax is installed but does not work on rank {number}, so jobs use mpi4py alone: {fault}."
        problems.append(Ailment(what, REBUILD))
    elif backend == "mpi4py" and not os.environ.get("VMCSR_MPI"):
        remedy = "Install vmcsr's extra `mpi4jax` with this MPI's mpicc on the PATH (and CUDA, for GPUs)."
        problems.append(Ailment("mpi4jax is not in use, so every sum goes through Python.", remedy))
    for number, rank in enumerate(ranks):
        odd = [name for name in versions if rank.versions[name] != versions[name]]
        if odd:
            what = f"Ranks 0 and {number} have different versions of {', '.join(odd)}."
            problems.append(Ailment(what, "Use one environment, on a file system that all hosts share."))
            break
    by_host: dict[str, list[Rank]] = defaultdict(list)
    for rank in ranks:
        by_host[rank.host].append(rank)
    for host, local in by_host.items():
        n_cores = len({core for rank in local for core in rank.cores})
        if len(local) > n_cores:
            noun = "cores" if n_cores > 1 else "core"
            what = f"{len(local)} ranks share {n_cores} {noun} on {host}."
            problems.append(Ailment(what, "Start at most one rank per core, or ask for more cores."))
        gpus = [rank.visible_gpus for rank in local if not rank.devices[0].startswith("cpu")]
        if None not in gpus and len(set(gpus)) < len(gpus):
            problems.append(Ailment(f"Ranks share a GPU on {host}.", "Start one rank per GPU."))
        if not gpus and any(rank.visible_gpus for rank in local):
            what = f"{host} offers a GPU, but JAX runs on the CPU."
            problems.append(Ailment(what, "Install JAX's CUDA build, and leave JAX_PLATFORMS unset."))
    return problems


def _launcher() -> str:
    launch = launched()
    start = forced_start()
    forced = f" (VMCSR_LAUNCH={start})" if start else ""
    return (f"{launch.name}, {launch.size} ranks" if launch else "none") + forced


def _how_to_stop() -> str:
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        way = "send SIGUSR1 to mpirun, or use --max-time. After SIGTERM or Ctrl-C, Open MPI leaves no time to save"
    else:
        way = "send SIGUSR1 or SIGTERM, press Ctrl-C, or use --max-time"
    if "SLURM_JOB_ID" not in os.environ:
        return way
    seconds = seconds_left()
    if seconds is None or math.isinf(seconds):
        return f"{way}. Slurm tells no time limit"
    return f"{way}. A run stops by itself before Slurm's limit, in {seconds / 60:.0f} min"


def _describe_this_rank() -> Rank:
    import jax

    return Rank(
        host=socket.gethostname(),
        cores=usable_cores(),
        threads=usable_threads(),
        devices=[str(device) for device in jax.local_devices()],
        visible_gpus=gpu_name(),
        versions=package_versions(),
        mpi4jax_fault=None if forced_backend() == "mpi4py" else mpi4jax_fault(),
    )


def _mpi_library() -> str | None:
    if "mpi4py.MPI" in sys.modules:
        text = sys.modules["mpi4py.MPI"].Get_library_version()
    else:  # in a process of its own, since a broken library can take the process with it
        text = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True, check=False).stdout
    return library_name(text) or None


def _time_sum(comm: Communicator, length: int, repeats: int) -> float:
    """Return the seconds of one sum of `length` float32 over the ranks, as the slowest rank's median.

    The sums are timed in a compiled loop of so many `repeats`, as in a solve. All ranks must call it.
    """
    import jax

    @jax.jit
    def sums(x: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, repeats, lambda _, x: comm.sum(x), x)

    x = jax.numpy.zeros(length, "float32")
    seconds = []
    for _ in range(6):
        comm.barrier()
        start = time.perf_counter()
        sums(x).block_until_ready()
        seconds.append((time.perf_counter() - start) / repeats)
    return max(comm.host_gather(statistics.median(seconds[1:])))


def _ranges(numbers: list[int]) -> str:
    """Write rising numbers such as [0, 1, 2, 5] as "0-2,5"."""
    firsts = [n for n in numbers if n - 1 not in numbers]
    lasts = [n for n in numbers if n + 1 not in numbers]
    return ",".join(
        f"{first}-{last}" if first < last else str(first) for first, last in zip(firsts, lasts, strict=True)
    )


def _format(rows: list[tuple[str, str]], problems: list[Ailment]) -> str:
    lines = [f"{label:<13}{text}" for label, text in rows]
    lines += [f"\nProblem: {what}\nRemedy:  {remedy}" for what, remedy in problems] or ["\nNo problem found."]
    return "\n".join(lines)
