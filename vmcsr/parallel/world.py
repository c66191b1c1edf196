"""Join the other ranks: check the launch, pick a back end, and make one rank's failure end them all."""

import os
import sys
import warnings
from types import TracebackType
from typing import TYPE_CHECKING, TypeAlias

from vmcsr.errors import InputError, LaunchError, VmcsrWarning
from vmcsr.parallel.communicator import SERIAL, Communicator
from vmcsr.parallel.gpus import take_gpu
from vmcsr.parallel.launch import Launch, forced_start, launched, open_world
from vmcsr.parallel.mpi4jax_trial import forced_backend, use_mpi4jax
from vmcsr.parallel.resources import divide_host

FEW_THREADS = (
    "MPI was started for calls from the main thread only, but compiled code calls it from others, so it may fail.",
    "Leave mpi4py.rc.thread_level, mpi4py.rc.threads and their variables unset, and use an MPI built with threads.",
)

if TYPE_CHECKING:
    from mpi4py import MPI

# What a user may give as `comm`. None means all ranks under a launcher, and else this process alone.
Ranks: TypeAlias = "MPI.Intracomm | Communicator | None"

# Compiled code is cached per communicator, so each mpi4py communicator is wrapped once.
_wrapped: list[tuple["MPI.Intracomm", Communicator]] = []
_joined: list["MPI.Intracomm"] = []


def take_share_of_host() -> None:
    """Check the launch, and give this rank its share of the host's cores and GPUs. It does not import JAX.

    This is the first part of `vmcsr.prepare_process`. A second call does nothing.
    """
    forced_backend()
    world = _world()
    if world is not None:
        _join(world)
    elif os.environ.get("NETKET_SHARDING", "1").lower() not in ("0", "false"):
        take_gpu(0)


def get_communicator(comm: Ranks = None) -> Communicator:
    """Return the communicator over an mpi4py `comm`. None means all ranks under a launcher, else this one alone."""
    if isinstance(comm, Communicator):
        return comm
    forced_backend()
    world = _world()
    if comm is None:
        comm = world
    elif "mpi4py.MPI" not in sys.modules or not isinstance(comm, sys.modules["mpi4py.MPI"].Intracomm):
        raise InputError(f"comm must be an mpi4py communicator or None, not {type(comm).__name__}.")
    if comm is None or comm.size == 1:
        return SERIAL
    for known, communicator in _wrapped:
        if known == comm:
            return communicator

    from vmcsr.parallel import mpi

    _join(comm)
    kind = mpi.Mpi4jaxCommunicator if use_mpi4jax(comm) else mpi.Mpi4pyCommunicator
    _wrapped.append((comm, kind(comm)))
    return _wrapped[-1][1]


def _world() -> "MPI.Intracomm | None":
    """Return mpi4py's COMM_WORLD if this is one of several ranks, and else None."""
    start, launch = forced_start(), launched()
    if launch is not None and (launch.size > 1 or not launch.tells_size or start):
        if launch.local_size > 1:  # An MPI that knows CUDA starts it, so this cannot wait for `divide_host`.
            take_gpu(launch.local_rank)
        _start_mpi(launch)
    # A launcher that we do not know shows only in a world that the user's script has opened.
    world = None if start == "serial" else open_world()
    return world if world is not None and world.size > 1 else None


def _start_mpi(launch: Launch) -> None:
    started = f"{launch.name} started {'' if launch.tells_size else 'at least '}{launch.size} ranks"
    copies, alone = "so each would run its own copy", "If each process is meant to run alone, set VMCSR_LAUNCH=serial."
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        if launch.size == 1 and not forced_start():
            return  # If there are other ranks, they know it, and refuse.
        cause = f"mpi4py does not work here ({error})"
        cause = f"{started}, but {cause}, {copies}" if launch.size > 1 else f"VMCSR_LAUNCH asks for MPI, but {cause}"
        raise LaunchError(
            f"{cause}. Install vmcsr's extra `mpi` and an MPI library (`pip install mpich`, or the cluster's module). "
            + alone
        ) from error
    if MPI.COMM_WORLD.size < launch.size:
        remedy = (
            "Start it with `srun --mpi=pmi2` (or --mpi=pmix), or with mpirun."
            if launch.name == "srun"
            else f"Use the mpirun of the MPI library that mpi4py loads: {library_name(MPI.Get_library_version())}."
        )
        raise LaunchError(f"{started}, but MPI sees a world of {MPI.COMM_WORLD.size}, {copies}. {remedy} {alone}")


def library_name(version: str) -> str:
    """Return the name and the number in `version`, which is what MPI says of itself."""
    return " ".join(version.partition("\n")[0].partition(",")[0].strip("\0").split())


def lacks_threads() -> bool:
    """Return whether MPI may be called from the main thread only.

    Our calls are made one at a time, but from XLA's threads too.
    """
    mpi = sys.modules["mpi4py.MPI"]
    return mpi.Query_thread() < mpi.THREAD_SERIALIZED


def _join(comm: "MPI.Intracomm") -> None:
    """Do what a process does once, when it first meets other ranks. All ranks of `comm` must call it."""
    from mpi4py import MPI

    host_is_divided = bool(_joined)
    if any(known == comm for known in _joined):
        return
    _joined.append(comm)
    # Ranks may reach a second communicator with different pasts, so all of them take part in its split.
    host = comm.Split_type(MPI.COMM_TYPE_SHARED)
    if not host.allreduce(host_is_divided, MPI.LOR):
        divide_host(host)
    host.Free()
    if not host_is_divided:
        _abort_on_exception(MPI.COMM_WORLD.rank)
        if comm.rank == 0 and lacks_threads():
            warnings.warn(" ".join(FEW_THREADS), VmcsrWarning, stacklevel=2)


def _abort_on_exception(rank: int) -> None:
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        from vmcsr.parallel.mpi import abort_job

        try:
            print(f"vmcsr: rank {rank} failed; ending all ranks.", file=sys.stderr)
            previous(kind, error, traceback)
        finally:
            abort_job(1)

    sys.excepthook = hook
