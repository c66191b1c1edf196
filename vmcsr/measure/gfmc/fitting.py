"""The numbers of the Jastrow guide. They are fitted to |ψ|, or if ψ is poor, found by minimising the guide's energy.

The guide is log g = θ · f(σ), for some features f. Both ways rest on one formula: a change δ of θ raises the energy of
a guide that is near the ground state by δ · A δ, where A is half the sum of Δf Δfᵀ over a walker's hops in unit time.
"""

import numpy as np
import scipy.sparse.csgraph
import scipy.special

from vmcsr.backend.device import Device
from vmcsr.measure.geometry import Orbits
from vmcsr.measure.gfmc.hops import Outlook
from vmcsr.measure.gfmc.jastrow import Jastrow
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import Sector
from vmcsr.sampling.connections import Operator

_MOST_CLASSES = 128  # of pairs. The noise of more couplings would cost more than they gain.
_DISTANCES_IN_A_DOUBLING = 8  # that get a class of their own, where the symmetries leave too many classes
_RIDGE = 1e-3  # It keeps a number as it is if no hop depends on it.
_WALKERS, _ROUNDS, _LEAST_HOPS = 128, 24, 16  # of the minimisation
_LARGEST_CHANGE = 1.0  # of log g(σ')/g(σ) for any hop, in one round


class Features:
    """The features f of a Jastrow guide for `hamiltonian`, which has all the symmetries of H."""

    def __init__(self, hamiltonian: Hamiltonian) -> None:
        self._space = space_of(hamiltonian.hilbert())
        orbits = Orbits(hamiltonian.on_modes(Sector(hamiltonian).symmetries()))
        self._classes = _classes_of_pairs(hamiltonian, orbits)
        self._kinds = np.unique(orbits.of_pairs.diagonal(), return_inverse=True)[1]
        # Free bosons have ψ ∝ Π 1/√ℓ!, so Σ log ℓ! is a feature too.
        self._log_factorials = scipy.special.gammaln(np.arange(self._space.top.max() + 1) + 1)

    def changes(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Return f(after) − f(before), (rows, features), for two arrays of configurations, (rows, n_sites)."""
        before, after = self._space.levels(before), self._space.levels(after)
        rows, sites = np.nonzero(after != before)
        steps = (after - before)[rows, sites]

        def sums(columns: np.ndarray, terms: np.ndarray, width: int) -> np.ndarray:
            places = rows[:, None] * width + columns
            return np.bincount(places.ravel(), terms.ravel(), len(before) * width).reshape(-1, width)

        # ½ ℓ J ℓ changes by the change of ℓ, times J, times the mean of ℓ before and after.
        of_pairs = sums(self._classes[sites], steps[:, None] * (before + after)[rows] / 2, self._classes.max() + 1)
        of_sites = sums(self._kinds[sites, None], steps, self._kinds.max() + 1)
        of_factorials = (self._log_factorials[after] - self._log_factorials[before]).sum(axis=1)
        return np.column_stack([of_pairs, of_sites, of_factorials])

    def jastrow(self, numbers: np.ndarray) -> Jastrow:
        """Return the guide whose θ are these `numbers`."""
        for_pairs, for_sites, for_factorials = np.split(numbers, [self._classes.max() + 1, -1])
        linear = np.outer(for_sites[self._kinds], np.arange(len(self._log_factorials)))
        potentials = linear + for_factorials * self._log_factorials
        return Jastrow(for_pairs[self._classes], potentials, self._space.first, self._space.spacing)


def best_jastrow(
    features: Features, x: np.ndarray, of_state: Outlook, operator: Operator, device: Device, seed: int
) -> tuple[Jastrow, np.ndarray]:
    """Return the best guide with these `features`, and as many configurations as `x` has for walkers to start from.

    A fit to a good ψ guides better than the Jastrow factor of the lowest energy, which neglects the slow fluctuations
    of an order parameter since they gain little energy. So that one is taken only if its energy is below that of ψ.

    Args:
        features: the form of the guide.
        x: samples of |ψ|², (samples, n_sites).
        of_state: what walkers at those samples see under the guide |ψ|.
        operator: the elements of H.
        device: its threads evaluate the walkers.
        seed: the seed of the random numbers.
    """
    changes = features.changes(x, of_state.targets)
    normal = changes.T @ changes + _RIDGE * np.eye(changes.shape[1])
    fitted = np.linalg.solve(normal, changes.T @ np.log(of_state.ratios))
    energy, numbers, samples = _minimised(features, fitted, x, operator, device, np.random.default_rng(seed))
    if energy < of_state.energies.mean():
        return features.jastrow(numbers), samples
    return features.jastrow(fitted), x


def _minimised(
    features: Features,
    numbers: np.ndarray,
    x: np.ndarray,
    operator: Operator,
    device: Device,
    random: np.random.Generator,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Minimise the guide's energy from θ = `numbers`, and return that energy, θ, and as many samples of g² as `x`."""
    # Without their weights, walkers sample g². Each place counts for the time that they would wait there.
    walkers = x[np.linspace(0, len(x) - 1, _WALKERS).astype(int)]
    now = np.vstack([features.changes(x[:1], row[None]) for row in walkers])
    for done in range(_ROUNDS):
        guide = features.jastrow(numbers).guide(operator, device)
        path = []
        for _ in range(max(x.shape[1] // 2, _LEAST_HOPS)):
            outlook = guide.look(walkers, random.random(_WALKERS))
            step = features.changes(walkers, outlook.targets)
            path.append((walkers, now, step, outlook.energies, outlook.rates))
            walkers, now = outlook.targets, now + step
        places, values, steps, energies, rates = map(np.concatenate, zip(*path, strict=True))
        if not rates.all():  # A walker that cannot hop would stay for ever, so these are no samples of g².
            return np.inf, numbers, x
        shares = 1 / rates / np.sum(1 / rates)
        force = (shares * (energies - shares @ energies)) @ values
        curvature = (steps.T @ steps + _RIDGE * np.eye(len(numbers))) / (2 * np.sum(1 / rates))
        change = -np.linalg.solve(curvature, force)
        change /= max(abs(steps @ change).max() / _LARGEST_CHANGE, 1)
        numbers = numbers + change / max(done + 1 - _ROUNDS // 2, 1)  # The second half of the rounds is averaged.
    return shares @ energies, numbers, places[random.choice(len(places), len(x), p=shares)]


def _classes_of_pairs(hamiltonian: Hamiltonian, orbits: Orbits) -> np.ndarray:
    """Number the pairs of modes that share a coupling: by the symmetries if few classes remain, or else by distance."""
    labels = np.minimum(orbits.of_pairs, orbits.of_pairs.T)
    if len(np.unique(labels)) > _MOST_CLASSES:
        distances = _distances(hamiltonian)
        nearest = distances[distances > 0].min(initial=1)
        shells = np.rint(_DISTANCES_IN_A_DOUBLING * np.log2(1 + distances / nearest))
        blocks = len(labels) // hamiltonian.n_sites
        is_same_block = np.kron(np.eye(blocks), np.ones_like(shells))
        labels = 2 * np.tile(shells, (blocks, blocks)) + is_same_block
    return np.unique(labels, return_inverse=True)[1].reshape(labels.shape)


def _distances(hamiltonian: Hamiltonian) -> np.ndarray:
    """Return the distance of each two sites on the lattice, or without one the fewest bonds of H between them."""
    if hamiltonian.lattice:
        return np.linalg.norm(hamiltonian.lattice.displacements(), axis=-1).round(6)
    bonds = hamiltonian.hopping() if hamiltonian.is_fermionic else hamiltonian.connectivity.strengths
    steps = scipy.sparse.csgraph.shortest_path(bonds != 0, unweighted=True)
    return np.minimum(steps, hamiltonian.n_sites)
