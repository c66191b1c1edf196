"""The final measurement, on fresh samples with a random stream of their own."""

import math
from typing import Any

from vmcsr.jobs.job import Job
from vmcsr.jobs.lanczos import lanczos_step
from vmcsr.jobs.observables import measure_observables

# The last step moved the parameters, perhaps to their average, so the chains first settle again.
SETTLING_SWEEPS = 16


def measure(job: Job, state: Any, hamiltonian: Any) -> dict[str, Any]:
    """Collective. The chains of `state` stay as they are, so that an extended run is an uninterrupted one."""
    fresh = state.fork(n_samples=job["measure"]["samples"])
    fresh.power = 2
    if not fresh.sampler.is_exact:
        fresh.n_discard_per_chain = max(fresh.n_discard_per_chain, SETTLING_SWEEPS)
    stats = fresh.expect(hamiltonian)
    energy, variance = float(stats.mean.real), float(stats.variance)
    system = job["system"]
    n_sites = job.n_sites if "model" in system else hamiltonian.hilbert.size
    # VarBench's V-score counts particles, and measures the energy from that at infinite temperature.
    particles, gain = n_sites, energy
    if system.get("model") == "hubbard":
        particles = system["n_up"] + system["n_down"]
        gain -= system["U"] * system["n_up"] * system["n_down"] / n_sites
    result = {
        "energy": energy,
        "energy_error": float(stats.error_of_mean),
        "energy_per_site": energy / n_sites,
        "variance": variance,
        "v_score": particles * variance / gain**2 if gain**2 else math.nan,
        "r_hat": float(stats.R_hat),
        "tau": float(stats.tau_corr),
        "samples": int(fresh.n_samples),
    }
    result |= measure_observables(job, fresh)
    if job["measure"]["lanczos"]:
        fresh.n_samples = job["measure"]["lanczos"]
        result |= lanczos_step(fresh, hamiltonian, energy)
    return result
