"""What a host has, and how its cores and GPUs are divided among the ranks on it."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from vmcsr.parallel.gpus import gpu_name, share_gpu, take_gpu
from vmcsr.parallel.messages import announce

if TYPE_CHECKING:
    from mpi4py import MPI
    from threadpoolctl import ThreadpoolController

_THREAD_VARIABLES = ("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def usable_cores() -> list[int]:
    """Return the numbers of the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_threads() -> int:
    """Return this rank's number of threads: one a core, or fewer if it shares its cores or the user has said so."""
    limits = (os.environ.get(name, "") for name in ("PJRT_NPROC", "NUMBA_NUM_THREADS"))
    return min([len(usable_cores()), *(int(limit) for limit in limits if limit.isdigit() and int(limit))])


def usable_memory() -> float:
    """Return the host's memory in bytes, or less where a container or a Slurm job limits it."""
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *memory_limits()])


def memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the memory limits, in bytes, of this process's control group and of each group above it.

    Control groups of version 1 and of version 2 are read. `root` is the folder that holds proc and sys.
    """
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # "max" is no limit
                    yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())


def cache_folder(*names: str) -> Path | None:
    """Return the folder with the path `names` under ~/.cache/vmcsr, and make it if need be.

    XDG_CACHE_HOME takes the place of ~/.cache if it is set. The result is None on a node that has no home folder to
    write in.
    """
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vmcsr", *names)
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder


def divide_host(host: "MPI.Comm") -> None:
    """Take this rank's part of its host's cores and GPUs.

    `host` is the mpi4py communicator of the ranks on that host, all of which must call this.
    """
    take_gpu(host.rank)
    cores = usable_cores()
    gpu = gpu_name()
    everyone, gpus = zip(*host.allgather((cores, gpu)), strict=True)
    share_gpu(gpus.count(gpu) if gpu else 1)
    rivals = [rank for rank, theirs in enumerate(everyone) if set(theirs) & set(cores)]
    # Once JAX is loaded its thread pool may exist, and pinning a large pool to few cores is very slow.
    in_time = "jax" not in sys.modules
    if len(rivals) == 1:
        return
    threads = max(1, len(cores) // len(rivals))
    _limit_threads(threads)
    if not in_time:
        announce(
            "JAX was imported before the ranks divided their host's cores, so their threads may compete. "
            "Import vmcsr.netket, or call vmcsr.prepare_process(), before JAX and NetKet."
        )
    elif len(cores) >= len(rivals) and all(everyone[rank] == cores for rank in rivals):
        first = rivals.index(host.rank) * threads
        _pin(cores[first : first + threads])


def _limit_threads(threads: int) -> None:
    for name in _THREAD_VARIABLES:
        # A smaller number from the user stands. A larger one was meant for a process that is alone.
        asked = os.environ.get(name, "")
        os.environ[name] = str(min(threads, int(asked)) if asked.isdigit() and int(asked) else threads)
    if "numba" in sys.modules:
        numba = sys.modules["numba"]
        numba.set_num_threads(min(threads, numba.get_num_threads()))
    else:
        os.environ["NUMBA_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"]
    if "numpy" in sys.modules:
        import threadpoolctl

        threadpoolctl.threadpool_limits(int(os.environ["OPENBLAS_NUM_THREADS"]))


def one_blas_thread() -> contextlib.AbstractContextManager[object]:
    """Limit BLAS to one thread, and return a context manager that lifts the limit at its end.

    XLA's threads do the large products, and BLAS threads would only spin beside them.
    """
    return _thread_pools().limit(limits=1, user_api="blas")


@functools.cache
def _thread_pools() -> "ThreadpoolController":
    import scipy.linalg  # noqa: F401  (loads the BLAS that JAX's factorisations call)
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


def _pin(cores: list[int]) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
