"""The fixed settings with which SR reaches an accuracy in the fewest steps: rate, shift, momentum and schedule.

The search walks on a grid without an edge, until no neighbour is better. With fixed settings vmcsr takes NetKet's
steps, only sooner, so it does the walking.
"""

from benchmarks.small_jobs import SmallJob

# isort: split
import contextlib
import functools
import math
import sys
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax

import vmcsr.netket as vnk
from benchmarks.scale import sized
from vmcsr.errors import NonFiniteError

STEPS_BETWEEN_CHECKS, MOST_STEPS = 5, sized(400, 25)
_AXES = [tuple(sign * (k == axis) for k in range(5)) for axis in range(5) for sign in (1, -1)]
# More momentum or more decay may pay only together with another rate.
_MOVES = sized([*_AXES, (-1, 0, 1, 0, 0), (1, 0, 0, 1, 0), (1, 0, 0, 0, 1)], _AXES[:1])


class Settings(NamedTuple):
    """The momentum is SPRING's, which only `VMC_SR` has, or else optax's. The rate rises for `warm_up` steps."""

    spring: bool
    rate: float
    shift: float
    momentum: float
    decay: float
    warm_up: int

    @classmethod
    def at(cls, spring: bool, point: tuple[int, ...]) -> "Settings":
        rate, shift, momentum, decay, warm_up = point
        return cls(spring, 0.01 * 1.5**rate, 1e-4 * 3.0**shift, 1 - 0.6**momentum, 0.005 * (2**decay - 1), 3 * warm_up)

    def __str__(self) -> str:
        parts = [
            f"rate {self.rate:.2g}" + f" / (1 + {self.decay:g} step)" * bool(self.decay),
            f"shift {self.shift:.0e}",
        ]
        parts += [f"{'SPRING' if self.spring else 'momentum'} {self.momentum:.2g}"] * bool(self.momentum)
        return ", ".join(parts + [f"{self.warm_up} steps of warm-up"] * bool(self.warm_up))


@functools.cache  # so that its update is compiled once
def optimizer_of(settings: Settings) -> Any:
    def rate(step: Any) -> Any:
        return settings.rate * jnp.minimum(1, (step + 1) / (settings.warm_up + 1)) / (1 + settings.decay * step)

    return optax.sgd(rate, None if settings.spring else settings.momentum or None)


def search(job: SmallJob, errors: tuple[float, ...], spring: bool) -> list[tuple[Settings, float]]:
    """For each of the falling `errors`, the best settings and their steps, which are infinite if none got there."""
    courses: dict[tuple[int, ...], tuple[Any, list[float]]] = {}

    def score(point: tuple[int, ...], goal: float, rival: list[float]) -> tuple[float, float]:
        """The steps to `goal`, then the lowest error. A run is given up once the `rival` run has beaten it."""
        if point not in courses:
            settings = Settings.at(spring, point)
            options = {"diag_shift": settings.shift, "momentum": settings.momentum * spring}
            driver = vnk.VMC_SR(job.problem[0], optimizer_of(settings), variational_state=job.state(), **options)
            courses[point] = driver, [1.0]
        driver, seen = courses[point]
        with contextlib.suppress(NonFiniteError):
            while min(seen) > goal and driver.step_count < MOST_STEPS:
                best = min(rival[: len(seen)])
                if best <= goal or (len(seen) > 6 and min(seen) > 3 * best):
                    break
                driver.run(STEPS_BETWEEN_CHECKS, show_progress=False)
                seen.append(job.error(driver.state))
        arrival = next((check for check, error in enumerate(seen) if error <= goal), None)
        return (math.inf, min(seen)) if arrival is None else (arrival * STEPS_BETWEEN_CHECKS, seen[arrival])

    point, found = (0, 0, 1, 0, 0), []
    for goal in errors:
        best, before = score(point, goal, [1.0]), None
        while point != before:
            before = point
            for move in _MOVES:
                other = tuple(a + b for a, b in zip(point, move, strict=True))
                if min(other[2:]) >= 0 and (result := score(other, goal, courses[point][1])) < best:
                    point, best = other, result
        found.append((Settings.at(spring, point), best[0]))
        print(f"{goal:g}: {best[0]} steps with {found[-1][0]}, of {len(courses)} settings", file=sys.stderr)
    return found
