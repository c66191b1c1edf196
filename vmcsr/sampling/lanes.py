"""Eight real or complex numbers as one SIMD value, for numba kernels.

LLVM does not vectorise a product of complex numbers by itself. With these values one kernel source serves
float64 and complex128, on whatever vector width the processor has. They support ``+`` and ``*``.
In memory too, eight real parts come before their imaginary parts, which saves a shuffle for each load.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import models, overload, register_model

from vmcsr.qgt.native import intrinsic

WIDTH = 8

_PART = ir.VectorType(ir.DoubleType(), WIDTH)
_FUSE = ("contract",)


class Lanes(types.Type):
    """Held as one vector, or as a vector of real parts and a vector of imaginary parts."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.parts = {types.float64: 1, types.complex128: 2}[dtype]
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(_PART, lanes.parts))


def _split(builder: Any, value: Any) -> list[Any]:
    return [builder.extract_value(value, part) for part in range(value.type.count)]


def _join(builder: Any, parts: list[Any]) -> Any:
    value = ir.Constant(ir.ArrayType(_PART, len(parts)), ir.Undefined)
    for index, part in enumerate(parts):
        value = builder.insert_value(value, part, index)
    return value


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order))


def _times(builder: Any, left: list[Any], right: list[Any]) -> list[Any]:
    products = [builder.fmul(a, b, flags=_FUSE) for a in left for b in right]
    if len(products) < 4:
        return products
    rr, ri, ir_, ii = products
    return [builder.fsub(rr, ii, flags=_FUSE), builder.fadd(ri, ir_, flags=_FUSE)]


def _addresses(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> list[Any]:
    data = context.make_array(array_type)(context, builder, array).data
    first = builder.bitcast(builder.gep(data, [start]), _PART.as_pointer())
    return [builder.gep(first, [ir.IntType(32)(part)]) for part in range(Lanes(array_type.dtype).parts)]


def _scalar(context: Any, builder: Any, dtype: Any, parts: list[Any], lane: Any) -> Any:
    scalars = [builder.extract_element(part, lane) for part in parts]
    if len(scalars) == 1:
        return scalars[0]
    number = context.make_complex(builder, dtype)
    number.real, number.imag = scalars
    return number._getvalue()


def in_lanes(array: np.ndarray) -> np.ndarray:
    """A copy with its numbers where `load` reads them. The last axis must be a multiple of WIDTH."""
    parts = np.ascontiguousarray(array).view(np.float64).reshape(-1, WIDTH, array.itemsize // 8)
    return parts.swapaxes(1, 2).flatten().view(array.dtype).reshape(array.shape)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Entries ``start`` to ``start + WIDTH`` of a C-contiguous array, unchecked. WIDTH must divide ``start``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _join(builder, [builder.load(at, align=8) for at in _addresses(context, builder, array, *arguments)])

    return (Lanes(array.dtype)(array, types.intp), emit) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, start: Any, value: Any) -> Any:
    """Write ``value`` where `load` would read it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, array, *arguments[:2])
        for part, at in zip(_split(builder, arguments[2]), addresses, strict=True):
            builder.store(part, at, align=8)
        return context.get_dummy_value()

    fits = array.layout == "C" and array.dtype == value.dtype
    return (types.none(array, types.intp, value), emit) if fits else None


@intrinsic
def lane(_: Any, value: Any, index: Any) -> Any:
    """One of the numbers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _scalar(context, builder, value.dtype, _split(builder, arguments[0]), arguments[1])

    return value.dtype(value, types.intp), emit


@intrinsic
def ones_like(_: Any, array: Any) -> Any:
    """Ones of an array's dtype."""
    lanes = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _join(builder, [ir.Constant(_PART, [x] * WIDTH) for x in (1.0, 0.0)[: lanes.parts]])

    return lanes(array), emit


@intrinsic
def reciprocal(_: Any, value: Any) -> Any:
    """1 / value. For complex lanes, |value|² must not overflow."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = _split(builder, arguments[0])
        one = ir.Constant(_PART, [1.0] * WIDTH)
        if len(parts) == 1:
            return _join(builder, [builder.fdiv(one, parts[0])])
        re, im = parts
        scale = builder.fdiv(one, builder.fadd(builder.fmul(re, re), builder.fmul(im, im)))
        return _join(builder, _times(builder, [re, builder.fneg(im)], [scale]))

    return value(value), emit


@intrinsic
def product(_: Any, value: Any) -> Any:
    """The product of the lanes, a scalar."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts, width = _split(builder, arguments[0]), WIDTH
        while width > 1:
            low = [_shuffle(builder, part, part, range(width // 2)) for part in parts]
            high = [_shuffle(builder, part, part, range(width // 2, width)) for part in parts]
            parts, width = _times(builder, low, high), width // 2
        return _scalar(context, builder, value.dtype, parts, ir.IntType(32)(0))

    return value.dtype(value), emit


@intrinsic
def _add(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(*(_split(builder, argument) for argument in arguments), strict=True)
        return _join(builder, [builder.fadd(a, b, flags=_FUSE) for a, b in pairs])

    return left(left, right), emit


@intrinsic
def _multiply(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _join(builder, _times(builder, *(_split(builder, argument) for argument in arguments)))

    return left(left, right), emit


def _define(symbol: Any, implementation: Any) -> None:
    @overload(symbol)
    def resolve(left, right):  # type: ignore[no-untyped-def]  # numba wants the lambda's own signature
        if isinstance(left, Lanes) and left == right:
            return lambda left, right: implementation(left, right)  # noqa: PLW0108


_define(operator.add, _add)
_define(operator.mul, _multiply)
