"""The progress of `vmcsr run`: a bar on a terminal, and otherwise a line now and then."""

import statistics
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tqdm import tqdm

from vmcsr.cli.summary import in_minutes, with_error
from vmcsr.jobs.meter import Show, Stretch
from vmcsr.sampling.statistics import Statistics

# Seconds between lines. They double, since someone may be watching at first: a launcher pipes its ranks' output.
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0
_LEAST_STEPS, _RECENT_STEPS = 3, 50  # from which the speed is judged
_BAR = "{desc} {n_fmt}/{total_fmt} |{bar}| {elapsed}{postfix}"


class ProgressDisplay:
    """It shows each stretch of one run. The time that is left is the cost model's, scaled by the steps so far."""

    def __init__(self) -> None:
        # For each recent step, its seconds over those of the cost model. Their median passes over any compiling.
        self._ratios: deque[float] = deque(maxlen=_RECENT_STEPS)
        self._next_line = 0.0
        self._pause = _FIRST_PAUSE

    @contextmanager
    def __call__(self, stretch: Stretch) -> Iterator[Show]:
        """Give a function that shows each step of the `stretch`."""
        bar: tqdm | None = None
        last_time: float | None = None
        if not stretch.is_modelled:
            self._ratios.clear()
        if sys.stderr.isatty():
            print("compiling ...", end="\r", file=sys.stderr, flush=True)

        def show(step: int, energy: Statistics) -> None:
            nonlocal bar, last_time
            if last_time is not None:
                self._ratios.append((time.monotonic() - last_time) / stretch.step_seconds)
            last_time = time.monotonic()
            text = f"E = {with_error(float(energy.mean.real), float(energy.error_of_mean))}"
            text += self._time_left(stretch, step + 1)
            if not sys.stderr.isatty():
                self._print_if_due(stretch, step + 1, text)
            elif bar is None:
                bar = tqdm(
                    None, stretch.label, stretch.end, initial=step + 1, mininterval=0.5, postfix=text, bar_format=_BAR
                )
                stack.enter_context(bar)
            else:
                bar.set_postfix_str(text, refresh=False)
                bar.update()

        with ExitStack() as stack:
            yield show

    def _time_left(self, stretch: Stretch, done: int) -> str:
        """Return the time that the whole run has left when so many steps of the `stretch` are `done`, in words."""
        if len(self._ratios) < _LEAST_STEPS:
            return ""
        work = (stretch.end - done) * stretch.step_seconds + stretch.seconds_after
        about = "at most about" if stretch.may_end_sooner else "about"
        return f", {about} {in_minutes(work * statistics.median(self._ratios))} left" if work else ""

    def _print_if_due(self, stretch: Stretch, done: int, text: str) -> None:
        ends_a_stage = done == stretch.end and stretch.label == "step"  # A trial prints its own last line.
        if time.monotonic() >= self._next_line or ends_a_stage:
            print(f"{stretch.label} {done}/{stretch.end}: {text}", file=sys.stderr, flush=True)
            self._next_line = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
