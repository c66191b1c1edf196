"""Vectors of float64 for numba kernels, each one register wide.

LLVM's own vectoriser neither keeps a block of a matrix product in registers nor vectorises exp.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from vmcsr.qgt.native import intrinsic

# LLVM splits a vector that is wider than the machine's, so either width is right anywhere.
LANES = 8 if binding.get_host_cpu_features().get("avx512f") else 4

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float64x{LANES}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, _DOUBLES)


_VECTOR = _Vector()


def _as_vector(builder: Any, value: Any) -> Any:
    if value.type == _DOUBLES:
        return value
    first = builder.insert_element(_DOUBLES(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """The code generator of an operation on vectors, where a float stands for itself in every lane."""
    return lambda _, builder, __, values: emit(builder, *(_as_vector(builder, value) for value in values))


def _address(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), _DOUBLES.as_pointer())


@intrinsic
def load(_: Any, pointer: Any, index: Any) -> Any:
    """pointer[index : index + LANES]"""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.load(_address(builder, *values), align=8)

    return _VECTOR(pointer, types.int64), generate


@intrinsic
def store(_: Any, pointer: Any, index: Any, vector: Any) -> Any:
    """pointer[index : index + LANES] = vector"""

    def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
        builder.store(_as_vector(builder, values[2]), _address(builder, *values[:2]), align=8)
        return context.get_dummy_value()

    return types.void(pointer, types.int64, vector), generate


@intrinsic
def add(_: Any, a: Any, b: Any) -> Any:
    return _VECTOR(a, b), _lanewise(ir.IRBuilder.fadd)


@intrinsic
def subtract(_: Any, a: Any, b: Any) -> Any:
    return _VECTOR(a, b), _lanewise(ir.IRBuilder.fsub)


@intrinsic
def multiply(_: Any, a: Any, b: Any) -> Any:
    return _VECTOR(a, b), _lanewise(ir.IRBuilder.fmul)


@intrinsic
def divide(_: Any, a: Any, b: Any) -> Any:
    return _VECTOR(a, b), _lanewise(ir.IRBuilder.fdiv)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, in one instruction where the machine has one."""

    def emit(builder: Any, *vectors: Any) -> Any:
        signature = ir.FunctionType(_DOUBLES, [_DOUBLES] * 3)
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{LANES}f64")
        return builder.call(function, vectors)

    return _VECTOR(a, b, c), _lanewise(emit)


@intrinsic
def clip(_: Any, a: Any, low: Any, high: Any) -> Any:
    """a within [low, high]; NaN stays NaN."""

    def emit(builder: Any, a: Any, low: Any, high: Any) -> Any:
        a = builder.select(builder.fcmp_ordered("<", a, low), low, a)
        return builder.select(builder.fcmp_ordered(">", a, high), high, a)

    return _VECTOR(a, low, high), _lanewise(emit)


@intrinsic
def mantissa_to_exponent(_: Any, a: Any) -> Any:
    """The float whose exponent field is the lowest bits of a: 2ⁿ for a = 1.5·2⁵² + 1023 + n."""

    def emit(builder: Any, a: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(a, _INTEGERS), _INTEGERS([52] * LANES)), _DOUBLES)

    return _VECTOR(a), _lanewise(emit)
