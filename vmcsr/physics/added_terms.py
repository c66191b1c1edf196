"""The terms that a job file adds to its Hamiltonian under [[system.term]].

Each is a product of operators that acts on each site, on each bond of a shell, in each cell, or on listed sites.
"""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from vmcsr.errors import InputError
from vmcsr.physics.lattices import MAX_SITES, Lattice
from vmcsr.physics.operator_names import read_names, summed_pairs
from vmcsr.physics.placing import PlacedTerm, Placer, Places
from vmcsr.physics.sites import Bosons, Sites
from vmcsr.physics.terms import Terms
from vmcsr.schema import PER_AXIS, Number, as_json, show

_MOST_STATES = 2**16  # of the sites that a term acts on

Site = Annotated[int, Meta(ge=0, le=MAX_SITES - 1)]
Displacement = Annotated[tuple[Annotated[int, Meta(ge=-MAX_SITES, le=MAX_SITES)], ...], PER_AXIS]


class Pattern(Struct, frozen=True):
    """The sites of a term, given relative to a unit cell, so that they hold at any size of the lattice.

    Operator k acts on the site number `sites[k]` of the cell that is displaced by `cells[k]` primitive vectors. The
    pattern starts in every cell, or with `every` in those whose coordinates are multiples of it.
    """

    cells: Annotated[
        tuple[Displacement, ...], Meta(title="the displacement of each operator's cell, such as [[0, 0], [1, 0]]")
    ] = ()
    sites: Annotated[tuple[Site, ...], Meta(title="the site of each operator within its cell, such as [0, 1]")] = ()
    every: Annotated[tuple[Annotated[int, Meta(ge=1, le=MAX_SITES)], ...], PER_AXIS] = (1,)

    def places(self, count: int, placer: Placer) -> Places:
        """Return where the pattern puts a product of `count` operators on the lattice of `placer`.

        Raises InputError if the pattern does not fit that lattice.
        """
        lattice = placer.lattice_for("a table with cells and sites")
        places = placer.in_every_cell(self._cells(count, lattice), self._sites(count, lattice), self._every(lattice))
        if not len(places.sites):
            raise InputError(f"cells = {show(self.cells)}: the term fits nowhere between the open edges of the lattice")
        return places

    def _cells(self, count: int, lattice: Lattice) -> np.ndarray:
        """Return the displacement of each operator's cell, (count, dimension). It is 0 if `cells` is left out."""
        if not self.cells:
            return np.zeros((count, lattice.dimension), int)
        if len(self.cells) != count or any(len(cell) != lattice.dimension for cell in self.cells):
            example = [[place] + [0] * (lattice.dimension - 1) for place in range(count)]
            raise InputError(
                f"cells = {show(self.cells)}: expected a displacement for each operator, with an entry for each axis "
                f"of the lattice, such as {example}"
            )
        return np.array(self.cells)

    def _sites(self, count: int, lattice: Lattice) -> np.ndarray:
        """Return each operator's site within its cell, (count,). `sites` may be left out if a cell has only one."""
        if not self.sites and lattice.sites_per_cell == 1:
            return np.zeros(count, int)
        if len(self.sites) != count or max(self.sites) >= lattice.sites_per_cell:
            raise InputError(
                f"sites = {show(self.sites or None)}: expected a list of {count}, the site of each operator within its "
                f"unit cell, counted from 0 to {lattice.sites_per_cell - 1}"
            )
        return np.array(self.sites)

    def _every(self, lattice: Lattice) -> tuple[int, ...]:
        """Return the period of the pattern along each axis, in cells. It must close round the periodic axes."""
        every = lattice.per_axis("every", self.every)
        if (lattice.axes[list(lattice.periodic)] % every).any():
            raise InputError(
                f"every = {show(self.every)}: the pattern does not close round the periodic axes of a lattice of size "
                f"{show(lattice.size or lattice.cluster)}. Make the size a multiple of it"
            )
        return every


Where = Annotated[int, Meta(ge=1, le=12)] | Literal["sites"] | tuple[tuple[Site, ...] | Pattern, ...]
_WHERE = (
    'the order of neighbours up to 12, "sites", a table such as { cells = [[0, 0], [1, 0]], sites = [0, 1] }, '
    "a list of such tables, or a list of sites such as [[0, 3], [1, 4]]"
)


class AddedTerm(Struct, frozen=True):
    """One [[system.term]] of a job file. docs/systems.md explains its keys at length.

    Attributes:
        operators: the names of the operators in the product, such as "x x".
        on: where the product acts: on the neighbours of that order, on all "sites", on each `Pattern`, or on each
            listed row of sites.
        coupling: the real factor of the product.
        phase: its phase in turns, so that the whole factor is coupling · exp(2πi phase).
        add_conjugate: whether the Hermitian conjugate is added too.
        repeat: whether listed rows of sites are also shifted to the other cells, along all axes or along some.
    """

    operators: Annotated[str, Meta(min_length=1, title='names in quotes, such as "x x"')]
    on: Annotated[Where, Meta(title=_WHERE)]
    coupling: Number
    phase: Number = 0.0
    add_conjugate: bool = False
    repeat: Annotated[
        bool | Annotated[tuple[bool, ...], PER_AXIS], Meta(title="true, false, or one of them for each axis")
    ] = False

    def placed(self, sites: Sites, unit: float, placer: Placer) -> PlacedTerm:
        """Return the term with its operators read and its sites found.

        The messages of its InputErrors begin with a key of the term.

        Args:
            sites: what the sites hold, which decides the names of the operators.
            unit: the factor of σ in x, y and z: 1 for Pauli matrices, and ½ for spin operators.
            placer: finds the sites on the system's lattice or bond list.
        """
        names = read_names(self.operators, sites, unit)
        places = self._places(len(names), placer)
        most_sites = max(len(set(row)) for row in places.sites.tolist())
        if len(sites.matrix("+")) ** most_sites > _MOST_STATES:
            raise InputError(f"operators = {show(self.operators)}: its sites have over {_MOST_STATES} states together")
        return PlacedTerm(names, self.coupling, places, self.phase, self.add_conjugate)

    def require_one_meaning(self, placed: PlacedTerm, sites: Sites, placer: Placer) -> None:
        """Raise InputError if the user may well have meant something else than what was read.

        `placed` is what was read: the result of the method `placed` for the same `sites` and `placer`.
        """
        if any(first == second != "s" for first, second in summed_pairs(placed.names, sites)):
            raise InputError(
                f"operators = {show(self.operators)}: a spin is summed over each c+ and the c that stands next to it, "
                'and here two of a kind follow each other. Name the spins, as in "c+_up c+_down c_down c_up" for the '
                "hopping of a pair"
            )
        self._require_not_zero(placed, sites)
        if self.repeat is True:
            self._require_plain_repeat(len(placed.names), placer)

    def _require_not_zero(self, placed: PlacedTerm, sites: Sites) -> None:
        """Refuse a product that is 0. That depends only on which operators share a site, so few rows are tried."""
        if isinstance(sites, Bosons) and not sites.is_cut_off:
            return  # With more particles it would not be 0, so it is what the user meant.
        rows = placed.places.sites
        first_on_same_site = (rows[:, :, None] == rows[:, None, :]).argmax(axis=2)
        kinds, examples = np.unique(first_on_same_site, axis=0, return_index=True)
        for kind, example in zip(kinds, examples, strict=True):
            if len(set(kind)) == len(kind):
                continue
            alone = PlacedTerm(placed.names, 1.0, Places(kind[None], np.ones(1), np.zeros((1, len(kind)))))
            if Terms(sites, len(kind), alone.products(sites, len(kind), 1.0)).is_zero():
                raise InputError(
                    f"operators = {show(self.operators)} on the sites {rows[example].tolist()} is 0 on every state, "
                    "since several of the operators act on one site. Correct them or their sites, or remove the term"
                )

    def _require_plain_repeat(self, count: int, placer: Placer) -> None:
        """Refuse `repeat = true` on a cylinder, if a row may be meant for every ring or only for its own."""
        periodic = placer.lattice_for("repeat").periodic
        if all(periodic) or not any(periodic):
            return
        rows = self._rows(count, placer)
        everywhere = [True] * len(periodic)
        if len(placer.shifted_rows(rows, everywhere)) != len(placer.shifted_rows(rows, periodic)):
            raise InputError(
                f"repeat = true has two readings on this lattice. Write repeat = {show(everywhere)} to repeat the "
                f"term along the open axes too, or repeat = {show(periodic)} for the periodic ones alone"
            )

    def _places(self, count: int, placer: Placer) -> Places:
        """Return the sets of sites that `on` and `repeat` stand for, for a product of `count` operators."""
        patterns = [entry for entry in self.on if isinstance(entry, Pattern)] if isinstance(self.on, tuple) else []
        if self.repeat and (patterns or not isinstance(self.on, tuple)):
            raise InputError("repeat needs a list of sites under on: all else covers the lattice already. Remove it")
        if self.on == "sites":
            return placer.on_sites(count)
        if isinstance(self.on, int):
            if count != 2:
                raise InputError(
                    f'on = {self.on} gives pairs of neighbours, but operators names {count}. Write on = "sites", '
                    f"or a list with {count} sites in each row"
                )
            places = placer.on_bonds(self.on, f"on = {self.on}")
            return places._replace(weights=np.ones(len(places.sites)))  # The factors of a bond list are J's or t's.
        if patterns and len(patterns) == len(self.on):
            each = [pattern.places(count, placer) for pattern in patterns]
            sites = np.concatenate([places.sites for places in each])
            return Places(sites, np.ones(len(sites)), np.concatenate([places.turns for places in each]))
        rows = self._rows(count, placer)
        if self.repeat:
            along = (True,) if self.repeat is True else self.repeat
            rows = placer.shifted_rows(rows, placer.lattice_for("repeat").per_axis("repeat", along))
        return placer.on_rows(rows)

    def _rows(self, count: int, placer: Placer) -> np.ndarray:
        """Return the sites that `on` lists, (rows, count)."""
        assert isinstance(self.on, tuple)
        rows = [row for row in self.on if isinstance(row, tuple)]
        if len(rows) < len(self.on):
            raise InputError("on mixes tables with lists of sites. Give each of the two a term of its own")
        if len(rows) == count and all(len(row) == 1 for row in rows):  # [0, 3] stands for [[0, 3]].
            rows = [sum(rows, ())]
        if not rows or any(len(row) != count or max(row) >= placer.n_sites for row in rows):
            raise InputError(
                f"on = {show(as_json(self.on))}: expected rows of {count}, a site for each of the operators, "
                f"counted from 0 to {placer.n_sites - 1}"
            )
        return np.array(rows)
