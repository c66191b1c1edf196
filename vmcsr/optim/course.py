"""Where a run is on its way to its last step: annealing, the stop on convergence, and the final average."""

import math
from typing import Any, NamedTuple

import jax

from vmcsr.optim.control import ANNEALED_PART

# Convergence is judged on the mean energies of consecutive windows of this many steps.
WINDOW = 50


class Course(NamedTuple):
    """A run that was asked for `requested` steps, and ends after `end`: earlier, if it has converged.

    origin: the step from which progress counts.
    seen, energies, variances: the steps of the open window, and the sums of their energies and squared errors.
    before, before_variance: the mean of the last full window and its squared error, or NaN.
    averaged, mean: how many of the last parameters have been averaged so far, and their mean.
    """

    requested: int = 0
    end: int = 0
    origin: float = 0.0
    seen: int = 0
    energies: float = 0.0
    variances: float = 0.0
    before: float = math.nan
    before_variance: float = math.nan
    averaged: int = 0
    mean: Any = None

    def towards(self, requested: int, step: int) -> "Course":
        """This course if it has that length. Otherwise a new one from `step`, which anneals anew."""
        return self if requested == self.requested else Course(requested, requested, float(step))

    def progress(self, step: int) -> float:
        return (step - self.origin) / (self.end - self.origin) if self.origin <= step < self.end else 0.0

    def with_energy(self, step: int, energy: float, error: float, tolerance: float, tail: int) -> "Course":
        """If a window has gained less than `tolerance`, relatively, the run ends `tail` steps after `step`."""
        variance = error**2 if math.isfinite(error) else 0.0
        now = self._replace(seen=self.seen + 1, energies=self.energies + energy, variances=self.variances + variance)
        if now.seen < WINDOW:
            return now
        mean, variance = now.energies / WINDOW, now.variances / WINDOW**2
        gain, noise = self.before - mean, math.sqrt(variance + self.before_variance)
        now = now._replace(seen=0, energies=0.0, variances=0.0, before=mean, before_variance=variance)
        # An energy that rises beyond its noise has not converged.
        if not -tolerance * abs(mean) - 2 * noise < gain < tolerance * abs(mean) or step + 1 + tail >= self.end:
            return now
        begun = max(self.progress(step), 1 - ANNEALED_PART)
        return now._replace(end=step + 1 + tail, origin=step + 1 - tail * begun / (1 - begun))

    def with_parameters(self, step: int, parameters: Any, last: int) -> "Course":
        """Add the parameters after `step` to the mean, if it is among the `last` steps."""
        if not self.end - last <= step < self.end:
            return self
        mean = _towards(self.mean, parameters, 1 / (self.averaged + 1)) if self.averaged else parameters
        return self._replace(averaged=self.averaged + 1, mean=mean)


@jax.jit
def _towards(mean: Any, new: Any, share: float) -> Any:
    return jax.tree.map(lambda old, leaf: old + share * (leaf - old), mean, new)
