"""`vmcsr.load`: the state that a run folder holds, for measuring more."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from vmcsr.errors import InputError
from vmcsr.jobs.folder import RunFolder
from vmcsr.parallel import get_communicator, prepare_process


def load(folder: str | os.PathLike, *, comm: Any = None) -> Any:
    """The `vmcsr.netket.MCState` at the newest checkpoint of a run folder, finished or not.

    The state is in the physical basis: if the job used a sign rule, ψ includes its signs, so measure with
    operators that have none (`netket.operator.Heisenberg(..., sign_rule=False)`). The call is collective, on
    any number of ranks, and writes nothing. It runs the job's `python` code, if it has any: open only
    folders that you trust.
    """
    prepare_process()  # before JAX is imported
    from vmcsr.jobs.driver import build_driver, build_problem, build_state

    comm, run = get_communicator(comm), RunFolder(Path(folder))
    with comm.together():
        saved = run.read_job() if comm.rank == 0 else None
    job = comm.host_broadcast(saved)
    with comm.together():
        job, hamiltonian, model, sampler = build_problem(job, warn=False)
    state = build_state(job, sampler, model, comm)
    if not build_driver(job, hamiltonian, state).restore(run.checkpoints):
        raise InputError(f"{run.path} has no checkpoint yet: let the job run until it has written one")
    if "system" in job.sources or not job.turned_sites.any():
        return state

    signed = build_state(job, state.sampler, **_with_signs(state, job.turned_sites), comm=comm)
    signed.sampler_state = state.sampler_state  # |ψ|² is the same, so the chains are in equilibrium
    return signed


def _with_signs(state: Any, turned: Any) -> dict[str, Any]:
    """MCState's arguments for ψ(σ) · (−1)^(spins down on the `turned` sites), with the same variables."""
    import jax.numpy as jnp
    import netket as nk

    from vmcsr.netket import private

    def add_signs(log_psi: Any, x: Any) -> Any:
        return log_psi + 1j * jnp.pi * (jnp.sum((x < 0) & turned, axis=-1) % 2)

    model = private.linen_model(state)
    if isinstance(model, nk.models.AbstractARNN):  # direct sampling needs its other methods

        class Signed(type(model)):  # type: ignore[misc]
            def __call__(self, x: Any) -> Any:
                return add_signs(super().__call__(x), x)

        fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
        return {"model": Signed(**fields), "variables": state.variables}

    def apply(variables: Any, x: Any, **options: Any) -> Any:
        out = model.apply(variables, x, **options)
        return (add_signs(out[0], x), out[1]) if isinstance(out, tuple) else add_signs(out, x)

    return {"model": None, "apply_fun": apply, "variables": state.variables}
