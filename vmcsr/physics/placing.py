"""Where the terms of a Hamiltonian lie, and the phases that a twist of the boundaries gives them there."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vmcsr.errors import InputError
from vmcsr.physics.lattices import BondList, Graph, Lattice
from vmcsr.physics.sites import Sites
from vmcsr.physics.terms import Products, spelled_out
from vmcsr.schema import show

_ORDINALS = {1: "first", 2: "second", 3: "third"}


class Places(NamedTuple):
    """The M sets of sites on which a product of K operators acts."""

    sites: np.ndarray  # (M, K): the site of each operator
    weights: np.ndarray  # (M,): the factors in a bond list, or 1
    turns: np.ndarray  # (M, K): the phase of adding a particle there, in units of 2π
    noun: str = ""  # what these sets are to a user, such as "bonds between first neighbours"
    short_pairs: int = 0  # the number of pairs that are joined in more than one way round a short axis


class PlacedTerm(NamedTuple):
    """One kind of term as the user knows it: `coupling` · exp(2πi `phase`) times the operators `names`, on `places`.

    If `add_conjugate` is true, the Hermitian conjugate belongs to the term too.
    """

    names: tuple[str, ...]
    coupling: float
    places: Places
    phase: float = 0.0
    add_conjugate: bool = False

    def products(self, sites: Sites, n_sites: int, unit: float) -> Iterator[Products]:
        """Spell the term out in operators on single modes, and yield the products whose sum it is.

        Args:
            sites: what each site holds.
            n_sites: the number of sites of the system.
            unit: the factor of each σ: 1 for Pauli matrices, and ½ for spin operators.
        """
        factors = self.coupling * np.exp(2j * np.pi * self.phase) * self.places.weights
        parts = list(spelled_out(sites, n_sites, unit, self.names, self.places.sites, factors, self.places.turns))
        yield from parts
        if self.add_conjugate:
            yield from (part.conjugate() for part in parts)


class Placer:
    """The finder of the `Places` of terms on a lattice or a bond list.

    Args:
        graph: the lattice or the bond list.
        twist: the phase of a hop across the boundary of each axis, in turns; empty for none.
        counts_every_way: whether a pair of neighbours gets a bond for each way round a short axis that joins it.
    """

    def __init__(self, graph: Graph, twist: tuple[float, ...], *, counts_every_way: bool = False) -> None:
        self.graph = graph
        self.n_sites = graph.n_sites
        self.counts_every_way = counts_every_way
        self.lattice = graph.lattice if isinstance(graph, BondList) else graph
        self.twist = np.array(twist) - np.rint(twist) if any(twist) else None
        if self.twist is None:
            return
        lattice = self.lattice_for("system.twist")
        if len(twist) != lattice.dimension:
            raise InputError(f"system.twist = {show(twist)}: expected {lattice.dimension} entries, one for each axis")
        if np.array(twist)[np.logical_not(lattice.periodic)].any():
            raise InputError(f"system.twist = {show(twist)}: expected 0 along an open axis, which no hop crosses")

    def on_sites(self, count: int = 1) -> Places:
        """Put all `count` operators on each site in turn."""
        sites = np.repeat(np.arange(self.n_sites)[:, None], count, axis=1)
        return Places(sites, np.ones(len(sites)), np.zeros(sites.shape), "sites")

    def on_bonds(self, shell: int, key: str) -> Places:
        """Put two operators on the neighbours of order `shell`. Errors name `key`, the job key that asks for them."""
        if shell == 1 and isinstance(self.graph, BondList):
            rows = np.array(self.graph.rows)
            return self.on_rows(rows[:, :2].astype(int))._replace(weights=rows[:, 2], noun="bonds of the bond list")
        lattice = self.lattice_for(key)
        sites, crossings, _ = lattice.links(shell)
        turns = self.turns(crossings)
        is_bond = sites[:, 0] != sites[:, 1]  # Round an axis of one cell, a site is its own neighbour.
        self._require_one_phase(turns[~is_bond], 0.0)
        sites, turns = sites[is_bond], turns[is_bond]
        neighbours = f"{_ORDINALS[shell]} neighbours" if shell in _ORDINALS else f"neighbours of order {shell}"
        if not len(sites):
            raise InputError(f"{key}: a lattice of size {show(lattice.size or lattice.cluster)} has no {neighbours}")

        pair_numbers = np.sort(sites) @ [self.n_sites, 1]
        _, firsts, pair, ways = np.unique(pair_numbers, return_index=True, return_inverse=True, return_counts=True)
        if not self.counts_every_way:
            upwards = turns * np.sign(sites[:, 1] - sites[:, 0])
            self._require_one_phase(upwards, upwards[firsts][pair], ', or set system.short_axis = "twice"')
            sites, turns = sites[firsts], turns[firsts]
        short_pairs = int(np.count_nonzero(ways > 1))
        return Places(sites, np.ones(len(sites)), np.outer(turns, [0, 1]), f"bonds between {neighbours}", short_pairs)

    def on_rows(self, sites: np.ndarray) -> Places:
        """Put K operators on each row of `sites`, (M, K).

        The phases of a twist are those of the periodic images that lie nearest to a row's first site.
        """
        turns = np.zeros(sites.shape)
        if self.twist is not None and self.lattice:
            ways = [self.lattice.nearest_images(sites[:, :1], sites, last=last)[1] for last in (False, True)]
            turns = self.turns(ways[0])
            self._require_one_phase(turns, self.turns(ways[1]))
        return Places(sites, np.ones(len(sites)), turns)

    def shifted_rows(self, rows: np.ndarray, along: Sequence[bool]) -> np.ndarray:
        """Return the `rows` of sites (M, K), each shifted by every number of cells along the chosen axes.

        `along` says for each axis whether it is chosen. A shift that would take a site over an open edge is left out.
        The result is (copies, K), and includes the rows themselves.
        """
        lattice = self.lattice_for("repeat")
        cell_of_site = lattice.cell_of_sites()
        all_cells = cell_of_site[:: lattice.sites_per_cell]
        to_fixed_axes = np.linalg.inv(lattice.axes)[:, np.logical_not(along)]
        copies = []
        for row in rows:
            shifts = all_cells - cell_of_site[row[0]]
            shifts = shifts[np.isclose(shifts @ to_fixed_axes, 0, atol=1e-9).all(axis=1)]
            sites, _, exists = lattice.sites_in(shifts[:, None] + cell_of_site[row], row % lattice.sites_per_cell)
            copies.append(sites[exists.all(axis=1)])
        return np.concatenate(copies)

    def in_every_cell(self, cells: np.ndarray, within: np.ndarray, every: Sequence[int]) -> Places:
        """Put operator k on the site `within[k]` of the cell R + `cells[k]`, for all R that are multiples of `every`.

        The displacements decide which boundaries a term crosses. A term that would cross an open edge is left out.
        """
        lattice = self.lattice_for("cells")
        origins = lattice.cell_of_sites()[:: lattice.sites_per_cell] - cells[0]
        origins = origins[np.all(origins % every == 0, axis=1)]
        sites, crossings, exists = lattice.sites_in(origins[:, None] + cells, within)
        fits = exists.all(axis=1)
        return Places(sites[fits], np.ones(fits.sum()), self.turns(crossings[fits]))

    def spread(self) -> np.ndarray:
        """Return the angles a, (n_sites,), that spread the twist evenly. They are 0 if there is no twist.

        In terms of the operators c_j exp(−i a_j), every bond has its share of the twist.
        """
        if self.twist is None or self.lattice is None:
            return np.zeros(self.n_sites)
        return -2 * np.pi * self.lattice.positions() @ np.linalg.inv(self.lattice.axes) @ self.twist

    def turns(self, crossings: np.ndarray) -> np.ndarray:
        """Return the phase that the twist gives to paths, (...), in units of 2π.

        `crossings`, (..., dimension), says how often each path crosses each boundary.
        """
        return np.zeros(crossings.shape[:-1]) if self.twist is None else crossings @ self.twist

    def lattice_for(self, key: str) -> Lattice:
        """Return the lattice, which the job key `key` needs. Raises InputError if there is only a bond list."""
        if self.lattice is None:
            raise InputError(f"{key} needs a lattice: name the one that the bond list lies on, or list those bonds too")
        return self.lattice

    def _require_one_phase(self, turns: np.ndarray, others: np.ndarray | float, other_remedy: str = "") -> None:
        """Raise InputError unless `turns` and `others`, the phases of two ways between the same sites, agree."""
        if not np.allclose(np.exp(2j * np.pi * (turns - others)), 1):
            raise InputError(
                "system.twist: a pair of sites is joined both ways round a twisted axis, so its phase has two values. "
                f"Make that axis longer, or its twist 0{other_remedy}"
            )
