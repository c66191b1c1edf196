"""Operations along an axis that would branch: sorts, the place of an extreme, and running sums."""

from typing import Any

import numpy as np

from vmcsr.backend.lanes.complexes import concatenated, where
from vmcsr.backend.lanes.graph import Unsupported
from vmcsr.backend.lanes.real import Real
from vmcsr.backend.lanes.sums import combine, reduce

_LONGEST_SORT = 256  # It compares all pairs.


def _last(x: Any, axis: int) -> Any:
    return x.moved(lambda ids: np.moveaxis(ids, axis, -1))


def _back(x: Any, axis: int) -> Any:
    return x.moved(lambda ids: np.moveaxis(ids, -1, axis))


def first_extreme(op: str, x: Real, axis: int = -1) -> Real:
    """argmax or argmin, for the `op` "max" or "min". A NaN counts as the extreme."""
    x = _last(x, axis)
    places = Real.constant(x.graph, np.arange(x.shape[-1]))
    is_extreme = x.equals(reduce(op, x)[..., None]) | ~x.equals(x)
    return reduce("min", where(is_extreme, places, x.shape[-1] - 1.0))


def running(op: str, x: Any, axis: int, reverse: bool) -> Any:
    """A cumulative sum or the like, by steps that double."""
    direction, step = slice(None, None, -1 if reverse else 1), 1
    x = _last(x, axis)[..., direction]
    while step < x.shape[-1]:
        x = concatenated(-1, x[..., :step], combine(op)(x[..., step:], x[..., :-step]))
        step *= 2
    return _back(x[..., direction], axis)


def sort(key: Any, arrays: list[Any], axis: int) -> list[Any]:
    """The `arrays` in the rising order of `key`. Equal keys keep their order, and NaNs come last."""
    n = key.shape[axis]
    if n > _LONGEST_SORT or not isinstance(key, Real):
        raise Unsupported("a sort of complex numbers or of a long axis")
    key, places = _last(key, axis), Real.constant(key.graph, np.arange(n))
    mine, other = key[..., None], key[..., None, :]
    is_nan, other_is_nan = ~mine.equals(mine), ~other.equals(other)
    is_before = where(
        places[None] < places[:, None], (other <= mine) | is_nan, (other < mine) | (is_nan & ~other_is_nan)
    )
    goes_there = reduce("add", is_before)[..., None, :].equals(places[:, None])
    results = [reduce("add", where(goes_there, _last(x, axis)[..., None, :], 0.0)) for x in arrays]
    return [
        _back(y.within(*x.bounds) if isinstance(x, Real) else y, axis) for x, y in zip(arrays, results, strict=True)
    ]
