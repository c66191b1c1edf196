"""The samples of one draw, and the rows that a solve makes of them."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from vmcsr.parallel import Communicator
from vmcsr.qgt.unique import distinct_samples
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.space import Space
from vmcsr.solve import GeometricTensor
from vmcsr.solve.build import TensorBuilder
from vmcsr.vmc.chains import Chains, seeds_in


class Rows(NamedTuple):
    """This rank's configurations, with repeats merged. The weights of all ranks are on one scale."""

    samples: np.ndarray  # (rows, n_sites)
    weights: np.ndarray  # (rows,)
    places: np.ndarray  # (rows,), where each row is among the flattened samples, or in the basis
    unmerged: int  # how many rows there would be without merging

    def settled(self, weights: np.ndarray | None, comm: Communicator) -> "Rows":
        """Return the rows with these `weights`, one for each sample, and merged only as far as on all ranks of `comm`.

        Code is compiled for the numbers of rows of all ranks, so these must not vary rank by rank. All must call it.
        """
        rows = len(self.places)
        extra = min(int(comm.host_max(rows)), self.unmerged) - rows
        own = self.weights if weights is None else self.weights * weights.ravel()[self.places]
        if not extra:
            return self._replace(weights=own)
        order = np.append(np.arange(rows), np.zeros(extra, int))
        return Rows(self.samples[order], np.pad(own, (0, extra)), self.places[order], self.unmerged)


@dataclasses.dataclass(frozen=True, eq=False)
class Samples:
    """This rank's samples of one draw, with all that is needed to take means over them.

    Attributes:
        x: the configurations, (this rank's chains, chain_length, n_sites).
        evaluator: the ψ that they were drawn from.
        chains: the chains as the draw has left them.
        power: the samples follow |ψ|^power.
    """

    x: np.ndarray
    evaluator: Evaluator
    chains: Chains
    power: float = 2.0

    @property
    def comm(self) -> Communicator:
        """The ranks that share the chains."""
        return self.chains.comm

    @property
    def flat(self) -> np.ndarray:
        """The configurations as rows, (this rank's samples, n_sites)."""
        return self.x.reshape(-1, self.x.shape[-1])

    @property
    def chain_length(self) -> int:
        """The number of samples from each chain."""
        return self.x.shape[1]

    @property
    def n_samples(self) -> int:
        """The number of samples over all ranks."""
        return self.chain_length * self.chains.total

    @property
    def seed(self) -> int:
        """A seed for random choices about these samples. It is new after each draw, and the same on all ranks."""
        stream = self.chains.stream
        return 0 if stream is None else seeds_in(jax.random.key_data(stream))[0]

    def rounded(self, may_round: float) -> "Samples":
        """Return the same samples with an evaluator that may add the relative error `may_round` to ψ."""
        return dataclasses.replace(self, evaluator=self.evaluator.rounded(may_round))

    def log_weights(self) -> np.ndarray | None:
        """Return log |ψ|^(2 − power) of each sample, (chains, chain_length), or None if they follow |ψ|² already."""
        return None if self.power == 2 else (2 - self.power) * self.evaluator.log_psi(self.x).real

    def rows(self) -> Rows:
        """Return this rank's rows for a solve, with repeated samples merged where that pays."""
        x = self.flat
        is_discrete = isinstance(self.evaluator.space, Space)
        distinct = distinct_samples(x, unique=self.evaluator.unique) if is_discrete else None
        if distinct is None:
            return Rows(x, np.ones(len(x)), np.arange(len(x)), len(x))
        counts = np.asarray(distinct.counts, np.float64)
        return Rows(np.asarray(distinct.samples), counts, np.asarray(distinct.index), len(x))


def tensor_on(
    evaluator: Evaluator,
    rows: Rows,
    comm: Communicator,
    shift: float = 0.0,
    scale: float = 0.0,
    memory_gb: float | None = None,
    chunk_size: int | None = None,
    method: str = "auto",
    mode: str = "auto",
) -> GeometricTensor:
    """Return the geometric tensor of the ψ of `evaluator` on the `rows` of all ranks of `comm`, which must all call it.

    `shift` and `scale` are its diag_shift and diag_scale. `memory_gb`, `chunk_size`, `method` and `mode` are as for
    `vmcsr.geometric_tensor`.
    """
    with comm.together():
        device = evaluator.device.within(memory_gb, chunk_size)
        builder = TensorBuilder(evaluator.wave_function.apply, method, mode, device, comm, keep_log_psi=False)
    parameters, others = evaluator.variables["params"], evaluator.model_state
    return builder.build(parameters, others, rows.samples, rows.weights, shift, scale, evaluator.jacobian())
