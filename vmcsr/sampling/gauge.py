"""The way from the basis of an ansatz to the physical one, taken outside the model so that its fast paths stay."""

import dataclasses
from collections.abc import Callable

import numpy as np

from vmcsr.sampling.connections import Connections
from vmcsr.sampling.space import Space


@dataclasses.dataclass(frozen=True, eq=False)
class Gauge:
    """The physical ψ(x) is exp(i (x · slopes + offset)) times the model's within `space`, and 0 outside it.

    A model gives some amplitude to any configuration, which an operator such as σˣσˣ would otherwise pick up.
    """

    slopes: np.ndarray  # (n_sites,)
    offset: float
    space: Space

    def log_psi(self, x: np.ndarray, of_the_model: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return the physical log ψ at the rows of `x`. `of_the_model` gives the model's at the rows of a mask."""
        inside = self.space.contains(x)
        found = np.full(len(x), -np.inf, complex)
        if inside.any():
            found[inside] = of_the_model(inside) + 1j * (x[inside] @ self.slopes + self.offset)
        return found

    def ratios(
        self, x: np.ndarray, moves: Connections, of_the_model: Callable[[Connections], np.ndarray]
    ) -> np.ndarray:
        """Return the physical ψ(σ')/ψ(σ) for the `moves` from the rows of `x`.

        `of_the_model` gives the model's ratios of those moves that stay within the space.
        """
        starts_inside = self.space.contains(x)[moves.rows]
        stays = starts_inside & self.space.keeps(x, moves)
        within = Connections(moves.diagonal, *(array[stays] for array in moves[1:]))
        ratios = of_the_model(within)
        if self.slopes.any():
            changes = within.values.astype(float) - x[within.rows[:, None], within.sites]
            ratios = ratios * np.exp(1j * (changes * self.slopes[within.sites]).sum(axis=1))
        found = np.where(starts_inside, 0, np.nan).astype(ratios.dtype)
        found[stays] = ratios
        return found
