"""The samples of the Lanczos step: all of them blurred along H, and the few among those that get H²."""

import math

import numpy as np

from vmcsr.measure.blurring import blur_along
from vmcsr.measure.double_moves import Applied, Local
from vmcsr.measure.survey import Survey
from vmcsr.qgt.unique import first_occurrences

_MOST_COPIES, _MOST_BLURRED = 32, 2**18  # of a sample, and of all samples together
_MORE_IF_REPEATED = 8  # times the samples that get H²
_FIRST_BLUR, _CHOICE, _SECOND_BLUR = 1, 2, 3  # the draws of `Survey.random`


class Widened:
    """The samples of a survey after a blur along H. All ranks must make one together.

    A few rare configurations can hold most of the variance of a good state. So where it costs little beside the `count`
    samples that get H², further copies of each sample are blurred, and those that move are kept too.

    Attributes:
        survey: has the blurred rows, without weights.
        at: ψ and Hψ at those rows, in units in which `density` is 1.
    """

    def __init__(self, whole: Survey, applied: Applied, count: int) -> None:
        self._whole, self._copies = whole, _copies(whole, count * applied.operator.max_connections)
        sources, copy = np.divmod(np.arange(len(whole.x) * self._copies), self._copies)
        before = whole.x[sources]
        x, self._rate = blur_along([applied.operator], whole.samples, before, whole.random(_FIRST_BLUR, self._copies))
        self._kept = (copy == 0) | (x != before).any(axis=1)
        self.is_first_copy = copy[self._kept] == 0
        self.survey = whole.part(sources[self._kept], x[self._kept], np.ones(self._kept.sum()))
        with whole.comm.together(), np.errstate(all="ignore"):  # A stray may lie where ψ and Hψ are both 0.
            at = applied.once(self.survey.x)
            self.at = at.scaled(self.density(at) ** -0.5)

    def density(self, at: Local) -> np.ndarray:
        """Return the density of the blurred samples at some configurations, from ψ there and around them."""
        return at.density(self._rate, self._copies)

    def random(self, draw: int) -> np.ndarray:
        """Return two random numbers for each row. Each `draw` gives others, as with `Survey.random`."""
        return self._whole.random(draw, self._copies)[self._kept]


class Few:
    """About `count` of the widened samples of all ranks, which must all make one together.

    Half of them are chosen evenly, and half in proportion to |(H − energy)ψ|², whose mean over the widened samples is
    `mean_square`. One copy of each stray is chosen too. If fewer than `count` samples differ, more are chosen, since
    repeats cost next to nothing.

    Attributes:
        rows: the chosen ones of this rank.
        odds: the chance that each of them had.
        numbers: two random numbers for each of them.
    """

    def __init__(self, widened: Widened, count: int, energy: float, mean_square: float) -> None:
        self.widened, self._energy, self._mean_square = widened, energy, mean_square
        is_stray, comm = widened.survey.is_stray, widened.survey.comm
        if has_few_distinct(widened.survey, count):
            count *= _MORE_IF_REPEATED
        self._share = count / sum(comm.host_gather(int((~is_stray).sum())))
        odds = self.density(widened.at)
        is_chosen = np.where(is_stray, widened.is_first_copy & (odds > 0), widened.random(_CHOICE)[:, 0] < odds)
        (self.rows,) = np.nonzero(is_chosen)
        self.odds, self.numbers = odds[self.rows], widened.random(_SECOND_BLUR)[self.rows]

    def density(self, at: Local) -> np.ndarray:
        """Return the density of the chosen samples at some configurations, in the units of `Widened.density`."""
        of_all = self.widened.density(at)
        if self._share >= 1 or not 0 < self._mean_square < math.inf:
            return min(self._share, 1) * of_all
        return np.minimum(self._share * (of_all + abs(at.shifted(self._energy)) ** 2 / self._mean_square) / 2, of_all)


def _copies(survey: Survey, neighbours: int) -> int:
    """Return how often to blur each sample, if the few that get H² have up to so many `neighbours` in all.

    Where most samples are repeats, their neighbours repeat too, and cost next to nothing. All ranks must call it.
    """
    n_samples = survey.samples.n_samples
    if 2 * n_samples > _MOST_BLURRED:
        return 1
    affordable = _MOST_COPIES if has_few_distinct(survey, n_samples // 4) else neighbours // (4 * n_samples)
    return max(min(affordable, _MOST_COPIES, _MOST_BLURRED // n_samples), 1)


def has_few_distinct(survey: Survey, most: int) -> bool:
    """Return whether repeats are evaluated once, and at `most` so many samples of `survey` differ over all ranks.

    All ranks must call it.
    """
    comm, own = survey.comm, survey.x[~survey.is_stray]
    distinct = own[first_occurrences(own)[0]]
    if not survey.evaluator.unique or comm.any(len(distinct) > most):
        return False
    return len(first_occurrences(np.concatenate(comm.host_gather(distinct)))[0]) <= most
