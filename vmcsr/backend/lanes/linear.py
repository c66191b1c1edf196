"""Matrix products, convolutions and LU factorisations, from contractions."""

import math
from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np

from vmcsr.backend.lanes.complexes import Array, Complex, SameKind, concatenated, entries, where
from vmcsr.backend.lanes.graph import Unsupported
from vmcsr.backend.lanes.real import Real
from vmcsr.backend.lanes.sorting import first_extreme
from vmcsr.backend.lanes.sums import contract, reduce
from vmcsr.backend.windows import convolution_patches, windows

_LARGEST_LU = 64


def dot_general(a: Array, b: Array, dimension_numbers: "jax.lax.DotDimensionNumbers", **_: object) -> Array:
    """Return the product of `a` and `b`, like `jax.lax.dot_general`.

    `dimension_numbers` names the axes of each that are summed over, and those that are groups (JAX's batch axes). The
    result has the groups first, then the free axes of `a`, and then those of `b`.
    """
    (a_summed, b_summed), (a_grouped, b_grouped) = dimension_numbers
    a_free = [k for k in range(len(a.shape)) if k not in (*a_summed, *a_grouped)]
    b_free = [k for k in range(len(b.shape)) if k not in (*b_summed, *b_grouped)]
    shape = [a.shape[k] for k in (*a_grouped, *a_free)] + [b.shape[k] for k in b_free]
    product = contract(merged(a, a_grouped, a_free, a_summed), merged(b, b_grouped, b_summed, b_free))
    return product.moved(lambda ids: ids.reshape(shape))


def merged(x: Array, *groups: Sequence[int]) -> Array:
    """Return `x` with one axis for each of the `groups` of its axes, in this order. An empty group has length 1."""
    shape = [math.prod(x.shape[k] for k in axes) for axes in groups]
    return x.moved(lambda ids: ids.transpose([k for axes in groups for k in axes]).reshape(shape))


def convolution(
    x: Array,
    kernel: Array,
    dimension_numbers: "jax.lax.ConvDimensionNumbers",
    feature_group_count: int,
    **options: object,
) -> Array:
    """Return a convolution like `jax.lax.conv_general_dilated`, as a product of the input's patches with the kernel.

    Args:
        x: the input.
        kernel: the filters.
        dimension_numbers: the order of the axes of `x`, of `kernel` and of the result.
        feature_group_count: into how many groups the channels fall. An output reads only the inputs of its own group.
        options: the other parameters of JAX's operation, among them the strides, the padding and the dilations.
    """
    x_axes, kernel_axes, result_axes = dimension_numbers
    groups = feature_group_count
    kernel = kernel.moved(lambda ids: ids.transpose(kernel_axes))  # (out, in of a group, *window)
    labels, places = convolution_patches(x.shape, x_axes, kernel.shape, groups, options)
    patches = entries(x, labels - 1, 0.0)  # (groups, places, depth)
    depth = labels.shape[2]
    product = contract(patches, kernel.moved(lambda ids: ids.reshape(groups, -1, depth).swapaxes(1, 2)))
    order = np.argsort([result_axes[0], *result_axes[2:], result_axes[1]])
    return product.moved(lambda ids: ids.swapaxes(0, 1).reshape(*places, kernel.shape[0]).transpose(order))


def reduce_window(op: str, neutral: float, x: Array, window_dimensions: Sequence[int], **options: Any) -> Array:
    """Reduce an array under a sliding window, as a pooling layer does, like `jax.lax.reduce_window`.

    Args:
        op: the reduction: "add", "max" or "min".
        neutral: the number that `op` ignores, which stands in the padding.
        x: the array.
        window_dimensions: the size of the window along each axis of `x`.
        options: the other parameters of JAX's operation: the strides, the padding and the dilations.
    """
    geometry = (options[key] for key in ("window_strides", "padding", "base_dilation", "window_dilation"))
    seen = windows(np.arange(1, math.prod(x.shape) + 1).reshape(x.shape), window_dimensions, *geometry)
    places = seen.reshape(*seen.shape[: len(x.shape)], math.prod(window_dimensions)) - 1
    return reduce(op, entries(x, places, neutral))


def lu(a: Array) -> list[Array]:
    """Factorise the square matrices `a`, (..., n, n), by Gaussian elimination, as LAPACK does it.

    Each lane has its own pivots, so rows are swapped by masks.

    Returns:
        The three results of `jax.lax.linalg.lu`: L and U in one matrix, (..., n, n); the row that each step swapped in,
            (..., n); and the permutation of the rows, (..., n).
    """
    *batch, n, width = a.shape
    if n != width or n > _LARGEST_LU:
        raise Unsupported(f"an lu of {n} × {width} matrices")
    rest = a.moved(lambda ids: ids.reshape(-1, n, n))
    count = rest.shape[0]
    graph = a.graph
    order = Real.constant(graph, np.broadcast_to(np.arange(n)[:, None], (count, n, 1)))
    lower = rest[..., :0]  # the columns of L so far, for the rows that are left
    rows: list[Array] = []
    pivots: list[Array] = []
    permutation: list[Array] = []
    for k in range(n):
        column = rest[..., 0]
        size = abs(column.re) + abs(column.im) if isinstance(column, Complex) else abs(column)
        pivot = first_extreme("max", size)
        is_pivot = pivot[:, None, None].equals(Real.constant(graph, np.arange(n - k)[None, None]))
        top, rest = _swap(is_pivot, rest)
        left, lower = _swap(is_pivot, lower)
        place, order = _swap(is_pivot, order)
        diagonal = top[..., :1]
        factors = rest[..., :1] * (1 / where(diagonal.equals(0.0), 1.0, diagonal))
        rest = rest[..., 1:] - factors * top[..., 1:]
        lower = concatenated(2, lower, factors)
        rows.append(concatenated(2, left, top))
        pivots.append(pivot[:, None] + k)
        permutation.append(place[:, 0].within(0, n - 1))
    results = (concatenated(1, *pieces) for pieces in (rows, pivots, permutation))
    return [x.moved(lambda ids: ids.reshape(*batch, *ids.shape[1:])) for x in results]


def _swap(is_pivot: Real, x: SameKind) -> tuple[SameKind, SameKind]:
    """Return the pivot's row of `x`, (count, rows, columns), and the rows after the first.

    The first row has taken the pivot's place among these. `is_pivot` is (count, 1, rows).
    """
    pivot_row = contract(is_pivot, x)
    others = where(is_pivot[:, 0, 1:, None], x[:, :1], x[:, 1:])
    return cast(SameKind, pivot_row), cast(SameKind, others)
