"""What result.json holds: the final measurement, the comparison with an exact energy, and the warnings."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from vmcsr.errors import InputError
from vmcsr.jobs.build import Setup, state_arguments
from vmcsr.jobs.job import Job
from vmcsr.measure import OBSERVABLES
from vmcsr.measure.exact import Diagonalised
from vmcsr.measure.lanczos import lanczos_step
from vmcsr.measure.lower_state import doubt_about_sector
from vmcsr.measure.observables import expectation
from vmcsr.measure.physical import in_physical_basis
from vmcsr.measure.sector_name import name_sector
from vmcsr.netket.adapters.spaces import NetKetSpace
from vmcsr.netket.driver.attempts import SETTLING_SWEEPS
from vmcsr.netket.evidence import gather_evidence
from vmcsr.optim.verdict import Evidence, verdict
from vmcsr.physics.hamiltonians.own import with_small_elements

AUTO_EXACT_STATES = 2**14
MAX_EXACT_STATES = 2**20
_LEAST_BLURRED = 2048


def measure(job: Job, state: Any, operator: Any) -> tuple[dict[str, Any], Evidence]:
    """Collective. It has its own chains and random stream, so that an extended run is an uninterrupted one."""
    hamiltonian, fresh = job.hamiltonian, state.fork(n_samples=job.measure.samples)
    fresh.power, fresh.precision = 2, "full"
    if not fresh.sampler.is_exact:  # The last step moved the parameters, perhaps to their average.
        fresh.n_discard_per_chain = max(fresh.n_discard_per_chain, SETTLING_SWEEPS)
    blurred = max(2 * job.sampling.samples, _LEAST_BLURRED)
    found = gather_evidence(fresh, operator, fresh.comm, hot_energy=hamiltonian.hot_energy(), most_blurred=blurred)
    result: dict[str, Any] = {
        "energy": found.energy,
        "energy_error": found.error,
        "energy_per_site": found.energy / hamiltonian.n_sites,
        "variance": found.variance,
        "v_score": found.v_score,
        "r_hat": found.r_hat,
        "tau": found.tau,
        "samples": int(fresh.n_samples),
    }
    result |= {name: OBSERVABLES[name](hamiltonian, fresh) for name in job.measure.observables}
    with fresh.comm.together():
        operators = own_operators(job, fresh.hilbert)
    if operators:
        physical = in_physical_basis(hamiltonian, fresh, **state_arguments(job, fresh.sampler))
        physical.n_samples, physical.precision = fresh.n_samples, "full"
        result["operators"] = {name: expectation(physical, each) for name, each in operators.items()}
    if job.measure.lanczos:
        fresh.n_samples = job.measure.lanczos
        result |= lanczos_step(fresh, operator, found.energy)
    return result, found


def own_operators(job: Job, hilbert: Any) -> Mapping[str, Any]:
    operators = job.measure.code.call("measure", hilbert) if job.measure.code else {}
    if not isinstance(operators, Mapping) or not all(
        isinstance(name, str) and getattr(operator, "hilbert", None) == hilbert for name, operator in operators.items()
    ):
        raise InputError(
            f"measure.python = {job.measure.python!r}: expected a function that takes the Hilbert space "
            "and returns a dict from names to NetKet operators on it"
        )
    return {name: with_small_elements(operator) for name, operator in operators.items()}


def judge(setup: Setup, evidence: Evidence, history: Sequence[float]) -> dict[str, Any]:
    """The sector, the exact energy and the warnings. `history` has the energy of each step. Not collective."""
    job, diagonalised = setup.job, diagonalise(setup.job, setup.operator)
    exact = compare_with_exact(job, diagonalised, evidence.energy, evidence.error)
    causes = {"sector": doubt_about_sector(job.sector, diagonalised), "moves": setup.doubt_about_moves}
    warnings = [{"code": code, "message": text} for code, text in causes.items() if text]
    warnings += verdict(evidence, history, exact.get("exact_energy", job.hamiltonian.classical_energy()))
    return {"sector": name_sector(job.sector, setup.operator.hilbert), **exact, "warnings": warnings}


def wants_diagonalisation(job: Job, hilbert: Any) -> bool:
    setting = job.measure.exact
    if setting is not True and setting != "auto":
        return False
    limit = MAX_EXACT_STATES if setting is True else AUTO_EXACT_STATES
    small = NetKetSpace(hilbert).has_at_most(limit)
    if setting is True and not small:
        raise InputError(f"measure.exact = true: the system has more than {limit} states. Give the energy as a number")
    return small


def diagonalise(job: Job, operator: Any) -> Diagonalised | None:
    """None unless measure.exact asks for it."""
    return Diagonalised(operator) if wants_diagonalisation(job, operator.hilbert) else None


def compare_with_exact(job: Job, diagonalised: Diagonalised | None, energy: float, error: float) -> dict[str, float]:
    """The exact energy of the job's sector and the relative error, or nothing where it is unknown."""
    exact = diagonalised.lowest(job.sector).energy if diagonalised else job.measure.exact
    if not isinstance(exact, float):
        return {}
    unit = abs(exact) or math.nan  # there is no ratio to 0
    found = {"exact_energy": exact, "relative_error": (energy - exact) / unit, "relative_error_error": error / unit}
    if diagonalised and diagonalised.is_below(diagonalised.ground.energy, exact):
        found["lower_energy"] = diagonalised.ground.energy
    return found
