"""Chains that walk on one fixed ψ. A step makes a short walk, and a measurement a longer one."""

import dataclasses

from vmcsr.pytrees import Variables
from vmcsr.vmc.chains import Chains
from vmcsr.vmc.problem import Problem, announce_rounding, harmless_error
from vmcsr.vmc.samples import Samples


class Walk:
    """The `chains` of a `problem` at fixed `variables`. Each draw goes on from the one before. Nothing is collective.

    Attributes:
        evaluator: the one evaluator of ψ that all draws, and all means over their samples, share.
        chains: the chains after the last draw.
    """

    def __init__(self, problem: Problem, variables: Variables, chains: Chains) -> None:
        self.problem = problem
        self.chains = chains
        self.evaluator = problem.evaluator(variables, chains.dtype)
        self._samples: Samples | None = None

    @classmethod
    def for_measuring(cls, problem: Problem, variables: Variables, chains: Chains, n_samples: int | None) -> "Walk":
        """Return a walk that draws `n_samples` of |ψ|² for `problem` at `variables`, or by default a step's worth.

        It starts where the `chains` are, with a random stream of its own, so that a run that is extended after a
        measurement repeats one that was never interrupted.
        """
        announce_rounding(n_samples or 0, chains.total)
        measuring = dataclasses.replace(problem, sampling=problem.sampling.for_measuring(n_samples))
        return cls(measuring, variables, chains.forked())

    @property
    def n_samples(self) -> int:
        """The number of samples in a draw, over all ranks."""
        return self.chains.total * self.problem.sampling.chain_length(self.chains.total)

    @property
    def harmless_error(self) -> float:
        """The relative error that single precision may add to ψ."""
        return harmless_error(self.problem.sampling.precision, self.n_samples)

    @property
    def samples(self) -> Samples:
        """The samples of the last draw. If there are none, they are drawn."""
        return self._samples or self.draw()

    def draw(self, *, length: int | None = None, discard: int | None = None) -> Samples:
        """Draw new samples: `length` from each chain, after `discard` sweeps. Both are by default the problem's."""
        sampling = self.problem.sampling
        length = sampling.chain_length(self.chains.total) if length is None else length
        discard = sampling.discard if discard is None else discard
        evaluator = self.evaluator.rounded(self.harmless_error)
        x, self.chains = self.chains.draw(evaluator, sampling.power, length, 0 if self.chains.is_direct else discard)
        self._samples = Samples(x, self.evaluator, self.chains, sampling.power)
        return self._samples

    def resize(self, n_samples: int) -> None:
        """Drop the present samples, and let later draws have `n_samples` over all ranks."""
        announce_rounding(n_samples, self.chains.total)
        sampling = dataclasses.replace(self.problem.sampling, n_samples=n_samples)
        self.problem = dataclasses.replace(self.problem, sampling=sampling)
        self._samples = None
