"""Shares of a kernel that XLA calls, handed to threads that stand by for them.

XLA gives a custom call one thread, and waking another can take as long as the kernel. So for the length of a solve,
threads of the pool watch a slot each, yielding their cores. A slot is (state, frame). Slot 0 holds the lock that a
call takes on all of them, and the signal to leave.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types

from vmcsr.backend.cpu.compiling import intrinsic, shared, words
from vmcsr.backend.threads import start

MOST_THREADS = 16
FUSED, LANES, GRAM = 1, 2, 3  # the kernels that have helpers

_ABSENT, _WORKING, _WAITING = 0, 1, 2  # A helper waits in the state _WAITING + the kernel that it serves.
_PATIENCE = 2000  # yields of the core, which take under a millisecond. After them a helper naps between looks.
_SLOT_BYTES = 128  # no two slots share a cache line
_SLOTS = np.zeros(MOST_THREADS * _SLOT_BYTES // 8, np.int64)
_slots = shared("vmcsr_slots", _SLOTS)
_IN_USE = threading.Lock()
_yield: Any = types.ExternalFunction("sched_yield", types.int32())
_nap: Any = types.ExternalFunction("usleep", types.int32(types.uint32))


@intrinsic
def _swap(_: Any, slot: Any, old: Any, new: Any) -> Any:
    """Atomically: if the word at `slot` is `old`, make it `new`. Returns what it was."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        address = builder.inttoptr(values[0], ir.IntType(64).as_pointer())
        return builder.extract_value(builder.cmpxchg(address, values[1], values[2], "seq_cst", "seq_cst"), 0)

    return types.int64(types.int64, types.int64, types.int64), generate


@contextlib.contextmanager
def standing_by(helper: Callable[[int], None], threads: int) -> Iterator[None]:
    """`helper(number)` is a kernel that calls `serve`. It runs on all but one of so many threads."""
    if threads == 1 or not _IN_USE.acquire(blocking=False):
        yield
        return
    _SLOTS[1], helpers = 0, []
    try:
        helpers += [start(helper, number) for number in range(1, min(threads, MOST_THREADS))]
        yield
    finally:
        _SLOTS[1] = 1
        try:
            for running in helpers:
                running.result()
        finally:
            _IN_USE.release()


@numba.njit(inline="always")
def serve(share: Callable[[int, int], None], served: int, number: int) -> None:
    """Do share `number` of each call, until told to leave."""
    slot, waiting, idle = _slots() + number * _SLOT_BYTES, _WAITING + served, 0
    _swap(slot, _ABSENT, waiting)
    while not (_swap(_slots() + 8, 1, 1) and _swap(slot, waiting, _ABSENT) == waiting):
        idle += 1
        if _swap(slot, _WORKING, _WORKING) == _WORKING:
            share(words(slot)[1], number)
            _swap(slot, _WORKING, waiting)
            idle = 0
        elif idle < _PATIENCE:
            _yield()
        else:
            _nap(50)


@numba.njit(inline="always")
def run_shares(share: Callable[[int, int], None], served: int, frame: int, count: int) -> None:
    """share(frame, k) for each k below `count`. What no helper can take, the caller does itself."""
    helped, handed = min(count, MOST_THREADS) if count > 1 and _swap(_slots(), 0, 1) == 0 else 0, 0
    for number in range(1, helped):
        slot = _slots() + number * _SLOT_BYTES
        words(slot)[1] = frame
        handed |= (_swap(slot, _WAITING + served, _WORKING) == _WAITING + served) << number
    for number in range(count):
        if number >= helped or not handed >> number & 1:
            share(frame, number)
    for number in range(1, helped):
        while _swap(_slots() + number * _SLOT_BYTES, _WORKING, _WORKING) == _WORKING:
            _yield()
    if helped:
        _swap(_slots(), 1, 0)
