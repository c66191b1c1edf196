"""Which entries a convolution or a pooling sees at each place."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def windows(
    labels: np.ndarray, window: Sequence[int], strides: Any, padding: Any, gaps: Any, reaches: Any
) -> np.ndarray:
    """The `labels` (..., *space) under a window that slides over the last axes: (..., *places, *window).

    `gaps` and `reaches` are the dilations of the input and of the window. Padding and gaps have the label 0.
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
    """The entries of an input that a convolution reads, (groups, places, depth), and the shape of its places.

    Entries count from 1, and 0 is padding. `axes` brings the input's `shape` to (batch, in, *space), `kernel` is the
    shape (out, in of a group, *window), and `options` are the parameters of JAX's operation.
    """
    labels = np.arange(1, math.prod(shape) + 1).reshape(shape).transpose(axes)
    geometry = (options[key] for key in ("window_strides", "padding", "lhs_dilation", "rhs_dilation"))
    seen = np.moveaxis(windows(labels, kernel[2:], *geometry), 1, len(shape) - 1)  # (batch, *places, in, *window)
    places = seen.shape[: len(shape) - 1]
    return seen.reshape(math.prod(places), groups, math.prod(kernel[1:])).swapaxes(0, 1), places
