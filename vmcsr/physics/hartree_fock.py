"""The mean field of electrons with an on-site interaction, from which an ansatz starts. It is found in NumPy alone.

The start is a mean-field state times Gutzwiller's factor g for each doubly occupied site. That factor takes over much
of the interaction U, so the mean field is solved for a weaker one. With K the kinetic energy per site of the free
electrons, both follow from x = U / (4 |K|): g = exp(−x), and the weaker interaction is U / (1 + |x|).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vmcsr.errors import InputError
from vmcsr.physics.hamiltonians.base import Hamiltonian

_ITERATIONS = 200
_MIXING = 0.5
_TOLERANCE = 1e-4  # of the densities. The steps of the run refine the start anyway.
_SMEARING = 0.02  # of the occupations, over the kinetic energy per site. It lets an open shell settle.
_LEAST_MOMENT = 0.02
_WEAK_COUPLING = 0.2
_LARGEST_X = 2.5  # A smaller g would freeze the Markov chains before the spins have found their correlations.


class MeanField(NamedTuple):
    """Electrons with an on-site interaction.

    Attributes:
        hopping: the Hamiltonian of one electron of the second spin, (n_sites, n_sites).
        repulsion: the energy U of two electrons on one site.
        counts: the number of electrons of each spin.
        zeeman: by how much the first spin lies above the second on each site.
        envelope: the factor on each site of the staggered magnetisation that the iteration starts from.
    """

    hopping: np.ndarray
    repulsion: float
    counts: Sequence[int]
    zeeman: np.ndarray | float = 0.0
    envelope: np.ndarray | float = 1.0

    @property
    def gutzwiller(self) -> float:
        """The factor g of each doubly occupied site. It is above 1 for an attraction, and 1 where there are none."""
        if not np.isfinite(self.repulsion):
            return 1.0
        return float(np.exp(-np.clip(self._x, -_LARGEST_X, _LARGEST_X)))

    def orbitals(self) -> np.ndarray:
        """Return the unrestricted Hartree-Fock orbitals of each spin as columns, lowest first, (2, n_sites, n_sites).

        The iteration starts from a staggered magnetisation, which dies out unless the repulsion sustains it.
        """
        n_sites = len(self.hopping)
        levels, free = np.linalg.eigh(self.hopping)
        # On a bipartite lattice, the highest level differs from the lowest by the sign of the sublattice.
        staggered = np.sign((free[:, 0].conj() * free[:, -1]).real.round(9)) * self.envelope
        staggered *= -1 if np.sum(staggered * self.zeeman) > 1e-9 else 1  # It follows a field that pins the order.
        irregular = np.random.default_rng(0).normal(size=(2, n_sites))
        modulation = 0.5 * np.outer([1, -1], staggered) + 0.01 * irregular
        densities = np.array(self.counts)[:, None] / n_sites * (1 + modulation)
        interaction, kinetic = self._weaker_interaction, self._kinetic
        for _ in range(_ITERATIONS):
            potentials = interaction * densities[::-1] + 1e-3 * kinetic * irregular[0]  # The second splits shells.
            potentials[0] += self.zeeman
            levels, orbitals = np.linalg.eigh(self.hopping + potentials[:, :, None] * np.eye(n_sites))
            filling = [_filling(each, count, kinetic) for each, count in zip(levels, self.counts, strict=True)]
            found = np.einsum("sik,sk->si", abs(orbitals) ** 2, filling)
            if abs(found - densities).max() < _TOLERANCE:
                break
            densities += _MIXING * (found - densities)
        # The phase of each orbital is fixed, so that every processor gives the same start.
        phases = np.sign(irregular[1] @ orbitals).conj()
        return np.round(orbitals * phases[:, None], 6) + 0.0

    def is_magnetic(self) -> bool:
        """Return whether the Hartree-Fock state has a magnetisation that varies from site to site."""
        first, second = (abs(each[:, :count]) ** 2 for each, count in zip(self.orbitals(), self.counts, strict=True))
        return bool(np.std(first.sum(axis=1) - second.sum(axis=1)) > _LEAST_MOMENT)

    def pairs(self, shifts: np.ndarray) -> np.ndarray:
        """Return the pair amplitudes f of the mean field, in the shape that `PairProduct` takes.

        An attraction between as many up as down spins gives the BCS state, and anything else the Hartree-Fock state.
        As far as that state repeats under the translations `shifts`, (G, n_sites), f does so too.
        """
        fewest, most = sorted(self.counts)
        if self.repulsion < 0 and fewest == most:
            return self._bcs_pairs()
        first, second = self.orbitals()
        pairs = _paired(first[:, :fewest], second[:, :fewest], shifts)
        if self.counts[0] == most:
            return np.hstack([pairs, first[:, fewest:most]])
        return np.vstack([pairs, second[:, fewest:most].T])

    @property
    def _kinetic(self) -> float:
        """The size |K| of the kinetic energy per site of the free electrons."""
        levels = np.linalg.eigvalsh(self.hopping)
        return abs(sum((levels - levels.mean())[:count].sum() for count in self.counts)) / len(levels) or 1.0

    @property
    def _x(self) -> float:
        return self.repulsion / (4 * self._kinetic) if np.isfinite(self.repulsion) else _LARGEST_X

    @property
    def _weaker_interaction(self) -> float:
        return (self.repulsion if np.isfinite(self.repulsion) else 4 * self._kinetic * self._x) / (1 + abs(self._x))

    def _bcs_pairs(self) -> np.ndarray:
        """Return f = Σ_k (v_k / u_k) φ_k φ_k†, for a uniform gap that solves the gap equation."""
        levels, orbitals = np.linalg.eigh(self.hopping)
        gap, potential = self.bcs_gap()
        weights = gap / (np.hypot(levels - potential, gap) + levels - potential)
        return orbitals * weights @ orbitals.conj().T

    def bcs_gap(self) -> tuple[float, float]:
        """Return the uniform gap that solves the gap equation of an attraction, and its chemical potential."""
        levels = np.linalg.eigvalsh(self.hopping)
        count, attraction, kinetic = self.counts[0], -self._weaker_interaction, self._kinetic
        gap = kinetic
        potential = (levels[count - 1] + levels[count % len(levels)]) / 2
        for _ in range(_ITERATIONS):
            energies = np.hypot(levels - potential, gap)
            occupations = (1 - (levels - potential) / energies) / 2
            gap = max(attraction * np.mean(gap / (2 * energies)), _SMEARING * kinetic)
            potential += kinetic * (count - occupations.sum()) / len(levels)
        return gap, potential


def has_mean_field(hamiltonian: Hamiltonian) -> bool:
    """Return whether `hamiltonian` is of electrons of both spins."""
    counts = hamiltonian.fermion_counts()
    return len(counts) == 2 and min(counts) > 0


def mean_field_of(hamiltonian: Hamiltonian, start: str = "hartree_fock") -> MeanField:
    """Return the mean field of `hamiltonian`, or raise InputError about the value `start` of ansatz.start."""
    if not has_mean_field(hamiltonian):
        raise InputError(f'ansatz.start = "{start}" needs electrons of both spins. Set it to "mean_field"')
    return MeanField(hamiltonian.hopping(), hamiltonian.on_site_repulsion(), hamiltonian.fermion_counts())


def free_orbitals(hopping: np.ndarray) -> np.ndarray:
    """Return the levels of the matrix `hopping` as columns, lowest first."""
    # A small, irregular potential fixes the basis within a degenerate level, on any processor.
    potential = 1e-3 * abs(hopping).max() * np.random.default_rng(0).normal(size=len(hopping))
    levels = np.linalg.eigh(hopping + np.diag(potential))[1]
    return np.round(levels * np.sign(potential @ levels).conj(), 6) + 0.0


def _paired(up: np.ndarray, down: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return f = up W downᵀ for the filled orbitals of each spin, (n_sites, count), and a unitary W.

    Every W gives the same state. This one pairs each orbital with the one that overlaps it most, so that f is short in
    range, and has the symmetries of the state. Where no orbital overlaps, a weak coupling that repeats under the
    `shifts` decides.
    """
    irregular = np.random.default_rng(0).normal(size=(len(up),) * 2)
    repeating = sum(irregular[np.ix_(shift, shift)] for shift in shifts)
    coupling = np.eye(len(up)) + _WEAK_COUPLING * repeating / np.linalg.norm(repeating, 2)
    left, _, right = np.linalg.svd(up.conj().T @ coupling @ down.conj())
    return up @ left @ right @ down.T


def _filling(levels: np.ndarray, count: int, kinetic: float) -> np.ndarray:
    """Return the occupation of the `levels` by `count` fermions. The Fermi edge is smeared on the scale `kinetic`."""
    if count == len(levels):
        return np.ones(len(levels))
    edge = (levels[count - 1] + levels[count]) / 2
    weights = (1 - np.tanh((levels - edge) / (_SMEARING * kinetic))) / 2
    return weights * count / weights.sum()
