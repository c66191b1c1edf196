"""From the basis of the sign rule back to the physical one."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import netket as nk

import vmcsr.netket as vnk
from vmcsr.netket.insides import private
from vmcsr.physics.hamiltonians.base import Hamiltonian


def in_physical_basis(hamiltonian: Hamiltonian, state: Any, **arguments: Any) -> Any:
    """`state` with the signs of the sign rule, and ψ = 0 outside its sector. Collective; `arguments` are MCState's.

    An ansatz gives some amplitude to any configuration, which an operator such as σˣσˣ would pick up.
    """
    rotated = hamiltonian.rotated_sites()
    if not rotated.any() and getattr(state.hilbert, "constraint", None) is None:
        return state
    signed = vnk.MCState(state.sampler, **_with_signs(state, rotated), comm=state.comm, **arguments)
    signed.power = state.power
    signed.sampler_state = state.sampler_state  # |ψ|² is the same, so the chains are in equilibrium
    return signed


def _with_signs(state: Any, rotated: Any) -> dict[str, Any]:
    """MCState's arguments for ψ(σ) · (−1)^(spins down on the `rotated` sites), with the same variables."""
    constraint = getattr(state.hilbert, "constraint", None)

    def add_signs(log_psi: Any, x: Any) -> Any:
        if rotated.any():
            log_psi += 1j * jnp.pi * (jnp.sum((x < 0) & rotated, axis=-1) % 2)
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
