"""What keeps a state orthogonal to lower ones. `vmcsr.optim.orthogonality` has the formulas."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vmcsr.optim.orthogonality import overlap, overlap_with_error, strengths
from vmcsr.qgt.unique import first_occurrences
from vmcsr.sampling.connections import Operator
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.local_energy import diagonal
from vmcsr.vmc.jumps import Pool, jump
from vmcsr.vmc.samples import Rows
from vmcsr.vmc.walk import Walk

# All steps take their overlaps on one pool of each lower state, of so many times their own samples, and mostly on
# that. New noise in each step would look like overshooting, and step control would halt. A pool follows from the chains
# that its state came with, so no checkpoint holds it.
_POOL, _ODDS = 8, 32
_ROUNDS = 32


class LowerState(NamedTuple):
    """The state φ(x) = exp(i x·slopes) ψ(x), for the ψ of `walk`, whose chains are in equilibrium.

    The `slopes` take it to the basis of the state that is optimised. Its mean energy is `energy`.
    """

    walk: Walk
    slopes: np.ndarray
    energy: float

    def log_value(self, x: np.ndarray) -> np.ndarray:
        """Return log φ, (...), of the configurations `x`, (..., n_sites)."""
        return self.walk.evaluator.log_psi(x) + 1j * (x @ self.slopes)


class Penalty:
    """The term Σ β_k |⟨φ_k|ψ⟩|² for the `lower` states φ_k. All ranks must make one, and call each method, together.

    `hamiltonian` sets the scale of the β_k, and `n_samples` are those of a step. The lower states stay as they are.
    """

    def __init__(self, lower: Sequence[LowerState], hamiltonian: Operator, n_samples: int) -> None:
        self.lower = [each._replace(walk=copy.copy(each.walk)) for each in lower]
        self._comm = lower[0].walk.chains.comm
        self._energies = np.array([each.energy for each in lower])
        self._pools = _draw(self.lower, _POOL * n_samples)
        with self._comm.together():
            self._distinct = [_distinct(pool) for pool in self._pools]
            sums = [[diagonal(hamiltonian, pool.x) @ counts, counts.sum()] for pool, counts in self._distinct]
        diagonals, self._sizes = self._comm.host_sum(np.array(sums)).T
        # The off-diagonal energy of a site is on the scale of the low states, however large the diagonal of H can be.
        self._floors = abs(self._energies - diagonals / self._sizes) / len(lower[0].slopes)

    def mix(self, walk: Walk, step: int) -> None:
        """Let the chains of `walk` jump to samples of the lower states, before the samples of this `step` are drawn."""
        for k, pool in enumerate(self._pools):
            jump(walk, self.lower[k].walk, pool, (step, k))

    def at(self, evaluator: Evaluator, rows: Rows, energy: float, progress: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the local values of the penalty on this rank's `rows` of the ψ of `evaluator`, and each |⟨φ_k|ψ⟩|.

        `energy` is that of ψ, and `progress` runs from 0 to 1 over the run.
        """
        with self._comm.together():
            logs = self._log_ratios(evaluator, rows.samples, [pool for pool, _ in self._distinct])
        weights = rows.weights / self._comm.host_sum(np.array(rows.weights.sum(), float))
        terms, sizes = [], np.zeros(len(logs))
        for k, (on_psi, on_phi) in enumerate(logs):
            counts = self._distinct[k][1]
            shares = np.append(weights, counts * (-_ODDS / self._sizes[k]))
            estimate = overlap(np.append(on_psi, on_phi), shares, _ODDS, self._comm)
            terms.append(estimate.projected(on_psi))
            sizes[k] = abs(estimate.value)
        return strengths(energy - self._energies, sizes**2, self._floors, progress) @ np.array(terms), sizes

    def overlaps(self, walk: Walk, n_samples: int) -> list[tuple[float, float]]:
        """Return each |⟨φ_k|ψ⟩| and its error for the ψ of `walk`, from `n_samples` new samples of each state.

        The samples of nearly classical states may all agree, so the error allows for two that were too rare to draw.
        """
        as_lower = LowerState(walk, np.zeros(walk.evaluator.space.n_sites), np.nan)
        own, *others = _draw([as_lower, *self.lower], n_samples)
        with self._comm.together():
            logs = self._log_ratios(walk.evaluator, own.x, others)
        found = []
        for pair in logs:
            size, error = overlap_with_error(*(np.concatenate(self._comm.host_gather(side.ravel())) for side in pair))
            found.append((size, math.hypot(error, 2 / n_samples)))
        return found

    def _log_ratios(
        self, evaluator: Evaluator, x: np.ndarray, pools: Sequence[Pool]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return log (ψ/φ) for each lower state: on the samples `x` of ψ, and on that state's own pool."""
        log_psi = evaluator.log_psi(x)
        with np.errstate(invalid="ignore"):
            return [
                (log_psi - each.log_value(x), evaluator.log_psi(pool.x) - pool.logs)
                for each, pool in zip(self.lower, pools, strict=True)
            ]


def _draw(states: Sequence[LowerState], n_samples: int) -> list[Pool]:
    """Draw at least so many of each state, in rounds. In between, the chains of each jump to the others' samples."""
    chains = states[0].walk.chains
    count = min(_ROUNDS, math.ceil(n_samples / chains.total))
    rounds: list[list[Pool]] = []
    for index in range(count):
        rounds.append([])
        with chains.comm.together():
            for each in states:
                x = each.walk.draw(length=math.ceil(n_samples / count / each.walk.chains.total)).x
                rounds[-1].append(Pool(x, each.log_value(x)))
        for j, k in itertools.permutations(range(len(states)), 2):
            jump(states[j].walk, states[k].walk, rounds[-1][k], (index, j, k, len(states)))
    return [
        Pool(*(np.concatenate(part, 1) for part in zip(*pools, strict=True))) for pools in zip(*rounds, strict=True)
    ]


def _distinct(pool: Pool) -> tuple[Pool, np.ndarray]:
    """Return the distinct configurations of `pool` as rows, with their logarithms, and how often each occurs."""
    x = pool.x.reshape(pool.logs.size, -1)
    index, inverse = first_occurrences(x)
    return Pool(x[index], pool.logs.ravel()[index]), np.bincount(inverse)
