"""Which modes a bond-backflow state mixes, and which of its numbers are shared. It is found in NumPy alone."""

import dataclasses
import functools

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph

from vmcsr.models.constant import Constant
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.permutation_group import PermutationGroup
from vmcsr.physics.sectors import Sector
from vmcsr.physics.symmetry import Symmetry, reordering_signs

_MOST_POTENTIALS = 4  # Sites with more different potentials than this are disordered, and share their network anyway.
_MOST_COUPLINGS_OF_A_SITE = 4  # With more classes of pairs, the Jastrow factor depends on their displacement alone.
_LONGEST_PATH = 4  # of hops, along which the phase between two neighbours is looked for


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """The neighbourhoods of the M modes. The modes are the sites with the first spin, and then those with the second.

    Attributes:
        counts: the number of fermions of each spin.
        neighbours: the neighbours of each mode, with the mode itself first and the nearest next, (M, P). A mode with
            fewer repeats itself at the end.
        phases: the factor with which the row of one mode takes the orbitals of another, (M, M). It is 0 unless they
            are neighbours.
        labels: a number for each pair of modes, (M, M). Bonds with equal numbers share their network.
        couplings: the entry of the Jastrow parameters for each pair of modes, (M, M).
        holes: whether each mode is in use when it is empty, (M,).
    """

    counts: tuple[int, ...]
    neighbours: np.ndarray
    phases: np.ndarray
    labels: np.ndarray
    couplings: np.ndarray
    holes: np.ndarray

    @functools.cached_property
    def _contents(self) -> tuple[object, ...]:
        arrays = self.neighbours, self.phases, self.labels, self.couplings, self.holes
        return self.counts, *map(Constant.of, arrays)

    def __hash__(self) -> int:
        return hash(self._contents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._contents == other._contents

    @property
    def n_modes(self) -> int:
        """M, the length of a configuration."""
        return len(self.holes)

    @property
    def n_sites(self) -> int:
        """The number of sites."""
        return self.n_modes // len(self.counts)

    @property
    def counts_in_use(self) -> tuple[int, ...]:
        """The number of modes in use for each spin, which add up to the order of the determinant."""
        by_spin = zip(self.counts, self.holes[:: self.n_sites], strict=True)
        return tuple(self.n_sites - count if counts_holes else count for count, counts_holes in by_spin)

    @property
    def signs(self) -> np.ndarray:
        """The factor of each mode in use, (M,). A hole in a full band has the sign of the fermions before it."""
        return np.where(self.holes, (-1.0) ** (np.arange(self.n_modes) % self.n_sites), 1.0)

    @functools.cached_property
    def exists(self) -> np.ndarray:
        """Whether each entry of `neighbours` is a neighbour, and does not only pad, (M, P)."""
        return (self.neighbours != self.neighbours[:, :1]) | (np.arange(self.neighbours.shape[1]) == 0)

    @functools.cached_property
    def factors(self) -> np.ndarray:
        """The `phases` of each mode's `neighbours`, (M, P), with 0 for those that only pad."""
        return np.take_along_axis(self.phases, self.neighbours, axis=1) * self.exists

    @functools.cached_property
    def bonds(self) -> np.ndarray:
        """The class of the bond from each mode to each of its neighbours, (M, P). Padding has the class 0."""
        return _numbered(np.take_along_axis(self.labels, self.neighbours, axis=1), self.exists)

    @functools.cached_property
    def triples(self) -> np.ndarray:
        """The class of each bond together with each neighbour that it sees, (M, P, P). Padding has the class 0."""
        between = self.labels[self.neighbours[:, :, None], self.neighbours[:, None]]
        sides = np.broadcast_arrays(self.bonds[:, :, None], self.bonds[:, None], between)
        names = np.ravel_multi_index(sides, [side.max() + 1 for side in sides])
        return _numbered(names, self.exists[:, :, None] & self.exists[:, None])

    def is_kept_by(self, permutations: np.ndarray) -> bool:
        """Return whether the network and the Jastrow factor are invariant under the `permutations` of the modes."""
        matrices = self.labels, self.phases, self.couplings
        return all(np.array_equal(each[np.ix_(row, row)], each) for row in permutations for each in matrices)


def layout_of(hamiltonian: Hamiltonian, shells: int, *, counts_holes: bool) -> Layout:
    """Return the layout for so many `shells` of neighbours on the lattice of `hamiltonian`.

    If it `counts_holes`, the modes of the second spin are in use when they are empty, as a BCS state needs.
    """
    lattice, hopping, counts = hamiltonian.lattice, hamiltonian.hopping(), hamiltonian.fermion_counts()
    assert lattice is not None
    n_sites, blocks = lattice.n_sites, np.repeat(np.arange(len(counts)), lattice.n_sites)
    is_near = np.eye(n_sites, dtype=bool)
    for shell in range(1, shells + 1):
        is_near[*np.reshape(lattice.pairs(shell), (-1, 2)).astype(int).T] = True
    is_near |= is_near.T
    steps = lattice.displacements().round(6) + 0.0
    order = np.lexsort([*steps.transpose(2, 0, 1), np.linalg.norm(steps, axis=-1).round(5), ~is_near])
    order = order[:, : is_near.sum(axis=1).max()]
    neighbours = np.where(np.take_along_axis(is_near, order, axis=1), order, order[:, :1])

    generators = PermutationGroup(np.unique(Sector(hamiltonian).symmetries(), axis=0)).generators()
    labels = _joined(_displacement_labels(steps, lattice.sites_per_cell, hopping.diagonal().real), generators)
    holes = (blocks == 1) & counts_holes
    phases = np.kron(np.eye(len(counts)), _phases(hopping) * is_near)
    return Layout(
        counts,
        np.vstack([neighbours + block * n_sites for block in range(len(counts))]),
        np.where(holes[:, None], phases.conj(), phases),
        2 * np.tile(labels, (len(counts),) * 2) + holes[:, None],
        _coupling_classes(labels, generators, blocks),
        holes,
    )


def _numbered(names: np.ndarray, counts: np.ndarray | bool = True) -> np.ndarray:
    """Number the distinct `names` from 0, among those that `counts` marks. All others get 0."""
    counts = np.broadcast_to(counts, names.shape)
    numbers = np.zeros(names.shape, np.int32)
    numbers[counts] = np.unique(names[counts], return_inverse=True)[1]
    return numbers


def _displacement_labels(steps: np.ndarray, sites_per_cell: int, potentials: np.ndarray) -> np.ndarray:
    """Number the pairs of sites by their `steps`, (sites, sites, dimension), and by the kinds of their two ends."""
    levels = _numbered(potentials.round(9))
    kinds = np.arange(len(steps)) % sites_per_cell + sites_per_cell * levels * (levels.max() < _MOST_POTENTIALS)
    labels = kinds[:, None] * (kinds.max() + 1) + kinds
    for component in steps.transpose(2, 0, 1):
        along = _numbered(component)
        labels = _numbered(labels.astype(np.int64) * (along.max() + 1) + along)
    return labels


def _joined(labels: np.ndarray, permutations: np.ndarray) -> np.ndarray:
    """Return the `labels` of the pairs, with one number for all that the `permutations` map on each other."""
    images = np.ravel([labels, *(labels[np.ix_(row, row)] for row in permutations)])
    links = scipy.sparse.coo_array((np.ones(len(images)), (np.resize(labels, len(images)), images)))
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1][labels]


def _coupling_classes(labels: np.ndarray, generators: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Number the pairs of modes that share a Jastrow coupling. `blocks` has the spin of each mode.

    Those are the pairs that a symmetry joins, if few classes remain. Otherwise the displacements of the `labels`
    decide, except on a site itself.
    """
    n_sites = len(labels)
    orbits = _joined(np.arange(n_sites**2).reshape(labels.shape), generators)
    if orbits.max() >= 2 * _MOST_COUPLINGS_OF_A_SITE * n_sites:
        orbits = np.where(np.eye(n_sites, dtype=bool), labels.max() + 1 + orbits, labels)
    unordered = np.tile(np.minimum(orbits, orbits.T), (len(blocks) // n_sites,) * 2)
    return _numbered(2 * unordered + (blocks[:, None] == blocks))


def _phases(hopping: np.ndarray) -> np.ndarray:
    """Return the phase of the shortest paths of hops between each two sites, or 1 where they cancel or there is none.

    With these factors, the mixing of orbitals does not depend on the gauge of a twist or of a magnetic field.
    """
    hops = -(hopping - np.diag(hopping.diagonal())) / (abs(hopping).max() or 1)
    paths = phases = np.eye(len(hopping), dtype=hopping.dtype)
    for _ in range(_LONGEST_PATH):
        paths = paths @ hops
        phases = np.where((phases == 0) & (abs(paths) > 1e-9), np.sign(paths), phases)
    return np.where(phases == 0, 1, phases).round(12) + 0.0


@functools.lru_cache(maxsize=16)
def signs_of_images(layout: Layout, group: Symmetry) -> np.ndarray:
    """Return the sign that the holes of `layout` give to each element of `group`, beside that of its orbitals."""
    if not layout.holes.any():
        return np.ones(len(group))
    x = (np.arange(layout.n_sites) < np.array(layout.counts)[:, None]).ravel()
    is_used = x != layout.holes

    def sign_of(row: np.ndarray) -> float:
        of_holes = layout.signs[is_used].prod() * layout.signs[is_used[row]].prod()
        return of_holes * reordering_signs(np.array([x, is_used]), row).prod()

    return np.array([sign_of(row) for row in group.permutations])
