"""Shares of a kernel that XLA calls, handed to threads that stand by for them.

XLA gives a custom call one thread, and waking another can take as long as the kernel. So for the length of a solve,
threads of the pool watch a slot each, yielding their cores. A slot is (state, frame). Slot 0 holds the lock that a
call takes on all of them, and the signal to leave.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types

from vmcsr.backend.cpu.compiling import Lowering, intrinsic, shared, words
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
def _swap(_: object, slot: types.Type, old: types.Type, new: types.Type) -> Lowering:
    """Set the word at the address `slot` to `new` if it is `old`, atomically, and return what it was.

    With `new` equal to `old`, this is an atomic read.
    """

    def generate(_: object, builder: ir.IRBuilder, __: object, values: Sequence[ir.Value]) -> ir.Value:
        address = builder.inttoptr(values[0], ir.IntType(64).as_pointer())
        return builder.extract_value(builder.cmpxchg(address, values[1], values[2], "seq_cst", "seq_cst"), 0)

    return types.int64(types.int64, types.int64, types.int64), generate


@contextlib.contextmanager
def standing_by(helper: Callable[[int], None], threads: int) -> Iterator[None]:
    """Keep threads of the pool ready to take shares of a kernel's calls, for the length of a `with` block.

    `helper(number)` is a kernel that calls `serve`. It runs on all but one of `threads` threads, since the thread that
    XLA calls takes a share too. Only one block in a process has helpers at a time. Any other runs without.
    """
    if threads == 1 or not _IN_USE.acquire(blocking=False):
        yield
        return
    _SLOTS[1] = 0  # the signal to leave
    helpers: list[Future] = []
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
    """Wait for calls of a kernel and do one share of each, until the block of `standing_by` ends.

    Args:
        share: The piece `share(frame, number)` that does one share of the call with that frame.
        served: The kernel that this helper serves: FUSED, LANES or GRAM.
        number: The number of this helper, from 1 on, which is also that of its slot and of its share.
    """
    slot, waiting, idle = _slots() + number * _SLOT_BYTES, _WAITING + served, 0
    _swap(slot, _ABSENT, waiting)
    # A helper leaves once the signal is set, but only from the waiting state, so that no share is left undone.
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
    """Do all shares of one call, and return when they are done. What no helper can take, the caller does itself.

    Args:
        share: The piece that is called as `share(frame, k)` for each k below `count`.
        served: The kernel whose helpers may take shares: FUSED, LANES or GRAM.
        frame: The address of XLA's call frame.
        count: The number of shares.
    """
    # The shares below `helped` are offered to helpers, but none is unless this call gets the lock in slot 0.
    # `handed` has a bit for each share that a helper has taken.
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
