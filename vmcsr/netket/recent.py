"""NetKet's `Energy_ema`: the energy pooled over the last few steps, where the chains of one step are short."""

from typing import Any, NamedTuple

import netket as nk
import numpy as np

# The samples of each chain that are pooled, as in NetKet.
_WINDOW = 50


class Recent(NamedTuple):
    """Decaying sums over the steps: of 1, of the squared error bars, and of the other figures of `Stats`."""

    weight: float = 0.0
    squared_errors: float = 0.0
    figures: Any = 0.0

    def after(self, stats: Any, chain_length: int) -> "Recent":
        decay = 0.0 if chain_length >= _WINDOW else min(max(1 - chain_length / _WINDOW, 0.5), 0.99)
        figures = np.array([stats.mean, stats.variance, stats.tau_corr, stats.R_hat])
        squared_errors = decay**2 * np.nan_to_num(self.squared_errors) + np.square(np.asarray(stats.error_of_mean))
        return Recent(decay * self.weight + 1, squared_errors, decay * np.nan_to_num(self.figures) + figures)

    @property
    def stats(self) -> nk.stats.Stats:
        mean, *others = self.figures / self.weight
        return nk.stats.Stats(mean, np.sqrt(self.squared_errors) / self.weight, *np.real(others))
