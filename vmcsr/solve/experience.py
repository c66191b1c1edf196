"""What earlier solves of a run have shown. Losing it costs time, never accuracy."""

from typing import Any, NamedTuple

# CG's iterations grow about as this power of 1 / diag_shift. Trained spin models take so many at a shift of 1e-3.
_POWER, _TYPICAL_ITERATIONS = 0.4, 250
# After single precision or a sketch has failed, it is left out for this many steps.
_PAUSE = 50


class Experience(NamedTuple):
    """iterations: what plain CG took, scaled to a shift of 1e-3; 0 if it has not run.

    skip_single, skip_sketch, skip_warm: for how many more steps single precision, a sketch or a warm start is left out.
    sketch: the Nyström preconditioner, or None.
    age, spent: the steps that it has served, and their cost in iterations of plain CG, its own included.
    fresh: the iterations of its first step. excess: how many more the later ones took, in all and at last.
    """

    iterations: Any = 0.0
    skip_single: Any = 0
    skip_sketch: Any = 0
    skip_warm: Any = 0
    sketch: Any = None
    age: Any = 0
    spent: Any = 0.0
    fresh: Any = 0
    excess: Any = 0
    last_excess: Any = 0

    def expected_iterations(self, shift: float) -> float:
        return float(self.iterations or _TYPICAL_ITERATIONS) * _by_shift(shift)

    def after_plain_cg(self, iterations: float, shift: float) -> "Experience":
        # A running mean, so that one odd step does not change the solver.
        seen, now = float(self.iterations), iterations / _by_shift(shift)
        return self._replace(iterations=(2 * seen + now) / 3 if seen else max(now, 1.0))

    def after_sketched_cg(self, iterations: int, making: float, each: float, without: float) -> "Experience":
        """Keep the sketch until staleness has cost as much as a new one. If it did not pay, make none for a while.

        `making` it, `each` iteration with it and a solve `without` it are counted in iterations of plain CG.
        """
        if self.age == 0:
            e = self._replace(spent=making, fresh=iterations, excess=0)
        else:
            e = self._replace(excess=self.excess + iterations - self.fresh, last_excess=max(iterations - self.fresh, 0))
        cost = iterations * each
        e = e._replace(age=e.age + 1, spent=e.spent + cost)
        if (e.excess + e.last_excess) * each < making and cost < without:
            return e
        paid = e.spent < e.age * without
        return e._replace(sketch=None, age=0, skip_sketch=0 if paid else _PAUSE, last_excess=e.last_excess * paid)

    def after_direct(self, *, single_failed: bool) -> "Experience":
        # Doubt about CG fades, so that it is tried again if the tensor has become easier.
        e = self._replace(iterations=0.995 * self.iterations, sketch=None, age=0)
        return e._replace(skip_single=_PAUSE) if single_failed else e

    def after_cold_start(self) -> "Experience":
        """Finding that the last direction is of no use costs a product, so it is not tried at every step."""
        return self._replace(skip_warm=10)

    def next_step(self) -> "Experience":
        pauses = ("skip_single", "skip_sketch", "skip_warm")
        return self._replace(**{name: max(getattr(self, name) - 1, 0) for name in pauses})


def _by_shift(shift: float) -> float:
    return (1e-3 / shift) ** _POWER if shift > 0 else 1.0
