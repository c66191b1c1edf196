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
from vmcsr.qgt.fused import fuse
from vmcsr.qgt.stored import in_single_precision
from vmcsr.solve import choice
from vmcsr.solve.cg import Outcome, Preconditioner, by_regulariser, conjugate_gradients
from vmcsr.solve.choice import Choice, Experience, SketchCosts
from vmcsr.solve.cholesky import factorise_in_parameter_space
from vmcsr.solve.cost import Problem, problem_of
from vmcsr.solve.filtered import solve_filtered
from vmcsr.solve.minsr import factorise_in_sample_space
from vmcsr.solve.nystrom import sketch
from vmcsr.solve.pinv import solve_by_pseudo_inverse
from vmcsr.solve.system import System

_FACTORISERS: dict[str, Callable] = {
    "minsr": factorise_in_sample_space,
    "cholesky": factorise_in_parameter_space,
}
# A factorisation that needs more refinement than this is redone in higher precision.
_MOST_REFINEMENTS = 30
# Beyond these, single precision is about to fail, so the next steps use double. `cholesky` gives the less warning,
# but by pairs it rounds less, and double precision has no kernel.
_SLOW_REFINEMENTS = {"minsr": 15, "cholesky": 3, "pairs": 6}
# A last direction that is mostly noise brings in modes that b lacks, and costs iterations.
_WARM_ENOUGH = 0.5


@dataclass(frozen=True)
class SolveInfo:
    """How a solve went. It is the same on all ranks.

    solver, method, mode: what was used, after `auto` and any fallback.
    iterations: of CG, or of the refinement of a factorisation.
    residual: the true ‖b − Sx‖ / ‖b‖.
    converged: the residual reached `tol`, or the least that the parameters' precision allows.
    fallbacks: what was tried after a factorisation failed: "float64", then "pinv" or "cg".
    preconditioner: of CG: "none", "nystrom" or "given".
    learning_rate: the factor that step control gave the direction; None without step control.
    """

    solver: str
    iterations: int
    residual: float
    converged: bool
    method: str
    mode: str
    diag_shift: float
    fallbacks: tuple[str, ...] = ()
    preconditioner: str = "none"
    learning_rate: float | None = None


@dataclass(frozen=True)
class Request:
    """The options of one solve. The last three are for a series of solves; only CG gains by `warm_start`."""

    solver: str
    tol: float
    maxiter: int | None
    preconditioner: Preconditioner | str = "auto"
    experience: Experience = Experience()  # noqa: RUF009 (it is immutable)
    step: int = 0
    warm_start: jax.Array | None = None


class Solve:
    """One solve, for flat vectors in the Jacobian's column order. Every choice is the same on all ranks."""

    def __init__(self, system: System, request: Request, *, method: str, shift: float) -> None:
        self.system, self.request, self.method, self.shift = system, request, method, shift
        self.plan = system.jacobian.plan
        self.problem = problem_of(
            self.plan, system.jacobian.counts, method != "matrix_free", system.is_scaled, system.jacobian.device
        )
        self.budget = system.jacobian.device.solve_bytes
        self.choice = checked_choice(request, self.problem, shift)
        self.eps = float(np.finfo(self.plan.layout.real_dtype).eps)
        self.tol = max(float(request.tol), 10 * self.eps)
        self.maxiter = max(1000, 10 * self.plan.layout.size) if request.maxiter is None else int(request.maxiter)
        self.experience = choice.next_step(request.experience)
        self.fallbacks: list[str] = []

    def __call__(self, b: jax.Array, x0: jax.Array | None) -> tuple[jax.Array, SolveInfo]:
        """Collective. Afterwards `experience` includes this solve."""
        self._require_finite(b, x0)
        solver, reserve, patience = self.choice.solver, self.choice.reserve, 2 * self.choice.even
        if solver == "cg":
            x, info = self._by_cg(b, x0, int(min(self.maxiter, patience)))
            if info.converged or reserve is None or info.iterations == self.request.maxiter:
                return x, info
            self.experience = choice.after_plain_cg(self.experience._replace(iterations=0), 2 * patience, self.shift)
            solver = reserve
        if solver in _FACTORISERS:
            found = self._by_factorisation(solver, b, x0)
            kind = "pairs" if solver == "cholesky" and self.problem.by_pairs else solver
            slow = found is None or found[1].iterations > _SLOW_REFINEMENTS[kind]
            self.experience = choice.after_direct(self.experience, single_failed=slow or bool(self.fallbacks))
            if found is not None:
                return found
            solver = "pinv" if self.problem.bytes("pinv") <= self.budget else "cg"
            self.fallbacks.append(solver)
        if solver == "pinv":
            return self._report("pinv", solve_by_pseudo_inverse(self.system, b))
        return self._by_cg(b, x0, self.maxiter)

    def filtered(self, b: jax.Array, e: Any, threshold: float, n_samples: float | None) -> tuple[jax.Array, SolveInfo]:
        """Without the modes whose force is noise. By default the weights say how many samples there are."""
        self._require_finite(b, None)
        jacobian = self.system.jacobian
        n_samples = n_samples or 1 / sum(jacobian.comm.host_gather(float(np.sum(np.square(jacobian.weights)))))
        return self._report("pinv", solve_filtered(self.system, b, e, threshold, n_samples))

    def _require_finite(self, b: jax.Array, x0: jax.Array | None) -> None:
        if not _all_finite((b, x0, self.system.jacobian.mean)):
            raise NonFiniteError(
                "The right-hand side, the starting point or the model's gradient is NaN or infinite, so "
                "nothing was solved. Look for overflow in the model, and for samples where ψ = 0."
            )

    def _by_cg(self, b: jax.Array, x0: jax.Array | None, maxiter: int) -> tuple[jax.Array, SolveInfo]:
        system, asked, rough = self.system, self.request.preconditioner, None
        if choice.is_rough(self.problem, self.budget) and not self.fallbacks and not callable(asked):
            convert: Callable = fuse if self.problem.is_fused else in_single_precision
            rough = system.replace(jacobian=convert(system.jacobian))
        costs = SketchCosts.of(self.problem, self.shift, self.experience, self.budget, self.choice.even)
        rank = self.problem.sketch_rank(self.budget)
        if callable(asked):
            name, preconditioner = "given", asked
        elif asked == "nystrom" or self.choice.sketch:
            name, preconditioner = "nystrom", self._sketch(max(rank, 1))
        else:
            name, preconditioner = "none", Partial(by_regulariser)
        last = None if self.experience.rest_warm else self.request.warm_start
        start, below = (last, _WARM_ENOUGH) if x0 is None else (x0, np.inf)
        outcome = conjugate_gradients(system, preconditioner, b, start, self.tol, maxiter, rough, below)
        if last is not None and not outcome.warm:
            self.experience = choice.after_cold_start(self.experience)
        if name == "nystrom":
            self.experience = choice.after_sketched_cg(self.experience, outcome.iterations, costs)
        elif name == "none":
            plain = self.experience._replace(sketch=None, age=0)
            self.experience = choice.after_plain_cg(plain, outcome.iterations, self.shift)
        return self._report("cg", outcome, name)

    def _sketch(self, rank: int) -> Preconditioner:
        kept = self.experience.sketch
        if kept is None or kept.basis.shape != (rank, self.plan.layout.size):
            with _one_blas_thread():
                kept = jax.block_until_ready(sketch(self.system, self.request.step, rank=rank))
            self.experience = self.experience._replace(sketch=kept, age=0)
        return kept

    def _by_factorisation(self, solver: str, b: jax.Array, x0: jax.Array | None) -> tuple[jax.Array, SolveInfo] | None:
        """In single precision and then in double. None if both fail."""
        system, is_regular = self.system, self.shift > 0 or self.system.is_scaled
        highest = np.dtype(jnp.result_type(float))
        first = np.dtype(np.float32) if is_regular and not self.experience.rest_single else highest
        for precision in dict.fromkeys([first, highest]):
            self.fallbacks += [precision.name] if precision != first else []
            with _one_blas_thread():
                inverse = _FACTORISERS[solver](system, precision)
                pivot = float(inverse.factor.smallest_pivot)
            # Without a shift, a pivot at the level of rounding means that S is singular.
            if system.jacobian.comm.any(not pivot > (0 if is_regular else 100 * len(b) * self.eps)):
                continue
            maxiter = min(self.maxiter, _MOST_REFINEMENTS)
            x, info = self._report(solver, conjugate_gradients(system, inverse, b, x0, self.tol, maxiter))
            if info.converged or info.iterations == self.request.maxiter:
                return x, info
        return None

    def _report(self, solver: str, outcome: Outcome, preconditioner: str = "none") -> tuple[jax.Array, SolveInfo]:
        x, iterations, residual, stalled, _ = outcome
        converged = residual <= self.tol or (stalled and residual <= 3 * self.eps**0.5)
        used = (self.method, self.plan.mode, self.shift, tuple(self.fallbacks), preconditioner)
        return x, SolveInfo(solver, iterations, residual, converged, *used)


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


def checked_choice(request: Request, problem: Problem, shift: float) -> Choice:
    """The solver for a request. One that is forced, and cannot do what is asked, is refused."""
    solver, budget, memory_gb = request.solver, problem.device.solve_bytes, problem.device.memory_gb
    if callable(request.preconditioner) or request.preconditioner == "nystrom":
        if solver not in ("auto", "cg"):
            raise InputError(f"solver={solver!r} takes no preconditioner. Use solver='cg', or drop it.")
        return Choice("cg")
    # A sketch only pays in a series of solves.
    may_sketch = request.preconditioner == "auto" and request.step > 0
    if solver == "auto":
        return choice.choose_solver(problem, shift, request.experience, budget, may_sketch=may_sketch)
    if solver == "cg":
        return Choice("cg", sketch=may_sketch and choice.wants_sketch(problem, shift, request.experience, budget))
    if solver == "minsr" and shift == 0 and not problem.scaled:
        raise InputError("solver='minsr' needs diag_shift or diag_scale above 0. Set one, or use 'pinv' or 'cg'.")
    if memory_gb is not None and solver != "cg" and problem.bytes(solver) > budget:
        raise InputError(
            f"solver={solver!r} needs about {problem.bytes(solver) / 1e9:.2g} GB per rank, and memory_gb is "
            f"{memory_gb:g}. Raise memory_gb, or use solver='auto'."
        )
    return Choice(solver)


@jax.jit
def _all_finite(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def _one_blas_thread() -> Any:
    """XLA's threads do the large products; BLAS threads would only spin beside them."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads the BLAS that JAX's factorisations call)

    return ThreadpoolController()
