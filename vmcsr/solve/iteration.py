"""Preconditioned conjugate gradients: one compiled loop, with one collective an iteration inside it.

Each direction is made conjugate to the one before explicitly (Notay's flexible CG). That tolerates a
preconditioner in single precision, so the same loop also refines the direct solvers. Whenever the loop ends,
the true residual takes the place of the updated one, and the loop goes on if that is still too large.

Two measures save about a third of the iterations. The loop ends on the best combination of its iterates
(minimal residual smoothing), whose residual is smaller than the last one's. And rounding would make CG find
the few largest eigenmodes again and again, which is prevented by keeping each residual orthogonal to the first.
In a series of solves, the preconditioner of `modes.py` does that and more, and the loop records what it learns from.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from vmcsr.backend.arithmetic import placed, with_precision
from vmcsr.parallel import Communicator
from vmcsr.pytrees import PyTree
from vmcsr.qgt.fused import weighted_projection
from vmcsr.solve.modes import Lesson
from vmcsr.solve.system import System

# (system, r) → about (X†X + D)⁻¹ r. It is a pytree, so that its arrays are arguments of the compiled loop.
Preconditioner = Callable[[System, jax.Array], jax.Array]

# Products in single precision are trusted for a fall of the residual by this factor at a time.
_SINGLE_FALL = 1e-6


class Solution(NamedTuple):
    """An approximate solution of S x = b, and how it was reached. It is the same on all ranks.

    Attributes:
        x: The solution, (P,).
        iterations: The number of iterations that were made.
        residual: The true relative residual ‖b − Sx‖ / ‖b‖.
        stalled: True if more iterations would not lower the residual.
        warm: True if the starting point x0 was used.
        lesson: The first residuals and their coefficients, if any were to be recorded.
    """

    x: jax.Array
    iterations: int
    residual: float
    stalled: bool
    warm: bool = False
    lesson: Lesson | None = None


class _Iterate(NamedTuple):
    x: jax.Array
    r: jax.Array  # b − Sx
    k: jax.Array  # the iterations so far


class _Carry(NamedTuple):
    now: _Iterate
    best: _Iterate
    p: jax.Array  # the last direction
    q: jax.Array  # S p
    lesson: Lesson
    done: jax.Array  # on all ranks
    drifted: jax.Array  # on all ranks
    differs: jax.Array  # this rank has drifted
    broke: jax.Array  # rounding has made S indefinite


def by_regulariser(system: System, r: jax.Array) -> jax.Array:
    """Return D⁻¹ r for the residual `r`, (P,), if the D of `system` is a vector, and otherwise `r` itself.

    This is the default preconditioner. With diag_scale it makes the iterations independent of each parameter's scale.
    """
    return system.inverse_regulariser() * r if system.is_scaled else r


def conjugate_gradients(
    system: System,
    precondition: Preconditioner,
    b: jax.Array,
    x0: jax.Array | None,
    tol: float,
    maxiter: int,
    single: System | None = None,
    start_below: float = np.inf,
    *,
    recorded: int = 0,
    orthogonalise: bool = False,
    votes_at_once: bool = False,
) -> Solution:
    """Solve S x = b until the true residual is small enough or stops falling, or the iterations run out.

    All ranks must call it, with the same vectors.

    Args:
        system: The matrix S = X†X + D.
        precondition: A pytree that maps the system and a residual r to about S⁻¹ r.
        b: The right-hand side, (P,).
        x0: A starting point, (P,), of which the best multiple is taken. With None, the start is 0.
        tol: The relative residual ‖b − Sx‖ / ‖b‖ to reach.
        maxiter: The largest number of iterations.
        single: A copy of `system` in single precision, or None. The loop uses it for as long as it makes progress.
        start_below: `x0` is used only if it leaves a relative residual below this.
        recorded: How many of the first residuals are kept, in single precision.
        orthogonalise: Whether later residuals are kept orthogonal to those, for as long as `single` is in use. That is
            right only without a preconditioner.
        votes_at_once: Whether the ranks agree on the end by a collective of its own in each iteration. Otherwise they
            make one iteration more than is needed, which is cheaper unless the iterations are few.
    """
    b, scale, iterate = _start(system.jacobian.comm, b, None if x0 is None else (system, x0, start_below))
    # A parameter that ψ does not depend on stays at 0, so its part of the residual cannot fall.
    free = np.asarray(system.regulariser) > 0 if system.is_scaled else 1
    residual = _norm(free * np.asarray(iterate.r))
    warm = bool(np.any(np.asarray(iterate.x)))
    stalled = False
    lesson = None
    while residual > tol and int(iterate.k) < maxiter and not stalled:
        target = tol if single is None else max(0.97 * tol, _SINGLE_FALL * residual)
        options = {
            "recorded": recorded,
            "orthogonalise": orthogonalise and single is not None,
            "votes_at_once": votes_at_once,
        }
        iterate, drifted, latest = _iterate(single or system, precondition, iterate, target, maxiter, **options)
        lesson = lesson or latest
        iterate = _with_true_residual(system, b, iterate)
        before = residual
        residual = _norm(free * np.asarray(iterate.r))
        if not (drifted or residual < 0.5 * before or residual <= tol or int(iterate.k) >= maxiter):
            # Without progress in single precision, go on in full precision. Without progress there, give up.
            stalled = single is None
            single = None
    return Solution(scaled(scale, iterate.x), int(iterate.k), _norm(np.asarray(iterate.r)), stalled, warm, lesson)


def squared_norm(r: np.ndarray) -> float:
    """Return ‖r‖² of the array `r`.

    Unlike BLAS, NumPy adds in the same order on every processor, so all ranks decide alike.
    """
    with np.errstate(over="ignore"):  # in a run that diverges
        return float(np.sum(r.real**2 + r.imag**2))


def relative_norm(r: jax.Array, b: jax.Array) -> jax.Array:
    """Return ‖r‖ / ‖b‖ for the residual `r` and the right-hand side `b`, or 0 if `b` is 0."""
    return _ratio(jnp.linalg.norm(r), jnp.linalg.norm(b))


def _norm(r: np.ndarray) -> float:
    return math.sqrt(squared_norm(r))


def scaled(factor: ArrayLike, tree: PyTree) -> PyTree:
    """Return `tree` with each leaf multiplied by the real number `factor`. NumPy does it, so that nothing compiles."""
    with np.errstate(all="ignore"):  # in a run that diverges
        return placed(jax.tree.map(lambda leaf: float(np.asarray(factor)) * np.asarray(leaf), tree))


@partial(jax.jit, static_argnums=0)
def _start(
    comm: Communicator, b: jax.Array, warm: tuple[System, jax.Array, float] | None
) -> tuple[jax.Array, jax.Array, _Iterate]:
    """Return b / ‖b‖, the scale ‖b‖ and the first iterate. `warm` holds the system, x0 and `start_below`."""
    # Working with ‖b‖ = 1 keeps single-precision parts far from underflow.
    largest = abs(b).max()
    scale = jnp.where(largest > 0, largest * jnp.linalg.norm(b / largest), 1)
    b = b / scale
    zero = jnp.zeros_like(b)
    x, r = zero, b
    if warm is not None:
        system, x0, below = warm
        # The best multiple of x0 is never a worse start than 0.
        x0 = _free(system, x0)
        product = system.times(x0)
        multiple = _ratio(jnp.vdot(x0, b), jnp.vdot(x0, product).real)
        multiple = jnp.where(jnp.linalg.norm(b - multiple * product) < below, multiple, 0)
        x, r = multiple * x0, b - multiple * product
    scale, x, r = comm.from_rank_zero((scale, None if warm is None else x, r))
    return r if warm is None else b, scale, _Iterate(zero if x is None else x, r, jnp.int32(0))


@partial(jax.jit, static_argnames=("recorded", "orthogonalise", "votes_at_once"))
def _iterate(
    system: System,
    precondition: Preconditioner,
    start: _Iterate,
    target: float,
    maxiter: int,
    *,
    recorded: int,
    orthogonalise: bool,
    votes_at_once: bool,
) -> tuple[_Iterate, jax.Array, Lesson]:
    """Iterate until the updated residual is small, or until the ranks' copies of it drift apart.

    Like processors stay bit-identical. Unlike ones round differently, which CG amplifies without bound.
    """
    jacobian, comm = system.jacobian, system.jacobian.comm
    dtype = with_precision(start.x.dtype, jacobian.weights.dtype)
    eps = jnp.finfo(jacobian.weights.dtype).eps

    def is_small(r: jax.Array) -> jax.Array:
        return ~(jnp.linalg.norm(_free(system, r)) > target)

    def iterate(carry: _Carry) -> _Carry:
        x, r, k = carry.now
        z = _free(system, precondition(system, r))
        p = z - _ratio(jnp.vdot(carry.q, z), jnp.vdot(carry.p, carry.q).real) * carry.p
        size = jnp.linalg.norm(p)
        slope = jnp.vdot(p, r)
        # The ranks' votes ride on the product, so that all leave together, one iteration later.
        vote = is_small(carry.best.r) | (k + 1 >= maxiter) | carry.broke
        mine = jnp.array([vote, carry.differs, _ratio(slope.real, size)], eps.dtype)
        product, votes = comm.sum((jacobian.normal_times(_ratio(p, size).astype(dtype)), mine))
        q = size * product + system.regulariser * p
        curvature = jnp.vdot(p, q).real
        broke = ~(curvature > 0)
        step = _ratio(slope, curvature)
        x_next = jnp.where(broke, x, x + step * p)
        r_next = jnp.where(broke, r, r - step * q)
        lesson = _with_entry(carry.lesson, k - start.k, r, step.real, slope.real) if recorded else carry.lesson
        if orthogonalise:
            is_kept = jnp.arange(recorded) < recorded - 1
            r_next -= weighted_projection(lesson.residuals, is_kept, r_next.conj(), jacobian.device).conj()
        # Minimal residual smoothing: move the best iterate towards the new one, as far as that lowers its residual.
        change = _free(system, r_next - carry.best.r)
        share = _ratio(-jnp.vdot(change, carry.best.r), jnp.vdot(change, change).real)
        best = _Iterate(carry.best.x + share * (x_next - carry.best.x), carry.best.r + share * change, k + 1)
        differs = abs(votes[2] / comm.size - mine[2]) > (eps**0.7 + comm.size * eps) * abs(mine[2])
        done = votes[0] > 0
        if comm.size == 1 or votes_at_once:
            done = comm.sum((is_small(best.r) | (k + 1 >= maxiter) | broke).astype(np.float32)) > 0
        return _Carry(_Iterate(x_next, r_next, k + 1), best, p, q, lesson, done, votes[1] > 0, differs, broke)

    no = jnp.bool_(False)
    zero = jnp.zeros_like(start.x)
    residuals = jnp.zeros((recorded, len(zero)), with_precision(dtype, np.float32))
    blank = Lesson(residuals, jnp.zeros(recorded, zero.real.dtype), jnp.zeros(recorded, zero.real.dtype))
    first = _Carry(start, start, zero, zero, blank, no, no, no, no)
    last = jax.lax.while_loop(lambda carry: ~(carry.done | carry.drifted), iterate, first)
    # Cut short, CG gives its own iterate: people limit its iterations in order to regularise.
    x = jnp.where(is_small(last.best.r), last.best.x, last.now.x)
    return last.now._replace(x=x), last.drifted & ~last.done, last.lesson


def _with_entry(lesson: Lesson, k: jax.Array, r: jax.Array, step: jax.Array, slope: jax.Array) -> Lesson:
    """Return `lesson` with the residual `r`, the `step` and the `slope` of iteration `k`.

    The last row of `lesson` takes those of all iterations for which it has no room.
    """
    row = jnp.minimum(k, len(lesson.steps) - 1)
    entry = Lesson(r * _ratio(jnp.ones_like(slope), jnp.sqrt(abs(slope))), step, slope)
    return jax.tree.map(lambda array, new: array.at[row].set(new.astype(array.dtype)), lesson, entry)


@jax.jit
def _with_true_residual(system: System, b: jax.Array, iterate: _Iterate) -> _Iterate:
    """Return `iterate` with rank 0's x, and with b − Sx computed afresh in place of the updated residual."""
    comm = system.jacobian.comm
    x = comm.from_rank_zero(iterate.x)
    own = 0 if comm.rank else b - system.regulariser * x
    return iterate._replace(x=x, r=comm.agreed_sum(own - system.jacobian.normal_times(x)))


def _free(system: System, v: jax.Array) -> jax.Array:
    """Return `v` with 0 for each parameter that ψ does not depend on."""
    return jnp.where(system.regulariser > 0, v, 0) if system.is_scaled else v


def _ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    """Return top / bottom, and 0 where `bottom` is 0."""
    return jnp.where(bottom == 0, 0, top / jnp.where(bottom == 0, 1, bottom))
