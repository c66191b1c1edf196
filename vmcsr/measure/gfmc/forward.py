"""Diagonal observables of the projected state φ, by forward walking.

The walkers are distributed like gφ, where g is the guide. A walker at σ has, much later, a number of descendants that
is proportional to φ(σ) / g(σ). So the distant ancestors of the present walkers are distributed like φ².
"""

import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np

from vmcsr.measure.gfmc.energy import BLOCKS, first_settled, log_products, longest_product
from vmcsr.measure.jackknife import STRAYS, AddUp, weighted_sum
from vmcsr.measure.means import DiagonalMeans
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.storage.checkpoints import Checkpoint

_MOST_BYTES = 2**25  # of the samples that a walk keeps


@dataclasses.dataclass
class Forward:
    """The past of the walkers, and the samples of φ² that it has given.

    Attributes:
        past: where the ancestors of each walker were at the ends of the last sweeps, with the newest first,
            (walkers, lag, n_sites).
        samples: for each sweep so far, ancestors of some evenly spaced walkers, (2, rows, n_sites). The first half are
            the whole lag back, and the second half of it.
    """

    past: np.ndarray
    samples: list[np.ndarray]

    @classmethod
    def start(cls, x: np.ndarray, lag: int) -> Self:
        """Return the past of walkers that begin at `x`, (walkers, n_sites), and walk forward for `lag` sweeps."""
        return cls(np.repeat(x[:, None], lag, axis=1), [])

    def inherit(self, parents: np.ndarray) -> None:
        """Give each new walker the past of its entry in `parents`."""
        self.past = self.past[parents]

    def note(self, x: np.ndarray) -> None:
        """Take samples at the end of a sweep, and add the walkers' places `x`, (walkers, n_sites), to their past."""
        walkers, lag, _ = self.past.shape
        rows = self.samples[-1].shape[1] if self.samples else walkers
        if rows > 1 and len(self.samples) * 2 * rows * x[0].nbytes > _MOST_BYTES:
            self.samples = [each[:, ::2].copy() for each in self.samples]
            rows = self.samples[-1].shape[1]
        chosen = self.past[np.arange(rows) * walkers // rows]
        self.samples.append(np.array([chosen[:, -1], chosen[:, lag // 2 - 1]]))
        self.past = np.concatenate([x[:, None], self.past[:, :-1]], axis=1)

    def to_checkpoint(self) -> Checkpoint:
        """Return this state as a part of a checkpoint."""
        return {"past": self.past, "samples": np.array(self.samples)}

    @classmethod
    def from_checkpoint(cls, content: Checkpoint) -> Self:
        """Return the state that `to_checkpoint` has turned into this `content`."""
        return cls(content["past"], list(content["samples"]))


class ForwardMeans(DiagonalMeans):
    """Means of diagonal observables over the samples of forward walking. Nothing here is collective.

    The groups of the jackknife are blocks of consecutive sweeps. In the place of strays, the replicates have the means
    with half the lag and with half the product of weights, so that an error bar includes the larger of those changes.

    Args:
        hamiltonian: the system.
        symmetries: the permutations of the sites, (G, sites), over which each mean is averaged.
        forward: the samples.
        growths: the logarithm of the mean weight in each generation, (generations,).
        sweep: the generations in a sweep.
    """

    def __init__(
        self, hamiltonian: Hamiltonian, symmetries: np.ndarray, forward: Forward, growths: np.ndarray, sweep: int
    ) -> None:
        super().__init__(hamiltonian, symmetries)
        lag = forward.past.shape[1]
        first = first_settled(len(growths), sweep) // sweep + lag
        self._samples = forward.samples[first:]
        ends = sweep * (np.arange(first, len(forward.samples)) + 1)
        length = longest_product(growths, ends[0], (lag + lag // 2) * sweep)
        logs = np.array([log_products(growths, each)[ends] for each in (length, length // 2)])
        self._weights = np.exp(logs - logs.max(axis=1, keepdims=True))

    def diagonal(self, values: Callable[[np.ndarray], np.ndarray], add_up: AddUp = weighted_sum) -> np.ndarray:
        """Return the mean of `values`, which maps configurations (B, modes) to (B, K). `add_up` sums their rows."""
        blocks = np.array_split(np.arange(len(self._samples)), min(BLOCKS, len(self._samples)))

        def sums(depth: int, weights: np.ndarray) -> np.ndarray:
            """Return each block's part of the mean over the ancestors at one `depth`, (blocks, K)."""
            parts = []
            for block in blocks:
                x = np.concatenate([self._samples[sweep][depth] for sweep in block])
                of_rows = np.repeat(weights[block], len(x) // len(block))
                parts.append(add_up(values(x.astype(float)), of_rows) * len(block) / len(x))
            return np.array(parts) / weights.sum()

        weights, with_half_the_product = self._weights
        parts = sums(0, weights)
        shares = np.array([[weights[block].sum()] for block in blocks]) / weights.sum()
        mean = parts.sum(axis=0)
        variants = [sums(1, weights).sum(axis=0), sums(0, with_half_the_product).sum(axis=0)]
        return np.vstack([mean, (mean - parts) / (1 - shares), *variants, *[mean] * (STRAYS - len(variants))])
