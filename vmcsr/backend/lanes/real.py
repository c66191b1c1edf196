"""Arrays of real numbers in a lane program, with NumPy's operators. Using them adds nodes to the graph."""

import functools
import math
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from vmcsr.backend.lanes.graph import Graph, Node, Read

# The least and the largest number that an array may hold.
Bounds = tuple[float, float]
ANY: Bounds = (-math.inf, math.inf)
TRUTH: Bounds = (0.0, 1.0)

# What NumPy takes between square brackets.
_AxisIndex = int | slice | np.ndarray | EllipsisType | None
Index = _AxisIndex | tuple[_AxisIndex, ...]


def _operator(op: str, swapped: bool = False) -> Callable[["Real", "Real | float"], "Real"]:
    """Return the method of `Real` that applies the binary `op`, with `self` on the right if it is `swapped`."""

    def method(self: "Real", other: "Real | float") -> "Real":
        if not isinstance(other, Real | int | float):
            return NotImplemented
        return apply(op, other, self) if swapped else apply(op, self, other)

    return method


class Real:
    """An array of real numbers in each lane, held as a table of ids in a graph. Truth values are 0 and 1.

    The operators are NumPy's, except that `equals` stands for `==`.

    Attributes:
        graph: the graph that computes the numbers.
        ids: the id of each entry, in the shape of the array.
        bounds: all its numbers lie within them, and none is NaN if they are finite. Bounds show that whole numbers are
            held exactly, and that a part such as the imaginary one of a real number is constant, and needs no work.
        node: the node whose entries the ids are, if they are all of them and in order; else None.
        unfolded: for a 0 that was found without work, the function that computes it after all. Such a 0 has lost its
            sign, which picks the side of a branch cut. `with_signed_zeros` gets it back.
    """

    __array_ufunc__ = None  # so that NumPy's numbers leave the operators to this class

    def __init__(self, graph: Graph, ids: np.ndarray, bounds: Bounds = ANY, node: Node | None = None) -> None:
        self.graph = graph
        self.ids = ids
        self.node = node
        self.bounds = bounds if bounds[0] == bounds[1] or math.isfinite(bounds[1] - bounds[0]) else ANY
        self._reads: dict[tuple[int, ...], Read] = {}  # by the shape that it has been broadcast to
        self.unfolded: Callable[[], Real] | None = None

    @classmethod
    def of_node(cls, graph: Graph, node: Node, shape: tuple[int, ...], bounds: Bounds = ANY) -> "Real":
        """Return all entries of `node` in `graph`, as an array of this `shape` whose numbers lie within `bounds`."""
        return cls(graph, np.arange(node.start, node.start + node.size).reshape(shape), bounds, node)

    @classmethod
    def constant(cls, graph: Graph, values: ArrayLike) -> "Real":
        """Return the array in `graph` that holds the real `values` in every lane."""
        values = np.asarray(values, float)
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
        if low != high:
            return cls(graph, graph.weights(values, values.shape), (low, high))
        same = cls(graph, np.broadcast_to(graph.number(low), values.shape), (low, high))
        if np.signbit(values).any() != np.signbit(values).all() and values.size:  # zeros of both signs
            same.unfolded = functools.cache(lambda: cls(graph, graph.weights(values, values.shape)))
        return same

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array in one lane."""
        return self.ids.shape

    @property
    def value(self) -> float | None:
        """The one number that all entries are, if that is known; else None."""
        return self.bounds[0] if self.bounds[0] == self.bounds[1] else None

    def full(self, value: float, shape: tuple[int, ...] = ()) -> "Real":
        """Return a constant array in the same graph, which has this `shape` and is filled with `value`."""
        return Real.constant(self.graph, np.broadcast_to(value, shape))

    def within(self, low: float, high: float) -> "Real":
        """Return the same array with the bounds `low` and `high`, which the caller knows to hold."""
        return Real(self.graph, self.ids, (low, high), self.node)

    def moved(self, move: Callable[[np.ndarray], ArrayLike]) -> "Real":
        """Return the array rearranged by `move`, a function of a NumPy array such as a transposition.

        Only the ids are moved, so the program does no work for it.
        """
        ids = np.asarray(move(self.ids))
        in_order = ids.size == self.ids.size and self.node is not None and np.array_equal(ids.ravel(), self.ids.ravel())
        result = Real(self.graph, ids, self.bounds, self.node if in_order else None)
        if self.unfolded is not None:
            result.unfolded = lambda: self.with_signed_zeros().moved(move)
        return result

    def with_signed_zeros(self) -> "Real":
        """Return the same array for a reader that tells −0 from +0. Only such a reader pays for computing the sign."""
        return self if self.unfolded is None else self.unfolded()

    def __getitem__(self, index: Index) -> "Real":
        return self.moved(lambda ids: ids[index])

    def as_input(self, shape: tuple[int, ...]) -> float | Node | Read:
        """Return the array as an input of an elementwise node of this `shape`, to which it is broadcast."""
        if self.value is not None:
            return self.value
        if self.node is not None and self.node.size == math.prod(shape):
            return self.node
        if shape not in self._reads:
            self._reads[shape] = self.graph.read(np.broadcast_to(self.ids, shape).ravel())
        return self._reads[shape]

    def __neg__(self) -> "Real":
        if self.value is None and self.ids.size and self.ids.max() < 0:  # Weights are negated for free.
            return Real(self.graph, self.ids ^ 1, (-self.bounds[1], -self.bounds[0]))
        return apply("neg", self)

    def __abs__(self) -> "Real":
        return apply("abs", self)

    def __invert__(self) -> "Real":
        return apply("eq", self, 0.0)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __and__, __or__ = _operator("and"), _operator("or")
    equals = _operator("eq")


def apply(op: str, *operands: Real | float) -> Real:
    """Return the result of the elementwise operation `op`, which is one that `backend/cpu/lane_code.py` knows.

    The `operands` are arrays and numbers, which are broadcast to one shape. At least one must be an array. No node is
    added where the result is known without work, as for 1 · x or where the bounds leave only one value.
    """
    first = next(operand for operand in operands if isinstance(operand, Real))
    arrays = [operand if isinstance(operand, Real) else first.full(operand) for operand in operands]
    if op in ("signbit", "div") and arrays[-1].value == 0:
        return computed(op, *arrays)
    if op in ("add", "sub") and _adds_zero_to_zeros(*arrays):
        return computed(op, *arrays, bounds=bounds_of(op, *(array.bounds for array in arrays)))
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    result = _without_work(op, arrays)
    if result is None:
        bounds = bounds_of(op, *(array.bounds for array in arrays))
        if bounds[0] != bounds[1] and math.prod(shape):
            return _node(op, arrays, bounds)
        result = first.full(bounds[0], shape)
    if result.value == 0:
        result = first.full(0.0, shape)
        result.unfolded = functools.cache(lambda: computed(op, *arrays))
    return result if result.shape == shape else result.moved(lambda ids: np.broadcast_to(ids, shape))


def computed(op: str, *arrays: Real, bounds: Bounds = ANY) -> Real:
    """Apply `op` without the short cuts of `apply`, so that signed zeros and 0 · ∞ come out as IEEE 754 has them.

    The `arrays` are its operands, and `bounds` are those that the result is known to have.
    """
    return _node(op, [array.with_signed_zeros() for array in arrays], bounds)


def _node(op: str, arrays: list[Real], bounds: Bounds) -> Real:
    """Add an elementwise node to the graph, and return its entries. An empty result needs no node."""
    graph = arrays[0].graph
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if not math.prod(shape):
        return arrays[0].full(0.0, shape)
    node = graph.add(op, math.prod(shape), [array.as_input(shape) for array in arrays], fuses=True)
    return Real.of_node(graph, node, shape, bounds)


def joined(join: Callable[..., ArrayLike], arrays: Sequence[Real]) -> Real:
    """Return the `arrays` put together by `join`, a function of as many NumPy arrays, such as a concatenation."""
    lows, highs = zip(*(array.bounds for array in arrays), strict=True)
    result = Real(arrays[0].graph, np.asarray(join(*(array.ids for array in arrays))), (min(lows), max(highs)))
    if any(array.unfolded is not None for array in arrays):
        result.unfolded = lambda: joined(join, [array.with_signed_zeros() for array in arrays]).within(*ANY)
    return result


def _adds_zero_to_zeros(a: Real, b: Real) -> bool:
    """Say whether one summand is 0, and the other takes a configuration's few values, so that it is often 0 too.

    Adding 0 then changes something: −0 + 0 is +0.
    """
    zero, other = (a, b) if a.value == 0 else (b, a)
    return zero.value == 0 and other.value is None and -math.inf < other.bounds[0] <= 0 <= other.bounds[1]


def _without_work(op: str, arrays: list[Real]) -> Real | None:
    """Return the result of `op` if it is one of its operands or a negated weight, as in x + 0; else None."""
    values = [array.value for array in arrays]
    if op == "select" and values[0] is not None:
        return arrays[1 if values[0] else 2]
    if op == "sub" and values[0] == 0 and arrays[1].ids.max(initial=-1) < 0:  # Weights are negated for free.
        return -arrays[1]
    neutral = {"add": 0, "sub": 0, "or": 0, "mul": 1, "div": 1, "and": 1, "max": -math.inf, "min": math.inf}
    if op in neutral and values[1] == neutral[op]:
        return arrays[0]
    if op in neutral and values[0] == neutral[op] and op not in ("sub", "div"):
        return arrays[1]
    return None


def bounds_of(op: str, *operands: Bounds) -> Bounds:
    """Return the bounds of the result of the elementwise `op`, from those of its `operands`; `ANY` if none is known."""
    if op == "mul" and (0, 0) in operands:
        return 0.0, 0.0
    if op == "select":
        return min(operands[1][0], operands[2][0]), max(operands[1][1], operands[2][1])
    is_finite = all(math.isfinite(high - low) for low, high in operands)
    low, high = operands[0]
    other_low, other_high = operands[-1]
    if op in ("lt", "le", "eq", "and", "or", "signbit"):
        if is_finite and op in ("lt", "le"):
            compare = np.less if op == "lt" else np.less_equal
            return float(compare(high, other_low)), float(compare(low, other_high))
        if is_finite and op == "eq":
            return float(low == high == other_low == other_high), float(low <= other_high and other_low <= high)
        return TRUTH
    if not is_finite or op not in _MONOTONIC or (op == "div" and other_low <= 0 <= other_high):
        return ANY
    corners = [float(_MONOTONIC[op](a, b)) for a in (low, high) for b in (other_low, other_high)]
    least = 0.0 if op == "abs" and low < 0 < high else min(corners)
    return least, max(corners)


# The extremes of these operations lie at the ends of their operands' ranges, but for that of abs at 0.
_MONOTONIC: dict[str, Callable[[float, float], SupportsFloat]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "max": max,
    "min": min,
    "neg": lambda a, _: -a,
    "abs": lambda a, _: abs(a),
    "floor": lambda a, _: math.floor(a),
    "trunc": lambda a, _: math.trunc(a),
    "rint": lambda a, _: round(a),
    "to_single": lambda a, _: np.float32(a) if abs(a) < 3e38 else math.copysign(math.inf, a),
}
