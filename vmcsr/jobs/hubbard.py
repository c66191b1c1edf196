"""The Hubbard model of a job: H = −Σ t (c†c + h.c.) + U Σ n↑n↓."""

import warnings
from typing import Any

import netket as nk
import numpy as np

from vmcsr.jobs.cutoff import NO_CUTOFF
from vmcsr.jobs.job import Job


def hubbard_hamiltonian(job: Job) -> Any:
    """NetKet's modes are the sites with spin down, then those with spin up."""
    system, n = job["system"], job.n_sites
    hilbert = nk.hilbert.SpinOrbitalFermions(n, s=1 / 2, n_fermions_per_spin=(system["n_down"], system["n_up"]))
    hops = [(a + block, b + block, t) for i, j, t in job.bonds for a, b in ((i, j), (j, i)) for block in (0, n)]
    terms = [((a, 1), (b, 0)) for a, b, _ in hops] + [((i, 1), (i, 0), (i + n, 1), (i + n, 0)) for i in range(n)]
    weights = [-t for *_, t in hops] + [system["U"]] * n
    operator = nk.operator.FermionOperator2nd(hilbert, terms, weights, cutoff=NO_CUTOFF, dtype=float)
    with warnings.catch_warnings():
        # On first use NetKet advises an operator with fewer zero elements. Our local energies skip those.
        warnings.simplefilter("ignore", UserWarning)
        _ = operator.max_conn_size
    return operator


def free_orbitals(job: Job) -> np.ndarray:
    """The levels of the hopping term as columns, lowest first, as many as one spin fills."""
    hopping = np.zeros((job.n_sites, job.n_sites))
    for i, j, t in job.bonds:
        hopping[[i, j], [j, i]] -= t
    # A small, irregular potential fixes the basis within a degenerate level, on any processor.
    potential = 1e-3 * abs(hopping).max() * np.random.default_rng(0).normal(size=job.n_sites)
    levels = np.linalg.eigh(hopping + np.diag(potential))[1][:, : max(job["system"]["n_up"], job["system"]["n_down"])]
    return np.round(levels * np.sign(potential @ levels), 6) + 0.0
