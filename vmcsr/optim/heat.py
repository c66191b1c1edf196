"""Heat: early in a run, minimise E − T·S, with the entropy S = −⟨log |ψ|²⟩ (Roth et al., arXiv:2211.07749).

Where ψ needs signs, the quickest way to a lower energy is to switch off the configurations whose sign is wrong.
They are then lost for good. Entropy keeps them alive until their signs are right.
"""

import math
from typing import NamedTuple

# Chosen on the tuning problems of `python -m benchmarks suite`, and on the 6×6 J1-J2 model.
OVER_HOPPING, HOT_PART, COOLING = 1.5, 0.5, 2.0
# A shorter run could not recover from the heat. A very long one may be meant to end on convergence or on time.
LEAST_STEPS, MOST_HOT_STEPS = 50, 400
# About the square root of the V-score that the verdict lets pass.
TRAINED = 0.25


class Heat(NamedTuple):
    """The schedule of the temperature T, which falls to 0 over a part of the run. A run is heated only once.

    Attributes:
        first: The temperature at the step `begin`.
        begin: The step at which the heat began.
        end: The length that the run had then, or 0 if the heat has not begun.
    """

    first: float = 0.0
    begin: int = 0
    end: int = 0

    def is_due(self, step: int, end: int) -> bool:
        """Return whether the heat may begin at `step` of a run of `end` steps: it has not yet, and enough are left."""
        return self.end == 0 and end - step >= LEAST_STEPS

    def temperature(self, step: int, end: int) -> float:
        """Return T at `step` of a run of `end` steps. A run that has been cut short cools sooner."""
        length = min(HOT_PART * (min(self.end, end) - self.begin), MOST_HOT_STEPS)
        return self.first * (1 - (step - self.begin) / length) ** COOLING if step - self.begin < length else 0.0


def first_temperature(spread: float, hopping: float, sites: int) -> float:
    """Return the temperature to begin with: the energy scale of one site, as far as the state is from a ground state.

    A trained state gets no heat.

    Args:
        spread: The spread √Var(E) of the local energies.
        hopping: The mean of the off-diagonal part of H. It is positive only if most signs are wrong, as at the top of
            the spectrum, where the spread is small too.
        sites: The number of sites.
    """
    if spread * math.sqrt(sites) < -TRAINED * hopping:
        return 0.0
    return max(spread / math.sqrt(sites), OVER_HOPPING * hopping / sites)
