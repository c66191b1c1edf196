"""How CPU kernels are compiled, and how their work is divided among this rank's threads."""

import collections
import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numba

from vmcsr.qgt.kernel_cache import cached_njit

Item = TypeVar("Item")
Result = TypeVar("Result")

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile with numba: cached on disk, without the GIL, and with IEEE infinities and NaNs."""
    return cached_njit(function, nogil=True, **_OPTIONS)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A piece of a kernel that allocates nothing. Left to count references to arrays, it is three times slower."""
    options: dict[str, Any] = {**_OPTIONS, "_nrt": False}
    return numba.njit(forceinline=True, **options)(function)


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
    """``map`` on the caller and this rank's other threads. They sleep when idle; numba's would spin against XLA's."""
    # JAX keeps these for each thread. NetKet sets a mesh, and compiled code is looked up by all of them.
    mesh, x64 = jax.sharding.get_mesh(), jax.enable_x64.value
    precision = jax.default_matmul_precision.value

    waiting, results = collections.deque(enumerate(items)), {}

    def work() -> None:
        try:
            while True:
                try:
                    place, item = waiting.popleft()
                except IndexError:
                    return
                results[place] = function(item)
        finally:
            waiting.clear()  # After an error or an interrupt, start nothing more.

    def help_out() -> None:
        with jax.set_mesh(mesh), jax.enable_x64(x64), jax.default_matmul_precision(precision):
            work()

    helpers = [_pool(thread_count() - 1).submit(help_out) for _ in range(min(len(items), thread_count()) - 1)]
    work()
    for helper in helpers:
        helper.result()
    return [results[place] for place in range(len(items))]


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="vmcsr")


@jax.jit
def to_device(tree: Any) -> Any:
    """`jnp.asarray` of each leaf, in a fifth of the time."""
    return tree
