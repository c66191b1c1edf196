"""The final measurement, on fresh samples with a random stream of their own."""

from typing import Any

from vmcsr.jobs.job import Job
from vmcsr.jobs.lanczos import lanczos_step
from vmcsr.jobs.observables import measure_observables
from vmcsr.netket.driver.attempts import SETTLING_SWEEPS
from vmcsr.netket.evidence import gather_evidence
from vmcsr.optim.verdict import Evidence

_LEAST_BLURRED = 2048


def measure(job: Job, state: Any, hamiltonian: Any) -> tuple[dict[str, Any], Evidence]:
    """Collective. The chains of `state` stay as they are, so that an extended run is an uninterrupted one."""
    fresh = state.fork(n_samples=job["measure"]["samples"])
    fresh.power = 2
    if not fresh.sampler.is_exact:  # The last step moved the parameters, perhaps to their average.
        fresh.n_discard_per_chain = max(fresh.n_discard_per_chain, SETTLING_SWEEPS)
    blurred = max(2 * job["sampling"]["samples"], _LEAST_BLURRED)
    found = gather_evidence(fresh, hamiltonian, fresh.comm, hot_energy=_hot_energy(job), most_blurred=blurred)
    result = {
        "energy": found.energy,
        "energy_error": found.error,
        "energy_per_site": found.energy / (job.n_sites if "model" in job["system"] else hamiltonian.hilbert.size),
        "variance": found.variance,
        "v_score": found.v_score,
        "r_hat": found.r_hat,
        "tau": found.tau,
        "samples": int(fresh.n_samples),
    }
    result |= measure_observables(job, fresh)
    if job["measure"]["lanczos"]:
        fresh.n_samples = job["measure"]["lanczos"]
        result |= lanczos_step(fresh, hamiltonian, found.energy)
    return result, found


def _hot_energy(job: Job) -> float | None:
    """The energy at infinite temperature, with independent sites as in VarBench. None if it has to be sampled."""
    system = job["system"]
    if "model" not in system:
        return None
    if system["model"] == "hubbard":
        return system["U"] * system["n_up"] * system["n_down"] / job.n_sites
    if system.get("total_sz", "any") == "any":
        return 0.0
    return system["delta"] * sum(bond.coupling for bond in job.bonds) * (2 * system["total_sz"] / job.n_sites) ** 2
