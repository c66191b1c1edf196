"""Reciprocal space: which wave vectors are the same, and polygons for a map."""

import itertools

import numpy as np

from vmcsr.physics.lattices import Lattice

_ORDERS = 6  # Reciprocal vectors are tried up to so many along each axis.


def find_points(wanted: np.ndarray, known: np.ndarray, lattice: Lattice | None, near: float = 1e-4) -> np.ndarray:
    """Find each wanted wave vector among the known ones, or else a known one that no pair of sites tells from it.

    Args:
        wanted: The Cartesian wave vectors to look for, (count, dimension).
        known: Those at which an array has entries, (entries, dimension).
        lattice: The lattice whose sites tell wave vectors apart. With None, only the same wave vector is found.
        near: The largest difference, in a component or in a phase, that counts as none.

    Returns:
        The index into `known` for each wanted wave vector, or −1 where there is none, (count,).
    """
    steps = _steps(lattice) if lattice else None
    found = np.full(len(wanted), -1)
    for row, q in enumerate(wanted):
        misses = abs(known - q).max(axis=1)
        if misses.min() > near and steps is not None:
            misses = _phase_between(known - q, steps)
        found[row] = misses.argmin() if misses.min() <= near else -1
    return found


def _steps(lattice: Lattice) -> np.ndarray:
    """Return Cartesian vectors whose sums lead from any site to any other."""
    return np.vstack([lattice.basis, (lattice.cell.offsets - lattice.cell.offsets[0]) @ lattice.basis])


def _phase_between(shifts: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return, for each shift of the wave vector, the largest phase that it gives to any of the `steps`."""
    return abs(np.angle(np.exp(1j * shifts @ steps.T))).max(axis=1)


def reciprocals(lattice: Lattice) -> np.ndarray:
    """Return the reciprocal vectors of `lattice` around 0, and 0 itself, as Cartesian rows (count, dimension)."""
    return _multiples([_ORDERS] * lattice.dimension) @ (2 * np.pi * np.linalg.inv(lattice.basis).T)


def periods(lattice: Lattice) -> np.ndarray:
    """Return the vectors that bound the extended zone of `lattice`, as Cartesian rows (count, dimension).

    They are the reciprocal vectors by which a structure factor repeats. If too few do so, they are twice the reciprocal
    vectors.
    """
    vectors = reciprocals(lattice)
    repeating = vectors[_phase_between(vectors, _steps(lattice)) < 1e-2]
    return repeating if np.linalg.matrix_rank(repeating) == lattice.dimension else 2 * vectors


def grid(lattice: Lattice, through: np.ndarray, radius: float) -> np.ndarray:
    """Return the wave vectors that the cluster of `lattice` allows, as Cartesian rows (count, dimension).

    They are shifted so that one of them is `through`, and reach as far from 0 as `radius`.
    """
    lengths = np.linalg.norm(lattice.axes @ lattice.basis, axis=1)
    reach = np.ceil((radius + np.linalg.norm(through)) * lengths / (2 * np.pi)).astype(int)
    points = through + lattice.momenta(_multiples(reach.tolist()))
    return points[np.linalg.norm(points, axis=1) <= radius]


def _multiples(reach: list[int]) -> np.ndarray:
    return np.array(list(itertools.product(*(range(-n, n + 1) for n in reach))))


def cell_around_zero(vectors: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """Return the corners, in turn, of the part of a plane that is nearer to 0 than to any of the `vectors`.

    `vectors` has the shape (count, dimension). `plane` holds two orthonormal rows that span the plane, and the corners,
    (corners, 2), are given along those rows.
    """
    from scipy.spatial import ConvexHull, HalfspaceIntersection

    squares = (vectors**2).sum(axis=1)
    sides = np.column_stack([vectors @ plane.T, -squares / 2])[squares > 1e-12]
    corners = HalfspaceIntersection(sides, np.zeros(2)).intersections
    return corners[ConvexHull(corners).vertices]
