"""Choose the solver for a task, and run it. Every choice is the same on all ranks."""

import jax
import numpy as np

from vmcsr.errors import NonFiniteError
from vmcsr.solve.solvers import SOLVERS
from vmcsr.solve.solvers.base import Solved, Solver, solver_named
from vmcsr.solve.system import System
from vmcsr.solve.task import Task


def choose_solver(task: Task) -> Solver:
    """Return the solver that `task` asks for by name, or for "auto" the fastest of those that suit it.

    A solver that is named and cannot do the task raises `InputError`.
    """
    if task.request.solver != "auto":
        solver = solver_named(task.request.solver, task)
        solver.check()
        return solver
    candidates = (solver_named(name, task) for name in SOLVERS)
    suitable = [solver for solver in candidates if solver.suits_auto()]
    fastest, *others = sorted(suitable, key=lambda solver: solver.seconds())
    fastest.runner_up = next(iter(others), None)
    return fastest


def solve(task: Task, system: System, b: jax.Array, x0: jax.Array | None = None) -> Solved:
    """Solve (X†X + D) x = b with the solver that suits the task. All ranks must call it.

    Args:
        task: The options and what is known beforehand. Afterwards `task.experience` includes this solve.
        system: The matrix X†X + D.
        b: The right-hand side, (P,), in the order of X's columns and the same on all ranks.
        x0: A starting point like `b`, or None.

    Returns:
        The solution x, (P,), and a record of how the solve went.
    """
    solver = choose_solver(task)
    if not all(np.isfinite(array).all() for array in (b, x0, system.jacobian.mean) if array is not None):
        raise NonFiniteError(
            "The right-hand side, the starting point or the model's gradient is NaN or infinite, so "
            "nothing was solved. Look for overflow in the model, and for samples where ψ = 0."
        )
    task.experience = task.experience.next_step()
    return solver.solve(system, b, x0)
