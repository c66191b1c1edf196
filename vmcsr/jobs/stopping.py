"""Turn signals and time limits into a request to stop after the current step."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType

from vmcsr.parallel import Communicator
from vmcsr.parallel.slurm import seconds_left

_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
_SECONDS_TO_SAVE = 30.0


class Stopped(Exception):
    """A search or a measurement has stopped, and can go on from what it has saved. It is raised on all ranks.

    Attributes:
        reason: the name of the signal or of the time limit.
        beyond_steps: how far Green-function Monte Carlo or a quench has come, in words, if that is what has stopped.
    """

    def __init__(self, reason: str, beyond_steps: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.beyond_steps = reason, beyond_steps


class StopRequest:
    """A record of whether this rank has been asked to stop, by a signal or by a time limit.

    `max_seconds` is the limit of --max-time, or None. It counts from the making of this object, so create it first:
    importing JAX takes seconds.
    """

    def __init__(self, max_seconds: float | None = None) -> None:
        self.started = time.monotonic()
        self._deadline = None if max_seconds is None else self.started + max_seconds
        self._end = math.inf  # when Slurm will end the job
        self._last_asked = math.inf  # when `reason` was last called
        self._longest_wait = 0.0  # between two such calls, which is the time of the longest step
        self._ask_again: Callable[[], float | None] | None = None
        self._signal: str | None = None
        self._first_interrupt: float | None = None

    def listen(self) -> None:
        """Install the handlers. Call it again after MPI has started, which installs its own."""
        for number in _SIGNALS:
            signal.signal(number, self._handle)
        signal.signal(signal.SIGCONT, self._resume)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Install the handlers for the block alone, in a command whose other work a signal should end at once."""
        before = {number: signal.getsignal(number) for number in (*_SIGNALS, signal.SIGCONT)}
        self.listen()
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def watch_slurm(self, comm: Communicator) -> None:
        """Have rank 0 of `comm` stop in time before Slurm ends the job, if this is a Slurm job with a time limit."""
        seconds = seconds_left() if comm.rank == 0 else None
        if seconds:
            self.expect_end(seconds, partial(seconds_left, ask_again=True))

    def expect_end(self, seconds: float, ask_again: Callable[[], float | None] | None = None) -> None:
        """Note that Slurm will end the job in so many `seconds`, to stop in time for another step like the longest.

        Before the run stops for that reason, it calls `ask_again` for the seconds that are left by then.
        """
        self._end = time.monotonic() + seconds
        self._ask_again = ask_again

    def reason(self, *, progressed: bool) -> str | None:
        """Return why this rank should stop, which is the name of a signal or of a time limit, or None to go on.

        The time limits count only once the run has `progressed`, so that a series of restarts always ends.
        """
        if self._signal or not progressed:
            return self._signal
        now = time.monotonic()  # The first step, which compiles, is not timed.
        self._longest_wait = max(self._longest_wait, now - self._last_asked)
        self._last_asked = now
        if self._deadline and now > self._deadline:
            return "--max-time"
        if self._is_near_the_end() and self._ask_again:
            seconds = self._ask_again()
            if seconds is not None:
                self._end = time.monotonic() + seconds
            self._last_asked = time.monotonic()
            if self._is_near_the_end():
                self._ask_again = None  # The decision stands, however often it is asked for.
        return "Slurm's time limit" if self._is_near_the_end() else None

    def agreed_reason(self, comm: Communicator) -> str:
        """Return why the ranks of `comm` have voted to stop, which is the first one's reason. All must call it."""
        return next(filter(None, comm.host_gather(self.reason(progressed=True))))

    def _is_near_the_end(self) -> bool:
        return time.monotonic() + 1.5 * self._longest_wait + _SECONDS_TO_SAVE > self._end

    def _resume(self, number: int, frame: FrameType | None) -> None:
        """Leave the step in which the job was suspended out of the timing."""
        self._last_asked = math.inf

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._signal = self._signal or signal.Signals(number).name
        if number == signal.SIGINT:
            # A launcher can deliver one Ctrl-C twice; a later one is the user insisting.
            self._first_interrupt = self._first_interrupt or time.monotonic()
            if time.monotonic() > self._first_interrupt + 1:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)


def ignore_signals() -> None:
    """Ignore the signals that ask for a stop, from now until the process ends.

    Python drops its handlers as it shuts down, when a repeated signal would replace the exit status.
    """
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
