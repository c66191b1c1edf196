"""Sums of RBMs on a CPU, with no transcendental function in a move.

    ψ(σ) = Σ_g c_g exp(Σ_i a[r] σ_i) Π_j cosh θ_gj,    θ_gj = b_j + Σ_i W[r, j] σ_i,    r = images[g, i]

With z = exp(2θ), cosh θ = exp(−θ) (1 + z) / 2. The factors exp(−θ) join the visible bias, and a move
multiplies z by tabulated factors F. A configuration keeps p = z / (1 + z) and q = 1 / (1 + z), and then

    Π_j (1 + z_j F_j) / (1 + z_j) = Π_j (q_j + p_j F_j),

which, unlike the form with tanh θ, does not cancel when a unit saturates.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from vmcsr.qgt.kernels import on_cpu
from vmcsr.sampling import rbm_kernels, rbm_shifts
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.lanes import WIDTH, in_lanes
from vmcsr.sampling.open_pairs import pair_table
from vmcsr.sampling.rbm_kernels import Factors
from vmcsr.sampling.rules import Exchange, Rule, Shift

_MAX_LOCAL_STATES = 8  # The tables grow with the local dimension.
_MAX_ANGLE = 80.0  # Of |Re θ|. A move then scales z by at most e^320, whose square is still finite.
_MAX_LOG_RATIO = 300.0  # Of Σ_j |Re Δθ_j|, since the product above reaches the exponential of twice that.


class RBMSum(NamedTuple):
    """The parameters of the formula above. `Ratios` whose tables are of this type run on the kernels."""

    weights: jax.Array  # W (R, M)
    hidden: jax.Array  # b (M,)
    visible: jax.Array  # a (R,)
    images: jax.Array  # (G, n_sites), rows of W and a
    coefficients: jax.Array  # c (G,), none of them zero


def tabulate(tables: Any, local_states: tuple[float, ...]) -> Factors | None:
    """Return the kernels' tables; or None, for other models and for weights that could overflow them."""
    if not (isinstance(tables, RBMSum) and on_cpu() and 2 <= len(local_states) <= _MAX_LOCAL_STATES):
        return None
    states = np.asarray(local_states, np.float64)
    spacing = states[1] - states[0]
    weights, hidden, visible, images, coefficients = map(np.asarray, tables)
    coefficients = coefficients if coefficients.imag.any() else coefficients.real
    dtype = np.result_type(np.float64, weights, hidden, visible, coefficients)
    weights, hidden, visible = (np.asarray(array, dtype) for array in (weights, hidden, visible))

    uses = np.array([np.bincount(row, minlength=len(weights)) for row in images])
    alike = (uses == uses[0]).all()  # Permutations all use each row once.
    uses, kinds = (uses[:1], np.zeros(len(uses), int)) if alike else np.unique(uses, axis=0, return_inverse=True)
    sizes = np.abs(weights.real)
    angle = np.abs(hidden.real) + np.abs(states).max() * np.einsum("gr,rj->gj", uses, sizes)
    per_site = np.ptp(states) * (sizes.sum(axis=1) + np.abs(visible.real)).max()
    # Terms of a sum are scaled by the largest, which takes half of the range.
    limit = _MAX_LOG_RATIO if len(images) == 1 else _MAX_LOG_RATIO / 2
    if not (np.all(np.diff(states) == spacing) and np.all(angle <= _MAX_ANGLE) and per_site <= limit):
        return None  # NaNs end here too.

    steps = spacing * np.arange(1 - len(states), len(states))
    linear = visible - weights.sum(axis=1)
    origin = np.exp(2 * (hidden + states[0] * np.einsum("gr,rj->gj", uses, weights)))
    return Factors(
        hidden=in_lanes(np.exp(2 * steps[:, None] * _padded(weights)[:, None])),
        visible=np.exp(steps * linear[:, None]),
        origin=in_lanes(_padded(origin))[kinds.ravel()],
        slope=spacing * linear,
        offset=states[0] * np.einsum("gr,r->g", uses, linear)[kinds.ravel()],
        coefficients=np.array(coefficients, dtype),
        images=np.array(images, np.int32),
        first_state=float(states[0]),
        spacing=float(spacing),
        max_sites=int(limit / max(per_site, limit / images.shape[1])),
    )


def _padded(units: np.ndarray) -> np.ndarray:
    """Units with z = 0 change nothing."""
    return np.concatenate([units, np.zeros((len(units), -units.shape[1] % WIDTH))], axis=1)


def sweep(
    factors: Factors, rule: Rule, power: float, start: np.ndarray, numbers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A `Sweeper` that follows the same paths as the one in JAX."""
    if isinstance(rule, Shift):
        return rbm_shifts.sweep(factors, rule.sites, rule.steps, float(power), start.copy(), numbers)
    pairs, weights = rule if isinstance(rule, Exchange) else (np.empty((0, 2), np.int32), np.empty(0))
    table = pair_table(pairs, weights, start.shape[1], factors.visible.shape[1] // 2 + 1)
    return rbm_kernels.sweep(factors, table, float(power), start.copy(), numbers)


def move_ratios(factors: Factors, x: np.ndarray, connections: Connections) -> np.ndarray:
    """ψ(σ')/ψ(σ) for each move from a row σ of ``x``."""
    return rbm_kernels.move_ratios(factors, x, connections.rows, connections.sites, connections.values)
