"""Run the chosen solver, and fall back when rounding defeats it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from threadpoolctl import ThreadpoolController

from vmcsr.errors import InputError, NonFiniteError, VmcsrWarning
from vmcsr.solve.cg import Outcome, Preconditioner, by_regulariser, conjugate_gradients
from vmcsr.solve.cholesky import factorise_in_parameter_space
from vmcsr.solve.cost import DEFAULT_MEMORY_GB, Problem, choose_solver
from vmcsr.solve.minsr import factorise_in_sample_space
from vmcsr.solve.pinv import solve_by_pseudo_inverse
from vmcsr.solve.system import System

_FACTORISERS: dict[str, Callable] = {
    "minsr": factorise_in_sample_space,
    "cholesky": factorise_in_parameter_space,
}
# A factorisation that needs more refinement than this is redone in higher precision.
_MOST_REFINEMENTS = 30


@dataclass(frozen=True)
class SolveInfo:
    """How a solve went. It is the same on all ranks.

    solver, method, mode: what was used, after `auto` and any fallback.
    iterations: of CG, or of the refinement of a factorisation.
    residual: the true ‖b − Sx‖ / ‖b‖.
    converged: the residual reached `tol`, or the least that the parameters' precision allows.
    fallbacks: what was tried after a factorisation failed: "float64", then "pinv" or "cg".
    """

    solver: str
    iterations: int
    residual: float
    converged: bool
    method: str
    mode: str
    diag_shift: float
    fallbacks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    """The options of one solve. The last three come from earlier solves; only CG gains by `warm_start`."""

    solver: str
    tol: float
    maxiter: int | None
    preconditioner: Preconditioner | None = None
    cg_iterations: int = 0
    try_single_precision: bool = True
    warm_start: jax.Array | None = None


def solve_system(
    system: System,
    b: jax.Array,
    x0: jax.Array | None,
    request: Request,
    *,
    method: str,
    shift: float,
    memory_gb: float | None,
) -> tuple[jax.Array, SolveInfo]:
    """Solve for flat vectors in the Jacobian's column order. Collective; every choice is the same on all ranks."""
    plan = system.jacobian.plan
    if not _all_finite((b, x0, system.jacobian.mean)):
        raise NonFiniteError(
            "The right-hand side, the starting point or the model's gradient is NaN or infinite, so nothing "
            "was solved. Look for overflow in the model, and for samples where ψ = 0."
        )
    problem = Problem(plan, system.jacobian.counts, method != "matrix_free", system.is_scaled)
    budget = 1e9 * (DEFAULT_MEMORY_GB if memory_gb is None else memory_gb)
    solver = _checked_solver(request, problem, shift, budget, is_limit=memory_gb is not None)
    eps = float(np.finfo(plan.layout.real_dtype).eps)
    tol = max(float(request.tol), 10 * eps)
    maxiter = max(1000, 10 * len(b)) if request.maxiter is None else int(request.maxiter)
    fallbacks: list[str] = []

    def report(outcome: Outcome) -> tuple[jax.Array, SolveInfo]:
        residual = float(outcome.residual)
        converged = residual <= tol or (bool(outcome.stalled) and residual <= 3 * eps**0.5)
        return outcome.x, SolveInfo(
            solver, int(outcome.iterations), residual, converged, method, plan.mode, shift, tuple(fallbacks)
        )

    if solver in _FACTORISERS:
        is_regular = shift > 0 or system.is_scaled
        highest = np.dtype(jnp.result_type(float))
        first = np.dtype(np.float32) if request.try_single_precision and is_regular else highest
        for precision in dict.fromkeys([first, highest]):
            fallbacks += [precision.name] if precision != first else []
            # XLA's threads do the large products; BLAS threads would only spin beside them.
            with _thread_pools().limit(limits=1, user_api="blas"):
                inverse = _FACTORISERS[solver](system, precision)
                pivot = float(inverse.factor.smallest_pivot)
            # Without a shift, a pivot at the level of rounding means that S is singular.
            if system.jacobian.comm.any(not pivot > (0 if is_regular else 100 * len(b) * eps)):
                continue
            x, info = report(
                conjugate_gradients(system, inverse, b, x0, tol, min(maxiter, _MOST_REFINEMENTS))
            )
            if info.converged or info.iterations == request.maxiter:
                return x, info
        fits = problem.jacobian_bytes + problem.estimates(shift, 0)["pinv"].bytes <= budget
        solver = "pinv" if fits else "cg"
        fallbacks.append(solver)
    if solver == "pinv":
        return report(solve_by_pseudo_inverse(system, b))
    preconditioner = request.preconditioner or Partial(by_regulariser)
    start = request.warm_start if x0 is None else x0
    return report(conjugate_gradients(system, preconditioner, b, start, tol, maxiter))


def warn_about(info: SolveInfo, comm: Any, said: set[str]) -> None:
    """Warn on rank 0 of a fallback and of a missed tolerance, unless `said` shows that it was done before."""
    messages = {}
    if info.fallbacks:
        messages[info.fallbacks[-1]] = (
            f"S is indefinite or singular at this precision; fell back to {', then '.join(info.fallbacks)}. "
            "A larger diag_shift avoids the extra work."
        )
    if not info.converged:
        messages["unconverged"] = (
            f"{info.solver} did not converge: the residual is {info.residual:.2g} after {info.iterations} "
            "iterations. Raise maxiter, tol or diag_shift."
        )
    for kind in sorted(messages.keys() - said):
        said.add(kind)
        if comm.rank == 0:
            warnings.warn(messages[kind], VmcsrWarning, stacklevel=3)


def _checked_solver(
    request: Request, problem: Problem, shift: float, budget: float, *, is_limit: bool
) -> str:
    solver = request.solver
    if request.preconditioner is not None:
        if solver not in ("auto", "cg"):
            raise InputError(f"solver={solver!r} takes no preconditioner. Use solver='cg', or drop it.")
        return "cg"
    if solver == "auto":
        return choose_solver(problem, shift, request.cg_iterations, budget)
    if solver == "minsr" and shift == 0 and not problem.scaled:
        raise InputError(
            "solver='minsr' needs diag_shift or diag_scale above 0. Set one, or use 'pinv' or 'cg'."
        )
    needed = problem.jacobian_bytes + problem.estimates(shift, 0)[solver].bytes
    if is_limit and solver != "cg" and needed > budget:
        raise InputError(
            f"solver={solver!r} needs about {needed / 1e9:.2g} GB per rank, and memory_gb is {budget / 1e9:g}. "
            "Raise memory_gb, or use solver='auto'."
        )
    return solver


@jax.jit
def _all_finite(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads the BLAS that JAX's factorisations call)

    return ThreadpoolController()
