"""`vmcsr check`: test a job's ansatz and Hamiltonian before it queues."""

import dataclasses
from typing import Any

import jax
import numpy as np

from vmcsr.diagnostics import AnsatzReport, check_ansatz
from vmcsr.diagnostics.findings import Finding, judge
from vmcsr.jobs.driver import build_problem, build_state
from vmcsr.jobs.job import Job
from vmcsr.netket import private
from vmcsr.netket.fast.models import amplitude_of
from vmcsr.parallel import SERIAL

_CONFIGURATIONS = 32
_ELEMENTS_PER_ROW = 16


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
    return dataclasses.replace(report, findings=(*report.findings, check_hermitian(hamiltonian, samples)))


def check_hermitian(hamiltonian: Any, samples: np.ndarray) -> Finding:
    """⟨σ|H|σ'⟩ against the conjugate of ⟨σ'|H|σ⟩, for each sample σ, itself and some of its neighbours σ'."""
    rng, pairs = np.random.default_rng(0), []

    def row(state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        others, elements = hamiltonian.get_conn_padded(state)
        return np.asarray(others), np.asarray(elements)

    def element(of: tuple[np.ndarray, np.ndarray], state: np.ndarray) -> complex:
        return of[1][np.all(of[0] == state, axis=-1)].sum()

    for sample in samples:
        forward = row(sample)
        for other in [sample, *rng.permutation(forward[0][forward[1] != 0])[:_ELEMENTS_PER_ROW]]:
            pairs.append((element(forward, other), element(row(other), sample)))
    there, back = np.transpose(pairs)
    errors = abs(there - back.conj()) / (abs(there).max() or 1)
    tolerance = 1000 * float(np.finfo(np.result_type(there, np.float32)).eps)
    fault = "the Hamiltonian is not Hermitian: look for a term without its conjugate"
    return judge("hermitian", None, errors, tolerance, fault)
