"""Surveys of φ = (a + bH)ψ, from samples of ψ that have been blurred along H, so that they cover φ.

A diagonal observable needs φ only at the samples, so it takes all of them, weighted by |φ|². A ratio of φ costs one of
ψ for each term of H, so only a few samples get those. They give each mean in φ and in ψ with nearly the same noise, and
the difference corrects the mean that all samples give in ψ.
"""

from collections.abc import Callable

import numpy as np

from vmcsr.measure.double_moves import Applied, Local
from vmcsr.measure.jackknife import AddUp, weighted_sum
from vmcsr.measure.ladders import Ladders, Products
from vmcsr.measure.survey import Survey
from vmcsr.measure.widening import Few
from vmcsr.sampling.connections import Connections

_FEWER_PRODUCTS = 8  # for each of the few samples, since a product costs far more in φ
_NO_WEIGHT = 1e-20  # A sample with less lies on a node, where its ratios are not finite.


class Stepped(Survey):
    """The survey of φ, given the survey of ψ and the `coefficients` (a, b). All ranks must make one together."""

    def __init__(self, whole: Survey, applied: Applied, coefficients: tuple[float, float], few: Few) -> None:
        vars(self).update(vars(whole), _kept={})
        blurred, at = few.widened.survey, few.widened.at
        phi = coefficients[0] * at.psi + coefficients[1] * at.h_psi

        def weighted(rows: np.ndarray, amplitudes: np.ndarray, odds: np.ndarray | float) -> Survey:
            weights = abs(amplitudes[rows]) ** 2 / odds
            counts = ~(weights <= _NO_WEIGHT)
            part = blurred.part(rows[counts], blurred.x[rows[counts]], weights[counts])
            part.most_products = -(-whole.most_products // _FEWER_PRODUCTS)
            return part

        self._all_in_psi, self._all_in_phi = whole, weighted(np.arange(len(phi)), phi, 1.0)
        self._few_in_psi = weighted(few.rows, at.psi, few.odds)
        self._few_in_phi = _WithRatiosOfPhi(weighted(few.rows, phi, few.odds), applied, coefficients)

    def diagonal(self, values: Callable[[np.ndarray], np.ndarray], add_up: AddUp = weighted_sum) -> np.ndarray:
        """Return the mean in φ of `values`, summed by `add_up`, from all samples. See `Survey.diagonal`."""
        return self._all_in_phi.diagonal(values, add_up)

    def off_diagonal(self, products: Products, columns: np.ndarray, width: int) -> np.ndarray:
        """Return what `Survey.off_diagonal` does for these `products`, `columns` and `width`, but in φ."""
        return self._corrected(lambda survey: survey.off_diagonal(products, columns, width))

    def from_samples(self, means: Callable[[Survey], np.ndarray]) -> np.ndarray:
        """Return the `means` of all samples in ψ, corrected by their difference between φ and ψ on the few."""
        return self._corrected(lambda survey: survey.from_samples(means))

    def _corrected(self, means: Callable[[Survey], np.ndarray]) -> np.ndarray:
        return means(self._all_in_psi) + (means(self._few_in_phi) - means(self._few_in_psi))


class _WithRatiosOfPhi(Survey):
    """A survey whose samples are weighted for φ already, and whose amplitudes and ratios become those of φ."""

    def __init__(self, weighted: Survey, applied: Applied, coefficients: tuple[float, float]) -> None:
        vars(self).update(vars(weighted), _kept={})
        self._applied, (self._a, self._b) = applied, coefficients

    def log_psi(self, x: np.ndarray) -> np.ndarray:
        units, at = self._applied.whole(x)
        with np.errstate(divide="ignore"):
            return np.where(self.space.contains(x), units + np.log(self._phi(at)), -np.inf)

    def over(self, ladders: Ladders, x: np.ndarray, summarise: Callable) -> np.ndarray:
        def with_ratios(moves: Connections, own: Local, near: Local) -> np.ndarray:
            return summarise(moves, self._phi(near) / self._phi(own)[moves.rows])

        return self._applied.after(ladders.operator, x, with_ratios)

    def _phi(self, at: Local) -> np.ndarray:
        return self._a * at.psi + self._b * at.h_psi
