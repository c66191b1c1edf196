"""How numba compiles our functions, and how they reach raw memory."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numba
import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils

from vmcsr.backend.cpu.cache import cached_njit

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.typing.templates import Signature

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}

# An intrinsic is a function for kernels that is written in LLVM's instructions. While numba compiles a call, it gives
# the definition the types of the arguments, and gets back the call's signature and a function that emits its code.
Lowering: TypeAlias = tuple["Signature", Callable[..., ir.Value]]

# Callers leave out an intrinsic's first argument, the typing context, which numba's own annotations deny.
intrinsic: Callable[[Callable[..., Lowering | None]], Callable[..., Any]] = extending.intrinsic


class Pointer(Protocol):
    """A C pointer inside a kernel. It is indexed like a flat array, but has no length and checks no bounds."""

    def __getitem__(self, index: int) -> Any: ...

    def __setitem__(self, index: int, value: Any) -> None: ...


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` with numba, for Python to call.

    Its code is cached on disk, runs without the GIL, and has IEEE infinities and NaNs.
    """
    return cached_njit(function, nogil=True, **_OPTIONS)


def piece(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile `function` for kernels to call, with more `options` of `numba.njit`.

    Python cannot call a piece, and crashes if it tries. That spares numba's wrappers, which take as long to compile as
    the rest.
    """
    wrappers: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**wrappers, **_OPTIONS, **options)(function)


def uncounted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` as a `piece` that allocates nothing and counts no references to arrays.

    A view of an array that it returns may only go to another such piece.
    """
    return piece(function, _nrt=False)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` as an `uncounted` piece whose code is copied into each of its callers.

    It must allocate nothing. Left to count references to arrays, such a piece is three times slower.
    """
    return piece(function, forceinline=True, _nrt=False)


@intrinsic
def pointer(_: object, address: types.Type, dtype: types.NumberClass) -> Lowering:
    """Return a `Pointer` to entries of `dtype` at the integer `address`. Neither that nor any index is checked."""
    kind = types.CPointer(dtype.instance_type)

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, arguments: Sequence[ir.Value]) -> ir.Value:
        return builder.inttoptr(arguments[0], context.get_value_type(kind))

    return kind(types.int64, dtype), generate


def emit_prefetch(builder: ir.IRBuilder, place: ir.Value) -> None:
    """Emit, with `builder`, the hint that the memory at the pointer `place` is about to be used."""
    word, address = ir.IntType(32), ir.IntType(8).as_pointer()
    signature = ir.FunctionType(ir.VoidType(), [address, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(place, address), word(0), word(3), word(1)])


@intrinsic
def prefetch(_: object, memory: types.CPointer, index: types.Type) -> Lowering:
    """Ask the processor to bring the entry `index` of the pointer `memory` into its cache. Any index is harmless."""

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        emit_prefetch(builder, builder.gep(values[0], [values[1]]))
        return context.get_dummy_value()

    return types.void(memory, types.int64), generate


@piece
def words(address: int) -> Pointer:
    """Return a pointer to the 64-bit integers at `address`."""
    return pointer(address, np.int64)


@piece
def floats(array: np.ndarray) -> Pointer:
    """Return a pointer to the entries of the C-contiguous float32 `array`. It does not keep the array alive."""
    return pointer(np.int64(array.ctypes.data), np.float32)


def shared(name: str, array: np.ndarray) -> Callable[[], int]:
    """Return a function with which kernels get the address of `array`, which the caller must keep alive.

    The code of kernels is kept on disk, so it cannot hold an address. It finds the array by the symbol `name` instead.
    """
    binding.add_symbol(name, array.ctypes.data)

    @intrinsic
    def address(_: object) -> Lowering:
        def generate(_: object, builder: ir.IRBuilder, *__: object) -> ir.Value:
            word = ir.IntType(64)
            symbol = cgutils.get_or_insert_function(builder.module, ir.FunctionType(word, []), name)
            return builder.ptrtoint(symbol, word)

        return types.int64(), generate

    return address
