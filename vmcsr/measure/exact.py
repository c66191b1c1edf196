"""The exact energy of a small system, by diagonalisation within a sector."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import eigsh

from vmcsr.netket.adapters.elements import matrix_of
from vmcsr.netket.adapters.spaces import NetKetSpace
from vmcsr.physics.sectors import Sector

_ROUNDING = 1e-12  # of an eigenvalue, relative to the norm of H


class Level(NamedTuple):
    energy: float
    vector: np.ndarray  # (n_states,), in the operator's basis: a random state of the level


class Diagonalised:
    """A NetKet operator on all configurations, and its lowest level in any sector."""

    def __init__(self, operator: Any) -> None:
        self._space = NetKetSpace(operator.hilbert)
        self._states = self._space.all_states()
        self._matrix = matrix_of(operator, self._space, self._states)
        self._images: dict[tuple[int, bytes], np.ndarray] = {}
        self.norm = float(abs(self._matrix).sum(axis=1).max()) or 1.0
        self.ground = self._lowest(self._matrix)

    def lowest(self, sector: Sector) -> Level:
        if not sector.is_restricted:
            return self.ground
        basis = self._basis(sector)
        part = basis.conj().T @ self.ground.vector
        if np.linalg.norm(part) > 1e-4:
            return Level(self.ground.energy, basis @ part / np.linalg.norm(part))
        energy, vector = self._lowest(basis.conj().T @ self._matrix @ basis)
        return Level(energy, basis @ vector)

    def holds(self, sector: Sector, level: Level) -> bool:
        """Whether the sector has a state of this level."""
        return bool(np.linalg.norm(self._basis(sector).conj().T @ level.vector) > 1e-4)

    def is_below(self, energy: float, other: float) -> bool:
        return energy < other - 1000 * _ROUNDING * self.norm

    def _lowest(self, matrix: Any) -> Level:
        size = matrix.shape[0]
        start = np.random.default_rng(0).normal(size=size)
        if size <= 256:
            values, vectors = np.linalg.eigh(matrix.toarray() / self.norm)
            level = vectors[:, values < values[0] + _ROUNDING]
            value, vector = values[0], level @ start[: level.shape[1]]
        else:
            # ARPACK needs eigenvalues of order 1: its tolerance has a floor, and it can miss an eigenvalue of 0.
            values, vectors = eigsh(matrix / self.norm - 2 * scipy.sparse.eye_array(size), 1, which="SA", v0=start)
            vector = vectors[:, 0]
            value = np.vdot(vector, matrix @ vector).real / self.norm
        return Level(float(value) * self.norm if abs(value) > _ROUNDING else 0.0, vector / np.linalg.norm(vector))

    def _basis(self, sector: Sector) -> Any:
        """Orthonormal columns that span the sector: one for each orbit that has amplitude in it."""
        permutations, characters, spin_flip = sector.projection()
        signs = (1, -1) if spin_flip else (1,)
        images = np.array([self._image(sign, permutation) for sign in signs for permutation in permutations])
        characters = np.append(characters, spin_flip * characters)[: len(images)]
        orbits = images[:, images.min(axis=0) == np.arange(images.shape[1])]
        count = orbits.shape[1]
        places = orbits.ravel(), np.tile(np.arange(count), len(images))
        basis = scipy.sparse.csc_array((np.repeat(characters, count), places), (images.shape[1], count))
        norms = np.sqrt((abs(basis) ** 2).sum(axis=0))
        return basis[:, norms > 1e-6] @ scipy.sparse.diags_array(1 / norms[norms > 1e-6])

    def _image(self, sign: int, permutation: np.ndarray) -> np.ndarray:
        """For each configuration σ of spins, the index of sign · σ[permutation]."""
        key = sign, permutation.tobytes()
        if key not in self._images:
            # Σ code · σ names a configuration. The images are the same configurations, so both sort alike.
            codes = self._space.codes
            before, after = self._states @ codes, self._states @ (sign * codes[np.argsort(permutation)])
            self._images[key] = np.empty(len(before), np.int32)
            self._images[key][np.argsort(after)] = np.argsort(before)
        return self._images[key]
