"""What earlier solves of a run have shown. Losing it costs time, never accuracy."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from vmcsr.solve.nystrom import Nystrom

# CG's iterations grow about as this power of 1 / diag_shift. Trained spin models take so many at a shift of 1e-3.
_POWER, _TYPICAL_ITERATIONS = 0.4, 250
# After single precision or a sketch has failed, it is left out for this many steps.
_PAUSE = 50


class Experience(NamedTuple):
    """The counters and the preconditioner that one solve hands to the next. Plain CG means CG without a sketch.

    Attributes:
        iterations: The iterations that plain CG took, scaled to a shift of 1e-3, or 0 if it has not run.
        skip_single: For how many more steps no factorisation is tried in single precision.
        skip_sketch: For how many more steps `auto` makes no sketch.
        skip_warm: For how many more steps CG does not try to start from the last solution.
        sketch: The Nyström preconditioner, or None.
        age: The number of steps that the sketch has served.
        spent: The cost of those steps and of making the sketch, in iterations of plain CG.
        fresh: The iterations that the sketch's first step took.
        excess: How many more iterations than `fresh` its later steps took, in all.
        last_excess: How many more iterations than `fresh` the latest step took.
    """

    iterations: float = 0.0
    skip_single: int = 0
    skip_sketch: int = 0
    skip_warm: int = 0
    sketch: "Nystrom | None" = None
    age: int = 0
    spent: float = 0.0
    fresh: int = 0
    excess: int = 0
    last_excess: int = 0

    def expected_iterations(self, shift: float) -> float:
        """Estimate the iterations that plain CG will take when diag_shift is `shift`."""
        return float(self.iterations or _TYPICAL_ITERATIONS) * _by_shift(shift)

    def after_plain_cg(self, iterations: float, shift: float) -> "Experience":
        """Return the experience after plain CG has taken so many `iterations` with the diag_shift `shift`."""
        # A running mean, so that one odd step does not change the solver.
        seen = float(self.iterations)
        now = iterations / _by_shift(shift)
        return self._replace(iterations=(2 * seen + now) / 3 if seen else max(now, 1.0))

    def after_sketched_cg(self, iterations: int, making: float, each: float, without: float) -> "Experience":
        """Return the experience after CG has taken so many `iterations` with the sketch.

        The sketch is kept until its staleness has cost as much as a new one. If it did not pay, none is made for a
        while. Three costs decide that, all counted in iterations of plain CG: `making` a sketch, `each` iteration with
        it, and a whole solve `without` it.
        """
        if self.age == 0:
            updated = self._replace(spent=making, fresh=iterations, excess=0)
        else:
            updated = self._replace(
                excess=self.excess + iterations - self.fresh, last_excess=max(iterations - self.fresh, 0)
            )
        cost = iterations * each
        updated = updated._replace(age=updated.age + 1, spent=updated.spent + cost)
        if (updated.excess + updated.last_excess) * each < making and cost < without:
            return updated
        has_paid = updated.spent < updated.age * without
        if has_paid:
            return updated._replace(sketch=None, age=0, skip_sketch=0)
        return updated._replace(sketch=None, age=0, skip_sketch=_PAUSE, last_excess=0)

    def after_direct(self, *, single_failed: bool) -> "Experience":
        """Return the experience after a factorisation. With `single_failed`, single precision rests for a while."""
        # Doubt about CG fades, so that it is tried again if the tensor has become easier.
        updated = self._replace(iterations=0.995 * self.iterations, sketch=None, age=0)
        return updated._replace(skip_single=_PAUSE) if single_failed else updated

    def after_cold_start(self) -> "Experience":
        """Return the experience after the last solution has proved useless as a start for CG.

        Finding that out costs a product, so it is not tried again at every step.
        """
        return self._replace(skip_warm=10)

    def next_step(self) -> "Experience":
        """Return the experience with each pause one step shorter."""
        return self._replace(
            skip_single=max(self.skip_single - 1, 0),
            skip_sketch=max(self.skip_sketch - 1, 0),
            skip_warm=max(self.skip_warm - 1, 0),
        )


def _by_shift(shift: float) -> float:
    """Return CG's iterations at `shift` over those at a shift of 1e-3."""
    return (1e-3 / shift) ** _POWER if shift > 0 else 1.0
