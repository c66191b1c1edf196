"""Numba functions as XLA custom calls: a CPU kernel inside ``jax.jit``, with no Python and no copies.

A kernel is a function ``handler(frame) -> 0`` that starts with ``if answer_query(frame): return 0`` and finds
its arrays with `operand` and `result`. After `register`, ``jax.ffi.ffi_call`` runs it. The frame is the
``XLA_FFI_CallFrame`` of XLA's stable C interface (``xla/ffi/api/c_api.h``), read here as 64-bit words.
"""

import threading
from collections.abc import Callable
from typing import Any

import jax
import numba
import numpy as np
from llvmlite import binding
from numba import extending, types

from vmcsr.qgt.kernel_cache import cached_cfunc

_API_MAJOR, _API_MINOR = 0, 3
_FRAME_EXTENSION, _FRAME_OPERANDS, _FRAME_RESULTS = 1, 9, 14
_EXTENSION_TYPE, _EXTENSION_METADATA = 1, 3
_METADATA_QUERY = 1
_METADATA_VERSION, _METADATA_TRAITS = 3, 4
_BUFFER_DATA, _BUFFER_SHAPE = 3, 5

_REGISTERING = threading.Lock()
_COMPILED: dict[str, Any] = {}  # keeps the machine code alive

# Callers leave out an intrinsic's first argument, the typing context, which numba's own annotations deny.
intrinsic: Callable[[Any], Any] = extending.intrinsic


@intrinsic
def _pointer(_: Any, address: Any, dtype: Any) -> Any:
    pointer = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(types.int64, dtype), generate


@numba.njit
def words(address: int) -> Any:
    """A pointer to 64-bit integers."""
    return _pointer(address, np.int64)


@numba.njit
def floats(array: np.ndarray) -> Any:
    """A pointer to a C-contiguous float32 array, which it does not keep alive."""
    return _pointer(np.int64(array.ctypes.data), np.float32)


@numba.njit
def _word(address: int, index: int) -> int:
    return _pointer(address, np.int64)[index]


@numba.njit
def answer_query(frame: int) -> bool:
    """If XLA only asks which version of its interface the handler speaks, tell it, and return True."""
    extension = _word(frame, _FRAME_EXTENSION)
    if extension == 0 or _pointer(extension, np.int32)[2 * _EXTENSION_TYPE] != _METADATA_QUERY:
        return False
    metadata = _pointer(_word(extension, _EXTENSION_METADATA), np.int32)
    metadata[2 * _METADATA_VERSION] = _API_MAJOR
    metadata[2 * _METADATA_VERSION + 1] = _API_MINOR
    metadata[2 * _METADATA_TRAITS] = 0
    return True


@numba.njit
def operand(frame: int, index: int) -> int:
    """The buffer of one of the call's arguments."""
    return _word(_word(frame, _FRAME_OPERANDS), index)


@numba.njit
def result(frame: int, index: int) -> int:
    """The buffer of one of the call's results."""
    return _word(_word(frame, _FRAME_RESULTS), index)


@numba.njit
def data(buffer: int, dtype: Any) -> Any:
    """A pointer to a buffer's entries, which lie in C order. Neither dtype nor bounds are checked."""
    return _pointer(_word(buffer, _BUFFER_DATA), dtype)


@numba.njit
def size(buffer: int, axis: int) -> int:
    """The length of one axis of a buffer."""
    return _word(_word(buffer, _BUFFER_SHAPE), axis)


def register(name: str, handler: Callable[[int], int]) -> None:
    """Compile `handler` and make it the CPU target `name`, unless that is done."""
    _once(
        name,
        handler,
        lambda code: jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(code.ctypes), platform="cpu"),
    )


def register_worker(name: str, worker: Callable[[int], int]) -> None:
    """Compile `worker` and make it the symbol `name`. Call it before registering a handler that uses that."""
    _once(name, worker, lambda code: binding.add_symbol(name, code.address))


def _once(name: str, function: Callable[[int], int], publish: Callable[[Any], None]) -> None:
    with _REGISTERING:  # threads may trace at once, and XLA refuses a second handler of one name
        if name in _COMPILED:
            return
        compiled = cached_cfunc(function, error_model="numpy")
        publish(compiled)
        _COMPILED[name] = compiled
