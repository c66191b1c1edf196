"""Sites, bonds and symmetries of lattices and bond lists, in NumPy alone.

Sites are numbered as in NetKet: unit cells in C order, and within a cell in the order of `offsets`. NetKet's own
lattices are not used: importing them takes seconds, in which a mistake in a job should have been answered, and
they have no point group for clusters such as the triangular 3×4 or an open honeycomb.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated, NamedTuple, TypeVar

import numpy as np
from msgspec import Meta, field
from msgspec.structs import force_setattr

from vmcsr.errors import InputError
from vmcsr.schema import PER_AXIS, FileName, Keys, key, name_from, show

MAX_SITES = 65_536

Cells = Annotated[int, Meta(ge=1, le=MAX_SITES)]
T = TypeVar("T")


class Bond(NamedTuple):
    """Sites i < j, counted from 0, and the factor of their term in the Hamiltonian."""

    i: int
    j: int
    coupling: float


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


class BondList(Keys, frozen=True):
    rows: tuple[Bond, ...]
    file: Annotated[FileName, key("In place of a lattice: rows i, j and an optional factor of J or t.")] = field(
        name="bonds"
    )

    @cached_property
    def n_sites(self) -> int:
        return 1 + max(bond.j for bond in self.rows)

    def bonds(self, J: float = 1.0) -> list[Bond]:
        return [Bond(i, j, J * coupling) for i, j, coupling in self.rows]


class Lattice(Keys, frozen=True):
    name: Annotated[str, name_from(UNIT_CELLS), key("Sites are numbered as in NetKet.")] = field(name="lattice")
    size: Annotated[tuple[Cells, ...], PER_AXIS, key('Unit cells: [6, 6], "6x6", or one number for all axes.')]
    periodic: Annotated[tuple[bool, ...], PER_AXIS, key("One entry, or one for each axis.")] = (True,)

    def __post_init__(self) -> None:
        force_setattr(self, "size", self.per_axis("system.size", self.size))
        force_setattr(self, "periodic", self.per_axis("system.periodic", self.periodic))

    def per_axis(self, what: str, entries: Sequence[T]) -> tuple[T, ...]:
        """Repeat a single entry for every axis."""
        dimension = len(UNIT_CELLS[self.name].basis)
        if len(entries) not in (1, dimension):
            raise InputError(
                f"{what} = {show(entries)}: a {self.name} lattice has {dimension} "
                f"{'axis' if dimension == 1 else 'axes'}. Give one entry for each, or one for all"
            )
        return tuple(entries) * (dimension // len(entries))

    def bonds(self, J: float = 1.0) -> list[Bond]:
        return [Bond(i, j, J) for i, j in self._first_pairs]

    @cached_property
    def _first_pairs(self) -> list[tuple[int, int]]:
        return self.pairs(1)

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


Graph = (
    Lattice | BondList
)  # Each gives `n_sites`, and `bonds(J)`: the first bonds, with the factor J in their couplings.


def _rotations(basis: np.ndarray) -> Iterator[np.ndarray]:
    """The integer matrices that keep lengths, acting on coordinates in units of the primitive vectors."""
    metric, n = basis @ basis.T, len(basis)
    matrices = np.array(list(itertools.product((-1, 0, 1), repeat=n * n))).reshape(-1, n, n)
    yield from matrices[np.isclose(matrices @ metric @ matrices.mT, metric).all(axis=(1, 2))]


def marshall_sublattice(n_sites: int, bonds: Sequence[Bond]) -> np.ndarray | None:
    """A mask of sites that holds one end of each positive bond, and both or neither of each negative one.

    Rotating these spins by π about z makes every exchange term negative. None if the bonds are frustrated.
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
