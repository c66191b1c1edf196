"""The energy of a Hamiltonian at infinite temperature, which the V-score measures an energy from."""

import functools

import numpy as np

from vmcsr.physics.terms import Terms


def with_independent_sites(terms: Terms, totals: list[int]) -> float:
    """Return ⟨H⟩ for the Hamiltonian `terms`, where all modes are independent and as random as they can be.

    The levels in the block of modes b add up to `totals[b]` on average. If `totals` is empty, all levels of a mode are
    equally likely.
    """
    count = len(terms.sites.matrix("+"))
    means = [total / terms.n_sites for total in totals] or [(count - 1) / 2]
    return terms.mean(np.array([_most_random(count, mean) for mean in means]))


def with_fixed_numbers(terms: Terms, totals: list[int]) -> float:
    """Return the mean of H's diagonal over all configurations that have `totals[b]` particles in the block of modes b.

    `terms` is H. Independent modes with geometric probabilities give equal weight to all configurations with the same
    total. So the mean is that of such modes, under the condition that their levels add up to the total.
    """
    count = len(terms.sites.matrix("+"))  # the number of levels of a mode
    n_sites = terms.n_sites

    @functools.cache
    def weight(words: tuple[str, ...], total: int) -> float:
        """Return the mean of the product of these words on different modes, times the probability of the total."""
        probabilities = _most_random(count, total / n_sites)
        length = n_sites * (count - 1) + 1
        # The distribution of a sum of levels is a convolution, and so a product of Fourier transforms.
        transform = np.fft.rfft(probabilities, length) ** (n_sites - len(words))
        for word in words:
            transform = transform * np.fft.rfft(probabilities * terms.sites.matrix(word).diagonal(), length)
        return float(np.fft.irfft(transform, length)[total])

    energy = 0.0
    for part in terms.products:
        if part.charges.any():
            continue
        blocks, which = np.unique(part.modes // n_sites, axis=0, return_inverse=True)
        for block_of_word, factor in zip(blocks, np.bincount(which, part.factors.real), strict=True):
            mean = 1.0
            for block, total in enumerate(totals):
                words = tuple(word for word, own in zip(part.words, block_of_word, strict=True) if own == block)
                mean *= weight(words, total) / weight((), total)
            energy += factor * mean
    return float(energy)


def _most_random(count: int, mean: float) -> np.ndarray:
    """Return the probabilities of the levels 0 to count − 1 that have this mean, and the largest entropy."""
    from scipy.optimize import brentq
    from scipy.special import softmax

    levels = np.arange(count)
    if count == 2:
        return np.array([1 - mean, mean])
    return softmax(brentq(lambda slope: softmax(slope * levels) @ levels - mean, -50, 50) * levels)
