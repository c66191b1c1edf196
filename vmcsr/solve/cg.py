"""Preconditioned conjugate gradients: one compiled loop, with one collective an iteration inside it.

Each direction is made conjugate to the one before explicitly (Notay's flexible CG). That tolerates a
preconditioner in single precision, so the same loop also refines the direct solvers.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from vmcsr.solve.system import System

# (system, r) → about (X†X + D)⁻¹ r. It is a pytree, so that its arrays are arguments of the compiled loop.
Preconditioner = Callable[[System, jax.Array], jax.Array]


class Outcome(NamedTuple):
    """residual: the true ‖b − Sx‖ / ‖b‖. stalled: more iterations would not lower it."""

    x: jax.Array
    iterations: jax.Array
    residual: jax.Array
    stalled: jax.Array


class _Iterate(NamedTuple):
    x: jax.Array
    r: jax.Array  # b − Sx
    p: jax.Array  # the last direction
    q: jax.Array  # S p
    k: jax.Array
    stop: jax.Array


def by_regulariser(system: System, r: jax.Array) -> jax.Array:
    """The default preconditioner. With diag_scale it makes the iterations independent of each scale."""
    return system.inverse_regulariser() * r if system.is_scaled else r


@jax.jit
def conjugate_gradients(
    system: System, precondition: Preconditioner, b: jax.Array, x0: jax.Array | None, tol: float, maxiter: int
) -> Outcome:
    """Solve until the true residual is at most `tol`, stops falling, or `maxiter` is reached. Collective."""
    comm = system.jacobian.comm
    # Working with ‖b‖ = 1 keeps single-precision parts far from underflow.
    largest = abs(b).max()
    scale = jnp.where(largest > 0, largest * jnp.linalg.norm(b / largest), 1)
    b = b / scale
    # A parameter that ψ does not depend on stays at 0, so its part of the residual cannot fall.
    free = system.regulariser > 0 if system.is_scaled else 1

    def is_done(r: jax.Array, k: jax.Array) -> jax.Array:
        return ~(jnp.linalg.norm(free * r) > tol) | (k >= maxiter)

    def iterate(s: _Iterate) -> _Iterate:
        z = free * precondition(system, s.r)
        p = z - _ratio(jnp.vdot(s.q, z), jnp.vdot(s.p, s.q).real) * s.p
        # The ranks' votes to stop ride on the product, so that all leave together, one iteration later.
        product, votes = comm.sum((system.jacobian.normal_times(p), s.k * 0 + is_done(s.r, s.k + 1)))
        q = product + system.regulariser * p
        step = _ratio(jnp.vdot(p, s.r), jnp.vdot(p, q).real)
        r, k = s.r - step * q, s.k + 1
        stop = votes > 0 if comm.size > 1 else is_done(r, k)
        return _Iterate(s.x + step * p, r, p, q, k, stop)

    def cycle(carry: tuple[_Iterate, jax.Array]) -> tuple[_Iterate, jax.Array]:
        """Iterate until the updated residual is small, then put the true one in its place."""
        before, _ = carry
        s = jax.lax.while_loop(lambda s: ~s.stop, iterate, before)
        r = b - system.times(s.x)
        stalled = ~(jnp.linalg.norm(free * r) < 0.5 * jnp.linalg.norm(free * before.r)) & (s.k < maxiter)
        stop, stalled = system.from_rank_zero(jnp.array([is_done(r, s.k) | stalled, stalled], jnp.int32)) > 0
        return s._replace(r=r, stop=stop), stalled

    zero = jnp.zeros_like(b)
    x, r = zero, b
    if x0 is not None:
        # The best multiple of x0 is never a worse start than 0.
        x0 = free * x0
        product = system.times(x0)
        multiple = _ratio(jnp.vdot(x0, b), jnp.vdot(x0, product).real)
        x, r = multiple * x0, b - multiple * product
    k = jnp.int32(0)
    start = _Iterate(x, r, zero, zero, k, system.from_rank_zero(k + is_done(r, k)) > 0)
    s, stalled = jax.lax.while_loop(lambda carry: ~carry[0].stop, cycle, (start, jnp.bool_(False)))
    x, residual = system.from_rank_zero((scale * s.x, jnp.linalg.norm(s.r)))
    return Outcome(x, s.k, residual, stalled)


def _ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    return jnp.where(bottom == 0, 0, top / jnp.where(bottom == 0, 1, bottom))
