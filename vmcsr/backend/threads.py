"""This rank's one pool of threads. They sleep when idle; numba's would spin against XLA's."""

import collections
import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 1024  # The pool starts a thread only when none is idle.


def shares(n: int, threads: int) -> list[slice]:
    """Cut ``range(n)`` into one contiguous, non-empty part for each thread."""
    parts = max(1, min(n, threads))
    bounds = [n * part // parts for part in range(parts + 1)]
    return [slice(low, high) for low, high in itertools.pairwise(bounds) if high > low]


def map_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """``map`` on so many threads, of which the caller's is one."""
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

    helpers = [start(work) for _ in range(min(len(items), threads) - 1)]
    work()
    for helper in helpers:
        helper.result()
    return [results[place] for place in range(len(items))]


def start(function: Callable[..., Any], *arguments: Any) -> Future:
    """Call `function` on a thread of the pool."""
    # JAX keeps these for each thread. NetKet sets a mesh, and compiled code is looked up by all of them.
    mesh, x64 = jax.sharding.get_mesh(), jax.enable_x64.value
    precision = jax.default_matmul_precision.value

    def call() -> Any:
        with jax.set_mesh(mesh), jax.enable_x64(x64), jax.default_matmul_precision(precision):
            return function(*arguments)

    return _pool().submit(call)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="vmcsr")
