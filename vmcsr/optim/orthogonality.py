"""The next state: minimise E + Σ β_k |⟨φ_k|ψ⟩|², for normalised ψ and lower states φ_k.

The overlap is estimated from samples of both states, as from their mixture:

    ⟨φ|ψ⟩ = ⟨g⟩_ψ + a ⟨g⟩_φ,    g = φ* ψ / (|ψ|² + a |φ|²),

for any odds a > 0. Since g is bounded, neither a node nor a region where only one state lives can make an outlier, as
each does in ⟨ψ/φ⟩_φ. The ratio of the norms is the one at which the two parts of the mixture have the weights 1 and a.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from vmcsr.optim.control import annealing
from vmcsr.parallel import SERIAL, Communicator

# Any β above the gap has the same minimum. A large one throws ψ past the next level, and a small one leaves more
# overlap where a state is inexact. So it doubles as the rate anneals. Chosen on chains of 5 to 10 sites.
OVER_GAP = 2.0
# With more weight in the lower states, a rise of the energy is progress.
NOTICEABLE_WEIGHT = 0.05
_LEAST_REST = 0.1
_FAR = 40.0  # a difference of logarithms beyond which the smaller amplitude does not count
_GROUPS = 32


class Overlap(NamedTuple):
    """The overlap of two states, and the ratio of their norms."""

    value: complex  # ⟨φ|ψ⟩ of the normalised states
    log_norms: float  # log (‖ψ‖ / ‖φ‖)

    def projected(self, log_ratios: np.ndarray) -> np.ndarray:
        """Return the local values of |φ⟩⟨φ| at some configurations, from their `log_ratios` log (ψ/φ)."""
        size = np.exp(np.minimum(self.log_norms - log_ratios.real, _FAR))
        return np.where(np.isfinite(log_ratios), self.value * size * _phases(log_ratios).conj(), 0)


def overlap(logs: np.ndarray, shares: np.ndarray, odds: float, comm: Communicator) -> Overlap:
    """Estimate the overlap from `logs`, which are log (ψ/φ) on this rank's samples. All ranks of `comm` must call it.

    The `shares` of all ranks add up to 1 over the samples of |ψ|², and to −`odds` over those of |φ|².
    """
    is_common = np.isfinite(logs) & (shares != 0)
    logs, shares = logs[is_common], shares[is_common]
    sizes, sides = logs.real.copy(), np.sign(shares)
    minus_least, largest = comm.host_max([-sizes.min(initial=np.inf), sizes.max(initial=-np.inf)])
    if not (comm.any(np.any(sides > 0)) and comm.any(np.any(sides < 0))):
        return Overlap(0.0, 0.0)

    def imbalance(middle: float) -> float:
        return float(comm.host_sum(np.array(shares @ expit(2 * sides * (middle - sizes)), float)))

    middle = brentq(imbalance, -minus_least - _FAR, largest + _FAR, xtol=1e-8, disp=False)
    smaller = np.exp(-abs(sizes - middle))
    total = comm.host_sum(np.array(abs(shares) @ (_phases(logs) * smaller / (1 + smaller**2)), complex))
    return Overlap(complex(total) / math.sqrt(odds), middle - math.log(odds) / 2)


def overlap_with_error(on_psi: np.ndarray, on_phi: np.ndarray) -> tuple[float, float]:
    """Return |⟨φ|ψ⟩| and its error, from log (ψ/φ) on all samples `on_psi` and `on_phi`, in the order of their chains.

    The error is the jackknife's, of the complex number. So it also covers the bias of a size that is near 0.
    """
    count = min(_GROUPS, len(on_psi), len(on_phi))
    of_psi, of_phi = (np.arange(len(logs)) * count // len(logs) for logs in (on_psi, on_phi))

    def without(group: int) -> complex:
        ours, theirs = of_psi != group, of_phi != group
        return overlap(np.append(on_psi, on_phi), np.append(ours / ours.sum(), theirs / -theirs.sum()), 1, SERIAL).value

    return abs(without(-1)), math.sqrt((count - 1) * np.var([without(group) for group in range(count)]))


def strengths(gaps: np.ndarray, weights: np.ndarray, floors: np.ndarray, progress: float) -> np.ndarray:
    """Return each β_k, at this `progress` from 0 to 1 of the run.

    It follows the energy of the part of ψ that is orthogonal to all φ_k. Unlike E, that cannot fall below the next
    level, so β_k stays above the gap however far ψ has slid into the lower states.

    Args:
        gaps: each E − E_k.
        weights: each |⟨φ_k|ψ⟩|².
        floors: for each k, an energy that parts the states of one level.
    """
    of_the_rest = gaps + weights @ gaps / max(1 - weights.sum(), _LEAST_REST)
    return OVER_GAP * (2 - annealing(progress)) * (np.maximum(of_the_rest, 0) + floors)


def _phases(logs: np.ndarray) -> np.ndarray:
    return np.exp(1j * np.nan_to_num(logs.imag, posinf=0, neginf=0))
