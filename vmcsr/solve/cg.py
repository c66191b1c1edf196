"""Preconditioned conjugate gradients: one compiled loop, with one collective an iteration inside it.

Each direction is made conjugate to the one before explicitly (Notay's flexible CG). That tolerates a
preconditioner in single precision, so the same loop also refines the direct solvers. Whenever the loop ends,
the true residual takes the place of the updated one, and the loop goes on if that is still too large.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.qgt.arithmetic import with_precision
from vmcsr.solve.system import System

# (system, r) → about (X†X + D)⁻¹ r. It is a pytree, so that its arrays are arguments of the compiled loop.
Preconditioner = Callable[[System, jax.Array], jax.Array]

# Products in single precision are trusted for a fall of the residual by this factor at a time.
_ROUGH_FALL = 1e-3


class Outcome(NamedTuple):
    """residual: the true ‖b − Sx‖ / ‖b‖. stalled: more iterations would not lower it."""

    x: jax.Array
    iterations: int
    residual: float
    stalled: bool


class _Iterate(NamedTuple):
    x: jax.Array
    r: jax.Array  # b − Sx
    p: jax.Array  # the last direction
    q: jax.Array  # S p
    k: jax.Array


class _Flags(NamedTuple):
    done: jax.Array  # on all ranks
    drifted: jax.Array  # on all ranks
    differs: jax.Array  # this rank has drifted
    broke: jax.Array  # rounding has made S indefinite


def by_regulariser(system: System, r: jax.Array) -> jax.Array:
    """The default preconditioner. With diag_scale it makes the iterations independent of each scale."""
    return system.inverse_regulariser() * r if system.is_scaled else r


def conjugate_gradients(
    system: System,
    precondition: Preconditioner,
    b: jax.Array,
    x0: jax.Array | None,
    tol: float,
    maxiter: int,
    rough: System | None = None,
    start_below: float = np.inf,
) -> Outcome:
    """Solve until the true residual is at most `tol`, stops falling, or `maxiter` is reached. Collective.

    `rough` is `system` in single precision. The loop uses it for as long as it makes progress. `x0` is
    only used if it leaves a relative residual below `start_below`.
    """
    b, scale, s = _start(system, b, x0, start_below)
    # A parameter that ψ does not depend on stays at 0, so its part of the residual cannot fall.
    free = np.asarray(system.regulariser) > 0 if system.is_scaled else 1
    left, stalled = _norm(free * np.asarray(s.r)), False
    while left > tol and int(s.k) < maxiter and not stalled:
        target = tol if rough is None else max(tol, _ROUGH_FALL * left)
        s, drifted = _iterate(rough or system, precondition, s, target, maxiter)
        s = _with_true_residual(system, b, s)
        before, left = left, _norm(free * np.asarray(s.r))
        if drifted:
            s = s._replace(p=system.from_rank_zero(s.p), q=system.from_rank_zero(s.q))
        elif not left < 0.5 * before and left > tol and int(s.k) < maxiter:
            stalled, rough = rough is None, None
            s = s._replace(p=jnp.zeros_like(b), q=jnp.zeros_like(b))
    return Outcome(_scaled(scale, s.x), int(s.k), _norm(np.asarray(s.r)), stalled)


def _norm(r: np.ndarray) -> float:
    """Unlike BLAS, NumPy adds in the same order on every processor, so all ranks decide alike."""
    return float(np.sqrt(np.sum(r.real**2 + r.imag**2)))


@jax.jit
def _scaled(scale: jax.Array, x: jax.Array) -> jax.Array:
    return scale * x


@jax.jit
def _start(system: System, b: jax.Array, x0: jax.Array | None, below: float) -> tuple[jax.Array, jax.Array, _Iterate]:
    # Working with ‖b‖ = 1 keeps single-precision parts far from underflow.
    largest = abs(b).max()
    scale = jnp.where(largest > 0, largest * jnp.linalg.norm(b / largest), 1)
    b, zero = b / scale, jnp.zeros_like(b)
    x, r = zero, b
    if x0 is not None:
        # The best multiple of x0 is never a worse start than 0.
        x0 = _free(system, x0)
        product = system.times(x0)
        multiple = _ratio(jnp.vdot(x0, b), jnp.vdot(x0, product).real)
        multiple = jnp.where(jnp.linalg.norm(b - multiple * product) < below, multiple, 0)
        x, r = multiple * x0, b - multiple * product
    scale, x, r = system.from_rank_zero((scale, None if x0 is None else x, r))
    return r if x0 is None else b, scale, _Iterate(zero if x is None else x, r, zero, zero, jnp.int32(0))


@jax.jit
def _iterate(
    system: System, precondition: Preconditioner, start: _Iterate, target: float, maxiter: int
) -> tuple[_Iterate, jax.Array]:
    """Iterate until the updated residual is small, or until the ranks' copies of it drift apart.

    Like processors stay bit-identical. Unlike ones round differently, which CG amplifies without bound.
    """
    jacobian, comm = system.jacobian, system.jacobian.comm
    dtype = with_precision(start.x.dtype, jacobian.weights.dtype)
    eps = jnp.finfo(jacobian.weights.dtype).eps

    def is_done(s: _Iterate, ahead: int = 0) -> jax.Array:
        return ~(jnp.linalg.norm(_free(system, s.r)) > target) | (s.k + ahead >= maxiter)

    def iterate(carry: tuple[_Iterate, _Flags]) -> tuple[_Iterate, _Flags]:
        s, flags = carry
        z = _free(system, precondition(system, s.r))
        p = z - _ratio(jnp.vdot(s.q, z), jnp.vdot(s.p, s.q).real) * s.p
        size, slope = jnp.linalg.norm(p), jnp.vdot(p, s.r)
        # The ranks' votes ride on the product, so that all leave together, one iteration later.
        mine = jnp.array([is_done(s, 1) | flags.broke, flags.differs, _ratio(slope.real, size)], eps.dtype)
        product, votes = comm.sum((jacobian.normal_times(_ratio(p, size).astype(dtype)), mine))
        q = size * product + system.regulariser * p
        curvature = jnp.vdot(p, q).real
        broke = ~(curvature > 0)
        step = jnp.where(broke, 0, _ratio(slope, curvature))
        s = _Iterate(s.x + step * p, s.r - step * q, p, q, s.k + 1)
        differs = abs(votes[2] / comm.size - mine[2]) > (eps**0.7 + comm.size * eps) * abs(mine[2])
        done = votes[0] > 0 if comm.size > 1 else is_done(s) | broke
        return s, _Flags(done, votes[1] > 0, differs, broke)

    no = jnp.bool_(False)
    s, flags = jax.lax.while_loop(
        lambda carry: ~(carry[1].done | carry[1].drifted), iterate, (start, _Flags(no, no, no, no))
    )
    return s, flags.drifted & ~flags.done


@jax.jit
def _with_true_residual(system: System, b: jax.Array, s: _Iterate) -> _Iterate:
    comm, x = system.jacobian.comm, system.from_rank_zero(s.x)
    own = 0 if comm.rank else b - system.regulariser * x
    return s._replace(x=x, r=comm.sum(own - system.jacobian.normal_times(x)))


def _free(system: System, v: jax.Array) -> jax.Array:
    return jnp.where(system.regulariser > 0, v, 0) if system.is_scaled else v


def _ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    return jnp.where(bottom == 0, 0, top / jnp.where(bottom == 0, 1, bottom))
