"""The operations that are not elementwise: contractions, reductions, and look-ups that differ from lane to lane."""

import functools
import math
import operator
from collections.abc import Callable
from typing import cast, overload

import numpy as np

from vmcsr.backend.lanes.complexes import Array, Complex, SameKind, as_complex, concatenated
from vmcsr.backend.lanes.graph import Unsupported
from vmcsr.backend.lanes.real import Real, apply, bounds_of

# The operations that can reduce an axis, each with the number that it ignores.
NEUTRAL = {"add": 0.0, "mul": 1.0, "max": -math.inf, "min": math.inf}
CHAINS = 4  # A reduction keeps so many running results, so that none waits for the last.


def combine(op: str) -> Callable[[Array, Array], Array]:
    """Return the function that applies `op`, a key of `NEUTRAL`, to two arrays. Complex ones take "add" and "mul"."""
    return getattr(operator, op) if op in ("add", "mul") else functools.partial(apply, op)


@overload
def reduce(op: str, x: Real) -> Real: ...
@overload
def reduce(op: str, x: Complex) -> Array: ...
def reduce(op: str, x: Array) -> Array:
    """Reduce `x`, (..., length), over its last axis by `op`, which is a key of `NEUTRAL`. The result is (...)."""
    *shape, length = x.shape
    if isinstance(x, Complex) and op == "add":
        return Complex(reduce(op, x.re), reduce(op, x.im))
    if not length or not math.prod(shape):
        return Real.constant(x.graph, np.full(shape, NEUTRAL[op]))
    if length <= CHAINS:
        total = functools.reduce(combine(op), (x[..., k] for k in range(length)))
        return total + 0.0 if op == "add" and length > 1 else total  # XLA's sums start from +0, so none is −0.
    if isinstance(x, Complex):
        half = combine(op)(x[..., : length // 2], x[..., length // 2 : length // 2 * 2])
        return reduce(op, concatenated(-1, half, x[..., length // 2 * 2 :]))
    bounds = x.bounds
    if op == "add":
        bounds = bounds_of("mul", bounds, (length, length))
    elif op == "mul":
        bounds = functools.reduce(functools.partial(bounds_of, op), [bounds] * length)
    if bounds[0] == bounds[1]:
        return x.full(bounds[0], tuple(shape))
    neutral = x.graph.number(NEUTRAL[op])
    rows = np.pad(x.ids.reshape(-1, length), ((0, 0), (0, -length % CHAINS)), constant_values=neutral)
    node = x.graph.add("reduce", len(rows), [x.graph.read(rows, as_vectors=True)], op)
    return Real.of_node(x.graph, node, tuple(shape), bounds)


def contract(a: Array, b: Array) -> Array:
    """Return Σ_k a[g, m, k] b[g, k, n], as (g, m, n): a matrix product for each group g, of real or complex arrays."""
    if isinstance(a, Real) and isinstance(b, Real):
        return _contract(a, b)
    a, b = as_complex(a), as_complex(b)
    n = b.shape[2]
    if b.im.value == 0:
        return Complex(_contract(a.re, b.re), _contract(a.im, b.re))
    if a.re.ids.max(initial=-1) < 0 <= b.re.ids.max(initial=-1):  # Weights are negated for free, so they go right.
        return _swapped(contract(_swapped(b), _swapped(a)))
    left: Array = a.re
    right = concatenated(2, b.re, b.im)
    if a.im.value != 0:
        left = concatenated(2, a.re, a.im)
        right = concatenated(1, right, concatenated(2, -b.im, b.re))
    both = _contract(cast(Real, left), cast(Real, right))  # [Re, Im] of the product, side by side
    return Complex(both[..., :n], both[..., n:])


def _swapped(x: SameKind) -> SameKind:
    """Return the transpose of each group's matrix in `x`."""
    return cast(SameKind, x.moved(lambda ids: ids.swapaxes(1, 2)))


def _contract(a: Real, b: Real) -> Real:
    """Contract two real arrays, in tiles that stay in registers. A product that the graph has already is used again."""
    groups, m, depth = a.shape
    n = b.shape[2]
    graph = a.graph
    bounds = bounds_of("mul", bounds_of("mul", a.bounds, b.bounds), (depth, depth))
    if bounds[0] == bounds[1] or not groups * m * n:
        return a.full(bounds[0], (groups, m, n))
    if depth == 1:
        return a * b
    if a.ids.max() < 0 <= b.ids.max():  # Only the right factor can be read as weights.
        return _swapped(_contract(_swapped(b), _swapped(a)))
    key = (a.shape, a.ids.tobytes(), b.ids.tobytes())
    if key not in graph.known:
        rows, columns = _tile(m, n, graph.registers, bool(b.ids.max() >= 0))
        left = np.pad(a.ids, ((0, 0), (0, -m % rows), (0, 0)), "edge").reshape(groups, -1, rows, depth)
        right = np.pad(b.ids, ((0, 0), (0, 0), (0, -n % columns)), "edge").reshape(groups, depth, -1, columns)
        left_read = graph.read(left.swapaxes(2, 3), as_vectors=True)
        right_read = graph.read(right.swapaxes(1, 2))
        tiles = groups, left.shape[1], right.shape[2], rows, columns
        ids = Real.of_node(graph, graph.add("contract", math.prod(tiles), [left_read, right_read]), tiles).ids
        graph.known[key] = ids.swapaxes(2, 3).reshape(groups, tiles[1] * rows, -1)[:, :m, :n]
    return Real(graph, graph.known[key], bounds)


@functools.cache
def _tile(m: int, n: int, registers: int, of_vectors: bool) -> tuple[int, int]:
    """Return the rows and columns of the block of sums that stays in `registers`, for a product of shape (m, n).

    For each term, a block multiplies all pairs of a row and a column. The factors of all rows and of one column need
    registers too: a single sum that spills halves the speed. `of_vectors` says whether the right factor holds vectors
    rather than weights.
    """
    split = 1 if registers >= 32 else 2  # instructions for an operation on a vector

    def cost(tile: tuple[int, int]) -> float:
        rows, columns = tile
        vectors, weights = (rows + columns, 0) if of_vectors else (rows, columns)
        loads = split * vectors + weights
        term = max(split * rows * columns, loads, 8) + 0.3 * (loads + vectors)  # Each vector's place is looked up too.
        return -(-m // rows) * -(-n // columns) * term

    tiles = [(rows, columns) for rows in range(1, 6) for columns in range(1, 3 * registers // 4 // rows + 1)]
    return min(((rows, columns) for rows, columns in tiles if rows * (columns + 1) < registers), key=cost)


def take(x: Array, first: np.ndarray, offset: Real) -> Array:
    """Return `x.ravel()[first + offset]`, where `first` is fixed and `offset` differs from lane to lane.

    The two are broadcast to the shape of the result, and their sum must keep within `x`.
    """
    if isinstance(x, Complex):
        return Complex(_take(x.re, first, offset), _take(x.im, first, offset))
    return _take(x, first, offset)


def _take(x: Real, first: np.ndarray, offset: Real) -> Real:
    shape = np.broadcast_shapes(first.shape, offset.shape)
    graph = x.graph
    if x.value is not None:
        same = x.full(x.value, shape)
        if x.unfolded is not None:
            same.unfolded = functools.cache(lambda: _take(x.with_signed_zeros(), first, offset))
        return same
    if x.ids.size > 2 ** np.finfo(graph.dtype).nmant:
        raise Unsupported(f"a table with more entries than {graph.dtype} can count")
    table = graph.read(x.ids.ravel())
    if table.nodes:  # The vectors of a table must lie side by side.
        copy = Real.of_node(graph, graph.add("copy", x.ids.size, [table], fuses=True), (x.ids.size,))
        table = graph.read(copy.ids)
    place = offset + Real.constant(graph, first)
    node = graph.add("take", math.prod(shape), [place.as_input(shape), table], fuses=True)
    return Real.of_node(graph, node, shape, x.bounds)
