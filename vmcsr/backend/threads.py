"""This rank's one pool of threads. They sleep when idle; numba's would spin against XLA's."""

import collections
import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 1024  # The pool starts a thread only when none is idle.


def shares(n: int, threads: int) -> list[slice]:
    """Cut `range(n)` into contiguous, non-empty parts of nearly equal size, one for each of up to `threads` threads."""
    parts = max(1, min(n, threads))
    bounds = [n * part // parts for part in range(parts + 1)]
    return [slice(low, high) for low, high in itertools.pairwise(bounds) if high > low]


def map_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Return `function(item)` for each of `items`, in order, computed on up to `threads` threads.

    The caller's thread is one of them. Each thread takes the next item as soon as it is free.
    """
    waiting = collections.deque(enumerate(items))
    results: dict[int, Result] = {}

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
    try:
        work()
    finally:
        wait(helpers)  # After an error too, no helper may go on writing into the caller's arrays.
    for helper in helpers:
        helper.result()
    return [results[place] for place in range(len(items))]


def start(function: Callable[..., Result], *arguments: object) -> Future[Result]:
    """Call `function(*arguments)` on a thread of the pool, with the caller's settings of JAX, and return its future."""
    # JAX keeps these for each thread. NetKet sets a mesh, and compiled code is looked up by all of them.
    mesh = jax.sharding.get_mesh()
    x64 = jax.enable_x64.value
    precision = jax.default_matmul_precision.value

    def call() -> Result:
        with jax.set_mesh(mesh), jax.enable_x64(x64), jax.default_matmul_precision(precision):
            return function(*arguments)

    return _pool().submit(call)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="vmcsr")
