"""The configurations that the matrices of a spectrum are summed over, in the groups of the jackknife."""

import numpy as np

from vmcsr.measure.spectrum.overlaps import Overlaps, Sums
from vmcsr.measure.survey import Survey
from vmcsr.sampling.streams import uniforms
from vmcsr.vmc.chains import SETTLING_SWEEPS
from vmcsr.vmc.reweighting import wider_power
from vmcsr.vmc.samples import Samples

N_GROUPS = 8

_BLUR = 5  # the draw of the random numbers, as in `Survey.random`


def sum_exactly(survey: Survey, overlaps: Overlaps, sums: Sums) -> None:
    """Add this rank's share of all configurations of `survey` to the `sums`, by `overlaps`. It is not collective."""
    states = survey.space.all_states().astype(survey.evaluator.dtype)
    mine = survey.comm.share(len(states))
    if mine:
        overlaps.add(sums, states[mine.start : mine.stop], None, 0.0)


class WideSamples:
    """About `n_samples` new samples of the state of `survey`, over all ranks, which must all make them together.

    An excited state is large where ψ is small, so the samples follow a power of |ψ| below 2.
    """

    def __init__(self, survey: Survey, n_samples: int) -> None:
        self._survey, comm, chains = survey, survey.comm, survey.samples.chains
        with comm.together():
            log_sizes = survey.log_psi(survey.samples.flat).real
        count, total = comm.host_sum(np.array([len(log_sizes), log_sizes.sum()]))
        self._log_unit = total / count
        spread = np.sqrt(comm.host_sum(np.sum((log_sizes - self._log_unit) ** 2)) / count)
        # The power is rounded, so that the samples do not depend on how the ranks have summed.
        power = 2.0 if chains.is_direct else round(wider_power(float(spread)), 2)
        length = max(-(-n_samples // chains.total), -(-N_GROUPS // chains.total))
        with comm.together():
            x, after = chains.draw(survey.evaluator, power, length, 0 if chains.is_direct else SETTLING_SWEEPS)
        self._samples = Samples(x, survey.evaluator, after, power)
        self.n_samples = self._samples.n_samples

    def add_to(self, overlaps: Overlaps, groups: list[Sums], *, is_listed: bool) -> None:
        """Add this rank's samples to the sums of their `groups`, by `overlaps`. It is not collective.

        If the space `is_listed`, the amplitudes have their unit already.
        """
        samples, chains = self._samples, self._samples.chains.mine
        numbers = uniforms(samples.seed, np.asarray(chains), _BLUR, 1, samples.chain_length).reshape(-1, 2)
        x = overlaps.blurred(samples.flat, numbers[:, 0])
        of_rows = (chains.start * samples.chain_length + np.arange(len(x))) * len(groups) // samples.n_samples
        for group in np.unique(of_rows):
            overlaps.add(groups[group], x[of_rows == group], samples.power, 0.0 if is_listed else self._log_unit)
