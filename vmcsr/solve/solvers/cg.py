"""The solver `cg`: conjugate gradients, which in a series of solves carry what they have learnt to the next."""

import math

import jax
import numpy as np
from jax.tree_util import Partial

from vmcsr.parallel.resources import one_blas_thread
from vmcsr.solve.iteration import Solution, by_regulariser, conjugate_gradients
from vmcsr.solve.modes import MOST_NEW, RECORDED, LargeModes, improved
from vmcsr.solve.nystrom import sketch
from vmcsr.solve.options import TOL
from vmcsr.solve.sizes import EIGENSOLVER
from vmcsr.solve.solvers.base import Solved, Solver
from vmcsr.solve.system import System
from vmcsr.solve.task import Task

# The numbers of modes that may be carried from step to step. They are few, since each is compiled.
_RANKS = (384, 256, 128, 64)
# The loop is allowed the memory of so many vectors in single precision, beside that of the modes.
_WORKING_VECTORS = 64
# Without those modes, each residual is kept orthogonal to so many of the first.
_KEPT_RESIDUALS = 32
# Modes and kept residuals may each add this share to the time of an iteration. They save about a third of them.
_SHARE_OF_AN_ITERATION = 0.5
# Until CG has run, it is expected to need this share of its usual iterations with modes.
_ITERATIONS_WITH_MODES = 0.65
# Improving the modes may add these shares to the time of the solves: while places are free, and afterwards.
_SHARE_WHILE_FILLING, _SHARE_WHEN_FULL = 0.5, 0.05
# With fewer samples for each mode, the modes of the next step are others.
_SAMPLES_FOR_A_MODE = 8
# Modes of another tensor do harm. They are dropped when a solve takes this many times the iterations expected of it.
_SIGN_OF_STALE_MODES = 2
# A last direction that is mostly noise brings in modes that b lacks, and costs iterations.
_WARM_ENOUGH = 0.5


class ConjugateGradients(Solver):
    """The iterative solver, which needs only products with X†X.

    Attributes:
        has_copy: True if there is room for a copy of the Jacobian in single precision.
        product_seconds: The estimated seconds of an iteration without its preconditioner.
        kind: The preconditioner's name for `SolveInfo`.
        rank: The number of large eigenmodes in the preconditioner, which may be 0.
    """

    takes = ("preconditioner",)

    def __init__(self, name: str, task: Task) -> None:
        super().__init__(name, task)
        sizes, request = task.sizes, task.request
        self._vector_bytes = sizes.word * sizes.columns
        spare = sizes.device.solve_bytes - sizes.jacobian_bytes - _WORKING_VECTORS * self._vector_bytes
        self.has_copy = sizes.has_single_copy and sizes.jacobian_bytes / 2 <= spare
        self.product_seconds = sizes.product_seconds(single=self.has_copy)
        self.kind, self.rank = "given" if request.given else "none", 0
        if request.preconditioner == "nystrom":
            most = min(_RANKS[0], sizes.columns / 2, sizes.rows / 2, spare / (16 * self._vector_bytes))
            self.kind, self.rank = "nystrom", max(int(most), 1)
        elif request.preconditioner == "auto" and task.is_in_a_series and task.is_regularised and not task.fallbacks:
            self.rank = next((rank for rank in _RANKS if self._pays_with(rank, spare - self._copy_bytes())), 0)
            self.kind = "recycled" if self.rank else "none"

    def _pays_with(self, rank: int, spare: float) -> bool:
        """Return whether so many modes as `rank` are worth their time, and fit into the `spare` bytes."""
        sizes = self.sizes
        suits = rank <= sizes.columns / 2 and _SAMPLES_FOR_A_MODE * rank <= sum(sizes.counts)
        is_cheap = self._applying_seconds(rank) <= _SHARE_OF_AN_ITERATION * self.product_seconds
        return suits and is_cheap and self._modes_bytes(rank) <= spare

    def _reading_seconds(self, n_vectors: float) -> float:
        return n_vectors * self._vector_bytes * self.sizes.device.rates.modes

    def _divided_seconds(self, rank: int) -> float:
        own_modes = math.ceil(rank / self.sizes.ranks)
        return self._reading_seconds(own_modes) + self.sizes.network_seconds(self._vector_bytes)

    def _applying_seconds(self, rank: int) -> float:
        """Estimate the seconds to apply so many modes as `rank`, divided among the ranks if that is faster."""
        return min(self._reading_seconds(rank), self._divided_seconds(rank)) if rank else 0.0

    def _learning_seconds(self) -> float:
        """Estimate the seconds of improving the modes once."""
        sizes, together = self.sizes, self.rank + MOST_NEW
        products = sizes.columns * (MOST_NEW * RECORDED + together**2)
        return (sizes.word / 4) ** 2 * (4 * products + EIGENSOLVER * together**3) / sizes.device.rates.flops

    def _copy_bytes(self) -> float:
        return self.sizes.jacobian_bytes / 2 if self.has_copy else 0.0

    def _modes_bytes(self, rank: int) -> float:
        return (3 * rank + 2 * RECORDED + 3 * MOST_NEW) * self._vector_bytes if rank else 0.0

    def _iteration_seconds(self) -> float:
        return self.product_seconds + self._applying_seconds(self.rank)

    def seconds(self) -> float:
        """Estimate the seconds of the solve, from the iterations that the earlier ones took."""
        task, sizes = self.task, self.sizes
        if task.experience.iterations:
            expected = task.experience.expected_iterations(task.shift, task.tol)
        else:  # What the noise's tolerance saves differs much from model to model, so it counts only once it is known.
            expected = task.experience.expected_iterations(task.shift, TOL if task.request.tol == "auto" else task.tol)
            expected *= _ITERATIONS_WITH_MODES if self.rank else 1
        return min(expected, 3 * min(sizes.columns, sizes.rows)) * self._iteration_seconds()

    def bytes(self) -> float:
        """Estimate the bytes on a rank of CG's vectors, its modes, and its copy of X in single precision."""
        return _WORKING_VECTORS * self._vector_bytes + self._copy_bytes() + self._modes_bytes(self.rank)

    def fits(self) -> bool:
        """Return True whatever the budget, since no solver needs less memory."""
        return True

    def break_even(self) -> float:
        """Return how many iterations take as long as the runner-up would, or infinity if there is none.

        The runner-up takes over after twice as many.
        """
        return self.runner_up.seconds() / self._iteration_seconds() if self.runner_up else math.inf

    def solve(self, system: System, b: jax.Array, x0: jax.Array | None) -> Solved:
        """Solve `system` for `b` by CG, from `x0` or else from the last solution. All ranks must call it.

        If `auto` has chosen CG and it does not converge in time, the runner-up solves the system in its place.
        """
        task = self.task
        break_even = self.break_even()
        last = None if task.experience.skip_warm else task.warm_start
        start, below = (last, _WARM_ENOUGH) if x0 is None else (x0, math.inf)
        modes = self._modes(system)
        found = self._iterate(system, modes, b, start, below, int(min(task.maxiter, 2 * break_even)))

        expected = task.experience.expected_iterations(task.shift, task.tol)
        are_stale = task.experience.modes is not None and found.iterations > _SIGN_OF_STALE_MODES * expected
        if last is not None and not found.warm:
            task.experience = task.experience.after_cold_start()
        task.experience = task.experience.after_cg(found.iterations, task.shift, task.tol)
        x, info = task.report(self.name, found, self.kind)
        if self.runner_up is None or task.is_done(info):
            self._learn(system, None if are_stale else modes, found)
            return x, info
        task.experience = task.experience._replace(iterations=0).after_cg(4 * break_even, task.shift, task.tol)
        return self.runner_up.solve(system, b, x0)

    def _modes(self, system: System) -> LargeModes | None:
        """Return the modes that earlier solves have left, or those to begin with, or None if none are used."""
        if not self.rank:
            return None
        kept = self.task.experience.modes
        if kept is not None and kept.basis.shape == (self.rank, self.sizes.columns):
            return kept
        if self.kind == "recycled":
            return LargeModes.unknown(system, self.rank)
        with one_blas_thread():
            return jax.block_until_ready(sketch(system, self.task.step, rank=self.rank))

    def _iterate(
        self,
        system: System,
        modes: LargeModes | None,
        b: jax.Array,
        start: jax.Array | None,
        below: float,
        maxiter: int,
    ) -> Solution:
        """Run `conjugate_gradients` with the preconditioner that `kind` names, and in single precision if it can."""
        task = self.task
        single = None
        if self.has_copy and not task.fallbacks and not task.request.given:
            single = system.replace(jacobian=system.jacobian.in_single_precision())
        arguments = b, start, task.tol, maxiter, single, below
        if modes is not None:
            is_divided = self._divided_seconds(self.rank) < self._reading_seconds(self.rank)
            applied = modes.divided(system.jacobian.comm) if is_divided else modes
            return conjugate_gradients(system, applied, *arguments, recorded=RECORDED * task.is_in_a_series)
        is_cheap = self._reading_seconds(_KEPT_RESIDUALS) <= _SHARE_OF_AN_ITERATION * self.product_seconds
        keeps = single is not None and not system.is_scaled and len(b) > 4 * _KEPT_RESIDUALS and is_cheap
        precondition = task.request.given or Partial(by_regulariser)
        recorded = _KEPT_RESIDUALS if keeps else 0
        return conjugate_gradients(system, precondition, *arguments, recorded=recorded, orthogonalise=keeps)

    def _learn(self, system: System, modes: LargeModes | None, found: Solution) -> None:
        """Leave the `modes` in the task's experience, improved by the lesson in `found` if that is due."""
        task = self.task
        unlearnt = task.experience.unlearnt + found.iterations
        if modes is not None and found.lesson is not None and task.is_in_a_series:
            values = np.asarray(modes.values)
            has_room = np.count_nonzero(values == values[0]) > MOST_NEW / 4
            share = _SHARE_WHILE_FILLING if has_room else _SHARE_WHEN_FULL
            if self._learning_seconds() <= share * unlearnt * self._iteration_seconds():
                with one_blas_thread():
                    modes, unlearnt = improved(modes, found.lesson, system), 0
        task.experience = task.experience._replace(modes=modes, unlearnt=0 if modes is None else unlearnt)
