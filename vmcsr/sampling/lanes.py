"""Eight real or complex numbers as one SIMD value, for numba kernels.

LLVM does not vectorise a product of complex numbers by itself. With these values one kernel source serves
float64 and complex128, on whatever vector width the processor has. They support ``+`` and ``*``.
"""

import operator
from typing import Any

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


def _address(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    memory = ir.VectorType(ir.DoubleType(), WIDTH * Lanes(array_type.dtype).parts)
    return builder.bitcast(builder.gep(data, [start]), memory.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """``array.flat[start : start + WIDTH]`` of a C-contiguous array, unchecked."""
    lanes = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        raw = builder.load(_address(context, builder, array, *arguments), align=8)
        n = lanes.parts
        return _join(builder, [_shuffle(builder, raw, raw, range(part, n * WIDTH, n)) for part in range(n)])

    return (lanes(array, types.intp), emit) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, start: Any, value: Any) -> Any:
    """Write ``value`` where `load` would read it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = _split(builder, arguments[2])
        order = [lane + part * WIDTH for lane in range(WIDTH) for part in range(len(parts))]
        raw = _shuffle(builder, parts[0], parts[-1], order)
        builder.store(raw, _address(context, builder, array, *arguments[:2]), align=8)
        return context.get_dummy_value()

    fits = array.layout == "C" and array.dtype == value.dtype
    return (types.none(array, types.intp, value), emit) if fits else None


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
        scalars = [builder.extract_element(part, ir.IntType(32)(0)) for part in parts]
        if len(scalars) == 1:
            return scalars[0]
        number = context.make_complex(builder, value.dtype)
        number.real, number.imag = scalars
        return number._getvalue()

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
