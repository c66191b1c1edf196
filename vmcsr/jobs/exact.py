"""The exact energy of a small job, by diagonalisation."""

import math
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from vmcsr.errors import InputError
from vmcsr.jobs.job import Job
from vmcsr.jobs.sector import is_chosen, symmetry_sector

AUTO_EXACT_STATES = 2**14
MAX_EXACT_STATES = 2**20


def wants_diagonalisation(job: Job, hilbert: Any) -> bool:
    setting = job["measure"]["exact"]
    limit = MAX_EXACT_STATES if setting is True else AUTO_EXACT_STATES
    small = hilbert.size <= 64 and hilbert.is_indexable and hilbert.n_states <= limit
    if setting is True and not small:
        raise InputError(f"measure.exact = true: the system has more than {limit} states. Give the energy as a number")
    return small and setting in (True, "auto") and not isinstance(setting, float)


def compare_with_exact(job: Job, hamiltonian: Any, energy: float) -> dict[str, float]:
    """The exact energy and the relative error, or nothing where it is unknown."""
    exact = job["measure"]["exact"]
    if wants_diagonalisation(job, hamiltonian.hilbert):
        matrix = hamiltonian.to_sparse()
        exact = _lowest(_within_sector(job, hamiltonian.hilbert, matrix) if is_chosen(job) else matrix)
    if not isinstance(exact, float):
        return {}
    return {"exact_energy": exact, "relative_error": (energy - exact) / abs(exact) if exact else math.nan}


def _lowest(matrix: Any) -> float:
    if matrix.shape[0] <= 256:
        return float(np.linalg.eigvalsh(matrix @ np.eye(matrix.shape[0]))[0])
    start = np.random.default_rng(0).normal(size=matrix.shape[0])
    return float(eigsh(matrix, k=1, which="SA", v0=start, return_eigenvectors=False)[0])


def _within_sector(job: Job, hilbert: Any, matrix: Any) -> LinearOperator:
    """H, with all other sectors lifted above its spectrum."""
    permutations, characters, spin_flip = symmetry_sector(job)
    states, rows = np.asarray(hilbert.all_states()), np.arange(hilbert.n_states)
    terms = [(1, 1), (-1, spin_flip)] if spin_flip else [(1, 1)]
    projector = sum(
        scipy.sparse.csr_array(
            (
                np.full(len(rows), np.conj(character) * parity),
                (rows, hilbert.states_to_numbers(sign * states[:, permutation])),
            ),
            matrix.shape,
        )
        for permutation, character in zip(permutations, characters, strict=True)
        for sign, parity in terms
    ) / (len(permutations) * len(terms))
    lift = 2 * abs(matrix.copy()).sum(axis=1).max()
    dtype = np.result_type(matrix.dtype, characters)
    return LinearOperator(matrix.shape, lambda v: matrix @ v + lift * (v - projector @ v), dtype=dtype)
