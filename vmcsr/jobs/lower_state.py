"""Whether a lower state lies outside a sector that the job left to the defaults, and where it is."""

import dataclasses
import itertools
from typing import Any

from vmcsr.jobs import sector
from vmcsr.jobs.exact import Diagonalised, Level
from vmcsr.jobs.job import Job

_START_ANEW = "This folder keeps the default sector of the vmcsr that started it: run the job with another --out"


def doubt_about_sector(job: Job, diagonalised: Diagonalised | None) -> str | None:
    """The cause and what to try. Without a diagonalisation, only what follows from a rule."""
    if job["system"].get("model") not in ("ising", "heisenberg"):
        return None
    if polarised := _polarised_state(job, diagonalised):
        return polarised
    if not sector.is_projected(job) or sector.is_chosen_in_full(job):
        return None
    return _by_diagonalisation(job, diagonalised) if diagonalised else _by_rule(job)


def has_earlier_default(job: Job) -> bool:
    """Whether the job goes on in a run folder whose default sector is not that of a new run."""
    new = _as_new_run(job)
    return any(rule(job) != rule(new) for rule in (sector.spin_flip_of, sector.keeps_point_group, sector.strides_of))


def _as_new_run(job: Job) -> Job:
    return dataclasses.replace(job, sector_rule=Job.sector_rule)


def _polarised_state(job: Job, diagonalised: Diagonalised | None) -> str | None:
    if not job.default_total_sz or job["system"]["total_sz"] == "any":
        return None
    delta = job["system"]["delta"]
    energy = delta * sum(bond.coupling for bond in job.bonds)
    if diagonalised:
        lower = diagonalised.is_below(energy, diagonalised.ground.energy)
    else:  # parallel spins are the lowest state of every bond
        lower = all(J * delta < -abs(J) for _, _, J in job.bonds if J)
    if not lower:
        return None
    return (
        f"the state with all spins parallel, of energy {energy:.7g}, is lower than any with the default "
        "total_sz = 0. Set system.total_sz to the sector that you want"
    )


def _by_diagonalisation(job: Job, diagonalised: Diagonalised) -> str | None:
    ansatz = job["ansatz"]
    # Lower states that the job's own keys exclude are no cause for doubt.
    wave_vector, spin_flip = ansatz.get("wave_vector"), ansatz["spin_flip"] if sector.is_chosen(job) else 0
    asked = _rbm(job, "translation" if wave_vector else "none", wave_vector, 0 if spin_flip == "auto" else spin_flip)
    inside, outside = diagonalised.lowest(job), diagonalised.lowest(asked)
    if not diagonalised.is_below(outside.energy, inside.energy):
        return None
    return (
        f"the lowest state of this sector has the energy {inside.energy:.7g}, and one outside it has "
        f"{outside.energy:.7g}. {_where(job, diagonalised, outside)}"
    )


def _where(job: Job, diagonalised: Diagonalised, level: Level) -> str:
    """The keys that put the ansatz into a sector which holds the level."""
    lattice, full = job.lattice, sector.symmetry_of(job) == "full"
    if has_earlier_default(job) and diagonalised.holds(_as_new_run(job), level):
        return _START_ANEW
    if lattice is None:
        return 'Set ansatz.kind = "rbm"'
    ranges = [range(n if wraps else 1) for n, wraps in zip(lattice.size, lattice.periodic, strict=True)]
    # Reversed, so that the first axis runs fastest.
    wave_vectors = [list(k[::-1]) for k in itertools.product(*ranges[::-1])] if any(lattice.periodic) else [None]
    parities = (1, -1) if sector.spin_flip_of(job) else (0,)
    for symmetry in ["full"] * full + ["translation"] * any(lattice.periodic):
        for wave_vector, parity in itertools.product(wave_vectors, parities):
            if diagonalised.holds(_rbm(job, symmetry, wave_vector, parity), level):
                return _advice(job, symmetry, wave_vector, parity)
    return _advice(job, "none", None, 0)


def _by_rule(job: Job) -> str | None:
    marshall, wave_vector, parity = sector.obeys_marshall(job), sector.wave_vector_of(job), sector.spin_flip_of(job)
    if sector.is_chosen(job):
        return None
    if marshall and wave_vector not in (None, job.lattice and sector.marshall_wave_vector(job)):
        return 'by Marshall\'s rule the ground state has another wave vector. Set system.sign_rule = "auto"'
    if not parity or parity == sector.ground_state_parity(job):
        return None
    if marshall:
        return 'by Marshall\'s rule the ground state has the other spin-flip parity. Set system.sign_rule = "auto"'
    advice = _START_ANEW if has_earlier_default(job) else 'Set ansatz.kind = "rbm"'
    return f"this sector holds no singlet: on {job.n_sites} sites a singlet has the other spin-flip parity. {advice}"


def _advice(job: Job, symmetry: str, wave_vector: list[int] | None, parity: int) -> str:
    ansatz = job["ansatz"]
    keys = ['ansatz.kind = "rbm"'] * (ansatz["kind"] != "rbm")
    keys += [f'ansatz.symmetry = "{symmetry}"'] * (bool(keys) or symmetry != ansatz["symmetry"])
    keys += [f"ansatz.wave_vector = {wave_vector}"] * (wave_vector is not None)
    keys += [f"ansatz.spin_flip = {parity}"] * (parity != 0)
    return "Set " + " and ".join(keys)


def _rbm(job: Job, symmetry: str, wave_vector: Any, spin_flip: int) -> Job:
    ansatz = {"kind": "rbm", "symmetry": symmetry, "wave_vector": wave_vector, "spin_flip": spin_flip}
    return dataclasses.replace(_as_new_run(job), tables={**job.tables, "ansatz": ansatz})
