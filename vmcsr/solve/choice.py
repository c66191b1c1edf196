"""What `auto` chooses, from the cost model and from what earlier solves have shown."""

import math
from typing import Any, NamedTuple

from vmcsr.solve.cost import Problem

# CG's iterations grow about as this power of 1 / diag_shift.
_POWER = 0.4
# Trained spin models take about this many at a shift of 1e-3.
_TYPICAL_ITERATIONS = 250
# A fresh sketch leaves about this share of the iterations, and is expected to serve for so many steps.
_SKETCH_LEAVES, _SKETCH_SERVES = 0.5, 8
# After single precision or a sketch has failed, it is left out for this many steps.
_REST = 50


class Experience(NamedTuple):
    """What earlier solves have shown. Losing it costs time, never accuracy.

    iterations: what plain CG took, scaled to a shift of 1e-3; 0 if it has not run.
    rest_single, rest_sketch, rest_warm: for how many more steps single precision, a sketch or a warm start is left out.
    sketch: the Nyström preconditioner, or None.
    age, spent: the steps that it has served, and their cost in iterations of plain CG, its own included.
    fresh: the iterations of its first step. excess: how many more the later ones took, in all and at last.
    """

    iterations: Any = 0.0
    rest_single: Any = 0
    rest_sketch: Any = 0
    rest_warm: Any = 0
    sketch: Any = None
    age: Any = 0
    spent: Any = 0.0
    fresh: Any = 0
    excess: Any = 0
    last_excess: Any = 0

    def expected_iterations(self, problem: Problem, shift: float) -> float:
        most = 3 * min(problem.plan.layout.size, sum(problem.counts) * problem.plan.parts)
        return min(float(self.iterations or _TYPICAL_ITERATIONS) * _by_shift(shift), most)


def _by_shift(shift: float) -> float:
    return (1e-3 / shift) ** _POWER if shift > 0 else 1.0


class Choice(NamedTuple):
    """`reserve` is the direct solver that takes over if CG has not converged in `patience` iterations."""

    solver: str
    reserve: str | None = None
    patience: float = math.inf


def choose_solver(problem: Problem, shift: float, experience: Experience, budget: float) -> Choice:
    """The fastest solver that fits in `budget` bytes. CG needs next to none, and works without a shift."""
    # The direct solvers form rows, which someone who holds none has no room for or has chosen against.
    direct = ("minsr", "cholesky") if problem.stored and (shift > 0 or problem.scaled) else ()
    fitting = [name for name in direct if problem.bytes(name) <= budget]
    if not fitting:
        return Choice("cg")
    best = min(fitting, key=problem.direct_seconds)
    even = problem.direct_seconds(best) / problem.product_seconds(rough=is_rough(problem, budget))
    return Choice("cg", best, 2 * even) if experience.expected_iterations(problem, shift) < even else Choice(best)


def is_rough(problem: Problem, budget: float) -> bool:
    """Whether CG takes its products from a copy of the Jacobian in single precision."""
    return problem.stored and problem.bytes("cg") + problem.jacobian_bytes / 2 <= budget


class SketchCosts(NamedTuple):
    """In iterations of plain CG: `making` a sketch, one `iteration` with it, and a `plain` solve."""

    making: float
    iteration: float
    plain: float

    @classmethod
    def of(cls, problem: Problem, shift: float, experience: Experience, budget: float) -> "SketchCosts":
        product = problem.product_seconds(rough=is_rough(problem, budget))
        making, applying = problem.sketch_seconds(problem.sketch_rank(budget))
        return cls(making / product, 1 + applying / product, experience.expected_iterations(problem, shift))

    @property
    def is_promising(self) -> bool:
        return _SKETCH_LEAVES * self.plain * self.iteration + self.making / _SKETCH_SERVES < 0.75 * self.plain


def after_plain_cg(experience: Experience, iterations: float, shift: float) -> Experience:
    # A running mean, so that one odd step does not change the solver.
    seen, now = float(experience.iterations), iterations / _by_shift(shift)
    return experience._replace(iterations=(2 * seen + now) / 3 if seen else max(now, 1.0))


def after_sketched_cg(experience: Experience, iterations: int, costs: SketchCosts) -> Experience:
    """Keep the sketch until staleness has cost as much as a new one; if it did not pay, rest."""
    e, cost = experience, iterations * costs.iteration
    if e.age == 0:
        e = e._replace(spent=costs.making, fresh=iterations, excess=0)
    else:
        e = e._replace(excess=e.excess + iterations - e.fresh, last_excess=max(iterations - e.fresh, 0))
    e = e._replace(age=e.age + 1, spent=e.spent + cost)
    if (e.excess + e.last_excess) * costs.iteration < costs.making and cost < costs.plain:
        return e
    paid = e.spent < e.age * costs.plain
    return e._replace(sketch=None, age=0, rest_sketch=0 if paid else _REST, last_excess=e.last_excess * paid)


def after_direct(experience: Experience, *, single_failed: bool) -> Experience:
    # Doubt about CG fades, so that it is tried again if the tensor has become easier.
    e = experience._replace(iterations=0.995 * experience.iterations, sketch=None, age=0)
    return e._replace(rest_single=_REST) if single_failed else e


def after_cold_start(experience: Experience) -> Experience:
    """Finding that the last direction is of no use costs a product, so it is not tried at every step."""
    return experience._replace(rest_warm=10)


def next_step(experience: Experience) -> Experience:
    rests = ("rest_single", "rest_sketch", "rest_warm")
    return experience._replace(**{name: max(getattr(experience, name) - 1, 0) for name in rests})
