"""How CPU kernels are compiled, and how their work is divided among this rank's threads."""

import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import jax
import numba

Item = TypeVar("Item")
Result = TypeVar("Result")


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile with numba: cached on disk, without the GIL, and with IEEE infinities and NaNs."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    try:
        return numba.njit(cache=True, **options)(function)  # type: ignore[call-overload]
    except RuntimeError:  # No folder for the cache is writable.
        return numba.njit(**options)(function)  # type: ignore[call-overload]


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def thread_count() -> int:
    return numba.get_num_threads() if on_cpu() else 1


def thread_shares(n: int) -> list[slice]:
    """Cut ``range(n)`` into one contiguous, non-empty part for each thread."""
    parts = max(1, min(n, thread_count()))
    bounds = [n * part // parts for part in range(parts + 1)]
    return [slice(low, high) for low, high in itertools.pairwise(bounds) if high > low]


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``map`` on this rank's threads. They sleep when idle; numba's own would spin against XLA's."""
    # JAX keeps these for each thread. NetKet sets a mesh, and compiled code is looked up by all of them.
    mesh, x64 = jax.sharding.get_mesh(), jax.enable_x64.value
    precision = jax.default_matmul_precision.value

    def run(item: Item) -> Result:
        with jax.set_mesh(mesh), jax.enable_x64(x64), jax.default_matmul_precision(precision):
            return function(item)

    if len(items) < 2 or thread_count() < 2:
        return [run(item) for item in items]
    futures = [_pool(thread_count()).submit(run, item) for item in items]
    try:
        wait(futures)
    finally:
        for future in futures:  # After an interrupt, start nothing more.
            future.cancel()
    return [future.result() for future in futures]


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="vmcsr")
