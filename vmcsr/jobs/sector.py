"""The symmetry sector that a job's ansatz is held in, in NumPy alone.

Sectors are named in the physical basis. The ansatz lives in the basis of the solution, whose turned spins give
ψ a factor (−1)^(spins down on them): a symmetry that moves those spins to the others changes that factor.
"""

from typing import NamedTuple

import numpy as np

from vmcsr.jobs.job import Job

_DRAWS = 2000


class Sector(NamedTuple):
    """ψ(σ[permutations[g]]) = characters[g] ψ(σ), and ψ(−σ) = spin_flip ψ(σ) unless that is 0."""

    permutations: np.ndarray
    characters: np.ndarray
    spin_flip: int


def symmetry_of(job: Job) -> str:
    """Which symmetries of the lattice the ansatz is asked to keep: "none", "translation" or "full"."""
    ansatz = job["ansatz"]
    return "translation" if ansatz.get("kind") in ("cnn", "vit") else ansatz.get("symmetry", "none")


def leaves_signs_open(job: Job) -> bool:
    """Whether a projected RBM leaves out the symmetries under which the lowest singlet may be even or odd.

    With an odd number of pairs of spins and no sign rule, that singlet is odd under some reflection or under a
    shift by one cell, and under which depends on the cluster. To take them all as even can exclude every singlet.
    """
    system, ansatz = job["system"], job["ansatz"]
    if job.sector_rule == 1 or ansatz.get("kind") != "rbm" or ansatz["symmetry"] == "none":
        return False
    if not can_flip(job) or job.n_sites % 4 != 2 or ansatz["spin_flip"] == 1 or is_chosen_in_full(job):
        return False
    return not obeys_marshall(job) and (job.sign_sites is None or system["J"] <= 0)


def strides_of(job: Job) -> list[int] | None:
    """The cells along each axis by which the kept translations shift; None if that is 1 for all."""
    strides = job["ansatz"].get("patch", [1])
    if job.lattice and leaves_signs_open(job) and job["ansatz"]["wave_vector"] is None:
        strides = [2 - n % 2 if wraps else 1 for n, wraps in zip(job.lattice.size, job.lattice.periodic, strict=True)]
    return strides if max(strides) > 1 else None


def keeps_point_group(job: Job) -> bool:
    return symmetry_of(job) == "full" and not leaves_signs_open(job)


def is_projected(job: Job) -> bool:
    return symmetry_of(job) != "none" or spin_flip_of(job) != 0


def is_chosen(job: Job) -> bool:
    """Whether the job names a sector, in which the lowest state need not be the ground state."""
    return job["ansatz"].get("wave_vector") is not None or job["ansatz"].get("spin_flip") in (-1, 1)


def is_chosen_in_full(job: Job) -> bool:
    """Whether the job names a sector, and leaves none of the keys that fix it to a default."""
    if not (is_chosen(job) and job.lattice):
        return False
    ansatz = job["ansatz"]
    open_wave_vector = ansatz["wave_vector"] is None and any(job.lattice.periodic)
    return not open_wave_vector and not (ansatz["spin_flip"] == "auto" and spin_flip_of(job))


def can_flip(job: Job) -> bool:
    """Whether σ → −σ is a symmetry within the job's Hilbert space."""
    system = job["system"]
    return system.get("model") in ("ising", "heisenberg") and system.get("total_sz", 0) == 0


def spin_flip_of(job: Job) -> int:
    """The parity of the ansatz under σ → −σ, in the physical basis; 0 if it has none."""
    ansatz = job["ansatz"]
    if not can_flip(job):
        return 0
    if ansatz.get("kind") == "jastrow":  # it is even in the basis of the solution
        return _parity(job.turned_sites)
    if ansatz.get("spin_flip") != "auto":
        return ansatz.get("spin_flip", 0)
    if ansatz["symmetry"] != "full":
        return 0
    return _parity(_marshall_sites(job)) if job.sector_rule == 1 else ground_state_parity(job)


def ground_state_parity(job: Job) -> int:
    """Marshall's where his rule holds, and else a singlet's, (−1)^(N/2). 0 where that leaves two candidates."""
    if obeys_marshall(job):
        return _parity(_marshall_sites(job))
    singlet = (-1) ** (job.n_sites // 2)
    # A frustrated ferromagnet is a singlet, or has the largest spin, whose parity is +1.
    return 0 if job["system"]["J"] < 0 and singlet == -1 else singlet


def obeys_marshall(job: Job) -> bool:
    """Whether the sign rule leaves no positive element off the diagonal. Then it gives the ground state's signs."""
    if job["system"]["model"] == "ising":
        return True
    sites = job.sign_sites
    return sites is not None and all((-J if sites[i] != sites[j] else J) <= 0 for i, j, J in job.bonds)


def wave_vector_of(job: Job) -> list[int] | None:
    """In the physical basis, in units of 2π / size; None unless the ansatz keeps all translations."""
    if symmetry_of(job) == "none" or not job.lattice or not any(job.lattice.periodic) or strides_of(job):
        return None
    if (chosen := job["ansatz"].get("wave_vector")) is not None:
        return np.mod(chosen, job.lattice.size).tolist()
    return _wave_vector_of_signs(job, _marshall_sites(job) if job["ansatz"]["kind"] == "rbm" else job.turned_sites)


def marshall_wave_vector(job: Job) -> list[int]:
    return _wave_vector_of_signs(job, _marshall_sites(job))


def symmetry_sector(job: Job) -> Sector:
    """In the basis of the solution. What a projected RBM leaves open is as in Marshall's state."""
    ansatz, lattice, symmetry = job["ansatz"], job.lattice, symmetry_of(job)
    spin_flip = spin_flip_of(job) * _parity(job.turned_sites)
    if lattice is None or symmetry == "none":
        return Sector(np.arange(job.n_sites)[None], np.ones(1), spin_flip)
    permutations = lattice.space_group() if keeps_point_group(job) else lattice.translations(strides_of(job))
    if ansatz["kind"] != "rbm":
        return Sector(permutations, np.ones(len(permutations)), spin_flip)
    if ansatz["wave_vector"] is None:
        # The ansatz itself supplies those of Marshall's signs that the basis does not.
        return Sector(permutations, _signs(job, permutations, job.turned_sites ^ _marshall_sites(job)), spin_flip)
    wave = np.exp(2j * np.pi * lattice.cell_of_sites() @ (np.array(ansatz["wave_vector"]) / lattice.size))
    shifts = wave[permutations] / wave
    # Only the symmetries that keep the wave vector stay.
    kept = np.isclose(shifts, shifts[:, :1]).all(axis=1)
    characters = np.real_if_close(shifts[kept, 0], 1e6) * _signs(job, permutations[kept], job.turned_sites)
    return Sector(permutations[kept], characters, spin_flip)


def is_empty(job: Job, sector: Sector) -> bool:
    """A configuration has amplitude in the sector unless a symmetry that leaves it as it is has a character ≠ 1.

    Only in a space of a few configurations can that befall nearly all, so random ones settle the question.
    """
    rng, n_sites, total_sz = np.random.default_rng(0), job.n_sites, job["system"].get("total_sz")
    for _ in range(_DRAWS):
        n_up = rng.integers(n_sites + 1) if total_sz is None else n_sites / 2 + total_sz
        up = rng.permutation(n_sites) < n_up
        same = up[sector.permutations] == up
        characters = sector.characters[same.all(axis=1)]
        if sector.spin_flip:
            characters = np.append(characters, sector.spin_flip * sector.characters[~same.any(axis=1)])
        if np.allclose(characters, 1):
            return False
    return True


def _marshall_sites(job: Job) -> np.ndarray:
    return np.zeros(job.n_sites, bool) if job.sign_sites is None else job.sign_sites


def _parity(sites: np.ndarray) -> int:
    """Of the factor (−1)^(spins down on `sites`), under σ → −σ."""
    return (-1) ** int(sites.sum())


def _signs(job: Job, permutations: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """The characters of the factor (−1)^(spins down on `sites`)."""
    n_down = round(job.n_sites / 2 - job["system"].get("total_sz", 0))
    return np.where(np.any(sites[permutations] != sites, axis=1), (-1.0) ** n_down, 1.0)


def _wave_vector_of_signs(job: Job, sites: np.ndarray) -> list[int]:
    """That of the factor (−1)^(spins down on `sites`)."""
    assert job.lattice is not None
    steps = np.array([job.lattice.translation(step) for step in np.diag(np.array(job.lattice.periodic, int)).tolist()])
    return np.where(_signs(job, steps, sites) < 0, np.array(job.lattice.size) // 2, 0).tolist()
