"""`vmcsr check`: test a job's ansatz and Hamiltonian before it queues."""

import dataclasses

import jax
import numpy as np

from vmcsr.diagnostics import AnsatzReport, check_ansatz
from vmcsr.diagnostics.findings import Finding
from vmcsr.jobs.driver import build_problem, build_state
from vmcsr.jobs.hermitian import check_hermitian
from vmcsr.jobs.job import Job
from vmcsr.jobs.system import doubt_about_moves
from vmcsr.netket.adapters.models import amplitude_of
from vmcsr.netket.insides import private
from vmcsr.parallel import SERIAL

_CONFIGURATIONS = 32


def check_job(job: Job) -> AnsatzReport:
    """On this process alone, at the job's initial parameters and on uniformly random configurations."""
    job, hamiltonian, model, sampler = build_problem(job, warn=True)
    state, hilbert = build_state(job, sampler, model, SERIAL), hamiltonian.hilbert
    samples = np.asarray(hilbert.random_state(jax.random.key(job["sampling"]["seed"]), _CONFIGURATIONS))
    module = private.linen_model(state)
    amplitude = amplitude_of(module, hilbert)
    report = check_ansatz(
        module,
        state.parameters,
        samples,
        model_state=state.model_state,
        mode=job["optimizer"]["mode"],
        local_states=amplitude.local_states or None,
        ratios=amplitude.ratios,
        seed=job["sampling"]["seed"],
    )
    doubt = doubt_about_moves(job, hamiltonian, sampler)
    moves = Finding("moves", None, "warning" if doubt else "passed", doubt or "")
    return dataclasses.replace(report, findings=(*report.findings, check_hermitian(hamiltonian), moves))
