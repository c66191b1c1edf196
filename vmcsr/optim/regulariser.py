"""Variants of SR that only change the diagonal D of (X†X + D) d = F + μ D d_previous."""

from typing import Any

import jax
import jax.numpy as jnp

from vmcsr.qgt.structure.plan import Plan
from vmcsr.solve.system import System
from vmcsr.solve.tensor import to_columns

# So large a D holds a parameter still, to well below rounding.
_STIFF = 1e24


def with_march(system: System, shift: float, spread: Any) -> System:
    """MARCH (arXiv:2507.02644): λ becomes λ √spread, where `spread` is a mean of |d − d_previous|²."""
    return system.replace(regulariser=_march(system.jacobian.plan, system.regulariser, shift, spread))


@jax.jit(static_argnums=0)
def _march(plan: Plan, regulariser: jax.Array, shift: float, spread: Any) -> jax.Array:
    # A split leaf has the same spread in its real and its imaginary part.
    leaves = [x * (1 + 1j) if plan.layout.is_split(k) else x for k, x in enumerate(jax.tree.leaves(spread))]
    root = jnp.sqrt(to_columns(plan, plan.layout.structure.unflatten(leaves)).real)
    return (regulariser - shift) + shift * jnp.maximum(root, jnp.finfo(root.dtype).eps ** 0.5)


@jax.jit
def next_spread(spread: Any, direction: Any, previous: Any, decay: float) -> Any:
    return jax.tree.map(lambda s, d, p: decay * s + (1 - decay) * abs(d - p) ** 2, spread, direction, previous)


@jax.jit
def with_frozen(system: System, threshold: float) -> tuple[System, jax.Array]:
    """As in mVMC, parameters with S_kk < threshold · max S_kk do not move. Also gives their mask. Collective."""
    diagonal = system.jacobian.diagonal()
    frozen = system.from_rank_zero((diagonal < threshold * diagonal.max()).astype(diagonal.dtype)) > 0
    # A regulariser of 0 would mean that ψ ignores the parameter.
    least = jnp.maximum(system.regulariser, jnp.finfo(diagonal.dtype).eps * diagonal)
    return system.replace(regulariser=jnp.where(frozen, _STIFF * (1 + diagonal.max()), least)), frozen
