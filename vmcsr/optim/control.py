"""Step control: the rate and the shift adapt to what the last step achieved, as fresh samples see it.

With ‖v‖² = v†X†Xv the Fubini-Study metric of the new samples, d the last direction and d' the new one:

- slope = F'†d / (‖d‖ ‖d'‖) is the energy's slope at the end of the last step, as a cosine. It is positive if
  the step could have been longer, and negative if it overshot. The rate follows it to a small negative value,
  which is where the stiffest modes are about to become unstable.
- overfit = ‖d‖² on the new samples over ‖d‖² on those that d was fitted to. It is near 1 unless the shift is
  so small that d follows the noise of its samples. The shift follows it to a value a little above 1.
  Rare samples near the zeros of ψ hide that, since they lengthen d on its own samples. So the shift λ also has
  a floor, which bounds what noise can add to a step's squared Euclidean length: rate² Var(E) / (N λ).
  Noise is fitted in proportion to P / N, so with many samples for each parameter the shift starts lower.
- A step also overshoots where log ψ is far from linear in θ. Only the shift damps that: a lower rate would merely
  let the shift fall too. So once the rate is too low to move the state by STALL along the longest direction
  seen so far, each further fall raises the shift.

These are ratios, so no scale of energy or of system size enters, and they are averaged over tens of steps by
the small gains. The step is bounded by a radius in the same metric, which follows the length of recent steps.
That metric is blind where all samples agree, as in an eigenstate, so the Euclidean length has a bound too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, SupportsFloat

from vmcsr.schema import Count, NotNegative, Positive, checked

# Chosen by experiment on the systems that `python -m benchmarks control` calls "tuning".
# LARGEST_NOISE was chosen on the 6×6 J1-J2 model, and LEAST_CROWDING on the first two with 4,096 samples.
SLOPE_TARGET, RATE_GAIN = -0.15, 0.2
OVERFIT_TARGET, SHIFT_GAIN = 1.4, 0.5
FIRST_SHIFT, LEAST_SHIFT, LARGEST_SHIFT = 1e-2, 1e-5, 0.1
LARGEST_NOISE, LEAST_CROWDING = 1e-3, 0.1
FIRST_RADIUS, LARGEST_RADIUS = 0.1, 0.5
RADIUS_OVER_RECENT = 1.5
ANNEALED_PART, LAST_RATE = 0.4, 0.05
MOMENTUM = 0.7
# These were chosen on the tuning problems of `python -m benchmarks suite`.
STALL, STALL_GAIN, LARGEST_MOVE = 0.05, 2.0, 2.0


@dataclass(frozen=True)
class StepControl:
    """The option that makes `NaturalGradient` return finished steps, to be applied as θ ← θ − step.

    Attributes:
        steps: The length of the run. The rate is annealed towards its end, but not with None.
        learning_rate: "auto", or a number or a function of the step, which is then used exactly as it is.
        norm_constraint: SPRING's bound C on the squared Euclidean norm of a step, or None for no bound.
    """

    steps: int | None = None
    learning_rate: str | float | Callable[[int], SupportsFloat] = "auto"
    norm_constraint: float | None = None

    def __post_init__(self) -> None:
        checked("steps", self.steps, Count | None)
        checked("norm_constraint", self.norm_constraint, Positive | None)
        if not callable(self.learning_rate):
            checked("learning_rate", self.learning_rate, NotNegative | Literal["auto"])


class Control(NamedTuple):
    """The state that step control carries from step to step. A value of 0 stands for not yet known.

    Attributes:
        rate: The learning rate, before the trust radius and the annealing.
        shift: The diag_shift for the next step.
        length: The length ‖d‖ of the last direction on its own samples.
        recent: A running mean of `length`.
        longest: The largest that `recent` has been.
        caution: The factor for a rate that the user gave. It falls when the run diverges.
    """

    rate: float = 0.0
    shift: float = FIRST_SHIFT
    length: float = 0.0
    recent: float = 0.0
    longest: float = 0.0
    caution: float = 1.0


class Observation(NamedTuple):
    """What a step's new samples show of the new direction d' and the last one d, with ‖v‖² = v†X†Xv.

    Attributes:
        length: The length ‖d'‖ of the new direction.
        last_length: The length ‖d‖ of the last direction.
        slope: The product F'†d of the new force with the last direction.
        noise: Var(E) / N for N samples, or 0 where the control's rate is not the one in use.
        curvature: The ratio ‖d'‖² / d'†d'.
        crowding: The number of parameters for each sample, P / N.
    """

    length: float
    last_length: float
    slope: float
    noise: float = 0.0
    curvature: float = math.inf
    crowding: float = 1.0


def adapt(control: Control, seen: Observation, progress: float) -> Control:
    """Return `control` with its rate and shift adapted to what was `seen` after a solve.

    `progress` runs from 0 to 1 over the run.
    """
    rate, shift = control.rate, control.shift
    if control.length and seen.last_length and seen.length:
        excess = 2 * math.log(seen.last_length / control.length) - math.log(OVERFIT_TARGET)
        # One outlier among the samples must not move the shift far.
        shift *= math.exp(SHIFT_GAIN * min(max(excess, -0.5), 0.5))
        cosine = min(max(seen.slope / (seen.last_length * seen.length), -1), 1)
        # While it anneals, short steps would only ask for a larger rate.
        if annealing(progress) == 1 or cosine < SLOPE_TARGET:
            rate *= math.exp(RATE_GAIN * (cosine - SLOPE_TARGET) * (1 if cosine > 2 * SLOPE_TARGET else 2))
        if 0 < rate * control.longest < STALL and annealing(progress) == 1:
            shift = max(shift, control.shift * max(control.rate / rate, 1) ** STALL_GAIN)
    elif not (control.recent or control.rate):
        shift *= min(max(seen.crowding, LEAST_CROWDING), 1)
    length = min(seen.length, RADIUS_OVER_RECENT * control.recent) if control.recent else seen.length
    recent = 0.7 * control.recent + 0.3 * length if control.recent else length
    if recent:
        rate = min(rate or math.inf, (LARGEST_RADIUS if control.recent else FIRST_RADIUS) / recent)
    if seen.length:
        rate = min(rate, max(LARGEST_MOVE * math.sqrt(seen.curvature) / seen.length, control.rate / 2))
    # The floor is approached by steps, since one outlier can multiply the variance. A shift above the
    # curvature would only be answered by a larger rate, and that by a higher floor.
    shift = max(shift, min(rate**2 * seen.noise / LARGEST_NOISE, 2 * control.shift, seen.curvature / 2))
    shift = min(max(shift, LEAST_SHIFT), LARGEST_SHIFT)
    return Control(rate, shift, seen.length, recent, max(control.longest, recent), control.caution)


def more_careful(control: Control) -> Control:
    """Return `control` with a lower rate and a larger shift, to go on from a diverged run's last sound state."""
    shift = min(max(10 * control.shift, FIRST_SHIFT / 10), LARGEST_SHIFT)
    return control._replace(rate=control.rate / 4, shift=shift, length=0.0, caution=control.caution / 4)


def bounded_rate(control: Control, progress: float, norm: float) -> float:
    """Return the factor for the direction that `adapt` has just seen, whose Euclidean length is `norm`.

    It is the rate of `control`, kept within the trust radius and the Euclidean bound, and annealed by `progress`.
    """
    if not (control.length and norm):
        return 0.0
    trust_radius = min(RADIUS_OVER_RECENT * control.rate * control.recent, LARGEST_RADIUS)
    return min(control.rate, trust_radius / control.length, LARGEST_MOVE / norm) * annealing(progress)


def annealing(progress: float) -> float:
    """Return the factor for the rate at `progress`, from 0 to 1. It is 1 for most of the run, then falls linearly."""
    return min(1.0, max(LAST_RATE, (1 - progress) / ANNEALED_PART))
