"""Means over |ψ|² from samples of another distribution, each of which has a weight."""

import numpy as np
from numpy.typing import ArrayLike

from vmcsr.parallel import Communicator
from vmcsr.sampling.statistics import Statistics, statistics


def normalised(logarithms: np.ndarray, comm: Communicator) -> np.ndarray:
    """Return this rank's weights from their `logarithms`, with a mean of 1 over all ranks.

    All ranks of `comm` must call it.
    """
    weights = np.exp(logarithms - comm.host_max(logarithms.max()))
    total, count = comm.host_sum(np.array([weights.sum(), weights.size], float))
    return weights * count / total


def linearised(values: ArrayLike, weights: np.ndarray, comm: Communicator) -> tuple[np.ndarray, float]:
    """Return values whose plain mean and error are those of the weighted mean, and also the weighted variance.

    `values` and their normalised `weights` are this rank's. All ranks of `comm` must call it.
    """
    own = np.asarray(values)
    with np.errstate(invalid="ignore", over="ignore"):  # The step reports a result that is not finite by itself.
        weighted = (weights * own).sum()
        sums = np.array([weighted.real, weighted.imag, np.iscomplexobj(own), own.size], float)
        real, imaginary, is_complex, count = comm.host_sum(sums)
        mean = (real + 1j * imaginary if is_complex else real) / count
        deviations = own - mean
        variance = float(comm.host_sum(np.array((weights * abs(deviations) ** 2).sum(), float))) / count
        return mean + weights * deviations, variance


def weighted_statistics(
    values: ArrayLike, log_weights: np.ndarray | None, comm: Communicator
) -> tuple[np.ndarray | None, np.ndarray, Statistics]:
    """Take the statistics of `values`, this rank's (chains, length), over all ranks of `comm`. All must call it.

    Returns:
        The normalised weights, or None if `log_weights` is None; the values as `linearised` gives them; and their
        statistics, with the weighted variance.
    """
    if log_weights is None:
        return None, np.asarray(values), statistics(values, comm)
    weights = normalised(log_weights, comm)
    plain, variance = linearised(values, weights, comm)
    return weights, plain, statistics(plain, comm)._replace(variance=np.float64(variance))


def wider_power(log_spread: float) -> float:
    """Return a power of |ψ|, from 1 to 2, whose samples reach further than those of |ψ|² and can still stand for them.

    `log_spread` is the standard deviation of log |ψ| in the state. That of the logarithms of the weights is then 0.7.
    """
    return max(2 - 0.7 / max(log_spread, 1e-9), 1.0)
