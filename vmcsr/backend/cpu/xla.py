"""Numba functions as XLA custom calls: a CPU kernel inside ``jax.jit``, with no Python and no copies.

A kernel is a function ``handler(frame) -> 0`` that starts with ``if not is_call(frame): return 0`` and finds its
arrays with `operand` and `result`. `call` runs it. The frame is the ``XLA_FFI_CallFrame`` of XLA's C interface
(``xla/ffi/api/c_api.h``), read here as 64-bit words. Each of its structures begins with its own size. If these or
the interface's version are not what we know, the handler touches nothing, and its trial fails.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from vmcsr.backend.cpu.cache import cached_cfunc
from vmcsr.backend.cpu.compiling import Pointer, piece, pointer, shared, words

_API_MAJOR, _API_MINOR = 0, 3
# Where the members of each structure lie. A list is the operands or the results, and lies within the frame.
_FRAME_EXTENSION, _FRAME_API, _FRAME_OPERANDS, _FRAME_RESULTS, _FRAME_WORDS = 1, 2, 5, 10, 15
_LIST_LENGTH, _LIST_BUFFERS, _LIST_WORDS = 2, 4, 5
_BUFFER_DTYPE, _BUFFER_DATA, _BUFFER_SHAPE, _BUFFER_WORDS = 2, 3, 5, 6
_FLOAT64 = 12
_API_VERSION = 4
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_QUERY = 1, 3, 1
_METADATA_VERSION, _METADATA_TRAITS = 3, 4

_REFUSED = np.zeros(1, np.int64)
_refused = shared("vmcsr_refused_frame", _REFUSED)
_REGISTERING = threading.Lock()
_COMPILED: dict[str, Any] = {}  # numba's C callbacks by name, which keep the machine code alive


@piece
def is_call(frame: int) -> bool:
    """Say whether the call frame at the address `frame` asks the handler to do its work.

    It does not if XLA only asks which version of its interface we speak, which is answered here. Nor does it if the
    frame is not as we know it, which `has_refused` then reports.
    """
    extension = words(frame)[_FRAME_EXTENSION]
    if extension and pointer(extension, np.int32)[2 * _EXTENSION_TYPE] == _METADATA_QUERY:
        metadata = pointer(words(extension)[_EXTENSION_METADATA], np.int32)
        metadata[2 * _METADATA_VERSION], metadata[2 * _METADATA_VERSION + 1] = _API_MAJOR, _API_MINOR
        metadata[2 * _METADATA_TRAITS] = 0
        return False
    is_known = _is_known(frame)
    words(_refused())[0] |= not is_known
    return is_known


@piece
def _is_known(frame: int) -> bool:
    """Say whether the version of the interface, and the sizes of the structures in `frame`, are those that we know."""
    members = words(frame)
    if members[0] < 8 * _FRAME_WORDS or pointer(members[_FRAME_API], np.int32)[2 * _API_VERSION] != _API_MAJOR:
        return False
    for start in (_FRAME_OPERANDS, _FRAME_RESULTS):
        if members[start] != 8 * _LIST_WORDS:
            return False
        for index in range(members[start + _LIST_LENGTH]):
            if words(words(members[start + _LIST_BUFFERS])[index])[0] < 8 * _BUFFER_WORDS:
                return False
    return True


def has_refused() -> bool:
    """Say whether any handler in this process has met a call frame that it does not know."""
    return bool(_REFUSED[0])


@piece
def count_results(frame: int) -> int:
    """Return the number of results of the call whose frame is at the address `frame`."""
    return words(frame)[_FRAME_RESULTS + _LIST_LENGTH]


@piece
def operand(frame: int, index: int) -> int:
    """Return the buffer of argument number `index` in the call `frame`: the address of XLA's record of that array."""
    return words(words(frame)[_FRAME_OPERANDS + _LIST_BUFFERS])[index]


@piece
def result(frame: int, index: int) -> int:
    """Return the buffer of result number `index` in the call `frame`: the address of XLA's record of that array."""
    return words(words(frame)[_FRAME_RESULTS + _LIST_BUFFERS])[index]


@piece
def address(buffer: int) -> int:
    """Return the address of the first entry of `buffer`."""
    return words(buffer)[_BUFFER_DATA]


@piece
def has_doubles(buffer: int) -> bool:
    """Say whether the entries of `buffer` are float64."""
    return pointer(buffer, np.int32)[2 * _BUFFER_DTYPE] == _FLOAT64


@piece
def data(buffer: int, dtype: type[np.generic]) -> Pointer:
    """Return a pointer to the entries of `buffer`, in C order. Neither their `dtype` nor the bounds are checked."""
    return pointer(address(buffer), dtype)


@piece
def size(buffer: int, axis: int) -> int:
    """Return the length of `buffer` along `axis`."""
    return words(words(buffer)[_BUFFER_SHAPE])[axis]


def call(
    handler: Callable[[int], int], results: Sequence[jax.ShapeDtypeStruct], *operands: ArrayLike, **options: Any
) -> Sequence[jax.Array]:
    """Run a handler as an operation of JAX, and return the arrays that it has written.

    Args:
        handler: A plain function at the top level of a module, as this module's docstring describes it. It is compiled
            and registered with XLA at its first use.
        results: The shape and the dtype of each array that the handler writes, including its work space.
        *operands: The arrays that it reads.
        **options: Options of `jax.ffi.ffi_call`.
    """
    name = f"{handler.__module__}.{handler.__name__}".replace(".", "_")
    with _REGISTERING:  # threads may trace at once, and XLA refuses a second handler of one name
        if name not in _COMPILED:
            _COMPILED[name] = cached_cfunc(handler, error_model="numpy")
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(_COMPILED[name].ctypes), platform="cpu")
    return jax.ffi.ffi_call(name, results, **options)(*operands)
