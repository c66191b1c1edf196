"""What `auto` chooses, from the cost model and from what earlier solves have shown."""

import math
from typing import Any, NamedTuple

from vmcsr.solve.cost import Problem

# CG's iterations grow about as this power of 1 / diag_shift.
_POWER = 0.4
# Trained spin models take about this many at a shift of 1e-3.
_TYPICAL_ITERATIONS = 250
# A sketch is expected to serve for so many steps. A smaller rank is not worth making.
SKETCH_SERVES, _LEAST_RANK = 20, 64
# The next step's tensor differs enough for so many iterations, however good the sketch.
_LEAST_ITERATIONS = 25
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
    """`reserve` is the direct solver that costs `even` iterations. It takes over if CG needs twice as many."""

    solver: str
    reserve: str | None = None
    even: float = math.inf
    sketch: bool = False  # whether CG gets a Nyström preconditioner


def choose_solver(
    problem: Problem, shift: float, experience: Experience, budget: float, *, may_sketch: bool = False
) -> Choice:
    """The fastest solver that fits in `budget` bytes. CG needs next to none, and works without a shift."""
    best, even = _best_direct(problem, shift, budget)
    sketch = may_sketch and wants_sketch(problem, shift, experience, budget, even)
    if best is None or sketch or experience.expected_iterations(problem, shift) < even:
        return Choice("cg", best, even, sketch)
    return Choice(best)


def wants_sketch(problem: Problem, shift: float, experience: Experience, budget: float, even: float = math.inf) -> bool:
    """Whether a sketch should beat both plain CG and a factorisation that costs `even` of its iterations."""
    # Where plain CG would do, it is first seen what that takes.
    is_known = experience.iterations or experience.expected_iterations(problem, shift) >= even
    may = bool(is_known and not experience.rest_sketch and shift > 0)
    return may and SketchCosts.of(problem, shift, experience, budget, even).is_promising


def _best_direct(problem: Problem, shift: float, budget: float) -> tuple[str | None, float]:
    """The fastest factorisation that fits, and its cost in iterations of plain CG."""
    # The direct solvers form rows, which someone who holds none has no room for or has chosen against.
    direct = ("minsr", "cholesky") if problem.stored and (shift > 0 or problem.scaled) else ()
    fitting = [name for name in direct if problem.bytes(name) <= budget]
    if not fitting:
        return None, math.inf
    best = min(fitting, key=problem.direct_seconds)
    return best, problem.direct_seconds(best) / problem.product_seconds(rough=is_rough(problem, budget))


def is_rough(problem: Problem, budget: float) -> bool:
    """Whether CG takes its products from a copy of the Jacobian in single precision."""
    return problem.stored and problem.bytes("cg") + problem.jacobian_bytes / 2 <= budget


class SketchCosts(NamedTuple):
    """In iterations of plain CG: `making` a sketch, one `iteration` and a `solve` with it, and a solve `without`."""

    making: float
    iteration: float
    solve: float
    without: float

    @classmethod
    def of(cls, problem: Problem, shift: float, experience: Experience, budget: float, even: float) -> "SketchCosts":
        product, rank = problem.product_seconds(rough=is_rough(problem, budget)), problem.sketch_rank(budget)
        making, applying = problem.sketch_seconds(rank)
        plain, iteration = experience.expected_iterations(problem, shift), 1 + applying / product
        # The share of the iterations that RBMs were seen to keep. With few samples, the next step's modes are others.
        left = max(0.1, 0.68 - 1.15 * rank / problem.plan.layout.size)
        left = left if rank >= _LEAST_RANK and sum(problem.counts) >= 8 * rank else 1
        return cls(making / product, iteration, max(left * plain, _LEAST_ITERATIONS) * iteration, min(plain, even))

    @property
    def is_promising(self) -> bool:
        return self.solve + self.making / SKETCH_SERVES < 0.75 * self.without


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
    if (e.excess + e.last_excess) * costs.iteration < costs.making and cost < costs.without:
        return e
    paid = e.spent < e.age * costs.without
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
