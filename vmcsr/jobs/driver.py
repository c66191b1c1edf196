"""From a job to the plugin's state and driver."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

import vmcsr.netket as vnk
from vmcsr.errors import InputError
from vmcsr.jobs.ansatz import build_model, with_dtype, with_one_hot
from vmcsr.jobs.job import Job
from vmcsr.jobs.system import build_hamiltonian, build_sampler
from vmcsr.optim import StepControl
from vmcsr.parallel.resources import usable_memory

# Parameters, force, direction, previous direction and CG's vectors.
_COPIES_OF_PARAMETERS = 8


def build_problem(job: Job, *, warn: bool) -> tuple[Job, Any, Any, Any]:
    """The job with its last defaults filled in, its Hamiltonian, its model and its sampler. Not collective."""
    hamiltonian = build_hamiltonian(job)
    job = with_one_hot(with_dtype(job, hamiltonian, warn=warn), hamiltonian.hilbert)
    model = build_model(job, hamiltonian.hilbert)
    _check_size(job, model, hamiltonian.hilbert)
    return job, hamiltonian, model, build_sampler(job, hamiltonian, model)


def _check_size(job: Job, model: Any, hilbert: Any) -> None:
    """Refuse, before allocating, a job whose parameters alone exceed the machine."""
    memory = usable_memory()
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
        power=sampling["power"],
        memory_gb=job["resources"]["memory_gb"],
        comm=comm,
        **arguments,
    )


def build_driver(job: Job, hamiltonian: Any, state: Any) -> Any:
    """Collective."""
    settings = dict(job["optimizer"])
    steps = settings.pop("steps")
    settings |= {key: _schedule(settings[key], steps) for key in ("learning_rate", "diag_shift", "diag_scale")}
    control = StepControl(learning_rate=settings.pop("learning_rate"), norm_constraint=settings.pop("norm_constraint"))
    return vnk.VMC_SR(hamiltonian, control, variational_state=state, **settings)


def _schedule(setting: Any, steps: int) -> Any:
    """Geometric, from `start` at step 0 to `end` at the last step."""
    if not isinstance(setting, dict):
        return setting
    start, end = setting["start"], setting["end"]
    return lambda step: start * (end / start) ** (step / max(steps - 1, 1))
