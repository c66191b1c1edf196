"""What earlier solves of a run have shown. Losing it costs time, never accuracy."""

import math
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from vmcsr.solve.modes import LargeModes

# CG's iterations grow about as this power of 1 / diag_shift. Trained spin models take so many at a shift of 1e-3,
# to reach a residual of 1e-5.
_POWER, _TYPICAL_ITERATIONS = 0.4, 250
# After single precision has failed, it is left out for this many steps.
_PAUSE = 50


class Experience(NamedTuple):
    """The counters and the preconditioner that one solve hands to the next.

    Attributes:
        iterations: The iterations that CG took, scaled to a shift of 1e-3 and a tolerance of 1e-5, or 0 if it has not
            run.
        skip_single: For how many more steps no factorisation is tried in single precision.
        skip_warm: For how many more steps CG does not try to start from the last solution.
        modes: The large eigenmodes that CG has found so far, or None.
        unlearnt: The iterations that CG has made since it last improved those modes.
    """

    iterations: float = 0.0
    skip_single: int = 0
    skip_warm: int = 0
    modes: "LargeModes | None" = None
    unlearnt: int = 0

    def expected_iterations(self, shift: float, tol: float) -> float:
        """Estimate the iterations that CG will take to the tolerance `tol` when diag_shift is `shift`."""
        return float(self.iterations or _TYPICAL_ITERATIONS) * _difficulty(shift, tol)

    def after_cg(self, iterations: float, shift: float, tol: float) -> "Experience":
        """Return the experience after CG has taken so many `iterations` to `tol`, with the diag_shift `shift`."""
        # A running mean, so that one odd step does not change the solver.
        seen = float(self.iterations)
        now = iterations / _difficulty(shift, tol)
        return self._replace(iterations=(2 * seen + now) / 3 if seen else max(now, 1.0))

    def after_direct(self, *, single_failed: bool) -> "Experience":
        """Return the experience after a factorisation. With `single_failed`, single precision rests for a while."""
        # Doubt about CG fades, so that it is tried again if the tensor has become easier.
        updated = self._replace(iterations=0.995 * self.iterations, modes=None, unlearnt=0)
        return updated._replace(skip_single=_PAUSE) if single_failed else updated

    def after_cold_start(self) -> "Experience":
        """Return the experience after the last solution has proved useless as a start for CG.

        Finding that out costs a product, so it is not tried again at every step.
        """
        return self._replace(skip_warm=10)

    def next_step(self) -> "Experience":
        """Return the experience with each pause one step shorter."""
        return self._replace(skip_single=max(self.skip_single - 1, 0), skip_warm=max(self.skip_warm - 1, 0))


def _difficulty(shift: float, tol: float) -> float:
    """Return CG's iterations at `shift` and `tol`, over those at a shift of 1e-3 and a tolerance of 1e-5."""
    by_shift = (1e-3 / shift) ** _POWER if shift > 0 else 1.0
    digits = -math.log10(tol)
    return by_shift * max(digits - 1, 0.4) / 4  # The first digit comes almost at once.
