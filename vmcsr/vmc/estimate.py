"""What one step measures: the rows of its solve, their local energies, and the energy over all ranks."""

import math
from typing import NamedTuple

import numpy as np

from vmcsr.optim.safeguard import Reading
from vmcsr.qgt.unique import distinct_samples
from vmcsr.sampling.local_energy import local_energies
from vmcsr.sampling.statistics import Statistics
from vmcsr.vmc.blurred import blurred, log_weights, moved_onto_zeros
from vmcsr.vmc.problem import Problem
from vmcsr.vmc.reweighting import weighted_statistics
from vmcsr.vmc.samples import Rows, Samples

_ROUNDING_OVER_SPREAD = 1e-2


class Estimate(NamedTuple):
    """The energy of a state, and what a step needs to lower it.

    Attributes:
        rows: this rank's configurations and weights.
        energies: the local energy of each row.
        statistics: those of the energy, over all ranks.
        by_chain: this rank's values (chains, length) that the statistics are of, or None for an exact sum.
        log_sizes: log |ψ| of each row, if the weights needed it.
    """

    rows: Rows
    energies: np.ndarray
    statistics: Statistics
    by_chain: np.ndarray | None = None
    log_sizes: np.ndarray | None = None

    def reading(self, n_samples: float) -> Reading:
        """Return the figures that the safeguard judges. Few chains get the error of `n_samples` independent ones."""
        spread = math.sqrt(abs(float(self.statistics.variance)))
        error = np.fmax(float(self.statistics.error_of_mean), spread / np.sqrt(n_samples))
        return Reading(float(np.real(self.statistics.mean)), float(error), spread)


def estimate_energy(
    problem: Problem, samples: Samples, may_round: float = 0.0, blur: float = 0.0, step: int = 0
) -> Estimate:
    """Estimate the energy of `problem` from `samples`. All ranks must call it.

    Args:
        may_round: the relative error that single precision may add to ψ. Near an eigenstate the local energies differ
            by little more than that, and are then computed again in full precision.
        blur: the largest chance of a sample to move along H first.
        step: the number of the step, which the random numbers of the blur follow.
    """

    def on(some: Samples) -> Estimate:
        return _on_blurred_samples(problem, some, blur, step) if blur else _on_samples(problem, some)

    rounded = samples.rounded(may_round)
    found = on(rounded)
    energy, _, spread = found.reading(math.inf)
    if not may_round * abs(energy) > _ROUNDING_OVER_SPREAD * spread:
        return found
    # The error is that at the ends of the chains: the probes are random, so ψ may be far smaller there, and less exact.
    errors = rounded.evaluator.rounding_errors(samples.x[:, -1])
    too_rough = np.sum(errors * abs(energy) > _ROUNDING_OVER_SPREAD * spread)
    rough, total = samples.comm.host_sum(np.array([too_rough, len(errors)]))
    return on(samples) if rough > total / 8 else found


def local_values(problem: Problem, samples: Samples) -> np.ndarray:
    """Return the local energies of `problem` at this rank's `samples`, (chains, length). It is not collective."""
    if problem.local_values is not None:
        return problem.local_values(samples)
    return local_energies(problem.elements, samples.evaluator, samples.x)


def _on_samples(problem: Problem, samples: Samples) -> Estimate:
    with samples.comm.together():
        rows, values, logarithms = samples.rows(), local_values(problem, samples), samples.log_weights()
    weights, by_chain, statistics = weighted_statistics(values, logarithms, samples.comm)
    rows = rows.settled(weights, samples.comm)
    return Estimate(rows, values.reshape(-1)[rows.places], statistics, by_chain)


def _on_blurred_samples(problem: Problem, samples: Samples, share: float, step: int) -> Estimate:
    comm = samples.comm
    found = blurred(samples, problem.elements, share, step)
    with comm.together():
        lost = moved_onto_zeros(samples, found)
        x = np.where(lost[..., None], samples.x, found.samples).reshape(lost.size, -1)
        values = np.where(lost, 0, found.energies)
        logarithms, log_sizes = log_weights(samples, x, found.densities, lost)
    of_samples, by_chain, statistics = weighted_statistics(values, logarithms, comm)

    # Samples that are left out repeat one that is not, with no weight, so that the number of rows stays.
    kept = np.flatnonzero(~lost)
    places = np.where(lost.ravel(), kept[0] if len(kept) else 0, np.arange(lost.size))
    weights = np.ravel(of_samples)  # type: ignore[arg-type]
    distinct = distinct_samples(x[places], samples.evaluator.unique)
    if distinct is not None:
        places = places[distinct.index]
        weights = np.bincount(distinct.inverse, weights, len(distinct.index))
    rows = Rows(x[places], weights, places, lost.size).settled(None, comm)
    sizes_of_rows = None if log_sizes is None else log_sizes[rows.places]
    return Estimate(rows, values.reshape(-1)[rows.places], statistics, by_chain, sizes_of_rows)
