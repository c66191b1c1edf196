"""Infinite lattices: their unit cells, shells of neighbours and rotations."""

import itertools
import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from vmcsr.errors import InputError
from vmcsr.schema import PER_AXIS, Number

SAME = 1e-3  # Lengths that differ by less, in parts of their size, are equal. So 0.866 is √3 / 2.
_DOUBTFUL = 1e-2


class Shell(NamedTuple):
    """The bonds of one length that start in one cell.

    Each bond is listed once, in the direction that is positive along the first Cartesian axis on which it moves.
    """

    length: float  # the Cartesian length of each bond
    sources: np.ndarray  # (bonds,): the site in this cell at which a bond starts
    targets: np.ndarray  # (bonds,): the site at which it ends, numbered within its own cell
    steps: np.ndarray  # (bonds, dimension): the displacement of that cell, in primitive vectors
    vectors: np.ndarray  # (bonds, dimension): the Cartesian vector from source to target


class UnitCell(NamedTuple):
    """The primitive vectors of an infinite lattice, and the positions of the sites in one cell."""

    basis: np.ndarray  # (dimension, dimension), a primitive vector per row
    offsets: np.ndarray  # (sites per cell, dimension), in units of the primitive vectors
    has_centre: bool = True  # whether all rotations and reflections are about the origin
    searches_short_basis: bool = False  # whether neighbours and rotations are looked for along the shortest vectors

    def search_steps(self) -> np.ndarray:
        """Return the vectors along which neighbours and rotations are looked for, as rows, in cells.

        They span the lattice. In a skewed basis, a near neighbour may lie many primitive vectors away.
        """
        if not self.searches_short_basis:
            return np.eye(len(self.basis), dtype=int)
        return np.rint(shortened(self.basis) @ np.linalg.inv(self.basis)).astype(int)

    def shell(self, order: int) -> Shell:
        """Return the bonds from one cell to the neighbours of the given `order`, where 1 stands for the nearest.

        Raises InputError if two distances are so close that they may or may not be meant as equal.
        """
        count, dimension = self.offsets.shape
        steps = self.search_steps()
        reach = order + 1 + math.ceil(np.ptp(self.offsets @ np.linalg.inv(steps), axis=0).max())
        around = (np.indices((2 * reach + 1,) * dimension).reshape(dimension, -1).T - reach) @ steps
        sources, targets, cells = np.indices((count, count, len(around))).reshape(3, -1)
        vectors = (around[cells] + self.offsets[targets] - self.offsets[sources]) @ self.basis
        lengths = np.linalg.norm(vectors, axis=1)
        ranked = np.sort(lengths)[count:]
        shortest = ranked[np.append(True, np.diff(ranked) > SAME * ranked[1:])][: order + 1]
        close = np.diff(shortest) < _DOUBTFUL * shortest[1:]
        if np.any(close):
            one, other = shortest[close.argmax() :][:2]
            raise InputError(
                f"system.lattice: neighbours at the distances {one:.4g} and {other:.4g} may or may not be meant as "
                "equal. Give the cell with more digits, or move them apart by over 1%"
            )
        length = shortest[order - 1]
        leading = vectors[np.arange(len(vectors)), (abs(vectors) > SAME * length).argmax(axis=1)]
        kept = (lengths >= length) & (lengths < shortest[order]) & (leading > 0)
        return Shell(float(length), sources[kept], targets[kept], around[cells[kept]], vectors[kept])

    def rotations(self) -> np.ndarray:
        """Return the integer matrices that keep lengths, (G, dimension, dimension). Reflections are among them.

        They act on rows of coordinates, in primitive vectors.
        """
        steps = self.search_steps()
        basis = steps @ self.basis
        n = len(steps)
        metric = basis @ basis.T
        matrices = np.array(list(itertools.product((-1, 0, 1), repeat=n * n))).reshape(-1, n, n)
        keeps_lengths = abs(matrices @ metric @ matrices.mT - metric).max(axis=(1, 2)) < 2 * SAME * metric.max()
        return np.rint(np.linalg.inv(steps) @ matrices[keeps_lengths] @ steps).astype(int)


def shortened(vectors: np.ndarray) -> np.ndarray:
    """Return the shortest vectors that span the same lattice as the rows of `vectors`, of which there are at most 3.

    Vectors that are already as short as can be come back as they are.
    """
    for index, vector in enumerate(vectors):
        others = np.delete(vectors, index, axis=0)
        candidates = [vector - round(vector @ other / (other @ other)) * other for other in others]
        candidates += [vector + np.array(signs) @ others for signs in itertools.product((-1, 1), repeat=len(others))]
        best = min(candidates, key=lambda candidate: candidate @ candidate)
        saving = vector @ vector - best @ best
        if saving > 2 * SAME * min(each @ each for each in vectors):
            return shortened(np.insert(others, index, best, axis=0))
    return vectors


Vector = Annotated[tuple[Number, ...], PER_AXIS]


class OwnCell(Struct, frozen=True):
    """A unit cell as a job file gives it. Its `basis` and its `offsets` are both Cartesian, as in NetKet."""

    basis: Annotated[tuple[Vector, ...], PER_AXIS]
    offsets: Annotated[tuple[Vector, ...], Meta(max_length=64)] = ()

    def checked(self) -> UnitCell:
        """Return the cell in units of its primitive vectors. Raises InputError if it describes no lattice."""
        dimension = len(self.basis)
        if any(len(vector) != dimension for vector in (*self.basis, *self.offsets)):
            raise InputError(f"system.lattice: with {dimension} in basis, every vector needs {dimension} entries")
        basis = np.array(self.basis)
        if abs(np.linalg.det(basis)) <= _DOUBTFUL * np.linalg.norm(basis, axis=1).prod():
            raise InputError("system.lattice: the vectors of basis must be independent")
        offsets = np.array(self.offsets or [[0.0] * dimension]) @ np.linalg.inv(basis)
        apart = offsets[:, None] - offsets
        if abs(apart).max() > 2:
            raise InputError("system.lattice: offsets lie more than two cells apart. Give them within one cell")
        if (abs(apart - np.rint(apart)).max(axis=-1) < _DOUBTFUL).sum() > len(offsets):
            raise InputError("system.lattice: two offsets are the same site, in this cell or the next. Remove one")
        return UnitCell(basis, offsets, has_centre=False, searches_short_basis=True)


_HEXAGONAL = np.array([[1, 0], [0.5, math.sqrt(0.75)]])
_SQUARE = 0.5 + np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) / (2 + 2 * math.sqrt(3))

UNIT_CELLS = {
    "chain": UnitCell(np.eye(1), np.zeros((1, 1))),
    "square": UnitCell(np.eye(2), np.zeros((1, 2))),
    "cubic": UnitCell(np.eye(3), np.zeros((1, 3))),
    "triangular": UnitCell(_HEXAGONAL, np.zeros((1, 2))),
    "honeycomb": UnitCell(_HEXAGONAL, np.array([[1, 1], [2, 2]]) / 3),
    "kagome": UnitCell(_HEXAGONAL, np.array([[1, 0], [0, 1], [1, 1]]) / 2),
    "shuriken": UnitCell(np.eye(2), np.vstack([_SQUARE, np.eye(2) / 2])),
    "pyrochlore": UnitCell((1 - np.eye(3)) / 2, 1 / 8 + np.eye(4, 3, -1) / 2, has_centre=False),
}
