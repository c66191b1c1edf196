"""Tell a run that diverges from one that is merely noisy, and remember its last sound parameters."""

import math
from typing import Any, NamedTuple


class Reading(NamedTuple):
    """A step's energy, its error bar, and the spread √Var(E) of its local energies."""

    energy: float
    error: float
    spread: float


class Safeguard(NamedTuple):
    """parameters: the last sound ones, or None before the first step. error, spread: of their reading.

    first: the energy of the first step. lowest: the lowest energy since, plus its noise.
    scale: how far the energy has come, and at least the largest spread of a sound step.
    """

    parameters: Any = None
    error: float = 0.0
    spread: float = 0.0
    first: float = 0.0
    lowest: float = math.inf
    scale: float = 0.0

    def has_diverged(self, now: Reading) -> bool:
        """Half of the gain is lost, or the spread explodes, or all of a large one is gone at once. Or NaN."""
        if self.parameters is None:
            return False
        has_frozen = now.spread < 1e-6 * self.spread and self.spread > self.scale / 2
        return has_frozen or not self._is_within(now, self.scale / 2 + 5 * self.error, 30 * self.scale)

    def after(self, parameters: Any, now: Reading, *, anew: bool) -> "Safeguard":
        """With the parameters that have just been read. With `anew`, lower energies of earlier steps are forgotten."""
        if self.parameters is None:
            # A state can start near an eigenstate, whose spread says nothing of the scale of H.
            return Safeguard(parameters, first=now.energy, scale=abs(now.energy) / 30)._with(parameters, now, anew)
        is_sound = anew or self._is_within(now, self.scale / 10 + 3 * self.error, 5 * self.scale)
        return self._with(parameters, now, anew) if is_sound else self

    def _is_within(self, now: Reading, rise: float, spread: float) -> bool:
        return now.energy - self.lowest <= rise and now.spread <= spread

    def _with(self, parameters: Any, now: Reading, anew: bool) -> "Safeguard":
        lowest = min(now.energy + 2 * now.error, math.inf if anew else self.lowest)
        scale = max(self.scale, now.spread, self.first - lowest)
        return Safeguard(parameters, now.error, now.spread, self.first, lowest, scale)
