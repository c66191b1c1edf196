"""Index tables of a periodic lattice.

`extent` counts the unit cells along each axis. Cells are numbered in C order, and site s of cell c is
``c * sites_per_cell + s``, as in NetKet's lattices.
"""

import numpy as np


def box(shape: tuple[int, ...]) -> np.ndarray:
    """Return the coordinates of all cells of a box of this `shape` at the origin, in C order, as (cells, axes)."""
    return np.indices(shape).reshape(len(shape), -1).T


def shifted(extent: tuple[int, ...], offsets: np.ndarray) -> np.ndarray:
    """Return the number of the cell that lies at each of the `offsets`, (n, axes), from each cell, as (cells, n).

    The lattice has `extent` cells along its axes, and the offsets wrap round it.
    """
    coordinates = np.moveaxis(box(extent)[:, None] + offsets, -1, 0)
    return np.ravel_multi_index(tuple(coordinates), extent, mode="wrap").astype(np.int32)


def taps(kernel_size: int, axes: int) -> np.ndarray:
    """Return the offsets that a convolution reads, in the order of its kernel's entries, as (taps, axes).

    The kernel has `kernel_size` entries along each of its `axes` axes.
    """
    return box((kernel_size,) * axes) - (kernel_size - 1) // 2


def reach(extent: tuple[int, ...], kernel_size: int, depth: int) -> list[np.ndarray]:
    """Return, after each of `depth` convolutions, the cells that a change in each cell has reached, as (cells, n).

    The lattice has `extent` cells along its axes, and a kernel has `kernel_size` entries along each. A unit reads its
    taps, so a change moves against them, once per layer, until it meets itself round the lattice.
    """
    steps = -taps(kernel_size, len(extent))
    offsets = np.zeros((1, len(extent)), int)
    layers = []
    for _ in range(depth):
        offsets = np.unique((offsets[:, None] + steps).reshape(-1, len(extent)) % extent, axis=0)
        layers.append(shifted(extent, offsets))
    return layers
