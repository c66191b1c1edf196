"""Gathers and scatters. Fixed indices only rearrange ids; those that depend on the configuration cost look-ups."""

import math
from collections.abc import Sequence
from typing import cast

import jax
import numpy as np
from jax.lax import GatherDimensionNumbers, GatherScatterMode, ScatterDimensionNumbers

from vmcsr.backend.lanes import functions
from vmcsr.backend.lanes.complexes import Array, concatenated, constant, entries, joined, where
from vmcsr.backend.lanes.graph import Unsupported
from vmcsr.backend.lanes.real import Real
from vmcsr.backend.lanes.sums import NEUTRAL, combine, reduce, take

_FEW = 4  # Among so many entries, choosing is faster than looking up.
_LARGEST_SCATTER = 2**18  # A scatter's updates times its entries, since each update is offered to each entry.


def _places(
    shape: tuple[int, ...],
    indices: np.ndarray,
    numbers: GatherDimensionNumbers,
    sizes: Sequence[int],
    mode: GatherScatterMode | None,
) -> np.ndarray:
    """Return where each entry of a gather with fixed `indices` lies in the flattened operand, which has this `shape`.

    The place is −1 if the entry is out of bounds and dropped. The other arguments are those of `gather`.
    """
    labels = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    mode = mode if mode == GatherScatterMode.FILL_OR_DROP else GatherScatterMode.CLIP
    return np.asarray(jax.lax.gather(labels, indices, numbers, tuple(sizes), mode=mode, fill_value=-1))


def _starts(
    shape: tuple[int, ...],
    indices: Real,
    numbers: GatherDimensionNumbers,
    sizes: Sequence[int],
    mode: GatherScatterMode | None,
) -> tuple[np.ndarray, list[tuple[Real, int]], Real]:
    """Locate the entries of a gather whose `indices` depend on the configuration, in an operand of this `shape`.

    Returns:
        Where the entries lie in the flattened operand if all indices are 0; each component of the indices, clipped into
            range, with the stride of its axis; and the truth values that say which entries are not dropped.
    """
    first = _places(shape, np.zeros(indices.shape, np.int32), numbers, sizes, GatherScatterMode.CLIP)
    starts = []
    is_inside = indices.full(1.0)
    for component, axis in enumerate(numbers.start_index_map):
        index = indices[..., component].moved(lambda ids: np.expand_dims(ids, numbers.offset_dims))
        top = shape[axis] - sizes[axis]
        if mode == GatherScatterMode.FILL_OR_DROP:
            is_inside = is_inside & (index >= 0) & (index <= top)
        starts.append((functions.clip(index, 0, top).within(0, top), math.prod(shape[axis + 1 :])))
    return first, starts, is_inside


def gather(
    x: Array,
    indices: Real | np.ndarray,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    mode: GatherScatterMode | None,
    fill_value: complex | None,
    **_: object,
) -> Array:
    """Return slices of an array, like `jax.lax.gather`.

    Args:
        x: the array that is read.
        indices: where the slices start, with the components of each start on the last axis. It is a NumPy array if it
            is fixed.
        dimension_numbers: how the axes of `x`, of `indices` and of the result belong together.
        slice_sizes: the size of a slice along each axis of `x`.
        mode: with `FILL_OR_DROP` a slice that is out of bounds is filled. Otherwise its start is clipped.
        fill_value: the number that such a slice is filled with.
    """
    if mode == GatherScatterMode.FILL_OR_DROP and fill_value is None:
        raise Unsupported("a gather that fills with no given value")
    fill = 0 if fill_value is None else fill_value
    if isinstance(indices, np.ndarray):
        return entries(x, _places(x.shape, indices, dimension_numbers, slice_sizes, mode), fill)
    first, starts, is_inside = _starts(x.shape, indices, dimension_numbers, slice_sizes, mode)
    (index, stride), *others = starts
    if others or index.bounds[1] >= _FEW:
        found = take(x, first, sum((other * step for other, step in others), index * stride))
    else:
        flat = x.moved(np.ravel)
        found = flat[first]
        for k in range(1, int(index.bounds[1]) + 1):
            found = where(index.equals(k), flat[first + k * stride], found)
    return where(is_inside, found, constant(x.graph, fill))


def dynamic_slice(x: Array, *starts: Real | np.ndarray, slice_sizes: Sequence[int]) -> Array:
    """Return the slice of `x` of the shape `slice_sizes` that begins at `starts`, like `jax.lax.dynamic_slice`."""
    axes = tuple(range(len(starts)))
    return gather(x, _stacked(x, starts), GatherDimensionNumbers(axes, (), axes), slice_sizes, None, None)


def dynamic_update_slice(x: Array, update: Array, *starts: Real | np.ndarray) -> Array:
    """Return `x` with `update` written into it from `starts` on, like `jax.lax.dynamic_update_slice`."""
    axes = tuple(range(len(starts)))
    numbers = ScatterDimensionNumbers(axes, (), axes)
    return scatter(None, x, _stacked(x, starts), update, numbers, GatherScatterMode.CLIP)


def _stacked(x: Array, starts: Sequence[Real | np.ndarray]) -> Real | np.ndarray:
    """Return the `starts` along the axes of `x` as one vector, which is a NumPy array if all of them are fixed."""
    if all(isinstance(start, np.ndarray) for start in starts):
        return np.array(starts)
    arrays = [constant(x.graph, start) if isinstance(start, np.ndarray) else start for start in starts]
    return cast(Real, joined(lambda *ids: np.stack(ids), arrays))


def scatter(
    op: str | None,
    x: Array,
    indices: Real | np.ndarray,
    updates: Array,
    dimension_numbers: ScatterDimensionNumbers,
    mode: GatherScatterMode,
    **_: object,
) -> Array:
    """Return an array with updates written into it, like `jax.lax.scatter`. Each goes where a gather would read it.

    Args:
        op: the key of `NEUTRAL` that combines an update with the entry that it meets. With None it replaces the entry.
        x: the array before the updates. The result has its shape.
        indices: where the windows of updates start. It is a NumPy array if it is fixed.
        updates: the windows that are written.
        dimension_numbers: how the axes of `x`, of `indices` and of `updates` belong together.
        mode: with `CLIP` a window that is out of bounds is moved inside. Otherwise it is dropped.
    """
    given = dimension_numbers
    shape, size = x.shape, math.prod(x.shape)
    # Where a promise to keep in bounds is broken, XLA clips the index of a gather, but drops the update of a scatter.
    mode = mode if mode == GatherScatterMode.CLIP else GatherScatterMode.FILL_OR_DROP
    # XLA writes one window after another, and the last wins. With the windows' axes last, that is the flat order.
    n_axes, n_window = len(updates.shape), len(given.update_window_dims)
    window_axes = tuple(range(n_axes - n_window, n_axes))
    updates = updates.moved(lambda ids: np.moveaxis(ids, given.update_window_dims, window_axes))
    numbers = GatherDimensionNumbers(
        window_axes,
        tuple(given.inserted_window_dims),
        tuple(given.scatter_dims_to_operand_dims),
        tuple(given.operand_batching_dims),
        tuple(given.scatter_indices_batching_dims),
    )
    unit_axes = (*given.inserted_window_dims, *given.operand_batching_dims)  # of x, along which a window has one entry
    axes_left = iter(window_axes)
    sizes = [1 if axis in unit_axes else updates.shape[next(axes_left)] for axis in range(len(shape))]
    x, updates = x.moved(np.ravel), updates.moved(np.ravel)
    if isinstance(indices, np.ndarray):
        result = _scatter_fixed(op, x, _places(shape, indices, numbers, sizes, mode).ravel(), updates)
    elif size * updates.shape[0] > _LARGEST_SCATTER:
        raise Unsupported("a large scatter whose indices depend on the configuration")
    else:
        first, starts, is_inside = _starts(shape, indices, numbers, sizes, mode)
        places = where(is_inside, Real.constant(x.graph, first) + sum(index * stride for index, stride in starts), -1.0)
        # (entries, updates): whether this update goes to this entry.
        hits = places.moved(np.ravel)[None].equals(Real.constant(x.graph, np.arange(size)[:, None]))
        if op is None:
            last = reduce("max", where(hits, Real.constant(x.graph, np.arange(updates.shape[0])), -1.0))
            result = where(last < 0, x, take(updates, np.zeros((), int), functions.clip(last, 0, math.inf)))
        else:
            result = combine(op)(x, reduce(op, where(hits, updates[None], NEUTRAL[op])))
    return result.moved(lambda ids: ids.reshape(shape))


def _scatter_fixed(op: str | None, x: Array, places: np.ndarray, updates: Array) -> Array:
    """Scatter the flat `updates` to fixed `places` of the flat `x`. An update whose place is −1 is dropped."""
    (kept,) = np.nonzero(places >= 0)
    if op is None:
        sources = np.arange(x.shape[0])
        sources[places[kept]] = x.shape[0] + kept
        return concatenated(0, x, updates)[sources]
    order = kept[np.argsort(places[kept], kind="stable")]
    counts = np.bincount(places[order], minlength=x.shape[0])
    # A row for each entry of x lists the updates that go there, and is padded with −1.
    table = np.full((len(counts), counts.max(initial=0)), -1)
    table[places[order], np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)] = order
    return combine(op)(x, reduce(op, entries(updates, table, NEUTRAL[op])))
