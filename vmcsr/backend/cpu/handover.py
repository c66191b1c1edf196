"""Threads for a kernel that XLA calls. XLA itself gives such a call only one.

The call divides its work into shares, and offers each to a helper thread, which it starts if need be. Waking a thread
can take as long as a share. So a helper stays for about a millisecond after its last share, and watches for the next
while it yields its core. A share that no helper has begun in time is done by the caller, so a call never waits for a
thread that does not come.

Each helper watches one slot, which holds its state and its task. Slot 0 has no helper. It holds the lock that a call
takes on all the others, and the address of the helpers' code.
"""

import atexit
import functools
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from vmcsr.backend.cpu.cache import cached_cfunc
from vmcsr.backend.cpu.compiling import Lowering, intrinsic, piece, shared, words

MOST_THREADS = 16

# The words of a slot. A task is three of them: the address of a function, XLA's call frame, and the number of a share.
_STATE, _FUNCTION, FRAME, SHARE, _THREAD = range(5)
_ABSENT, _WAITING, _OFFERED, _WORKING = range(4)
_PATIENCE = 2000  # yields of the core, after which a helper ends
_SLOT_BYTES = 128  # No two slots share a cache line.
_SLOTS = np.zeros((MOST_THREADS, _SLOT_BYTES // 8), np.int64)
_slots = shared("vmcsr_slots", _SLOTS)

_yield: Any = types.ExternalFunction("sched_yield", types.int32())
_start_thread: Any = types.ExternalFunction("pthread_create", types.int32(*[types.int64] * 4))
_detach_thread: Any = types.ExternalFunction("pthread_detach", types.int32(types.int64))


@intrinsic
def _swap(_: object, slot: types.Type, old: types.Type, new: types.Type) -> Lowering:
    """Set the word at the address `slot` to `new` if it is `old`, atomically, and return whether it was.

    With `new` equal to `old`, this is an atomic comparison.
    """

    def generate(_: object, builder: ir.IRBuilder, __: object, values: Sequence[ir.Value]) -> ir.Value:
        address = builder.inttoptr(values[0], ir.IntType(64).as_pointer())
        return builder.extract_value(builder.cmpxchg(address, values[1], values[2], "seq_cst", "seq_cst"), 1)

    return types.boolean(types.int64, types.int64, types.int64), generate


@intrinsic
def _call(_: object, function: types.Type, argument: types.Type) -> Lowering:
    """Call the C function at the address `function`, which maps one 64-bit integer, the `argument`, to another."""

    def generate(_: object, builder: ir.IRBuilder, __: object, values: Sequence[ir.Value]) -> ir.Value:
        signature = ir.FunctionType(ir.IntType(64), [ir.IntType(64)])
        return builder.call(builder.inttoptr(values[0], signature.as_pointer()), values[1:])

    return types.int64(types.int64, types.int64), generate


def _help(slot: int) -> int:
    """Do the shares that are offered in `slot`, until none has come for a while. This is the life of a helper."""
    idle = 0
    while idle < _PATIENCE or not _swap(slot, _WAITING, _ABSENT):
        if _swap(slot, _OFFERED, _WORKING):
            _call(words(slot)[_FUNCTION], slot)
            _swap(slot, _WORKING, _WAITING)
            idle = 0
        else:
            _yield()
            idle += 1
    return 0


@piece
def _offer(slot: int) -> bool:
    """Offer the task in `slot` to its helper, and return whether there is one. An absent helper is started."""
    if _swap(slot, _WAITING, _OFFERED):
        return True
    _swap(slot, _ABSENT, _OFFERED)
    if _start_thread(slot + 8 * _THREAD, 0, words(_slots())[_FUNCTION], slot) != 0:
        _swap(slot, _OFFERED, _ABSENT)
        return False
    _detach_thread(words(slot)[_THREAD])
    return True


@piece
def run_shares(function: int, frame: int, count: int) -> None:
    """Do all shares of one call, and return when they are done.

    Args:
        function: The address that `share_function` has given for the code of a share.
        frame: The address of XLA's call frame.
        count: The number of shares, which is at most MOST_THREADS.
    """
    has_lock = count > 1 and _swap(_slots(), 0, 1)  # Of several calls at once, only one gets helpers.
    is_offered = np.zeros(count, np.bool_)
    for share in range(1, count if has_lock else 0):
        slot = _slots() + share * _SLOT_BYTES
        words(slot)[_FUNCTION], words(slot)[FRAME], words(slot)[SHARE] = function, frame, share
        is_offered[share] = _offer(slot)
    own_task = np.zeros(_SLOT_BYTES // 8, np.int64)
    for share in range(count):
        if not is_offered[share] or _swap(_slots() + share * _SLOT_BYTES, _OFFERED, _WAITING):
            own_task[FRAME], own_task[SHARE] = frame, share
            _call(function, np.int64(own_task.ctypes.data))
    own_task[_STATE] = _ABSENT  # This use keeps the array alive until here.
    for share in range(1, count):
        while is_offered[share] and _swap(_slots() + share * _SLOT_BYTES, _WORKING, _WORKING):
            _yield()
    if has_lock:
        _swap(_slots(), 1, 0)


@functools.cache
def _compiled(function: Callable[[int], int]) -> Any:
    """Return numba's C callback of `function`. The cache keeps its machine code alive."""
    return cached_cfunc(function, error_model="numpy")


def share_function(function: Callable[[int], int]) -> int:
    """Compile `function(task)`, which does one share of a call, and return its address for `run_shares`.

    `function` is a plain function at the top level of a module. `task` is an address: `words(task)[FRAME]` is the call
    frame, and `words(task)[SHARE]` the number of the share.
    """
    _SLOTS[0, _FUNCTION] = _compiled(_help).address
    return _compiled(function).address


def _forget_helpers() -> None:
    _SLOTS[:, _STATE] = _ABSENT


def _wait_for_helpers() -> None:
    """Give the helpers up to a second to end, since their code is freed when Python exits."""
    deadline = time.monotonic() + 1
    while _SLOTS[1:, _STATE].any() and time.monotonic() < deadline:
        time.sleep(1e-3)


os.register_at_fork(after_in_child=_forget_helpers)  # A child of this process has none of its threads.
atexit.register(_wait_for_helpers)
