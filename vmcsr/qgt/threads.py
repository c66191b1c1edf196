"""Helper threads for a kernel that XLA calls hundreds of times in a row.

XLA gives a custom call one thread, and waking another can take as long as the kernel. So a helper that has
done its share waits for the next for a moment, yielding its core, and only then ends. Between solves there is
none. Each helper has a slot of (state, frame, number) in `_SLOTS`; slot 0 is the lock on all of them.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from vmcsr.qgt.native import intrinsic, words

MOST_THREADS = 16
# The kernel must be published under this name by `native.register_worker`, and be a call of `serve`.
WORKER = "vmcsr_helper"

_ABSENT, _WAITING, _WORKING = 0, 1, 2
_PATIENCE = 2000  # yields of the core: under a millisecond
_SLOT_BYTES = 128  # no two slots share a cache line
_SLOTS = np.zeros(MOST_THREADS * _SLOT_BYTES // 8, np.int64)
# Compiled code is cached on disk, so it finds addresses by name.
binding.add_symbol("vmcsr_slots", _SLOTS.ctypes.data)

_WORD = types.int64
_create: Any = types.ExternalFunction("pthread_create", types.int32(_WORD, _WORD, _WORD, _WORD))
_detach: Any = types.ExternalFunction("pthread_detach", types.int32(_WORD))
_yield: Any = types.ExternalFunction("sched_yield", types.int32())


def _address_of(name: str) -> Callable[[], int]:
    @intrinsic
    def address(_: Any) -> Any:
        def generate(_: Any, builder: Any, *__: Any) -> Any:
            word = ir.IntType(64)
            return builder.ptrtoint(
                cgutils.get_or_insert_function(builder.module, ir.FunctionType(word, [word]), name), word
            )

        return _WORD(), generate

    return address


_slots, _worker = _address_of("vmcsr_slots"), _address_of(WORKER)


@intrinsic
def _swap(_: Any, slot: Any, old: Any, new: Any) -> Any:
    """Atomically: if the slot's state is `old`, make it `new`. Returns the state that it had."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], ir.IntType(64).as_pointer())
        return builder.extract_value(builder.cmpxchg(pointer, values[1], values[2], "seq_cst", "seq_cst"), 0)

    return _WORD(_WORD, _WORD, _WORD), generate


@numba.njit(inline="always")
def serve(share: Callable[[int, int], None], slot: int) -> None:
    """The life of a helper."""
    while True:
        share(words(slot)[1], words(slot)[2])
        _swap(slot, _WORKING, _WAITING)
        for _ in range(_PATIENCE):
            if _swap(slot, _WAITING, _WAITING) == _WORKING:
                break
            _yield()
        if _swap(slot, _WAITING, _ABSENT) == _WAITING:
            return


@numba.njit(inline="always")
def run_shares(share: Callable[[int, int], None], frame: int, count: int) -> None:
    """share(frame, k) for each k below `count`. What no helper can take, the caller does itself."""
    helped = count if _swap(_slots(), 0, 1) == 0 else 0
    for number in range(1, count):
        if not (helped and _hand_over(_slots() + number * _SLOT_BYTES, frame, number)):
            share(frame, number)
    share(frame, 0)
    for number in range(1, helped):
        while _swap(_slots() + number * _SLOT_BYTES, _WORKING, _WORKING) == _WORKING:
            _yield()
    if helped:
        _swap(_slots(), 1, 0)


@numba.njit
def _hand_over(slot: int, frame: int, number: int) -> bool:
    words(slot)[1], words(slot)[2] = frame, number
    if _swap(slot, _WAITING, _WORKING) == _WAITING:
        return True
    _swap(slot, _ABSENT, _WORKING)
    if _create(slot + 24, 0, _worker(), slot):
        _swap(slot, _WORKING, _ABSENT)
        return False
    _detach(words(slot)[3])
    return True
