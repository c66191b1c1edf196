"""The exact energy of a small job, by diagonalisation within its sector."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import eigsh

from vmcsr.errors import InputError
from vmcsr.jobs.bonds import Bond
from vmcsr.jobs.job import Job
from vmcsr.jobs.lattice import marshall_sublattice
from vmcsr.jobs.sector import is_projected, symmetry_sector
from vmcsr.netket.adapters.elements import matrix_of
from vmcsr.netket.adapters.spaces import NetKetSpace

AUTO_EXACT_STATES = 2**14
MAX_EXACT_STATES = 2**20
_ROUNDING = 1e-12  # of an eigenvalue, relative to the norm of H


class Level(NamedTuple):
    energy: float
    vector: np.ndarray  # (n_states,), in the basis of the solution: a random state of the level


class Diagonalised:
    """H on all configurations, and its lowest level in the sector of any job with that H."""

    def __init__(self, hamiltonian: Any) -> None:
        self._space = NetKetSpace(hamiltonian.hilbert)
        self._states = self._space.all_states()
        self._matrix = matrix_of(hamiltonian, self._space, self._states)
        self._images: dict[tuple[int, bytes], np.ndarray] = {}
        self.norm = float(abs(self._matrix).sum(axis=1).max()) or 1.0
        self.ground = self._lowest(self._matrix)

    def lowest(self, job: Job) -> Level:
        if not is_projected(job):
            return self.ground
        basis = self._basis(job)
        part = basis.conj().T @ self.ground.vector
        if np.linalg.norm(part) > 1e-4:
            return Level(self.ground.energy, basis @ part / np.linalg.norm(part))
        energy, vector = self._lowest(basis.conj().T @ self._matrix @ basis)
        return Level(energy, basis @ vector)

    def holds(self, job: Job, level: Level) -> bool:
        """Whether the job's sector has a state of this level."""
        return bool(np.linalg.norm(self._basis(job).conj().T @ level.vector) > 1e-4)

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

    def _basis(self, job: Job) -> Any:
        """Orthonormal columns that span the job's sector: one for each orbit that has amplitude in it."""
        permutations, characters, spin_flip = symmetry_sector(job)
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


def wants_diagonalisation(job: Job, hilbert: Any) -> bool:
    setting = job["measure"]["exact"]
    if setting is not True and setting != "auto":
        return False
    limit = MAX_EXACT_STATES if setting is True else AUTO_EXACT_STATES
    small = NetKetSpace(hilbert).has_at_most(limit)
    if setting is True and not small:
        raise InputError(f"measure.exact = true: the system has more than {limit} states. Give the energy as a number")
    return small


def diagonalise(job: Job, hamiltonian: Any) -> Diagonalised | None:
    """None unless measure.exact asks for it."""
    return Diagonalised(hamiltonian) if wants_diagonalisation(job, hamiltonian.hilbert) else None


def classical_energy(job: Job) -> float | None:
    """The lowest energy of an Ising model without a field, if all its bonds can be satisfied at once."""
    if job["system"].get("h") != 0:
        return None
    opposed = [Bond(i, j, -J) for i, j, J in job.bonds]
    return None if marshall_sublattice(job.n_sites, opposed) is None else -sum(abs(J) for *_, J in opposed)


def compare_with_exact(job: Job, diagonalised: Diagonalised | None, energy: float, error: float) -> dict[str, float]:
    """The exact energy of the job's sector and the relative error, or nothing where it is unknown."""
    exact = diagonalised.lowest(job).energy if diagonalised else job["measure"]["exact"]
    if not isinstance(exact, float):
        return {}
    unit = abs(exact) or math.nan  # there is no ratio to 0
    found = {"exact_energy": exact, "relative_error": (energy - exact) / unit, "relative_error_error": error / unit}
    if diagonalised and diagonalised.is_below(diagonalised.ground.energy, exact):
        found["lower_energy"] = diagonalised.ground.energy
    return found
