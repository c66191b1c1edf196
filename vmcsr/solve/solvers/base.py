"""What a solver gives: its seconds and bytes per rank, what it refuses, and x with (X†X + D) x = b."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from vmcsr.errors import InputError
from vmcsr.parallel.resources import one_blas_thread
from vmcsr.pytrees import PyTree
from vmcsr.solve.iteration import conjugate_gradients, scaled
from vmcsr.solve.options import TOL
from vmcsr.solve.solvers import SOLVERS
from vmcsr.solve.system import System
from vmcsr.solve.task import SolveInfo, Task

Solved = tuple[jax.Array, SolveInfo]

# A factor for a shift that is so many times too large needs about a dozen refinements.
_LIFT = 4
# A factorisation that needs more refinements than these is redone: with that shift, and in higher precision.
_BEFORE_LIFT, _MOST_REFINEMENTS = 15, 30


class Solver:
    """A way to solve (X†X + D) x = b, made for one `task`. `name` is its name in `SOLVERS`.

    Only `solve` sees arrays, so the other methods also serve for a forecast of time and memory.
    """

    takes: tuple[str, ...] = ()  # of the options "preconditioner" and "snr"
    runner_up: "Solver | None" = None  # the next fastest, if `auto` has chosen this one

    def __init__(self, name: str, task: Task) -> None:
        self.name = name
        self.task = task
        self.sizes = task.sizes

    def seconds(self) -> float:
        """Estimate the seconds of the solve from the task's sizes. `auto` ranks the solvers by them."""
        raise NotImplementedError

    def bytes(self) -> float:
        """Estimate the most bytes that the solver holds on a rank, beside the Jacobian."""
        raise NotImplementedError

    def solve(self, system: System, b: jax.Array, x0: jax.Array | None) -> Solved:
        """Solve the system, and say how that went. All ranks must call it.

        Args:
            system: The matrix X†X + D.
            b: The right-hand side, (P,), in the order of X's columns and the same on all ranks.
            x0: A starting point like `b`, or None.

        Returns:
            The solution x, (P,), and its `SolveInfo`, as `Task.report` gives them.
        """
        raise NotImplementedError

    def flops(self) -> float:
        """Estimate the solver's floating-point operations on a rank, beside those of the products with X†X."""
        return 0

    def fits(self) -> bool:
        """Return whether the solver and the Jacobian together stay within a rank's memory budget."""
        return self.sizes.jacobian_bytes + self.bytes() <= self.sizes.device.solve_bytes

    def suits_auto(self) -> bool:
        """Return whether `auto` may choose this solver for the task."""
        return self.fits()

    def check(self) -> None:
        """Raise `InputError` if this solver, which the user has asked for by name, cannot do the task."""
        memory_gb = self.sizes.device.memory_gb
        if memory_gb is not None and not self.fits():
            raise InputError(
                f"solver={self.name!r} needs about {(self.sizes.jacobian_bytes + self.bytes()) / 1e9:.2g} GB per "
                f"rank, and memory_gb is {memory_gb:g}. Raise memory_gb, or use solver='auto'."
            )


class DirectSolver(Solver):
    """A solver that gives an approximate inverse of X†X + D, whose answer CG refines.

    The factorisation is tried in single precision, and then in double.
    """

    @property
    def refining_tol(self) -> float:
        """The residual that refinements aim at. They are few and cheap, so `tol="auto"` does not loosen it."""
        task = self.task
        return max(TOL, 10 * task.eps) if task.request.tol == "auto" else task.tol

    def factorise(self, system: System, precision: np.dtype) -> PyTree:
        """Factorise `system` in the real dtype `precision`, and return a pytree for `apply`. All ranks must call it.

        If the pytree has an attribute `smallest_pivot`, that is tested before any refinement.
        """
        raise NotImplementedError

    @staticmethod
    def apply(factor: PyTree, system: System, r: jax.Array) -> jax.Array:
        """Return about (X†X + D)⁻¹ r for the vector `r`, (P,), from the `factor` of `system`. It runs inside `jit`."""
        raise NotImplementedError

    def first_guess(self, factor: PyTree, system: System, b: jax.Array, most: int) -> tuple[jax.Array | None, int]:
        """Return a start for CG, if the solver has a cheaper way to refine. All ranks must call it.

        Args:
            factor: The result of `factorise`.
            system: The matrix X†X + D.
            b: The right-hand side, (P,).
            most: The largest number of refinements to make.

        Returns:
            The start, (P,), or None if there is no such way, and the number of refinements that it took.
        """
        return None, 0

    def suits_auto(self) -> bool:
        """Return whether X may have rows, the system is regularised, and the factorisation fits in memory."""
        # It forms rows, which someone who holds none has no room for or has chosen against.
        return self.sizes.method != "matrix_free" and self.task.is_regularised and self.fits()

    def solve(self, system: System, b: jax.Array, x0: jax.Array | None) -> Solved:
        """Solve `system` for `b` by factorising and refining, from `x0` if it is given. All ranks must call it.

        If every factorisation fails, `pinv` takes over, or `cg` where `pinv` does not fit in memory.
        """
        task = self.task
        found = self._refined(system, b, x0)
        task.experience = task.experience.after_direct(single_failed=found is None or bool(task.fallbacks))
        if found is not None:
            return found
        task.fallbacks.append("pinv" if solver_named("pinv", task).fits() else "cg")
        return solver_named(task.fallbacks[-1], task).solve(system, b, x0)

    def _refined(self, system: System, b: jax.Array, x0: jax.Array | None) -> Solved | None:
        """Return the solution from the first factorisation that CG can refine far enough, or None if none serves."""
        task = self.task
        highest = np.dtype(jnp.result_type(float))
        first = np.dtype(np.float32) if task.is_regularised and not task.experience.skip_single else highest
        # A try is a precision, a factor for D in the factorisation, and a limit on the refinements.
        tries = [(precision, 1, _MOST_REFINEMENTS) for precision in dict.fromkeys([first, highest])]
        if first != highest and not system.is_scaled:
            # A second try in single precision costs about as much as one in double, and compiles nothing.
            tries[:1] = (first, 1, _BEFORE_LIFT), (first, _LIFT, _MOST_REFINEMENTS)
        for precision, lift, most in tries:
            if precision != first:
                task.fallbacks.append(precision.name)
            with one_blas_thread():
                factor = self.factorise(system.replace(regulariser=scaled(lift, system.regulariser)), precision)
                pivot = float(getattr(factor, "smallest_pivot", 1))
            # Without a shift, a pivot at the level of rounding means that S is singular.
            if system.jacobian.comm.any(not pivot > (0 if task.is_regularised else 100 * len(b) * task.eps)):
                continue
            inverse = Partial(self.apply, factor)
            maxiter = min(task.maxiter, most)
            ready = system.replace(jacobian=system.jacobian.with_adjoints())
            start, spent = self.first_guess(factor, ready, b, maxiter) if x0 is None else (x0, 0)
            found = conjugate_gradients(
                ready, inverse, b, start, self.refining_tol, maxiter - spent, votes_at_once=True
            )
            x, info = task.report(self.name, found._replace(iterations=spent + found.iterations))
            if task.is_done(info):
                return x, info
        return None


def solver_named(name: str, task: Task) -> Solver:
    """Return the solver that `SOLVERS` has under `name`, made for `task`."""
    return SOLVERS[name](name, task)
