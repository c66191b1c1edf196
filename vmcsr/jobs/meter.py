"""How much of a run's work is left, for the progress that the command shows."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from vmcsr.sampling.statistics import Statistics

Show = Callable[[int, Statistics], None]  # It takes the number of a step that is over, from 0, and its energy.


class Stretch(NamedTuple):
    """Steps in a row that cost the same: those of a stage, or of a trial of a search.

    Attributes:
        label: what such a step is called.
        end: the number of steps after which the stretch ends.
        step_seconds: the cost of a step, by the cost model.
        seconds_after: the work of the run that is left after the stretch, by the same model.
        may_end_sooner: whether the run ends before that work is done, if it is accurate by then.
        is_modelled: whether the cost model knows these steps. If not, the speed of earlier steps says nothing of them.
    """

    label: str
    end: int
    step_seconds: float
    seconds_after: float
    may_end_sooner: bool
    is_modelled: bool = True


Progress = Callable[[Stretch], AbstractContextManager[Show]]


@dataclass
class Meter:
    """It tells `progress`, which may be None, how far a run has come.

    Attributes:
        seconds_left: gives the work that the run has left, without regard to the stretch that is under way.
        may_end_sooner, is_modelled: as for a `Stretch`.
    """

    progress: Progress | None
    seconds_left: Callable[[], float]
    may_end_sooner: bool
    is_modelled: bool = True

    @contextmanager
    def stretch(self, label: str, first: int, end: int, step_seconds: float, before: int = 0) -> Iterator[Show]:
        """Give a function to show each step to, from `first` to `end`. They are counted on from so many `before`."""
        if self.progress is None or first >= end:
            yield lambda *_: None
            return
        after = max(self.seconds_left() - end * step_seconds, 0)
        stretch = Stretch(label, before + end, step_seconds, after, self.may_end_sooner, self.is_modelled)
        with self.progress(stretch) as show:
            yield lambda step, energy: show(before + step, energy)
