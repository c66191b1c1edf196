"""Vectors of real or complex numbers as single values in kernels, with the operators + − * /.

LLVM's own vectoriser neither keeps a block of sums in registers, nor multiplies complex numbers, nor takes short loops.
It does split a vector that is wider than the machine's, so any width is right anywhere. A real number beside a vector
stands for itself in every lane. In memory too, a vector's real parts come before its imaginary parts, which saves a
shuffle for each load.

Only kernels can call the functions that are marked `@intrinsic`, and they leave out the first argument. The docstrings
say what such a call does with its values. The definitions themselves are given numba's types of those values.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from vmcsr.backend.cpu.compiling import Lowering, intrinsic

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.typing.templates import Signature

REGISTER_BYTES = 64 if binding.get_host_cpu_features().get("avx512f") else 32
FUSE = ("contract",)  # lets a product and a sum become one instruction

Parts: TypeAlias = list[ir.Value]  # LLVM vectors: the real parts, and for complex numbers the imaginary parts
Memory: TypeAlias = types.Array | types.CPointer  # numba's type of what vectors are read from and written to


class Vector(types.Type):
    """The numba type of a SIMD vector, which holds one real or complex number in each of its lanes.

    Attributes:
        dtype: The numba type of the numbers.
        width: The number of lanes.
        real: The numba type of their real parts.
        n_parts: 1 for real numbers, and 2 for complex ones.
    """

    def __init__(self, dtype: types.Type, width: int) -> None:
        self.dtype = dtype
        self.width = width
        self.real = getattr(dtype, "underlying_float", dtype)
        self.n_parts = 1 if dtype == self.real else 2
        super().__init__(name=f"{dtype}x{width}")

    @property
    def part(self) -> ir.VectorType:
        """The LLVM type of one part of the vector: the real parts of all lanes, or their imaginary parts."""
        return ir.VectorType(ir.FloatType() if self.real == types.float32 else ir.DoubleType(), self.width)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """The form of a `Vector` in LLVM, which is an array of its one or two parts."""

    def __init__(self, manager: object, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(vector.part, vector.n_parts))


def broadcast(builder: ir.IRBuilder, number: ir.Value, width: int) -> ir.Value:
    """Emit, with `builder`, an LLVM vector that has the LLVM value `number` in each of its `width` lanes."""
    first = builder.insert_element(ir.VectorType(number.type, width)(ir.Undefined), number, ir.IntType(32)(0))
    return _shuffle(builder, first, [0] * width)


def _shuffle(builder: ir.IRBuilder, part: ir.Value, order: Sequence[int]) -> ir.Value:
    """Emit the LLVM vector that consists of the lanes `order` of `part`."""
    return builder.shuffle_vector(part, part, ir.VectorType(ir.IntType(32), len(order))(list(order)))


def _parts(context: "BaseContext", builder: ir.IRBuilder, vector: Vector, kind: types.Type, value: ir.Value) -> Parts:
    """Emit the parts of `value`, whose type `kind` is either `vector` or that of a real number for every lane."""
    if kind == vector:
        return [builder.extract_value(value, part) for part in range(vector.n_parts)]
    real = context.cast(builder, value, kind, vector.real)
    return [broadcast(builder, real, vector.width), vector.part(None)][: vector.n_parts]


def _join(builder: ir.IRBuilder, parts: Parts) -> ir.Value:
    """Emit the value of a `Vector` that has these `parts`."""
    value = ir.ArrayType(parts[0].type, len(parts))(ir.Undefined)
    for index, part in enumerate(parts):
        value = builder.insert_value(value, part, index)
    return value


def _lanewise(emit: Callable[..., Parts]) -> Callable[..., ir.Value]:
    """Return the code generator of a function from vectors to a vector, which `emit` writes on their parts."""

    def generate(
        context: "BaseContext", builder: ir.IRBuilder, signature: "Signature", values: Sequence[ir.Value]
    ) -> ir.Value:
        pairs = zip(signature.args, values, strict=True)
        return _join(
            builder, emit(builder, *(_parts(context, builder, signature.return_type, *pair) for pair in pairs))
        )

    return generate


def _add(builder: ir.IRBuilder, left: Parts, right: Parts) -> Parts:
    return [builder.fadd(a, b, flags=FUSE) for a, b in zip(left, right, strict=True)]


def _subtract(builder: ir.IRBuilder, left: Parts, right: Parts) -> Parts:
    return [builder.fsub(a, b, flags=FUSE) for a, b in zip(left, right, strict=True)]


def _multiply(builder: ir.IRBuilder, left: Parts, right: Parts) -> Parts:
    products = [builder.fmul(a, b, flags=FUSE) for a in left for b in right]
    if len(products) < 4:
        return products
    return [builder.fsub(products[0], products[3], flags=FUSE), builder.fadd(products[1], products[2], flags=FUSE)]


def _divide(builder: ir.IRBuilder, left: Parts, right: Parts) -> Parts:
    if len(right) > 1:
        return _multiply(builder, left, _reciprocal(builder, right))
    return [builder.fdiv(left[0], right[0], flags=FUSE)]


def _reciprocal(builder: ir.IRBuilder, parts: Parts) -> Parts:
    if len(parts) == 1:
        return _divide(builder, [parts[0].type(1.0)], parts)
    re, im = parts
    square = _add(builder, _multiply(builder, [re], [re]), _multiply(builder, [im], [im]))
    return _multiply(builder, [re, builder.fneg(im)], _reciprocal(builder, square))


def _define(symbol: Callable[..., object], emit: Callable[..., Parts]) -> None:
    """Teach numba the operator `symbol`, for two vectors or a vector and a real number. `emit` writes its code."""

    def result_type(left: types.Type, right: types.Type) -> Vector | None:
        vector, other = (left, right) if isinstance(left, Vector) else (right, left)
        return vector if isinstance(vector, Vector) and (other == vector or isinstance(other, types.Float)) else None

    type_callable(symbol)(lambda _: result_type)
    for kinds in ((Vector, Vector), (Vector, types.Float), (types.Float, Vector)):
        lower_builtin(symbol, *kinds)(_lanewise(emit))


_define(operator.add, _add)
_define(operator.sub, _subtract)
_define(operator.mul, _multiply)
_define(operator.truediv, _divide)


def in_lanes(array: np.ndarray, width: int) -> np.ndarray:
    """Return a copy of the real or complex `array`, with its numbers where `load` reads them.

    In each run of `width` entries, the real parts come first and the imaginary parts after them. The copy has the same
    shape and dtype, but if it is complex, only kernels can make sense of its entries.
    """
    n_parts = 2 if np.iscomplexobj(array) else 1
    parts = np.ascontiguousarray(array).view(array.real.dtype).reshape(-1, width, n_parts)
    return parts.swapaxes(1, 2).flatten().view(array.dtype).reshape(array.shape)


def _addresses(
    context: "BaseContext", builder: ir.IRBuilder, vector: Vector, kind: types.Type, memory: ir.Value, start: ir.Value
) -> list[ir.Value]:
    """Emit a pointer to each part of the `vector` at the entry `start` of `memory`, whose type is `kind`."""
    data = context.make_array(kind)(context, builder, memory).data if isinstance(kind, types.Array) else memory
    first = builder.bitcast(builder.gep(data, [start]), vector.part.as_pointer())
    return [builder.gep(first, [ir.IntType(32)(part)]) for part in range(vector.n_parts)]


def vectors_of(width: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return two intrinsics that make vectors of `width` lanes, in the dtype of a pointer or a C-contiguous array.

    `load(memory, start)` reads the entries from `start` on, and checks no bounds. `full(memory, number)` repeats a real
    number in every lane.
    """

    @intrinsic
    def load(_: object, memory: Memory, start: types.Type) -> Lowering | None:
        vector = Vector(memory.dtype, width)

        def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
            addresses = _addresses(context, builder, vector, memory, *values)
            return _join(builder, [builder.load(address, align=4) for address in addresses])

        return (vector(memory, types.intp), generate) if getattr(memory, "layout", "C") == "C" else None

    @intrinsic
    def full(_: object, memory: Memory, number: types.Type) -> Lowering:
        vector = Vector(memory.dtype, width)

        def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
            return _join(builder, _parts(context, builder, vector, number, values[1]))

        return vector(memory, number), generate

    return load, full


@intrinsic
def store(_: object, memory: Memory, start: types.Type, vector: Vector) -> Lowering | None:
    """Write `vector` to `memory` from the entry `start` on, where `load` would read it. No bounds are checked."""

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        addresses = _addresses(context, builder, vector, memory, *values[:2])
        for part, address in zip(_parts(context, builder, vector, vector, values[2]), addresses, strict=True):
            builder.store(part, address, align=4)
        return context.get_dummy_value()

    fits = getattr(memory, "layout", "C") == "C" and memory.dtype == vector.dtype
    return (types.none(memory, types.intp, vector), generate) if fits else None


def lanes_of(dtype: np.dtype) -> int:
    """Return how many numbers of the real or complex `dtype` fill a register with their real parts."""
    return REGISTER_BYTES // np.finfo(dtype).dtype.itemsize


def _width_for(memory: Memory) -> int:
    """Return `lanes_of` the entries of `memory`, from numba's type of it."""
    real: Any = getattr(memory.dtype, "underlying_float", memory.dtype)
    return REGISTER_BYTES * 8 // real.bitwidth


def _at_register(builder: ir.IRBuilder, vector: Vector, index: ir.Value) -> ir.Value:
    """Emit the entry at which the vector with this `index` starts, in a row of vectors of the type `vector`."""
    return builder.mul(index, index.type(vector.width))


@intrinsic
def get(_: object, memory: types.Array, index: types.Type) -> Lowering | None:
    """Return the vector number `index` of `memory`, without a check of the bounds.

    `memory` is a C-contiguous array that is read as a row of vectors, each with `lanes_of` its dtype.
    """
    vector = Vector(memory.dtype, _width_for(memory))

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        addresses = _addresses(context, builder, vector, memory, values[0], _at_register(builder, vector, values[1]))
        return _join(builder, [builder.load(address, align=4) for address in addresses])

    return (vector(memory, types.intp), generate) if memory.layout == "C" else None


@intrinsic
def put(_: object, memory: types.Array, index: types.Type, value: types.Type) -> Lowering | None:
    """Write `value`, a vector or a real number for every lane, where `get(memory, index)` would read it."""
    vector = Vector(memory.dtype, _width_for(memory))

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        addresses = _addresses(context, builder, vector, memory, values[0], _at_register(builder, vector, values[1]))
        for part, address in zip(_parts(context, builder, vector, value, values[2]), addresses, strict=True):
            builder.store(part, address, align=4)
        return context.get_dummy_value()

    fits = memory.layout == "C" and (value == vector or isinstance(value, types.Float))
    return (types.none(memory, types.intp, value), generate) if fits else None


@intrinsic
def like(_: object, memory: Memory, number: types.Type) -> Lowering:
    """Return a vector such as `get` gives from `memory`, with the real `number` in every lane."""
    vector = Vector(memory.dtype, _width_for(memory))

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        return _join(builder, _parts(context, builder, vector, number, values[1]))

    return vector(memory, number), generate


def _number(
    context: "BaseContext", builder: ir.IRBuilder, dtype: types.Type, parts: Parts, index: ir.Value
) -> ir.Value:
    """Emit the real or complex number of the type `dtype` that lies in the lane `index` of `parts`."""
    return _scalar(context, builder, dtype, [builder.extract_element(part, index) for part in parts])


def _scalar(context: "BaseContext", builder: ir.IRBuilder, dtype: types.Type, scalars: list[ir.Value]) -> ir.Value:
    """Emit the number of the type `dtype` from `scalars`: its real part, and its imaginary part if it has one."""
    if len(scalars) == 1:
        return scalars[0]
    number = context.make_complex(builder, dtype)
    number.real, number.imag = scalars
    return number._getvalue()


@intrinsic
def lane(_: object, vector: Vector, index: types.Type) -> Lowering:
    """Return the number in the lane `index` of `vector`."""

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        return _number(context, builder, vector.dtype, _parts(context, builder, vector, vector, values[0]), values[1])

    return vector.dtype(vector, types.intp), generate


def _address_of_lane(
    context: "BaseContext", builder: ir.IRBuilder, memory: Memory, values: Sequence[ir.Value]
) -> list[ir.Value]:
    """Emit a pointer to each part of one number. `values` begin with the array, the vector's index, and the lane."""
    vector = Vector(memory.dtype, _width_for(memory))
    addresses = _addresses(context, builder, vector, memory, values[0], _at_register(builder, vector, values[1]))
    return [builder.gep(builder.bitcast(at, vector.part.element.as_pointer()), [values[2]]) for at in addresses]


@intrinsic
def get_lane(_: object, memory: Memory, index: types.Type, which: types.Type) -> Lowering:
    """Return the number in the lane `which` of the vector that `get(memory, index)` would give."""

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        parts = [builder.load(address) for address in _address_of_lane(context, builder, memory, values)]
        return _scalar(context, builder, memory.dtype, parts)

    return memory.dtype(memory, types.intp, types.intp), generate


@intrinsic
def put_lane(_: object, memory: Memory, index: types.Type, which: types.Type, number: types.Type) -> Lowering:
    """Write `number` into the lane `which` of the vector that `get(memory, index)` would give."""

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        addresses, number = _address_of_lane(context, builder, memory, values), values[3]
        for part, address in enumerate(addresses):
            builder.store(number if len(addresses) == 1 else builder.extract_value(number, part), address)
        return context.get_dummy_value()

    return types.none(memory, types.intp, types.intp, memory.dtype), generate


@intrinsic
def width_of(_: object, memory: Memory) -> Lowering:
    """Return the number of lanes in the vectors that `get` gives from `memory`, as a constant."""
    return types.intp(memory), lambda context, *_: context.get_constant(types.intp, _width_for(memory))


def _address_of_number(
    context: "BaseContext", builder: ir.IRBuilder, memory: Memory, values: Sequence[ir.Value]
) -> list[ir.Value]:
    """Emit a pointer to each part of one number. `values` begin with the array and the number's place in it."""
    array, index = values[:2]
    if isinstance(memory.dtype, types.Float):
        return _address_of_lane(context, builder, memory, [array, index.type(0), index])
    width = index.type(_width_for(memory))
    return _address_of_lane(context, builder, memory, [array, builder.udiv(index, width), builder.urem(index, width)])


@intrinsic
def get_number(_: object, memory: Memory, index: types.Type) -> Lowering:
    """Return the number with this `index` in `memory`, which is a row of vectors, counted through all their lanes."""

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        parts = [builder.load(address) for address in _address_of_number(context, builder, memory, values)]
        return _scalar(context, builder, memory.dtype, parts)

    return memory.dtype(memory, types.intp), generate


@intrinsic
def put_number(_: object, memory: Memory, index: types.Type, number: types.Type) -> Lowering:
    """Write `number` where `get_number(memory, index)` would read it."""

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        addresses, number = _address_of_number(context, builder, memory, values), values[2]
        for part, address in enumerate(addresses):
            builder.store(number if len(addresses) == 1 else builder.extract_value(number, part), address)
        return context.get_dummy_value()

    return types.none(memory, types.intp, memory.dtype), generate


@intrinsic
def spread(_: object, memory: Memory, number: types.Type) -> Lowering:
    """Return a vector such as `get` gives from `memory`, with the real or complex `number` in every lane."""
    vector = Vector(memory.dtype, _width_for(memory))

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        parts = [values[1]] if vector.n_parts == 1 else [builder.extract_value(values[1], part) for part in (0, 1)]
        return _join(builder, [broadcast(builder, part, vector.width) for part in parts])

    return vector(memory, memory.dtype), generate


def _across_lanes(combine: Callable[..., Parts]) -> Callable[..., Any]:
    """Return an intrinsic that applies `combine` to the two halves of a vector, until one number is left."""

    @intrinsic
    def reduced(_: object, vector: Vector) -> Lowering:
        def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
            parts, width = _parts(context, builder, vector, vector, values[0]), vector.width
            while width := width // 2:
                low, high = ([_shuffle(builder, part, range(at, at + width)) for part in parts] for at in (0, width))
                parts = combine(builder, low, high)
            return _number(context, builder, vector.dtype, parts, ir.IntType(32)(0))

        return vector.dtype(vector), generate

    return reduced


product_of_lanes, sum_of_lanes = _across_lanes(_multiply), _across_lanes(_add)


@intrinsic
def swap_pairs(_: object, vector: Vector) -> Lowering:
    """Return `vector` with its lanes 2k and 2k + 1 swapped, for each k."""
    order = [number ^ 1 for number in range(vector.width)]
    return vector(vector), _lanewise(lambda builder, a: [_shuffle(builder, part, order) for part in a])


@intrinsic
def negate_odd(_: object, vector: Vector) -> Lowering:
    """Return `vector` with its odd lanes negated. If it holds complex numbers as pairs, that is their conjugate."""
    signs = vector.part([(-1.0) ** number for number in range(vector.width)])
    return vector(vector), _lanewise(lambda builder, a: [builder.fmul(part, signs) for part in a])


@intrinsic
def with_lane(_: object, vector: Vector, other: types.Type, index: types.Type) -> Lowering:
    """Return `vector` with its lane `index` taken from the vector `other`."""

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        numbers = ir.VectorType(ir.IntType(32), vector.width)(list(range(vector.width)))
        chosen = builder.icmp_signed("==", numbers, broadcast(builder, values[2], vector.width))
        own, others = (_parts(context, builder, vector, vector, value) for value in values[:2])
        return _join(builder, [builder.select(chosen, b, a) for a, b in zip(own, others, strict=True)])

    return vector(vector, vector, types.int32), generate


@intrinsic
def less_product(_: object, vector: Vector, left: types.Type, right: types.Type) -> Lowering:
    """Return `vector − left · right` for three vectors, in one instruction for each real product."""

    def emit(builder: ir.IRBuilder, total: Parts, a: Parts, b: Parts) -> Parts:
        total = _subtract(builder, total, [_multiply(builder, a[:1], [part])[0] for part in b])
        if len(total) == 1:
            return total
        crossed = [_multiply(builder, a[1:], [part]) for part in b]
        return _add(builder, total[:1], crossed[1]) + _subtract(builder, total[1:], crossed[0])

    return vector(vector, vector, vector), _lanewise(emit)


@intrinsic
def squared(_: object, vector: Vector) -> Lowering:
    """Return |z|² for each lane z of `vector`, as a vector of the same type."""

    def emit(builder: ir.IRBuilder, a: Parts) -> Parts:
        squares = [_multiply(builder, [part], [part]) for part in a]
        return squares[0] if len(a) == 1 else [*_add(builder, *squares), vector.part(None)]

    return vector(vector), _lanewise(emit)


@intrinsic
def where_less(_: object, vector: Vector, limit: types.Type, if_so: types.Type, otherwise: types.Type) -> Lowering:
    """Return `if_so` in the lanes where `vector` is less than `limit`, and `otherwise` in the others.

    Only the real parts are compared, and NaN is not less. All arguments but the first may be real numbers.
    """

    def emit(builder: ir.IRBuilder, a: Parts, b: Parts, yes: Parts, no: Parts) -> Parts:
        is_less = builder.fcmp_ordered("<", a[0], b[0])
        return [builder.select(is_less, *pair) for pair in zip(yes, no, strict=True)]

    return vector(vector, limit, if_so, otherwise), _lanewise(emit)


@intrinsic
def reciprocal(_: object, vector: Vector) -> Lowering:
    """Return 1 / z for each lane z of `vector`. If z is complex, |z|² must not overflow."""
    return vector(vector), _lanewise(_reciprocal)


@intrinsic
def clip(_: object, vector: Vector, low: types.Type, high: types.Type) -> Lowering:
    """Return the real `vector` with each lane limited to the range from `low` to `high`. NaN stays NaN."""

    def emit(builder: ir.IRBuilder, a: Parts, low: Parts, high: Parts) -> Parts:
        raised = builder.select(builder.fcmp_ordered("<", a[0], low[0]), low[0], a[0])
        return [builder.select(builder.fcmp_ordered(">", raised, high[0]), high[0], raised)]

    return vector(vector, low, high), _lanewise(emit)


@intrinsic
def mantissa_to_exponent(_: object, vector: Vector) -> Lowering:
    """Return, for each lane of `vector`, the float64 whose exponent field is the lowest bits of that lane.

    A lane that holds 1.5·2⁵² + 1023 + n thus gives 2ⁿ.
    """

    def emit(builder: ir.IRBuilder, a: Parts) -> Parts:
        integers = ir.VectorType(ir.IntType(64), vector.width)
        return [builder.bitcast(builder.shl(builder.bitcast(a[0], integers), integers(52)), vector.part)]

    return vector(vector), _lanewise(emit)
