"""What a solver gives: its seconds and bytes per rank, what it refuses, and x with (X†X + D) x = b."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from vmcsr.errors import InputError
from vmcsr.parallel.resources import one_blas_thread
from vmcsr.solve.iteration import conjugate_gradients, scaled
from vmcsr.solve.solvers import SOLVERS
from vmcsr.solve.system import System
from vmcsr.solve.task import SolveInfo, Task

Solved = tuple[jax.Array, SolveInfo]

# A factor for a shift that is so many times too large needs about a dozen refinements.
_LIFT = 4
# A factorisation that needs more refinements than these is redone: with that shift, and in higher precision.
_BEFORE_LIFT, _MOST_REFINEMENTS = 15, 30


class Solver:
    """Made for one task. Only `solve` sees arrays, so the rest also serves for a forecast."""

    takes: tuple[str, ...] = ()  # of the options "preconditioner" and "snr"
    runner_up: "Solver | None" = None  # the next fastest, if `auto` has chosen this one

    def __init__(self, name: str, task: Task) -> None:
        self.name, self.task, self.sizes = name, task, task.sizes

    def seconds(self) -> float:
        raise NotImplementedError

    def bytes(self) -> float:
        """The most that it holds beside the Jacobian."""
        raise NotImplementedError

    def solve(self, system: System, b: jax.Array, x0: jax.Array | None) -> Solved:
        """Collective."""
        raise NotImplementedError

    def flops(self) -> float:
        """Its arithmetic beside the products with X†X."""
        return 0

    def fits(self) -> bool:
        return self.sizes.jacobian_bytes + self.bytes() <= self.sizes.device.solve_bytes

    def suits_auto(self) -> bool:
        return self.fits()

    def check(self) -> None:
        """Raise `InputError` if it has been asked for by name, and cannot do the task."""
        if (memory_gb := self.sizes.device.memory_gb) is not None and not self.fits():
            raise InputError(
                f"solver={self.name!r} needs about {(self.sizes.jacobian_bytes + self.bytes()) / 1e9:.2g} GB per "
                f"rank, and memory_gb is {memory_gb:g}. Raise memory_gb, or use solver='auto'."
            )


class DirectSolver(Solver):
    """Gives an approximate inverse, which CG refines. It is tried in single precision, and then in double."""

    def factorise(self, system: System, precision: np.dtype) -> Any:
        """A pytree for `apply`. If it has a `smallest_pivot`, that is tested before any refinement. Collective."""
        raise NotImplementedError

    @staticmethod
    def apply(factor: Any, system: System, r: jax.Array) -> jax.Array:
        """About (X†X + D)⁻¹ r. It runs inside `jit`."""
        raise NotImplementedError

    def first_guess(self, factor: Any, system: System, b: jax.Array, most: int) -> tuple[jax.Array | None, int]:
        """A start for CG, if the solver has a cheaper way to refine, and how many refinements it took. Collective."""
        return None, 0

    def suits_auto(self) -> bool:
        # It forms rows, which someone who holds none has no room for or has chosen against.
        return self.sizes.stored and self.task.is_regularised and self.fits()

    def solve(self, system: System, b: jax.Array, x0: jax.Array | None) -> Solved:
        task, found = self.task, self._refined(system, b, x0)
        task.experience = task.experience.after_direct(single_failed=found is None or bool(task.fallbacks))
        if found is not None:
            return found
        task.fallbacks.append("pinv" if solver_named("pinv", task).fits() else "cg")
        return solver_named(task.fallbacks[-1], task).solve(system, b, x0)

    def _refined(self, system: System, b: jax.Array, x0: jax.Array | None) -> Solved | None:
        task, highest = self.task, np.dtype(jnp.result_type(float))
        first = np.dtype(np.float32) if task.is_regularised and not task.experience.skip_single else highest
        tries = [(precision, 1, _MOST_REFINEMENTS) for precision in dict.fromkeys([first, highest])]
        if first != highest and not system.is_scaled:
            # A second try in single precision costs about as much as one in double, and compiles nothing.
            tries[:1] = (first, 1, _BEFORE_LIFT), (first, _LIFT, _MOST_REFINEMENTS)
        for precision, lift, most in tries:
            task.fallbacks += [precision.name] if precision != first else []
            with one_blas_thread():
                factor = self.factorise(system.replace(regulariser=scaled(lift, system.regulariser)), precision)
                pivot = float(getattr(factor, "smallest_pivot", 1))
            # Without a shift, a pivot at the level of rounding means that S is singular.
            if system.jacobian.comm.any(not pivot > (0 if task.is_regularised else 100 * len(b) * task.eps)):
                continue
            inverse, maxiter = Partial(self.apply, factor), min(task.maxiter, most)
            ready = system.replace(jacobian=system.jacobian.with_adjoints())
            start, spent = self.first_guess(factor, ready, b, maxiter) if x0 is None else (x0, 0)
            found = conjugate_gradients(ready, inverse, b, start, task.tol, maxiter - spent)
            x, info = task.report(self.name, found._replace(iterations=spent + found.iterations))
            if task.is_done(info):
                return x, info
        return None


def solver_named(name: str, task: Task) -> Solver:
    return SOLVERS[name](name, task)
