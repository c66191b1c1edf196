"""What the launcher (mpirun or srun) says about this process, read from the environment."""

import os
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    """This process's place among all ranks, and among the ranks on its host."""

    name: str
    size: int
    rank: int
    local_rank: int
    local_size: int


def launched() -> Launch | None:
    """The launch that this process is part of, or None for a plain process.

    MPI's variables come before Slurm's, which count only the helper processes of an mpirun inside a job.
    SLURM_NTASKS is no sign of a launch: a batch script's own process has it too.
    """
    size = _number("OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
    if size is None:
        return None
    rank = _number("OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
    local_rank = _number("OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID")
    local_size = _number("OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
    if local_rank is None and "SLURM_STEP_NUM_TASKS" in os.environ:
        return Launch("srun", size, rank or 0, _number("SLURM_LOCALID") or 0, _slurm_tasks_here())
    return Launch("mpirun", size, rank or 0, local_rank or 0, local_size or 1)


def _number(*names: str) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), None)


def _slurm_tasks_here() -> int:
    """This node's entry in a list such as "4(x2),3"."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    per_node = [int(tasks) for tasks, repeat in runs for _ in range(int(repeat or 1))]
    node = _number("SLURM_NODEID") or 0
    return per_node[node] if node < len(per_node) else 1
