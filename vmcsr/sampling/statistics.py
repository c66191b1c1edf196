"""Mean, error bar, autocorrelation time and R̂ of Markov chains that are spread over ranks.

Every figure follows from the spread of four groups of numbers: the values themselves, and the means of
whole chains, of blocks and of half chains. A rank reduces each group to (count, mean, squared deviation),
and two short sums over the ranks combine those. The estimators are NetKet's, so that
error bars can be compared between the two.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vmcsr.parallel import SERIAL, Communicator

# An error bar needs this many chains or blocks; a chain is cut into about as many blocks.
MIN_GROUPS = 32
# Fewer chains than that are laid end to end and cut into this many stretches, which are then joined into blocks.
STRETCHES, _BLOCKS = 30, (10, 5)


class Statistics(NamedTuple):
    """Estimates over all chains of all ranks. A figure that the samples cannot give is NaN.

    Attributes:
        mean: the mean of the values.
        error_of_mean: its standard error, which allows for correlations along a chain.
        variance: the variance of a single value.
        tau_corr: the autocorrelation time, in samples. It is 0 for independent ones.
        r_hat: the split R̂ as NetKet defines it, which is near 1 if the chains agree.
    """

    mean: np.number
    error_of_mean: np.floating
    variance: np.floating
    tau_corr: np.floating
    r_hat: np.floating


def statistics(values: ArrayLike, comm: Communicator) -> Statistics:
    """Estimate the mean, its error and the mixing of the chains, over all ranks of `comm`. All ranks must call it.

    `values` are this rank's, (chains, chain_length).
    """
    return combine([summarise(values)], comm)


def summarise(values: ArrayLike) -> np.ndarray:
    """Reduce one rank's `values`, (chains, chain_length), to the (4, 3) array that `combine` takes.

    The rows are for the values, the means of chains, those of blocks and those of half chains. Each has their count,
    their mean and their summed squared deviation.
    """
    chains = np.asarray(values)
    chains = chains.astype(np.result_type(chains, np.float64))
    length = chains.shape[1]
    with np.errstate(all="ignore"):
        groups = [_window_means(chains, width) for width in (1, length, _block_length(length))]
        groups.append(_window_means(chains[:, : length - length % 2], length // 2))
        return np.array([_moments(group) for group in groups], dtype=chains.dtype)


def combine(summaries: ArrayLike, comm: Communicator = SERIAL) -> Statistics:
    """Return the statistics of the chains of all ranks of `comm`, which must all call it.

    `summaries`, (parts, 4, 3), are the results of `summarise` for this rank's chains, in one part or several.
    """
    counts, means, squares = np.asarray(summaries).T  # each is (group, part)
    counts, squares = counts.real, squares.real
    with np.errstate(all="ignore"):
        weighted = (counts * means).sum(axis=1)
        own = [counts.sum(axis=1), weighted.real, weighted.imag, np.full(4, np.iscomplexobj(means))]
        total, real, imaginary, is_complex = comm.host_sum(np.array(own, float))
        mean = (real + 1j * imaginary if is_complex.any() else real) / total
        spread = comm.host_sum((squares + counts * abs(means - mean[:, None]) ** 2).sum(axis=1)) / total
        n_values, n_chains, n_blocks, _ = total
        variance, of_chains, of_blocks, of_halves = spread
        length = int(n_values // n_chains)

        # Whole chains are independent, so they come first; blocks stand in when chains are few.
        error = tau = np.float64(np.nan)
        for count, between, width in (
            (n_chains, of_chains, length),
            (n_blocks, of_blocks, _block_length(length)),
        ):
            estimate = (n_values / count * between / variance - 1) / 2
            if count >= MIN_GROUPS and estimate < 6 * width:
                error, tau = np.sqrt(between / count), np.maximum(estimate, 0.0)
                break
        r_hat = np.sqrt((length - 1) / length + of_halves / variance) if n_chains > 1 else np.float64(np.nan)
    return Statistics(mean[0], error, variance, tau, r_hat)


def unbiased_r_hat(r_hat: float, chain_length: int) -> float:
    """Return NetKet's `r_hat` without its bias, for chains of `chain_length` samples.

    NetKet's R̂ is √(1 + 1 / length) for independent samples, so 1.12 for four of them. This one is √(1 + ρ), for the
    correlation ρ of two samples of a half chain. At any length it is 1 for independent samples and √2 for chains that
    are stuck. A half of one sample cannot tell, and gives NaN.
    """
    half = chain_length // 2
    if half < 2:
        return math.nan
    share_of_halves = r_hat**2 - (chain_length - 1) / chain_length
    return float(np.sqrt(np.maximum(1 + (half * share_of_halves - 1) / (half - 1), 0.0)))


def mixing(r_hat: float, tau: float, n_chains: int, chain_length: int) -> tuple[float, float]:
    """Return R̂ and the autocorrelation time τ as a result gives them, from NetKet's `r_hat` and `tau`.

    Those were estimated from `n_chains` chains over all ranks, of `chain_length` samples each. With few chains,
    NetKet's τ is from blocks of as little as one sample, which show no correlation even in stuck chains. So the τ of
    the half chains counts too, where it is beyond their noise.
    """
    r_hat = unbiased_r_hat(r_hat, chain_length)
    of_halves = (r_hat**2 - 1) * (chain_length // 2 - 1) / 2
    is_seen = n_chains < MIN_GROUPS and of_halves > 2 / math.sqrt(n_chains)
    if is_seen:
        tau = float(np.fmax(tau, of_halves))
    return r_hat, tau


def variance_of_total(deviations: np.ndarray) -> np.ndarray:
    """Estimate the variance of a sum from its terms, `deviations` (groups, ...), which come in the order of the chains.

    At least `MIN_GROUPS` groups are whole chains, which are independent. Fewer groups are stretches of chains, and a
    slow chain makes neighbouring stretches alike. They are therefore also joined into longer blocks, and the largest
    of the estimates counts.
    """
    count = len(deviations)
    block_counts = [count]
    if count < MIN_GROUPS:
        block_counts += [each for each in _BLOCKS if each < count]
    variances = []
    for blocks in block_counts:
        sums = np.add.reduceat(deviations - deviations.mean(axis=0), np.arange(blocks) * count // blocks)
        variances.append((abs(sums) ** 2).sum(axis=0) * blocks / max(blocks - 1, 1))
    return np.max(variances, axis=0)


def error_from_stretches(values: np.ndarray) -> float:
    """Return the error bar of the mean of `values`: those of a few chains of all ranks, laid end to end."""
    stretches = np.array_split(values - values.mean(), min(STRETCHES, len(values)))
    return math.sqrt(variance_of_total(np.array([stretch.sum() for stretch in stretches]))) / len(values)


def _block_length(chain_length: int) -> int:
    return max(1, chain_length // MIN_GROUPS)


def _window_means(chains: np.ndarray, width: int) -> np.ndarray:
    """Return the means of consecutive windows of `width` samples in each chain. A shorter last window is left out."""
    if width == 0:
        return chains[:, :0].ravel()
    windows = chains.shape[1] // width
    return chains[:, : windows * width].reshape(-1, width).mean(axis=1)


def _moments(group: np.ndarray) -> tuple[complex, complex, complex]:
    """Return the count, the mean and the summed squared deviation of the numbers in `group`."""
    mean = group.mean() if group.size else 0.0
    return group.size, mean, (abs(group - mean) ** 2).sum()
