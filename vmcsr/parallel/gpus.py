"""Which of a host's NVIDIA GPUs a rank takes. All of it has to happen before anything starts CUDA."""

import glob
import os

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_SHARE_VARIABLES = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")
_USUAL_SHARE = 0.75  # of a GPU's memory, which JAX takes at once


def take_gpu(local_rank: int) -> None:
    """Hide from this process all GPUs but one, which is chosen by `local_rank`, its place among its host's ranks.

    A second call changes nothing.
    """
    offered = _offered()
    if len(offered) > 1:
        os.environ[_VISIBLE] = offered[local_rank % len(offered)]
    # Collectives through mpi4py are callbacks, for which JAX needs its CPU platform too.
    platforms = os.environ.get("JAX_PLATFORMS")
    if platforms and "cpu" not in platforms.split(","):
        os.environ["JAX_PLATFORMS"] += ",cpu"


def gpu_name() -> str | None:
    """Return a name for this rank's GPU that only the host's ranks on the same GPU share, or None without a GPU.

    CUDA's number would not do: with Slurm's `--gpus-per-task`, each rank knows its own GPU as number 0.
    """
    first = next(iter(_offered()), None)
    files = _device_files()
    return files[int(first)] if first and first.isdigit() and int(first) < len(files) else first


def share_gpu(ranks: int) -> None:
    """Make JAX take only its part of the memory of a GPU that so many `ranks` use, unless the user has set a share."""
    if ranks > 1 and not any(name in os.environ for name in _SHARE_VARIABLES):
        os.environ[_SHARE_VARIABLES[0]] = f"{_USUAL_SHARE / ranks:.3f}"


def _offered() -> list[str]:
    """Return the GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    if _VISIBLE in os.environ:
        return [device for device in os.environ[_VISIBLE].split(",") if device and device != "-1"]
    return [str(index) for index in range(len(_device_files()))]


def _device_files() -> list[str]:
    """Return the device files of the GPUs that this process may open, which are the ones that CUDA counts."""
    files = sorted(glob.glob("/dev/nvidia[0-9]*"), key=lambda name: (len(name), name))
    return [name for name in files if os.access(name, os.R_OK | os.W_OK)]
