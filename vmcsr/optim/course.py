"""Where a run is on its way to its last step: annealing, the stop on convergence, and the final average."""

import math
from typing import NamedTuple

import jax

from vmcsr.optim.control import ANNEALED_PART
from vmcsr.pytrees import PyTree

# Convergence is judged on the mean energies of consecutive windows of this many steps.
WINDOW = 50


class Course(NamedTuple):
    """The length of a run, with the running sums that decide its convergence and give its final average.

    Attributes:
        requested: The number of steps that the run was asked for.
        end: The number of steps after which it ends. That is fewer than `requested` if it has converged.
        origin: The step from which progress counts.
        seen: The number of steps in the open window.
        energies: The sum of their energies.
        variances: The sum of their squared errors.
        before: The mean energy of the last full window, or NaN.
        before_variance: The squared error of that mean, or NaN.
        averaged: How many of the last steps' parameters have been averaged so far.
        mean: The mean of those parameters, or None.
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
    mean: PyTree = None

    def towards(self, requested: int, step: int) -> "Course":
        """Return this course if it is for `requested` steps, and else a new one from `step`, which anneals anew."""
        return self if requested == self.requested else Course(requested, requested, float(step))

    def progress(self, step: int) -> float:
        """Return how far `step` is on the way from `origin` to `end`, from 0 to 1. Outside that range it is 0."""
        return (step - self.origin) / (self.end - self.origin) if self.origin <= step < self.end else 0.0

    def with_energy(self, step: int, energy: float, error: float, tolerance: float, tail: int) -> "Course":
        """Return the course after one more step, with an earlier end if that step shows convergence.

        Args:
            step: The number of the step, counted from 0.
            energy: The step's estimate of the energy.
            error: The error bar of that estimate.
            tolerance: The run has converged if a window has gained less than this on the one before, relative to |E|.
            tail: The number of steps that a converged run still takes after `step`.
        """
        variance = error**2 if math.isfinite(error) else 0.0
        now = self._replace(seen=self.seen + 1, energies=self.energies + energy, variances=self.variances + variance)
        if now.seen < WINDOW:
            return now
        mean = now.energies / WINDOW
        variance = now.variances / WINDOW**2
        gain = self.before - mean
        noise = math.sqrt(variance + self.before_variance)
        now = now._replace(seen=0, energies=0.0, variances=0.0, before=mean, before_variance=variance)
        # An energy that rises beyond its noise has not converged.
        has_converged = -tolerance * abs(mean) - 2 * noise < gain < tolerance * abs(mean)
        if not has_converged or step + 1 + tail >= self.end:
            return now
        # The origin moves so that the tail does what is left of the annealing.
        begun = max(self.progress(step), 1 - ANNEALED_PART)
        return now._replace(end=step + 1 + tail, origin=step + 1 - tail * begun / (1 - begun))

    def with_parameters(self, step: int, parameters: PyTree, last: int) -> "Course":
        """Return the course with the `parameters` after `step` in its mean, if that step is among the `last` ones."""
        if not self.end - last <= step < self.end:
            return self
        mean = _towards(self.mean, parameters, 1 / (self.averaged + 1)) if self.averaged else parameters
        return self._replace(averaged=self.averaged + 1, mean=mean)


@jax.jit
def _towards(mean: PyTree, new: PyTree, share: float) -> PyTree:
    return jax.tree.map(lambda old, leaf: old + share * (leaf - old), mean, new)
