"""Finite clusters of a lattice, and bond lists, in NumPy alone.

Sites are numbered as in NetKet: unit cells in C order, and within a cell in the order of `offsets`. The cells of a
tilted cluster are in the order of their coordinates along its axes. NetKet's own lattices are not used: importing them
takes seconds, in which a mistake in a job should have been answered, and they have no point group for clusters such as
the triangular 3×4 or an open honeycomb.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, NamedTuple, TypeVar

import numpy as np
from msgspec import Meta, field
from msgspec.structs import force_setattr

from vmcsr.errors import InputError
from vmcsr.physics.cells import SAME, UNIT_CELLS, OwnCell, UnitCell, shortened
from vmcsr.physics.torus import Torus
from vmcsr.schema import PER_AXIS, FileName, Keys, key, name_from, show

MAX_SITES = 65_536

Cells = Annotated[int, Meta(ge=1, le=MAX_SITES)]
Axes = Annotated[
    tuple[Annotated[tuple[Annotated[int, Meta(ge=-1024, le=1024)], ...], PER_AXIS], ...],
    Meta(min_length=1, max_length=3, title="a list of whole numbers for each axis, such as [[3, 1], [-1, 3]]"),
]
Cell = Annotated[OwnCell, Meta(title="a cell { basis = [...], offsets = [...] }")]
T = TypeVar("T")


class Bond(NamedTuple):
    """Sites i < j, counted from 0, and the factor of their term in the Hamiltonian."""

    i: int
    j: int
    coupling: float


class Links(NamedTuple):
    """Every way from a site to a neighbour. Round a short axis, several join one pair, or a site to itself."""

    sites: np.ndarray  # (links, 2): from, to
    crossings: np.ndarray  # (links, dimension): of the boundary along each axis, forwards
    vectors: np.ndarray  # (links, dimension), Cartesian


class Lattice(Keys, frozen=True):
    """A finite cluster of a lattice: its sites, its neighbours, its wave vectors and its symmetries."""

    name: Annotated[Annotated[str, name_from(UNIT_CELLS)] | Cell, key("Sites are numbered as in NetKet.")] = field(
        name="lattice"
    )
    size: Annotated[
        Annotated[tuple[Cells, ...], PER_AXIS] | None, key('Unit cells: [6, 6], "6x6", or one number for all axes.')
    ] = None
    periodic: Annotated[tuple[bool, ...], PER_AXIS, key("One entry, or one for each axis.")] = (True,)
    cluster: Annotated[Axes | None, key("In place of size: the axes of a tilted cluster, in unit cells.")] = None
    keeps_skewed_basis: bool = False  # whether neighbours are looked for along the basis as given, not a shorter one

    def __post_init__(self) -> None:
        if self.size and self.cluster:
            raise InputError("system.size and system.cluster both give the shape: remove one")
        if self.cluster is None:
            if self.size is None:
                raise InputError("system.size is missing: expected the unit cells along each axis, such as [6, 6]")
            force_setattr(self, "size", self.per_axis("system.size", self.size))
        elif {len(self.cluster), *map(len, self.cluster)} != {self.dimension} or not self.n_sites:
            raise InputError(
                f"system.cluster = {show(self.cluster)}: expected {self.dimension} independent axes "
                f"of {self.dimension} entries each"
            )
        force_setattr(self, "periodic", self.per_axis("system.periodic", self.periodic))

    def per_axis(self, what: str, entries: Sequence[T]) -> tuple[T, ...]:
        """Return one of the `entries` for each axis, repeating a single one. `what` names their key in a refusal."""
        dimension = self.dimension
        if len(entries) not in (1, dimension):
            raise InputError(
                f"{what} = {show(entries)}: {f'a {self.name}' if isinstance(self.name, str) else 'this'} lattice has "
                f"{dimension} {'axis' if dimension == 1 else 'axes'}. Give one entry for each, or one for all"
            )
        return tuple(entries) * (dimension // len(entries))

    @cached_property
    def cell(self) -> UnitCell:
        """The unit cell, which is a built-in one or the user's own."""
        if isinstance(self.name, str):
            return UNIT_CELLS[self.name]
        return self.name.checked()._replace(searches_short_basis=not self.keeps_skewed_basis)

    @property
    def basis(self) -> np.ndarray:
        """The primitive vectors as rows, (dimension, dimension), in Cartesian coordinates."""
        return self.cell.basis

    @property
    def dimension(self) -> int:
        """The number of axes."""
        return len(self.basis)

    @property
    def axes(self) -> np.ndarray:
        """The axes of the cluster as rows, (dimension, dimension), in units of the primitive vectors."""
        return np.diag(self.size) if self.size else np.array(self.cluster)

    @cached_property
    def _torus(self) -> Torus:
        return Torus(self.axes)

    @property
    def sites_per_cell(self) -> int:
        """The number of sites in a unit cell."""
        return len(self.cell.offsets)

    @property
    def n_sites(self) -> int:
        """The number of sites in the cluster."""
        return (math.prod(self.size) if self.size else abs(round(np.linalg.det(self.axes)))) * self.sites_per_cell

    # Sites and bonds

    def cell_of_sites(self) -> np.ndarray:
        """Return the unit cell of each site, (n_sites, dimension)."""
        return np.repeat(self._torus.points, self.sites_per_cell, axis=0)

    def positions(self) -> np.ndarray:
        """Return the position of each site, (n_sites, dimension), in units of the primitive vectors."""
        return (self._torus.points[:, None] + self.cell.offsets).reshape(self.n_sites, -1)

    def longest_axis(self) -> int:
        """Return the axis with the most cells, which is that of a cylinder. Of equal ones, an open axis comes first."""
        assert self.size is not None
        return int(np.argmax(2 * np.array(self.size) - self.periodic))

    def middle_site(self) -> int:
        """Return the first of the sites that are nearest to the middle of all open axes."""
        along_axes = self.positions() @ np.linalg.inv(self.axes)
        offsets = (along_axes - along_axes.mean(axis=0)) * np.logical_not(self.periodic)
        return int(np.linalg.norm(offsets @ self.axes @ self.basis, axis=1).round(6).argmin())

    def sites_in(self, cells: np.ndarray, within: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Find the sites that have the places `within` (...) in these `cells` (..., dimension), which may lie anywhere.

        Returns:
            The number of each site, after the cells are wrapped round the cluster; how often the way to each crosses
            the boundary of each axis, (..., dimension); and whether each exists, which none does beyond an open edge.
        """
        numbers, crossings = self._torus.wrapped(cells)
        exists = np.all(np.array(self.periodic) | (crossings == 0), axis=-1)
        return numbers * self.sites_per_cell + within, crossings, exists

    def links(self, shell: int) -> Links:
        """Return the links between neighbours of the order `shell`. Those that cross no boundary come first."""
        found, cells = self.cell.shell(shell), self._torus.points
        reached, crossings = self._torus.wrapped(cells[:, None] + found.steps)
        here = np.arange(len(cells))[:, None] * self.sites_per_cell + found.sources
        sites = np.stack([here, reached * self.sites_per_cell + found.targets], axis=-1)
        columns = sites, crossings, np.broadcast_to(found.vectors, crossings.shape)
        every = Links(*(column[np.all(np.array(self.periodic) | (crossings == 0), axis=-1)] for column in columns))
        order = np.argsort(every.crossings.any(axis=1), kind="stable")
        return Links(*(column[order] for column in every))

    def pairs(self, shell: int) -> list[tuple[int, int]]:
        """Return the neighbours i < j of the order `shell`, which is 1 for the nearest.

        A pair that is joined both ways round a short axis counts once, as in NetKet.
        """
        return sorted({(i, j) for i, j in np.sort(self.links(shell).sites).tolist() if i != j})

    def bonds(self, J: float = 1.0) -> list[Bond]:
        """Return a bond with the coupling `J` for each pair of nearest neighbours."""
        return [Bond(i, j, J) for i, j in self._first_pairs]

    @cached_property
    def _first_pairs(self) -> list[tuple[int, int]]:
        return self.pairs(1)

    def displacements(self) -> np.ndarray:
        """Return the Cartesian vectors r_j − r_i to the nearest image, (n_sites, n_sites, dimension)."""
        sites = np.arange(self.n_sites)
        return self.nearest_images(sites[:, None], sites)[0]

    def nearest_images(
        self, start: np.ndarray, end: np.ndarray, *, last: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the shortest Cartesian vectors from the sites `start` to the sites `end`, (..., dimension).

        The second result says how often each crosses the boundary of each axis. Of equally short vectors the first is
        taken, or with `last` the last.
        """
        positions, axes = self.positions() @ self.basis, self.axes @ self.basis
        direct, periods = positions[end] - positions[start], shortened(axes[list(self.periodic)])
        best = middle = direct - np.rint(direct @ np.linalg.pinv(periods)) @ periods
        for image in itertools.product((0, 1, -1), repeat=len(periods)):
            other = middle + np.array(image) @ periods
            is_better = (other**2).sum(axis=-1) < (best**2).sum(axis=-1) * (1 + SAME**2 if last else 1 - SAME**2)
            best = np.where(is_better[..., None], other, best)
        return best, np.rint((best - direct) @ np.linalg.inv(axes)).astype(int)

    # Wave vectors are whole numbers k, with q · (axis a of the cluster) = 2π k_a.

    def wave_vectors(self) -> np.ndarray:
        """Return one of each wave vector that the cells tell apart, (cells, dimension), beginning with 0."""
        return Torus(self.axes.T).points

    def momenta(self, k: np.ndarray | Sequence[int]) -> np.ndarray:
        """Return the Cartesian momenta q of the wave vectors `k`, (..., dimension)."""
        return 2 * np.pi * np.asarray(k) @ np.linalg.inv(self.axes @ self.basis).T

    def wave(self, k: np.ndarray | Sequence[int], cells: np.ndarray) -> np.ndarray:
        """Return exp(i q · r) at these `cells` for the wave vector `k`. Several wave vectors give a further axis."""
        return np.exp(2j * np.pi * cells @ np.linalg.inv(self.axes) @ np.transpose(k))

    def translation_characters(self, k: np.ndarray | Sequence[int], shifts: np.ndarray) -> np.ndarray:
        """Return exp(−i q · a): the factor that a state of wave vector `k` gets when moved by each of the `shifts` a.

        That is NetKet's convention. One particle in such a state has ψ(r) ∝ exp(i q · r), and its n(q) peaks at q.
        """
        return self.wave(k, shifts).conj()

    # Symmetries of the bare lattice

    def translation(self, shift: np.ndarray | Sequence[int]) -> np.ndarray:
        """Return the image of each site, (n_sites,), under a `shift` by so many cells along each axis."""
        cells, _ = self._torus.wrapped(self._torus.points + shift)
        return (cells[:, None] * self.sites_per_cell + np.arange(self.sites_per_cell)).ravel()

    def shifts(self) -> np.ndarray:
        """Return all shifts along the periodic axes, (translations, dimension), in cells."""
        return self._torus.points[np.all(np.array(self.periodic) | (self._torus.fractions == 0), axis=1)]

    def unit_shifts(self) -> np.ndarray:
        """Return a few shifts, (count, dimension), whose sums give all the others."""
        steps = np.eye(self.dimension, dtype=int)[list(self.periodic)]
        return steps if self.size or all(self.periodic) else self.shifts()

    def translations(self, strides: Sequence[int] | None = None) -> np.ndarray:
        """Return the permutations (translations, n_sites) of all shifts, or of those by multiples of `strides`."""
        name = tuple(strides or ())
        if name not in self._groups:
            cells, _ = self._torus.wrapped(self.shifts() * np.array(strides or 1))
            self._keep(name, np.array([self.translation(shift) for shift in self._torus.points[np.unique(cells)]]))
        return self._groups[name]

    def space_group(self, point_group: np.ndarray | None = None) -> np.ndarray:
        """Return all products of a translation with an element of `point_group`, (elements, n_sites).

        By default that is the whole point group.
        """
        point_group = self.point_group() if point_group is None else point_group
        name = np.asarray(point_group, int).tobytes()
        if name not in self._groups:
            self._keep(name, np.unique(self.translations()[:, point_group].reshape(-1, self.n_sites), axis=0))
        return self._groups[name]

    @cached_property
    def _groups(self) -> dict[tuple[int, ...] | bytes, np.ndarray]:
        """The groups that have been listed: translations by their strides, and space groups by their point group."""
        return {}

    def _keep(self, name: tuple[int, ...] | bytes, group: np.ndarray) -> None:
        group.flags.writeable = False  # All callers share it.
        self._groups[name] = group

    def point_group(self) -> np.ndarray:
        """Return the rotations and reflections that keep the bonds, (elements, n_sites), shifted if they need it."""
        return self.point_operations[2]

    @cached_property
    def point_operations(self) -> tuple[np.ndarray, ...]:
        """The R, τ and permutation of each element r → r R + τ of the point group, with r in units of cells."""
        positions, shells, found = self.positions(), [set(self.pairs(1)), set(self.pairs(2))], []
        along = np.linalg.inv(self.axes) @ np.diag(np.logical_not(self.periodic)) @ self.axes
        for rotation in self.cell.rotations():
            turned = positions @ rotation
            for shift in [0] if self.cell.has_centre else self.cell.offsets - turned[0]:
                # An open axis is symmetric about its middle only.
                whole = shift + (positions - turned - shift).mean(axis=0) @ along
                image = self._sites_at(turned + whole)
                if sorted(image) == list(range(self.n_sites)) and all(
                    (min(image[i], image[j]), max(image[i], image[j])) in shell for shell in shells for i, j in shell
                ):
                    found.append((rotation, whole, image))
        return tuple(map(np.array, zip(*found, strict=True)))

    def keeps_boundaries(self) -> np.ndarray:
        """Return whether each element of the point group keeps the periodic axes.

        On a tiny cluster, one may keep the bonds and yet not the axes.
        """
        images = (self.axes @ self.point_operations[0] @ np.linalg.inv(self.axes))[:, list(self.periodic)]
        return np.isclose(images, np.rint(images) * self.periodic).all(axis=(1, 2))

    def _sites_at(self, points: np.ndarray) -> list[int]:
        """Return the site at each of the `points`, or −1 where there is none."""
        apart = points[:, None] - self.cell.offsets
        misses = abs(apart - np.rint(apart)).max(axis=-1)
        within = misses.argmin(axis=1)
        cells, crossings = self._torus.wrapped(np.rint(apart[np.arange(len(points)), within]).astype(int))
        exists = (misses.min(axis=1) < 2 * SAME) & np.all(np.array(self.periodic) | (crossings == 0), axis=1)
        return np.where(exists, cells * self.sites_per_cell + within, -1).tolist()


class BondList(Keys, frozen=True):
    """Bonds that the user lists in a file, with or without a lattice."""

    rows: tuple[Bond, ...]
    file: Annotated[FileName, key("The first bonds: rows i, j and an optional factor of J or t.")] = field(name="bonds")
    lattice: Lattice | None = None  # on which its sites lie

    @cached_property
    def n_sites(self) -> int:
        """The number of sites of the lattice, or without one, as many as the bonds call for."""
        return self.lattice.n_sites if self.lattice else 1 + max(bond.j for bond in self.rows)

    def bonds(self, J: float = 1.0) -> list[Bond]:
        """Return the listed bonds, with their couplings multiplied by `J`."""
        return [Bond(i, j, J * coupling) for i, j, coupling in self.rows]


# Each gives `n_sites`, and `bonds(J)`: the first bonds, with the factor J in their couplings.
Graph = Lattice | BondList


def marshall_sublattice(n_sites: int, bonds: Sequence[Bond]) -> np.ndarray | None:
    """Return a mask of the `n_sites` sites for Marshall's rule, or None if the `bonds` are frustrated.

    It holds one end of each positive bond, and both or neither of each negative one. Rotating these spins by π about z
    makes every exchange term negative.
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


def neel_signs(graph: Graph) -> np.ndarray | None:
    """Return ±1 on the two sublattices of `graph`, (n_sites,), or None if its bonds are not bipartite."""
    sites = marshall_sublattice(graph.n_sites, [Bond(i, j, abs(J)) for i, j, J in graph.bonds()])
    return None if sites is None else 1.0 - 2 * sites
