"""From the basis in which a job is solved back to the physical one."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import netket as nk

from vmcsr.jobs.driver import build_state
from vmcsr.jobs.job import Job
from vmcsr.netket.insides import private


def in_physical_basis(job: Job, state: Any) -> Any:
    """`state` with the signs of the job's sign rule, and with ψ = 0 outside its sector. Collective.

    An ansatz gives some amplitude to any configuration, which an operator such as σˣσˣ would pick up.
    """
    turned = False if "system" in job.sources or not job.turned_sites.any() else job.turned_sites
    if turned is False and getattr(state.hilbert, "constraint", None) is None:
        return state
    signed = build_state(job, state.sampler, **_with_signs(state, turned), comm=state.comm)
    signed.power = state.power
    signed.sampler_state = state.sampler_state  # |ψ|² is the same, so the chains are in equilibrium
    return signed


def _with_signs(state: Any, turned: Any) -> dict[str, Any]:
    """MCState's arguments for ψ(σ) · (−1)^(spins down on the `turned` sites), with the same variables."""
    constraint = getattr(state.hilbert, "constraint", None)

    def add_signs(log_psi: Any, x: Any) -> Any:
        if turned is not False:
            log_psi += 1j * jnp.pi * (jnp.sum((x < 0) & turned, axis=-1) % 2)
        return log_psi if constraint is None else jnp.where(constraint(x), log_psi, -jnp.inf)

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
