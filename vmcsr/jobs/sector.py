"""The symmetry sector that a projected RBM is held in, in NumPy alone.

Sectors are named in the physical basis. The ansatz lives in the basis of the solution, whose turned spins give
ψ a factor (−1)^(spins down on them): a symmetry that moves those spins to the others changes that factor.
"""

from typing import NamedTuple

import numpy as np

from vmcsr.jobs.job import Job


class Sector(NamedTuple):
    """ψ(σ[permutations[g]]) = characters[g] ψ(σ), and ψ(−σ) = spin_flip ψ(σ) unless that is 0."""

    permutations: np.ndarray
    characters: np.ndarray
    spin_flip: int


def symmetry_sector(job: Job) -> Sector:
    """In the basis of the solution. What the job leaves open is as in Marshall's state."""
    assert job.lattice is not None
    ansatz, total_sz = job["ansatz"], job["system"].get("total_sz", 0)
    full = ansatz["symmetry"] == "full"
    permutations = job.lattice.space_group() if full else job.lattice.translations()
    # The sites whose sign the ansatz has to supply itself, to be in Marshall's sector.
    marshall = job.turned_sites ^ (False if job.sign_sites is None else job.sign_sites)

    def signs(sites: np.ndarray) -> np.ndarray:
        swaps = np.any(sites[permutations] != sites, axis=1)
        return np.where(swaps, (-1.0) ** round(job.n_sites / 2 - total_sz), 1.0)

    if ansatz["wave_vector"] is None:
        characters = signs(marshall)
    else:
        wave = np.exp(2j * np.pi * job.lattice.cell_of_sites() @ (np.array(ansatz["wave_vector"]) / job.lattice.size))
        shifts = wave[permutations] / wave
        # Only the symmetries that keep the wave vector stay.
        kept = np.isclose(shifts, shifts[:, :1]).all(axis=1)
        permutations = permutations[kept]
        characters = np.real_if_close(shifts[kept, 0], 1e6) * signs(job.turned_sites)
    if ansatz["spin_flip"] == "auto":
        return Sector(permutations, characters, (-1) ** int(marshall.sum()) if full and total_sz == 0 else 0)
    return Sector(permutations, characters, ansatz["spin_flip"] * (-1) ** int(job.turned_sites.sum()))


def is_chosen(job: Job) -> bool:
    """Whether the job names a sector, in which the lowest state need not be the ground state."""
    return job["ansatz"].get("wave_vector") is not None or job["ansatz"].get("spin_flip") in (-1, 1)
