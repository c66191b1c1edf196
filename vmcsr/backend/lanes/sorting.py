"""Operations along an axis that would branch: sorts, the place of an extreme, and running sums."""

import math
from typing import cast

import numpy as np

from vmcsr.backend.lanes.complexes import Array, Complex, SameKind, concatenated, where
from vmcsr.backend.lanes.graph import Unsupported
from vmcsr.backend.lanes.real import Real, apply
from vmcsr.backend.lanes.sums import combine, reduce

_LONGEST_SORT = 256  # A sort compares all pairs.


def _last(x: SameKind, axis: int) -> SameKind:
    """Return `x` with `axis` moved to the end."""
    return cast(SameKind, x.moved(lambda ids: np.moveaxis(ids, axis, -1)))


def _back(x: SameKind, axis: int) -> SameKind:
    """Return `x` with its last axis moved to `axis`, which undoes `_last`."""
    return cast(SameKind, x.moved(lambda ids: np.moveaxis(ids, -1, axis)))


def first_extreme(op: str, x: Real, axis: int = -1) -> Real:
    """Return the argmax or argmin of `x` along `axis`, for the `op` "max" or "min". A NaN counts as the extreme."""
    x = _last(x, axis)
    places = Real.constant(x.graph, np.arange(x.shape[-1]))
    is_extreme = x.equals(reduce(op, x)[..., None]) | ~x.equals(x)
    return reduce("min", where(is_extreme, places, x.shape[-1] - 1.0))


def running(op: str, x: Array, axis: int, reverse: bool) -> Array:
    """Return the cumulative sum, product, maximum or minimum of `x` along `axis`, by steps that double.

    `op` is "add", "mul", "max" or "min". With `reverse`, it runs from the end of the axis to its start.
    """
    direction = slice(None, None, -1 if reverse else 1)
    x = _last(x, axis)[..., direction]
    step = 1
    while step < x.shape[-1]:
        x = concatenated(-1, x[..., :step], combine(op)(x[..., step:], x[..., :-step]))
        step *= 2
    return _back(x[..., direction], axis)


def sort(key: Array, arrays: list[SameKind], axis: int) -> list[SameKind]:
    """Return the `arrays`, each rearranged along `axis` into the rising order of `key`, which must be real.

    All have the shape of `key`. Equal keys keep their order, and NaNs come last.
    """
    n = key.shape[axis]
    if n > _LONGEST_SORT or not isinstance(key, Real):
        raise Unsupported("a sort of complex numbers or of a long axis")
    key = _last(key, axis)
    places = Real.constant(key.graph, np.arange(n))
    mine, other = key[..., None], key[..., None, :]
    is_nan, other_is_nan = ~mine.equals(mine), ~other.equals(other)
    is_before = where(
        places[None] < places[:, None], (other <= mine) | is_nan, (other < mine) | (is_nan & ~other_is_nan)
    )
    # An entry's new place is the number of entries that come before it. The last axes are (new place, old place).
    goes_there = reduce("add", is_before)[..., None, :].equals(places[:, None])

    def placed(x: Real) -> Real:
        offers = where(goes_there, _last(x, axis)[..., None, :], -math.inf)
        return _back(reduce("max", offers).within(*x.bounds), axis)  # A sum would turn −0 into +0.

    def placed_parts(x: Array) -> Array:
        return Complex(placed(x.re), placed(x.im)) if isinstance(x, Complex) else placed(x)

    return [cast(SameKind, placed_parts(x)) for x in arrays]


def top_k(x: Real, k: int, axis: int, *, is_float: bool) -> list[Real]:
    """Return the `k` largest entries of `x` along `axis`, in falling order, and their places.

    `is_float` says whether JAX holds `x` as floats. Among those XLA counts +0 as larger than −0, and NaN as the
    largest.
    """
    values = x
    places = Real.constant(x.graph, np.indices(x.shape)[axis])
    if is_float:
        # Sorts are stable, so an earlier one decides the ties of a later one.
        values, places = sort(where(x.equals(x), apply("signbit", x), -1.0), [x, places], axis)
    key = where(values.equals(values), -values, -math.inf) if is_float else -values
    return [y.moved(lambda ids: ids.take(range(k), axis)) for y in sort(key, [values, places], axis)]
