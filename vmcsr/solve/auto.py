"""Choose the solver for a task, and run it. Every choice is the same on all ranks."""

from typing import Any

import jax
import jax.numpy as jnp

from vmcsr.errors import NonFiniteError
from vmcsr.solve.solvers import SOLVERS
from vmcsr.solve.solvers.base import Solved, Solver, solver_named
from vmcsr.solve.system import System
from vmcsr.solve.task import Task


def choose_solver(task: Task) -> Solver:
    """The one that was asked for, unless it refuses. For "auto", the fastest of those that suit the task."""
    if task.request.solver != "auto":
        solver = solver_named(task.request.solver, task)
        solver.check()
        return solver
    suitable = [solver for name in SOLVERS if (solver := solver_named(name, task)).suits_auto()]
    fastest, *others = sorted(suitable, key=lambda solver: solver.seconds())
    fastest.runner_up = next(iter(others), None)
    return fastest


def solve(task: Task, system: System, b: jax.Array, x0: jax.Array | None = None) -> Solved:
    """For vectors in the order of X's columns. Afterwards `task.experience` includes this solve. Collective."""
    solver = choose_solver(task)
    if not _all_finite((b, x0, system.jacobian.mean)):
        raise NonFiniteError(
            "The right-hand side, the starting point or the model's gradient is NaN or infinite, so "
            "nothing was solved. Look for overflow in the model, and for samples where ψ = 0."
        )
    task.experience = task.experience.next_step()
    return solver.solve(system, b, x0)


@jax.jit
def _all_finite(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
