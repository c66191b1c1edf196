"""The energy of a walk, from the growth of its weights, with an error bar that includes the bias of the population.

The mean weight w of a generation of the length Δτ gives the energy as −log⟨w⟩ / Δτ. Resampling to a fixed size favours
the generations that did badly, which raises that estimate by an amount of the order of 1 / walkers. Weighting each
generation by the product G of the w before it removes the bias, but G can be only so long before its own noise takes
over. What bias then remains is judged in two ways: by how the energy still changes with the length of G, and by how
far a smaller population lies above this one.
"""

import math
from typing import NamedTuple

import numpy as np

from vmcsr.sampling.statistics import variance_of_total

BLOCKS = 20  # of consecutive generations, for the jackknife

_SETTLING_SHARE, _LEAST_SETTLING_SWEEPS = 0.1, 6  # of a walk, which are left out while it leaves ψ behind
_LONGEST_PRODUCT = 1 / 32  # of the walk
_MOST_VARIANCE = 0.5  # of log G
# The bias that G leaves is up to this share of the difference between the two populations, for each unit by which the
# logarithm of the weight fluctuates within so many sweeps. With this share, two error bars held the exact energy in at
# least 18 of 20 walks under a random guide, for each of ten systems of spins and bosons.
_REMAINING_SHARE, _SWEEPS_OF_A_FLUCTUATION = 0.8, 2


class Energy(NamedTuple):
    """An energy's `mean`, its `statistical_error`, and the estimate of its `population_bias`."""

    mean: float
    statistical_error: float
    population_bias: float

    @property
    def error(self) -> float:
        """The whole error bar."""
        return math.hypot(self.statistical_error, self.population_bias)


def first_settled(generations: int, sweep: int) -> int:
    """Return the first generation that counts in a walk of so many `generations`, with `sweep` of them in a sweep."""
    return max(int(_SETTLING_SHARE * generations), _LEAST_SETTLING_SWEEPS * sweep)


def energy_from(growths: np.ndarray, interval: float, sweep: int) -> Energy:
    """Return the energy of a walk, counted from that of its pilot.

    Args:
        growths: log w for each generation, of the main population and of the small one, (generations, 2).
        interval: the imaginary time Δτ of a generation.
        sweep: the generations in a sweep.
    """
    first = first_settled(len(growths), sweep)
    main, small = growths.T
    length = longest_product(main, first, max(int(_LONGEST_PRODUCT * len(growths)), sweep))
    growth, error = _mean_growth(main, first, length)
    with_half_the_product, _ = _mean_growth(main, first, length // 2)

    # Under a good guide the weights fluctuate little, and G removes all the bias. Under a poor one the bias comes from
    # rare generations that the walk has missed, and what remains of it rivals the difference between the populations.
    fluctuation = log_products(main, _SWEEPS_OF_A_FLUCTUATION * sweep)[first:].std()
    remaining = _REMAINING_SHARE * fluctuation * _size_of_the_mean(main[first:] - small[first:])
    bias = max(abs(growth - with_half_the_product), remaining)
    return Energy(-growth / interval, error / interval, float(bias) / interval)


def log_products(growths: np.ndarray, length: int) -> np.ndarray:
    """Return log G for each generation from 0 to the one after the last: the sum of the `length` `growths` before it.

    The `growths` are log w, (generations,). The first generations have fewer before them.
    """
    running = np.append(0, np.cumsum(growths - growths.mean()))
    return running - running[np.maximum(np.arange(len(running)) - length, 0)]


def longest_product(growths: np.ndarray, first: int, longest: int) -> int:
    """Return the most `growths`, up to `longest`, whose product varies little from the generation `first` on."""
    length = longest
    while length > 1 and log_products(growths, length)[first:].var() > _MOST_VARIANCE:
        length = 3 * length // 4
    return length


def _mean_growth(growths: np.ndarray, first: int, length: int) -> tuple[float, float]:
    """Return log⟨w⟩ from the generation `first` on, weighted by products G of this `length`, and its error bar."""
    logs = log_products(growths, length)[first:-1]
    weights = np.exp(logs - logs.max())
    centre = np.median(growths[first:])
    gains = np.expm1(growths[first:] - centre)
    mean = np.average(gains, weights=weights)
    deviations = [block.sum() for block in np.array_split(weights * (gains - mean) / weights.sum(), BLOCKS)]
    return float(centre + np.log1p(mean)), float(np.sqrt(variance_of_total(np.array(deviations))) / (1 + mean))


def _size_of_the_mean(series: np.ndarray) -> float:
    """Return the root mean square of what the mean of a correlated `series` may be. A mean may be small by chance."""
    mean = series.mean()
    deviations = [block.sum() / len(series) for block in np.array_split(series - mean, BLOCKS)]
    return math.sqrt(mean**2 + variance_of_total(np.array(deviations)))
