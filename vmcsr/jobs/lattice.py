"""Sites, bonds and symmetries of the lattices that a job file can name, in NumPy alone.

Sites are numbered as in NetKet: unit cells in C order, and within a cell in the order of `offsets`.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vmcsr.jobs.bonds import Bond


class UnitCell(NamedTuple):
    basis: np.ndarray  # (dimension, dimension), a primitive vector per row
    offsets: np.ndarray  # (sites per cell, dimension), in units of the primitive vectors


_HEXAGONAL = np.array([[1, 0], [0.5, math.sqrt(0.75)]])

UNIT_CELLS = {
    "chain": UnitCell(np.eye(1), np.zeros((1, 1))),
    "square": UnitCell(np.eye(2), np.zeros((1, 2))),
    "cubic": UnitCell(np.eye(3), np.zeros((1, 3))),
    "triangular": UnitCell(_HEXAGONAL, np.zeros((1, 2))),
    "honeycomb": UnitCell(_HEXAGONAL, np.array([[1, 1], [2, 2]]) / 3),
    "kagome": UnitCell(_HEXAGONAL, np.array([[1, 0], [0, 1], [1, 1]]) / 2),
}


@dataclass(frozen=True)
class Lattice:
    name: str
    size: tuple[int, ...]  # unit cells along each primitive vector
    periodic: tuple[bool, ...]

    @property
    def sites_per_cell(self) -> int:
        return len(UNIT_CELLS[self.name].offsets)

    @property
    def n_sites(self) -> int:
        return math.prod(self.size) * self.sites_per_cell

    def pairs(self, shell: int) -> list[tuple[int, int]]:
        """First (`shell` = 1) or second neighbours i < j.

        A pair that is joined both ways round a short periodic axis counts once, as in NetKet.
        """
        cells = self._cells()
        pairs: set[tuple[int, int]] = set()
        for source, target, step in self._steps(shell):
            moved = cells + step
            inside = np.all(np.array(self.periodic) | ((moved >= 0) & (moved < self.size)), axis=1)
            ends = np.sort([self._site(cells[inside], source), self._site(moved[inside], target)], axis=0)
            pairs.update((i, j) for i, j in ends.T.tolist() if i != j)
        return sorted(pairs)

    def cell_of_sites(self) -> np.ndarray:
        """(n_sites, dimension): the unit cell of each site."""
        return np.repeat(self._cells(), self.sites_per_cell, axis=0)

    def positions(self) -> np.ndarray:
        """(n_sites, dimension), in units of the primitive vectors."""
        return (self._cells()[:, None] + UNIT_CELLS[self.name].offsets).reshape(self.n_sites, -1)

    def translation(self, shift: Sequence[int]) -> np.ndarray:
        """(n_sites,): the image of each site under a shift by so many cells."""
        return self._site(self.cell_of_sites() + shift, np.arange(self.n_sites) % self.sites_per_cell)

    def translations(self, strides: Sequence[int] | None = None) -> np.ndarray:
        """(translations, n_sites): all shifts along the periodic axes, or those by multiples of `strides`."""
        axes = zip(self.size, self.periodic, strides or [1] * len(self.size), strict=True)
        ranges = [range(0, n if wraps else 1, stride) for n, wraps, stride in axes]
        return np.array([self.translation(shift) for shift in itertools.product(*ranges)])

    @property
    def n_translations(self) -> int:
        return math.prod(n for n, wraps in zip(self.size, self.periodic, strict=True) if wraps)

    def space_group(self) -> np.ndarray:
        """(elements, n_sites): translations times the point group."""
        return np.unique(self.translations()[:, self.point_group()].reshape(-1, self.n_sites), axis=0)

    def point_group(self) -> np.ndarray:
        """(elements, n_sites): the rotations and reflections that keep the bonds."""
        basis, positions = UNIT_CELLS[self.name].basis, self.positions()
        period = np.where(self.periodic, self.size, 4 * max(self.size)) * 6

        def keys(points: np.ndarray) -> list[tuple[int, ...]]:  # all offsets are multiples of 1/6
            return [tuple(key) for key in (np.rint(6 * points).astype(int) % period).tolist()]

        site_at = {key: site for site, key in enumerate(keys(positions))}
        shells = [set(self.pairs(1)), set(self.pairs(2))]
        point_group = []
        for rotation in _rotations(basis):
            moved = positions @ rotation
            # An open axis is symmetric about its middle only.
            moved += np.where(self.periodic, 0, positions.mean(axis=0) - moved.mean(axis=0))
            image = [site_at.get(key, -1) for key in keys(moved)]
            if sorted(image) == list(range(self.n_sites)) and all(
                (min(image[i], image[j]), max(image[i], image[j])) in shell for shell in shells for i, j in shell
            ):
                point_group.append(image)
        return np.array(point_group)

    def _cells(self) -> np.ndarray:
        return np.indices(self.size).reshape(len(self.size), -1).T

    def _site(self, cells: np.ndarray, within: np.ndarray | int) -> np.ndarray:
        return np.ravel_multi_index(tuple(cells.T), self.size, mode="wrap") * self.sites_per_cell + within

    def _steps(self, shell: int) -> list[tuple[int, int, np.ndarray]]:
        """(site in the cell, site in the other cell, step to that cell) on the infinite lattice."""
        basis, offsets = UNIT_CELLS[self.name]
        by_distance: dict[float, list[tuple[int, int, np.ndarray]]] = {}
        for source, target in itertools.product(range(len(offsets)), repeat=2):
            for step in np.array(list(itertools.product(range(-2, 3), repeat=len(basis)))):
                distance = np.linalg.norm((step + offsets[target] - offsets[source]) @ basis)
                by_distance.setdefault(round(float(distance), 6), []).append((source, target, step))
        return by_distance[sorted(by_distance)[shell]]


def _rotations(basis: np.ndarray) -> Iterator[np.ndarray]:
    """The integer matrices that keep lengths, acting on coordinates in units of the primitive vectors."""
    metric, n = basis @ basis.T, len(basis)
    matrices = np.array(list(itertools.product((-1, 0, 1), repeat=n * n))).reshape(-1, n, n)
    yield from matrices[np.isclose(matrices @ metric @ matrices.mT, metric).all(axis=(1, 2))]


def marshall_sublattice(n_sites: int, bonds: Sequence[Bond]) -> np.ndarray | None:
    """A mask of sites that holds one end of each positive bond, and both or neither of each negative one.

    Turning these spins by π about z makes every exchange term negative. None if the bonds are frustrated.
    """
    neighbours: list[list[tuple[int, bool]]] = [[] for _ in range(n_sites)]
    for i, j, coupling in bonds:
        if coupling:
            neighbours[i].append((j, coupling > 0))
            neighbours[j].append((i, coupling > 0))
    side: dict[int, bool] = {}
    for root in range(n_sites):
        pending = [] if root in side else [root]
        side.setdefault(root, False)
        while pending:
            site = pending.pop()
            for other, opposite in neighbours[site]:
                if other not in side:
                    side[other] = side[site] ^ opposite
                    pending.append(other)
                elif side[other] != side[site] ^ opposite:
                    return None
    return np.array([side[site] for site in range(n_sites)])
