"""Arrays that begin on a cache line: SIMD vectors want that, and JAX takes such arrays over without a copy."""

import math

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64  # bytes


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return a C-contiguous array of zeros with this `shape` and `dtype`, whose address is a multiple of 64 bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)
