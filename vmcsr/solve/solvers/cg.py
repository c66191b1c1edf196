"""The solver `cg`: conjugate gradients, warm-started, and with a Nyström sketch of S where that pays."""

import math
from collections.abc import Callable

import jax
from jax.tree_util import Partial

from vmcsr.parallel.resources import one_blas_thread
from vmcsr.qgt.fused import fuse
from vmcsr.qgt.stored import in_single_precision
from vmcsr.solve.iteration import Preconditioner, by_regulariser, conjugate_gradients
from vmcsr.solve.nystrom import sketch, sketch_seconds
from vmcsr.solve.solvers.base import Solved, Solver
from vmcsr.solve.system import System
from vmcsr.solve.task import Task

# A sketch is expected to serve for so many steps. A smaller rank is not worth making.
SKETCH_SERVES, _LEAST_RANK, _LARGEST_RANK = 20, 64, 384
# The next step's tensor differs enough for so many iterations, however good the sketch.
_LEAST_ITERATIONS = 25
# A last direction that is mostly noise brings in modes that b lacks, and costs iterations.
_WARM_ENOUGH = 0.5


class ConjugateGradients(Solver):
    """The iterative solver, which needs only products with X†X. It counts costs in iterations without a sketch.

    Attributes:
        vector_bytes: The bytes of the vectors that the iteration holds.
        has_copy: True if there is room for a copy of the Jacobian in single precision.
        iteration_seconds: The estimated seconds of one iteration without a sketch.
        rank: The number of eigenpairs that a sketch would have.
        plain: The expected cost of a solve without a sketch.
        sketched: The expected cost of a solve with a sketch, with a margin. It is infinite if `auto` may make none.
        making: The cost of making a sketch.
        sketched_iteration: The cost of one iteration with a sketch.
    """

    takes = ("preconditioner",)

    def __init__(self, name: str, task: Task) -> None:
        super().__init__(name, task)
        sizes = task.sizes
        vector = sizes.word * sizes.columns
        self.vector_bytes = 64 * vector
        spare = sizes.device.solve_bytes - (sizes.jacobian_bytes + self.vector_bytes)
        # If there is room, products come from a copy of the Jacobian in single precision.
        self.has_copy = sizes.stored and sizes.jacobian_bytes / 2 <= spare
        self.iteration_seconds = sizes.product_seconds(single=self.has_copy)
        self.plain = min(task.experience.expected_iterations(task.shift), 3 * min(sizes.columns, sizes.rows))
        self.rank = max(0, int(min(_LARGEST_RANK, sizes.columns / 2, sizes.rows / 2, spare / (16 * vector))))
        making, applying = (seconds / self.iteration_seconds for seconds in sketch_seconds(sizes, self.rank))
        self.making = making
        self.sketched_iteration = 1 + applying
        self.sketched = self._cost_with_a_sketch()

    def _cost_with_a_sketch(self) -> float:
        task, sizes = self.task, self.sizes
        # A sketch only pays in a series of solves.
        is_allowed = task.request.preconditioner == "auto" and task.step > 0 and task.shift > 0
        if not is_allowed or task.experience.skip_sketch or task.fallbacks:
            return math.inf
        # The share of the iterations that RBMs were seen to keep. With few samples, the next step's modes are others.
        left = max(0.1, 0.68 - 1.15 * self.rank / sizes.columns)
        left = left if self.rank >= _LEAST_RANK and sum(sizes.counts) >= 8 * self.rank else 1
        cost = max(left * self.plain, _LEAST_ITERATIONS) * self.sketched_iteration + self.making / SKETCH_SERVES
        return cost / 0.75  # it must promise to save a quarter

    def seconds(self) -> float:
        """Estimate the seconds of the solve, with a sketch or without, whichever is cheaper."""
        return min(self.plain, self.sketched) * self.iteration_seconds

    def bytes(self) -> float:
        """Estimate the bytes on a rank of CG's vectors and of its copy of the Jacobian in single precision."""
        copy_bytes = self.sizes.jacobian_bytes / 2 if self.has_copy else 0.0
        return self.vector_bytes + copy_bytes

    def fits(self) -> bool:
        """Return True whatever the budget, since no solver needs less memory."""
        return True

    def break_even(self) -> float:
        """Return how many plain iterations take as long as the runner-up would, or infinity if there is none.

        The runner-up takes over after twice as many.
        """
        return self.runner_up.seconds() / self.iteration_seconds if self.runner_up else math.inf

    def wants_sketch(self) -> bool:
        """Return whether a Nyström sketch is expected to pay in this solve."""
        # Where plain CG would do, it is first seen what that takes.
        return bool(self.sketched < self.plain and (self.task.experience.iterations or self.plain >= self.break_even()))

    def solve(self, system: System, b: jax.Array, x0: jax.Array | None) -> Solved:
        """Solve `system` for `b` by CG, from `x0` or else from the last solution. All ranks must call it.

        If `auto` has chosen CG and it does not converge in time, the runner-up solves the system in its place.
        """
        task = self.task
        break_even = self.break_even()
        single = None
        if self.has_copy and not task.fallbacks and not task.request.given:
            convert: Callable = fuse if self.sizes.is_fused else in_single_precision
            single = system.replace(jacobian=convert(system.jacobian))
        kind, preconditioner = self._preconditioner(system)
        last = None if task.experience.skip_warm else task.warm_start
        start, below = (last, _WARM_ENOUGH) if x0 is None else (x0, math.inf)
        maxiter = int(min(task.maxiter, 2 * break_even))
        found = conjugate_gradients(system, preconditioner, b, start, task.tol, maxiter, single, below)

        if last is not None and not found.warm:
            task.experience = task.experience.after_cold_start()
        if kind == "nystrom":
            costs = self.making, self.sketched_iteration, min(self.plain, break_even)
            task.experience = task.experience.after_sketched_cg(found.iterations, *costs)
        elif kind == "none":
            task.experience = task.experience._replace(sketch=None, age=0).after_plain_cg(found.iterations, task.shift)
        x, info = task.report(self.name, found, kind)
        if self.runner_up is None or task.is_done(info):
            return x, info
        task.experience = task.experience._replace(iterations=0).after_plain_cg(4 * break_even, task.shift)
        return self.runner_up.solve(system, b, x0)

    def _preconditioner(self, system: System) -> tuple[str, Preconditioner]:
        """Return the preconditioner's name for `SolveInfo`, and the preconditioner. Make a sketch if one is due."""
        task = self.task
        rank = max(self.rank, 1)
        if task.request.given:
            return "given", task.request.given
        if task.request.preconditioner != "nystrom" and not self.wants_sketch():
            return "none", Partial(by_regulariser)
        kept = task.experience.sketch
        if kept is None or kept.basis.shape != (rank, self.sizes.columns):
            with one_blas_thread():
                kept = jax.block_until_ready(sketch(system, task.step, rank=rank))
            task.experience = task.experience._replace(sketch=kept, age=0)
        return "nystrom", kept
