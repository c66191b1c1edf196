"""Which entries a convolution or a pooling sees at each place."""

from collections.abc import Sequence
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
