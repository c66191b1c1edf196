"""The rules that translate the operations of JAX into a lane program.

A rule takes the inputs of its operation, as arrays in lanes, and its parameters, and returns the result in lanes.
`known.py` declares which parameters each rule knows, and a rule is never called with any other.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from vmcsr.backend.lanes import complexes, fourier, functions, indexing, linear, sorting
from vmcsr.backend.lanes.complexes import Array, Complex, as_complex, concatenated, integer_power, parts, where
from vmcsr.backend.lanes.graph import Unsupported
from vmcsr.backend.lanes.real import ANY, Real, apply, bounds_of, computed
from vmcsr.backend.lanes.sums import NEUTRAL, reduce

if TYPE_CHECKING:
    from jax.lax import RoundingMethod

# A rule returns an array, or a list of arrays if its operation has several results.
Rule = Callable[..., Any]


def _plain(function: Rule) -> Rule:
    """Return the rule that calls `function` with the inputs alone, and reads no parameter."""
    return lambda *inputs, **_: function(*inputs)


def _of_either(name: str, pick: Callable[[Any], Array] = lambda result: result) -> Rule:
    """Return the rule that calls the function of this `name` in `functions`, or in `complexes` if an input is complex.

    `pick` selects the wanted result of a function that has two.
    """

    def rule(*inputs: Array, **_: object) -> Array:
        if any(isinstance(x, Complex) for x in inputs):
            return pick(getattr(complexes, name)(*map(as_complex, inputs)))
        return pick(getattr(functions, name)(*inputs))

    return rule


def _broadcast(x: Array, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: object) -> Array:
    new = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    order = np.argsort(broadcast_dimensions).tolist()
    return x.moved(lambda ids: np.broadcast_to(np.expand_dims(ids.transpose(order), new), shape))


def _slice(
    x: Array, start_indices: Sequence[int], limit_indices: Sequence[int], strides: Sequence[int] | None
) -> Array:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * len(x.shape)))]


# These operations only rearrange ids. They cost nothing, so they are done here for weights too.
MOVES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "reshape": lambda x, new_sizes, dimensions, **_: x.moved(
        lambda ids: (ids if dimensions is None else ids.transpose(dimensions)).reshape(new_sizes)
    ),
    "squeeze": lambda x, dimensions: x.moved(lambda ids: ids.squeeze(tuple(dimensions))),
    "transpose": lambda x, permutation: x.moved(lambda ids: ids.transpose(permutation)),
    "rev": lambda x, dimensions: x.moved(lambda ids: np.flip(ids, dimensions)),
    "slice": _slice,
    "concatenate": lambda *xs, dimension: concatenated(dimension, *xs),
    **dict.fromkeys(
        ("copy", "stop_gradient", "sharding_constraint", "reshard", "layout_constraint", "mesh_cast", "pvary", "name"),
        _plain(lambda x: x),
    ),
}
# JAX itself is asked what these do to an array of ids.
RARE_MOVES = {"pad", "split", "stack", "unstack", "tile"}


def _select(which: Real, *cases: Array) -> Array:
    """Return, for each entry, the one of the `cases` whose number `which` holds."""
    if len(cases) == 2:
        return where(which, cases[1], cases[0])
    chosen = cases[0]
    for k in range(1, len(cases)):
        chosen = where(which.equals(k), cases[k], chosen)
    return chosen


def _multiply(x: Array, y: Array, **_: object) -> Array:
    if isinstance(x, Real) and isinstance(y, Real) and {x.bounds, y.bounds} == {(0, 0), ANY}:
        return computed("mul", x, y)  # 0 · ∞ is NaN
    return x * y


def _extreme(op: str, x: Real, y: Real) -> Real:
    """Return the larger or the smaller float, for the `op` "max" or "min". XLA counts +0 as larger than −0."""
    if x.value is not None:  # A constant goes second.
        x, y = y, x
    if y.value:  # a constant that is not 0
        return apply(op, x, y)
    if op == "max" and y.value == 0 and y.unfolded is None and math.copysign(1, y.value) > 0:  # relu
        result = where(x <= 0, y, x)
    else:
        on_a_tie = where(apply("signbit", x), y, x) if op == "max" else where(apply("signbit", x), x, y)
        result = where(x.equals(y), on_a_tie, apply(op, x, y))
    return result.within(*bounds_of(op, x.bounds, y.bounds))


def _convert(x: Array, new_dtype: np.dtype, **_: object) -> Array:
    """Return the values that `x` would have as `new_dtype`. They are still held in the graph's one real type."""
    if new_dtype.kind == "b":
        return ~x.equals(0.0)
    if new_dtype.kind in "iu":
        return apply("trunc", parts(x)[0])
    z = as_complex(x)
    kept = [z.re, z.im] if new_dtype.kind == "c" else [z.re]
    if np.finfo(new_dtype).bits < np.finfo(x.graph.dtype).bits:
        kept = [apply("to_single", part) for part in kept]
    return Complex(*kept) if new_dtype.kind == "c" else kept[0]


def _convert_whole(x: Real, new_dtype: np.dtype, **_: object) -> Array:
    """Convert the whole numbers `x` to `new_dtype`.

    Whole numbers are held as floats, so 0 · −1 has left a −0 where JAX has 0. Adding +0 removes it.
    """
    is_as_given = x.ids.max(initial=-1) < x.graph.nodes[0].size  # weights, or the configuration itself
    if new_dtype.kind in "fc" and x.value == 0:
        x = x.full(0.0, x.shape)
    elif new_dtype.kind in "fc" and not is_as_given:
        x = x + 0.0
    return _convert(x, new_dtype)


def _within_divisor(rest: Real, x: Real, y: Real) -> Real:
    """Return `rest`, the remainder of x / y, with the bounds that it has if x is finite and y is never 0."""
    if not math.isfinite(bounds_of("div", x.bounds, y.bounds)[1]):
        return rest
    largest = max(map(abs, y.bounds))
    return rest.within(-largest if x.bounds[0] < 0 else 0.0, largest)


def _round(x: Real, rounding_method: "RoundingMethod") -> Real:
    nearest_even = apply("rint", x)
    if rounding_method.name == "TO_NEAREST_EVEN":
        return nearest_even
    whole = apply("trunc", x)
    return where(abs(x - whole).equals(0.5), whole + functions.sign(x), nearest_even)


@dataclass
class _Bits:
    """A float taken as a whole number. `jnp.signbit` shifts all but the first bit out, and nothing else is known."""

    of: Real
    width: int


def _bitcast(x: Real, new_dtype: np.dtype, **_: object) -> _Bits:
    return _Bits(x, 8 * new_dtype.itemsize)


def _shift_right(bits: _Bits | Real, count: Real, sign: int) -> Real:
    """Return a float's sign bit, times `sign`. Any other shift of bits is refused."""
    if not isinstance(bits, _Bits) or count.value != bits.width - 1:
        raise Unsupported("a shift of bits")
    return sign * apply("signbit", bits.of)


def _reduction(op: str) -> Rule:
    """Return the rule that reduces the axes that its operation names by `op`, a key of `NEUTRAL`."""

    def rule(x: Array, axes: Sequence[int], **_: object) -> Array:
        others = [[axis] for axis in range(len(x.shape)) if axis not in axes]
        return reduce(op, linear.merged(x, *others, axes))

    return rule


def _sort(*arrays: Array, dimension: int, num_keys: int, is_stable: bool, **_: object) -> list[Array]:
    """Sort the `arrays` by the first `num_keys` of them: one stable sort for each key, from the last to the first."""
    if not is_stable and len(arrays) > num_keys:
        raise Unsupported("a sort that leaves the order of equal keys open")
    results = list(arrays)
    for key in reversed(range(num_keys)):
        results = sorting.sort(results[key], results, dimension)
    return results


def _top_k(x: Real, k: int, axis: int = -1, *, is_float: bool, **_: object) -> list[Real]:
    return sorting.top_k(x, k, axis, is_float=is_float)


# What JAX calls the reduction by each operation.
_NAMES = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}

# The rule of each operation, by the name of JAX's primitive.
RULES: dict[str, Rule] = {
    **MOVES,
    **{name: _plain(getattr(operator, name)) for name in ("add", "sub", "neg", "abs", "lt", "le", "gt", "ge")},
    **{name: functools.partial(_extreme, name) for name in ("max", "min")},
    "floor": functools.partial(apply, "floor"),
    **{name: _of_either(name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "logistic", "sign")},
    **{name: _plain(getattr(functions, name)) for name in ("erf", "erfc", "atan2", "asinh")},
    "add_any": operator.add,
    "mul": _multiply,
    "div": _plain(operator.truediv),
    "rem": lambda x, y: _within_divisor(apply("rem", x, y), x, y),
    "pow": _of_either("power"),
    "integer_pow": lambda x, y: integer_power(x, y),  # noqa: PLW0108 (JAX names the power y)
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 + x) * (1 - x),  # in the derivative of tanh, since JAX 0.12
    "rsqrt": _of_either("rsqrt"),
    "exp2": lambda x, **_: _of_either("exp")(x * math.log(2)),
    "sin": _of_either("sin_and_cos", operator.itemgetter(0)),
    "cos": _of_either("sin_and_cos", operator.itemgetter(1)),
    "tan": _of_either("tan"),
    "sinh": _of_either("sinh_and_cosh", operator.itemgetter(0)),
    "cosh": _of_either("sinh_and_cosh", operator.itemgetter(1)),
    "atan": lambda x: functions.atan2(x, x.full(1.0)),
    "asin": lambda x: functions.atan2(x, functions.sqrt((1 - x) * (1 + x))),
    "acos": lambda x: functions.atan2(functions.sqrt((1 - x) * (1 + x)), x),
    "atanh": lambda x: 0.5 * (functions.log1p(x) - functions.log1p(-x)),
    "ceil": lambda x: -apply("floor", -x),
    "round": _round,
    "clamp": lambda low, x, high: functions.clip(x, low, high),
    "is_finite": lambda x: abs(x) < math.inf,
    "eq": lambda x, y: as_complex(x).equals(y) if isinstance(y, Complex) else x.equals(y),
    "ne": lambda x, y: ~RULES["eq"](x, y),
    "select_n": _select,
    "convert_element_type": _convert,
    "complex": Complex,
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "conj": lambda z, **_: Complex(as_complex(z).re, -as_complex(z).im),
    "bitcast_convert_type": _bitcast,
    "shift_right_arithmetic": functools.partial(_shift_right, sign=-1),
    "shift_right_logical": functools.partial(_shift_right, sign=1),
    **{f"reduce_{name}": _reduction(op) for op, name in _NAMES.items()},
    **{f"cum{name}": functools.partial(sorting.running, op) for op, name in _NAMES.items()},
    **{
        f"reduce_window_{_NAMES[op]}": functools.partial(linear.reduce_window, op, NEUTRAL[op])
        for op in ("add", "max", "min")
    },
    **{f"scatter-{op}": functools.partial(indexing.scatter, op) for op in NEUTRAL},
    "scatter": functools.partial(indexing.scatter, None),
    "gather": indexing.gather,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "argmax": lambda x, axes, **_: sorting.first_extreme("max", x, *axes),
    "argmin": lambda x, axes, **_: sorting.first_extreme("min", x, *axes),
    "sort": _sort,
    "top_k": functools.partial(_top_k, is_float=True),
    "dot_general": linear.dot_general,
    "conv_general_dilated": linear.convolution,
    "fft": fourier.fft,
    "lu": linear.lu,
}
# These rules take the place of those above where the first input is a whole number.
WHOLE_RULES: dict[str, Rule] = {
    "div": lambda x, y: apply("trunc", x / y),
    "rem": lambda x, y: _within_divisor(x - y * apply("trunc", x / y), x, y),
    "mul": _plain(operator.mul),
    **{name: functools.partial(apply, name) for name in ("max", "min")},
    "convert_element_type": _convert_whole,
    "top_k": functools.partial(_top_k, is_float=False),
}
# These rules do so where the first input is a truth value.
TRUTH_RULES: dict[str, Rule] = {
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "xor": RULES["ne"],
    "reduce_and": _reduction("min"),
    "reduce_or": _reduction("max"),
}
# The inputs that are indices, which a rule takes as NumPy arrays if they are fixed.
INDICES = {
    **{name: slice(1, 2) for name in RULES if name.startswith(("gather", "scatter"))},
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
}
