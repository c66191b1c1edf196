"""The final measurement, and its distance from the exact energy."""

import math
from typing import Any

import numpy as np
from scipy.sparse.linalg import eigsh

from vmcsr.errors import InputError
from vmcsr.jobs.job import Job

AUTO_EXACT_STATES = 2**14
MAX_EXACT_STATES = 2**20


def measure(job: Job, state: Any, hamiltonian: Any) -> dict[str, Any]:
    """Collective. The chains of `state` stay as they are, so that an extended run is an uninterrupted one."""
    fresh = state.fork(n_samples=job["measure"]["samples"])
    stats = fresh.expect(hamiltonian)
    energy, variance, n_sites = float(stats.mean.real), float(stats.variance), hamiltonian.hilbert.size
    return {
        "energy": energy,
        "energy_error": float(stats.error_of_mean),
        "energy_per_site": energy / n_sites,
        "variance": variance,
        "v_score": n_sites * variance / energy**2 if energy**2 else math.nan,
        "r_hat": float(stats.R_hat),
        "samples": int(fresh.n_samples),
    }


def wants_diagonalisation(job: Job, hilbert: Any) -> bool:
    setting = job["measure"]["exact"]
    limit = MAX_EXACT_STATES if setting is True else AUTO_EXACT_STATES
    small = hilbert.size <= 64 and hilbert.is_indexable and hilbert.n_states <= limit
    if setting is True and not small:
        raise InputError(
            f"measure.exact = true: the system has more than {limit} states. Give the energy as a number"
        )
    return small and setting in (True, "auto") and not isinstance(setting, float)


def compare_with_exact(job: Job, hamiltonian: Any, energy: float) -> dict[str, float]:
    """The exact energy and the relative error, or nothing where it is unknown."""
    exact = job["measure"]["exact"]
    if wants_diagonalisation(job, hamiltonian.hilbert):
        matrix = hamiltonian.to_sparse()
        if matrix.shape[0] <= 256:
            exact = float(np.linalg.eigvalsh(matrix.toarray())[0])
        else:
            start = np.random.default_rng(0).normal(size=matrix.shape[0])
            exact = float(eigsh(matrix, k=1, which="SA", v0=start, return_eigenvectors=False)[0])
    if not isinstance(exact, float):
        return {}
    return {"exact_energy": exact, "relative_error": (energy - exact) / abs(exact) if exact else math.nan}
