"""What the observables that are diagonal in the configurations need: means over samples, and the geometry."""

import abc
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from vmcsr.measure.geometry import Orbits, Zone, fourier_sum
from vmcsr.measure.jackknife import AddUp, weighted_sum
from vmcsr.physics.hamiltonians.base import Hamiltonian

T = TypeVar("T")


class DiagonalMeans(abc.ABC):
    """Samples of a state of `hamiltonian`, from which means are taken as replicates: see `vmcsr.measure.jackknife`.

    `symmetries` are the permutations of the sites, (G, sites), over which each mean is averaged.
    """

    def __init__(self, hamiltonian: Hamiltonian, symmetries: np.ndarray) -> None:
        self.hamiltonian, self.symmetries = hamiltonian, symmetries
        self.n_sites, self.orbits = hamiltonian.n_sites, Orbits(symmetries)
        self._kept: dict[Hashable, Any] = {}

    @abc.abstractmethod
    def diagonal(self, values: Callable[[np.ndarray], np.ndarray], add_up: AddUp = weighted_sum) -> np.ndarray:
        """Return the mean of `values`, which maps configurations (B, modes) to (B, K). `add_up` sums their rows."""

    def shared(self, function: Callable[[Self], T]) -> T:
        """Return `function(self)`, which is computed only once."""
        if function not in self._kept:
            self._kept[function] = function(self)
        return self._kept[function]

    @cached_property
    def zone(self) -> Zone:
        """The wave vectors of the lattice, which the system must have."""
        assert self.hamiltonian.lattice is not None
        return Zone(self.hamiltonian.lattice)

    def over_zone(self, pairs: np.ndarray) -> np.ndarray:
        """Return Σ_ij exp(iq·(r_i − r_j)) C_ij / sites at each q of the zone, from the C of each class of `pairs`."""
        return fourier_sum(pairs, self.orbits.of_pairs, self.zone.points, self.zone.q) / self.n_sites
