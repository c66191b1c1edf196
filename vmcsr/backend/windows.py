"""Tables of the entries that a convolution or a pooling sees at each place of its window."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def windows(
    labels: np.ndarray,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    gaps: Sequence[int],
    reaches: Sequence[int],
) -> np.ndarray:
    """Return the labels that lie under a window as it slides over the last axes of an array.

    All arguments but the first have one entry for each of those axes.

    Args:
        labels: A label for each entry of the input, (..., *space). Padding and gaps get the label 0.
        window: The size of the window.
        strides: The step from one place of the window to the next.
        padding: The number of entries that are added before the input, and after it.
        gaps: The dilation of the input: the distance between its entries, which is 1 if they touch.
        reaches: The dilation of the window: the distance between its taps.

    Returns:
        The label under each tap at each place, (..., *places, *window).
    """
    first = labels.ndim - len(window)
    for axis, (width, stride, (low, high), gap, reach) in enumerate(
        zip(window, strides, padding, gaps, reaches, strict=True), first
    ):
        length = (labels.shape[axis] - 1) * gap + 1
        starts = np.arange(-low, length + high - (width - 1) * reach, stride)
        seen = starts[:, None] + reach * np.arange(width)
        index = np.where((seen >= 0) & (seen < length) & (seen % gap == 0), seen // gap + 1, 0)
        padded = np.pad(labels, [(int(k == axis), 0) for k in range(labels.ndim)])
        labels = np.moveaxis(padded.take(index, axis), axis + 1, -1)
    return labels


def convolution_patches(
    shape: Sequence[int], axes: Sequence[int], kernel: Sequence[int], groups: int, options: Mapping[str, Any]
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return the entries of its input that a convolution reads for each of its results.

    Args:
        shape: The shape of the input.
        axes: The permutation that brings the input's axes to (batch, in, *space).
        kernel: The shape of the kernel, as (out, in of a group, *window).
        groups: The number of groups that the channels are divided into.
        options: The parameters of JAX's operation `conv_general_dilated`.

    Returns:
        The entries, (groups, places, depth), and the shape that the places have, which begins with the batch. Entries
        count from 1 through the flattened input, and 0 is padding. The depth runs over the channels of a group and over
        the window.
    """
    labels = np.arange(1, math.prod(shape) + 1).reshape(shape).transpose(axes)
    geometry = (options[key] for key in ("window_strides", "padding", "lhs_dilation", "rhs_dilation"))
    seen = np.moveaxis(windows(labels, kernel[2:], *geometry), 1, len(shape) - 1)  # (batch, *places, in, *window)
    places = seen.shape[: len(shape) - 1]
    return seen.reshape(math.prod(places), groups, math.prod(kernel[1:])).swapaxes(0, 1), places
