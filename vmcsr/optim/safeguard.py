"""Tell a run that diverges from one that is merely noisy, and remember its last sound parameters."""

import math
from typing import NamedTuple

from vmcsr.pytrees import PyTree


class Reading(NamedTuple):
    """A step's energy, its error bar, and the spread √Var(E) of its local energies."""

    energy: float
    error: float
    spread: float


class Safeguard(NamedTuple):
    """The last sound parameters of a run, and the energies against which each new step is judged.

    Attributes:
        parameters: The last sound parameters, or None before the first step.
        error: The error bar of their energy.
        spread: The spread of their local energies.
        first: The energy of the first step.
        lowest: The lowest energy since then, plus its noise.
        scale: How far the energy has come, and at least the largest spread of a sound step.
    """

    parameters: PyTree = None
    error: float = 0.0
    spread: float = 0.0
    first: float = 0.0
    lowest: float = math.inf
    scale: float = 0.0

    def has_diverged(self, now: Reading) -> bool:
        """Return whether the reading `now` shows that the run has diverged.

        It has if half of the gain in energy is lost, if the spread explodes, if all of a large spread is gone at once,
        or if the reading is NaN.
        """
        if self.parameters is None:
            return False
        has_frozen = now.spread < 1e-6 * self.spread and self.spread > self.scale / 2
        return has_frozen or not self._is_within(now, self.scale / 2 + 5 * self.error, 30 * self.scale)

    def after(self, parameters: PyTree, now: Reading, *, anew: bool) -> "Safeguard":
        """Return the safeguard after `parameters` have given the reading `now`. It keeps them only if they are sound.

        With `anew`, they count as sound in any case, and the lower energies of earlier steps are forgotten.
        """
        if self.parameters is None:
            # A state can start near an eigenstate, whose spread says nothing of the scale of H.
            return Safeguard(parameters, first=now.energy, scale=abs(now.energy) / 30)._with(parameters, now, anew)
        is_sound = anew or self._is_within(now, self.scale / 10 + 3 * self.error, 5 * self.scale)
        return self._with(parameters, now, anew) if is_sound else self

    def _is_within(self, now: Reading, rise: float, spread: float) -> bool:
        return now.energy - self.lowest <= rise and now.spread <= spread

    def _with(self, parameters: PyTree, now: Reading, anew: bool) -> "Safeguard":
        lowest = min(now.energy + 2 * now.error, math.inf if anew else self.lowest)
        scale = max(self.scale, now.spread, self.first - lowest)
        return Safeguard(parameters, now.error, now.spread, self.first, lowest, scale)
