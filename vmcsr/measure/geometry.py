"""What observables need of space: the classes of pairs that the symmetries join, bonds, and Fourier sums."""

import itertools
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from vmcsr.measure.jackknife import estimate
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.lattices import Lattice

_MOST_ZONES = 4  # along an axis


class Orbits:
    """The orbits of n things, such as sites or bonds, and of their ordered pairs, under (G, n) `permutations`.

    An orbit of pairs is called a class.
    """

    def __init__(self, permutations: np.ndarray) -> None:
        self._permutations = permutations
        self._firsts, self._of_things = np.unique(permutations.min(axis=0), return_inverse=True)

    @cached_property
    def of_pairs(self) -> np.ndarray:
        """The class of each pair (i, j), (n, n).

        A symmetry takes i to the first of its orbit, and those that fix that one move j as low as they can.
        """
        group, n = self._permutations, self._permutations.shape[1]
        lowest = np.array([group[group[:, first] == first].min(axis=0) for first in self._firsts])
        orbit = self._of_things[:, None]
        return np.unique(orbit * n + lowest[orbit, group[group.argmin(axis=0)]], return_inverse=True)[1].reshape(n, n)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of pairs in each class."""
        return np.bincount(self.of_pairs.ravel())

    @cached_property
    def reversed(self) -> np.ndarray:
        """The class of (j, i) for each class of pairs (i, j)."""
        return self.per_class(self.of_pairs.T)

    @cached_property
    def ends(self) -> np.ndarray:
        """The i and j of one pair in each class, (2, classes)."""
        n = len(self.of_pairs)
        return np.array(np.divmod(self.per_class(np.arange(n * n).reshape(n, n)), n))

    def per_class(self, matrix: np.ndarray) -> np.ndarray:
        """Return the entry of `matrix`, (n, n), at one pair of each class."""
        entries = np.empty(len(self.sizes), matrix.dtype)
        entries[self.of_pairs] = matrix
        return entries

    def totals(self, matrix: np.ndarray) -> np.ndarray:
        """Return the sum of a real `matrix`, (n, n), over each class."""
        return np.bincount(self.of_pairs.ravel(), matrix.ravel())

    def products(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sum Re conj(v_i) v_j over the rows of `values` (B, n) with their `weights`, and average over each class."""
        return self.totals((values.conj().T * weights @ values).real) / self.sizes

    def averaged(self, values: np.ndarray) -> np.ndarray:
        """Return the `values`, (..., n), with the mean over its orbit in place of each entry."""
        members = self._of_things[:, None] == np.arange(len(self._firsts))
        return (values @ (members / members.sum(axis=0)))[..., self._of_things]

    def disconnected(self, means: np.ndarray) -> np.ndarray:
        """Return, for each class, the product of the `means` (..., n) at its two ends. They must be `averaged`."""
        return means[..., self.ends[0]] * means[..., self.ends[1]]


class Bonds:
    """The first neighbours of the lattice, or else the bonds of the list."""

    def __init__(self, hamiltonian: Hamiltonian, symmetries: np.ndarray) -> None:
        self._lattice = lattice = hamiltonian.lattice
        pairs = lattice.pairs(1) if lattice else sorted({(i, j) for i, j, _ in hamiltonian.graph.bonds()})
        self.pairs = np.array(pairs)
        index = np.full((hamiltonian.n_sites,) * 2, -1, np.int32)
        index[*self.pairs.T] = index[*self.pairs.T[::-1]] = np.arange(len(pairs))
        images = index[symmetries[:, self.pairs[:, 0]], symmetries[:, self.pairs[:, 1]]]
        self.orbits = Orbits(images[(images >= 0).all(axis=1)])  # H need not have a term on these bonds

    @cached_property
    def arrows(self) -> tuple[np.ndarray, np.ndarray]:
        """The site at which each starts, and its Cartesian vector, whose first component that is not 0 is positive."""
        assert self._lattice is not None
        vectors = self._lattice.nearest_images(*self.pairs.T)[0]
        backwards = vectors[np.arange(len(vectors)), (abs(vectors) > 1e-6).argmax(axis=1)] < 0
        return np.where(backwards, *self.pairs.T[::-1]), np.where(backwards[:, None], -vectors, vectors)

    def labels(self) -> dict[str, Any]:
        """Return the sites of each bond, and the distance of its middle from that of the first, for result.json."""
        if self._lattice is None:
            return {"bonds": self.pairs.tolist()}
        steps, (first, second) = self._lattice.displacements(), self.pairs.T
        halves = np.array([1, -1])[:, None, None] * steps[first, second] / 2  # from each end to the middle
        ways = [steps[self.pairs[0, a], self.pairs[:, b]] + halves[b] - halves[a, 0] for a in (0, 1) for b in (0, 1)]
        return {"bonds": self.pairs.tolist(), "distance": _rounded(np.linalg.norm(ways, axis=-1).min(axis=0))}


class Zone:
    """The wave vectors of a lattice, in as many zones as it takes for a sum over its sites to repeat."""

    def __init__(self, lattice: Lattice) -> None:
        offsets = lattice.positions()[: lattice.sites_per_cell] - lattice.positions()[0]
        zones = np.array(list(itertools.product(*map(_zones_along, offsets.T)))) @ lattice.axes.T
        self.k = (zones[:, None] + lattice.wave_vectors()).reshape(-1, zones.shape[1])
        self.q, self.points = lattice.momenta(self.k), lattice.positions() @ lattice.basis

    def labels(self, shift: np.ndarray | float = 0.0) -> dict[str, Any]:
        """Return the wave vectors k and their momenta q for result.json. `shift` is added to each q."""
        return {"k": self.k.tolist(), "q": _rounded(self.q + shift)}

    def peak(self, replicates: np.ndarray, name: str = "peak") -> dict[str, Any]:
        """Return the largest entry of `replicates` under `name`, and its k: the first of those equal but for rounding.

        Any entry within two of its error bars of the largest may be the true peak, so the widest of those bars counts.
        """
        means, errors = map(np.array, estimate(replicates).values())
        top = np.argmax(means >= means.max() - 1e-10 * abs(means.max()))
        error = errors[means + 2 * errors >= means[top]].max(initial=errors[top])
        return {name: {"mean": float(means[top]), "error": float(error)}, f"{name}_k": self.k[top].tolist()}


def fourier_sum(values: np.ndarray, classes: np.ndarray, points: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return Re Σ_ij exp(iq·(r_i − r_j)) values[..., classes[i, j]], (..., len(q)), for r = `points`."""
    steps = (points[:, None] - points).reshape(classes.size, -1)
    kinds = np.zeros(len(steps), np.int64)
    for component in np.round(steps, 8).T:  # Far fewer steps differ than there are pairs.
        kinds = np.unique(kinds * len(steps) + np.unique(component, return_inverse=True)[1], return_inverse=True)[1]
    _, firsts = np.unique(kinds, return_index=True)
    counts = scipy.sparse.csr_array((np.ones(len(kinds)), (classes.ravel(), kinds)), (values.shape[-1], len(firsts)))
    return (values @ counts @ np.exp(1j * steps[firsts] @ q.T)).real


def distances(hamiltonian: Hamiltonian, origin: int = 0) -> dict[str, Any]:
    """Return the distance from the site `origin` to the nearest image of each site, if `hamiltonian` has a lattice."""
    lattice = hamiltonian.lattice
    if lattice is None:
        return {}
    vectors, _ = lattice.nearest_images(np.array([origin]), np.arange(lattice.n_sites))
    return {"distance": _rounded(np.linalg.norm(vectors, axis=-1))}


def from_each_origin(hamiltonian: Hamiltonian, correlations: Callable[[int], dict[str, Any]]) -> dict[str, Any]:
    """Return the entries that `correlations` gives for site 0, with their distances on the lattice of `hamiltonian`.

    Where that lattice has edges, site 0 lies on one. The entry "middle" then has the same from a site in the middle.
    """
    result = distances(hamiltonian) | correlations(0)
    lattice = hamiltonian.lattice
    if lattice is None or all(lattice.periodic):
        return result
    middle = lattice.middle_site()
    return result | {"middle": {"site": middle} | distances(hamiltonian, middle) | correlations(middle)}


def _zones_along(offsets: np.ndarray) -> list[int]:
    """Return the zones along an axis, from the `offsets` of a cell's sites. If no sum repeats, they surround q = 0."""
    for count in range(1, _MOST_ZONES + 1):
        if np.allclose(count * offsets, np.rint(count * offsets), atol=1e-3):
            return list(range(count))
    return [0, 1, -2, -1]


def _rounded(values: np.ndarray) -> list[Any]:
    return (np.round(values, 12) + 0.0).tolist()
