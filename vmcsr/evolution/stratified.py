"""Samples of a space that is small enough to list, drawn from all its amplitudes and without a Markov chain."""

import dataclasses
from typing import Self

import numpy as np

from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.space import Space
from vmcsr.vmc.chains import MetropolisChains, seeds_in, split_stream


class StratifiedDraws(MetropolisChains):
    """Stand-ins for Metropolis chains, whose samples have each configuration as nearly as often as it is expected.

    The samples are shuffled among the chains. Their error bars are then those of independent samples, and the true
    error of a mean is smaller.
    """

    @classmethod
    def in_place_of(cls, chains: MetropolisChains) -> Self:
        """Return draws with as many chains as these `chains`, and with their random stream."""
        return cls(**{field.name: getattr(chains, field.name) for field in dataclasses.fields(chains)})

    def draw(self, evaluator: Evaluator, power: float, length: int, discard: int) -> tuple[np.ndarray, Self]:
        """Draw `length` samples of |ψ|^`power` for each chain. ψ is that of `evaluator`, and `discard` is unused."""
        assert isinstance(evaluator.space, Space)
        states, n_samples = evaluator.space.all_states().astype(self.dtype), self.total * length
        following, bits, _ = split_stream(self.key, 0)
        rng = np.random.default_rng(seeds_in(bits))
        log_sizes = evaluator.log_psi(states).real
        running = np.cumsum(np.nan_to_num(np.exp(power * (log_sizes - np.nanmax(log_sizes)))))
        numbers = np.searchsorted(running, (np.arange(n_samples) + rng.random()) / n_samples * running[-1])
        of_chains = rng.permutation(numbers).reshape(self.total, length)[self.mine.start : self.mine.stop]
        samples = states[of_chains]
        return samples, dataclasses.replace(self, configurations=samples[:, -1], key=following)
