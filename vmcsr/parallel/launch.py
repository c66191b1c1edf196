"""What the launcher (mpirun or srun) says about this process, read from the environment."""

import os
import re
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vmcsr.errors import InputError

if TYPE_CHECKING:
    from mpi4py import MPI

# Open MPI, MVAPICH, Hydra (MPICH and Intel MPI), and Cray's PALS. Slurm sets some of the first two kinds as well.
_SIZE = "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE"
_RANK = "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID", "PMIX_RANK"
_LOCAL_RANK = "OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID"
_LOCAL_SIZE = "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE"


@dataclass(frozen=True)
class Launch:
    """This process's place among all ranks, and among the ranks on its host.

    Attributes:
        name: The launcher, "mpirun" or "srun".
        size: The number of ranks.
        rank: This process's number among them, from 0.
        local_rank: Its number among the ranks on its host.
        local_size: The number of ranks on its host.
        tells_size: False if the launcher does not tell the size. `size` is then the least that there can be, and MPI
            has to be asked.
    """

    name: str
    size: int
    rank: int
    local_rank: int
    local_size: int
    tells_size: bool = True


def _asked_start() -> str:
    return os.environ.get("VMCSR_LAUNCH", "").strip().lower()


def forced_start() -> str:
    """Return the start that the variable VMCSR_LAUNCH asks for: "serial", "mpi", or "" if it is not set."""
    start = _asked_start()
    if start not in ("", "serial", "mpi"):
        raise InputError(f"VMCSR_LAUNCH is {start!r}. Set it to serial or mpi, or unset it.")
    return start


def launched() -> Launch | None:
    """Return the launch that this process is part of, or None for a plain process.

    MPI's variables come before Slurm's, which count only the helper processes of an mpirun inside a job. SLURM_NTASKS
    is no sign of a launch: a batch script's own process has it too.
    """
    start = _asked_start()  # unchecked, since errors are printed by rank
    if start == "serial":
        return None
    size, rank, local_rank, local_size = (_number(*names) for names in (_SIZE, _RANK, _LOCAL_RANK, _LOCAL_SIZE))
    tasks = _number("SLURM_STEP_NUM_TASKS")
    if local_rank is None and tasks:
        if _is_typed_into_sruns_shell() and not start:
            return None
        rank = _number(*_RANK, "SLURM_PROCID") or 0
        return Launch("srun", size or tasks, rank, _number("SLURM_LOCALID") or 0, _slurm_tasks_here())
    if size is None and rank is None and not start:
        return None
    world = open_world() if size is None else None
    if world is not None:
        rank = world.rank if rank is None else rank
        least = world.size
    else:
        least = 1
    least = max(least, (rank or 0) + 1, local_size or 1)
    return Launch("mpirun", size or least, rank or 0, local_rank or 0, local_size or 1, size is not None)


def open_world() -> "MPI.Intracomm | None":
    """Return mpi4py's COMM_WORLD if MPI is running in this process, and otherwise None. This never starts MPI."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized() else None


def _number(*names: str) -> int | None:
    """Return the value of the first of these environment variables that holds a whole number, or None."""
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), None)


def _is_typed_into_sruns_shell() -> bool:
    """Return whether this command was typed into the shell of `srun --pty bash`, and so is no rank of a launch.

    That shell is task 0. Unlike a script, it gives each command a process group of its own.
    """
    if "SLURM_PTY_PORT" not in os.environ or _number("SLURM_PROCID"):
        return False
    try:
        return os.getpgid(int(os.environ["SLURM_TASK_PID"])) != os.getpgid(0)
    except (KeyError, ValueError, OSError):
        return True


def _slurm_tasks_here() -> int:
    """Return the number of tasks on this node, which is its entry in a list of Slurm's such as "4(x2),3"."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    per_node = [int(tasks) for tasks, repeat in runs for _ in range(int(repeat or 1))]
    node = _number("SLURM_NODEID") or 0
    return per_node[node] if node < len(per_node) else 1
