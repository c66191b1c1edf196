"""From a job to the plugin's state and driver."""

import os
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import vmcsr.netket as vnk
from vmcsr.errors import InputError
from vmcsr.jobs.ansatz import build_model, with_dtype
from vmcsr.jobs.job import Job
from vmcsr.jobs.system import build_hamiltonian, build_sampler

# Parameters, force, direction, previous direction and CG's vectors.
_COPIES_OF_PARAMETERS = 8


def build_problem(job: Job, *, warn: bool) -> tuple[Job, Any, Any, Any]:
    """The job with its last defaults filled in, its Hamiltonian, its model and its sampler. Not collective."""
    hamiltonian = build_hamiltonian(job)
    job = with_dtype(job, hamiltonian, warn=warn)
    model = build_model(job, hamiltonian.hilbert)
    _check_size(job, model, hamiltonian.hilbert)
    return job, hamiltonian, model, build_sampler(job, hamiltonian, model)


def _check_size(job: Job, model: Any, hilbert: Any) -> None:
    """Refuse, before allocating, a job whose parameters alone exceed the machine."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if isinstance(model, nn.Module) and "ansatz" not in job.sources:
        leaves = jax.tree.leaves(jax.eval_shape(model.init, jax.random.key(0), jnp.ones((1, hilbert.size))))
        if _COPIES_OF_PARAMETERS * sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) > memory:
            raise InputError(
                f"the ansatz has {sum(leaf.size for leaf in leaves):,} parameters, too many for "
                f"this machine's {memory / 1e9:.0f} GB: make it smaller under [ansatz]"
            )


def build_state(job: Job, sampler: Any, model: Any, comm: Any, **arguments: Any) -> Any:
    """Collective."""
    sampling = job["sampling"]
    return vnk.MCState(
        sampler,
        model,
        n_samples=sampling["samples"],
        n_discard_per_chain=0 if sampler.is_exact else sampling["discard"],
        seed=sampling["seed"],
        unique=sampling["unique"],
        memory_gb=job["resources"]["memory_gb"],
        comm=comm,
        **arguments,
    )


def build_driver(job: Job, hamiltonian: Any, state: Any) -> Any:
    """Collective."""
    optimizer = job["optimizer"]
    rate = _schedule(optimizer["learning_rate"], optimizer["steps"])
    return vnk.VMC_SR(
        hamiltonian,
        # Always a schedule: optax's state then has one form, and a restart may switch between the two.
        optax.sgd(rate if callable(rate) else optax.constant_schedule(rate)),
        variational_state=state,
        diag_shift=_schedule(optimizer["diag_shift"], optimizer["steps"]),
        diag_scale=_schedule(optimizer["diag_scale"], optimizer["steps"]),
        momentum=optimizer["momentum"] or None,
        memory_gb=job["resources"]["memory_gb"],
        **{key: optimizer[key] for key in ("method", "mode", "solver", "tol", "maxiter", "chunk_size")},
    )


def _schedule(setting: float | dict[str, float], steps: int) -> float | Callable[[Any], Any]:
    """Geometric, from `start` at step 0 to `end` at the last step."""
    if not isinstance(setting, dict):
        return setting
    start, end = setting["start"], setting["end"]
    return lambda step: start * (end / start) ** (step / max(steps - 1, 1))
