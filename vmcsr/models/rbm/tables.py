"""Sums of RBMs on a CPU, with no transcendental function in a move. `ratios.py` has ψ and the symbols.

With z = exp(2θ), cosh θ = exp(−θ) (1 + z) / 2. The factors exp(−θ) join the visible bias, and a move
multiplies z by tabulated factors F. A configuration keeps p = z / (1 + z) and q = 1 / (1 + z), and then

    Π_j (1 + z_j F_j) / (1 + z_j) = Π_j (q_j + p_j F_j),

which, unlike the form with tanh θ, does not cancel when a unit saturates.
"""

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from vmcsr.models.rbm.ratios import RBMSum

_MAX_ANGLE = 80.0  # Of |Re θ|. A move then scales z by at most e^320, whose square is still finite.
_MAX_LOG_RATIO = 300.0  # Of Σ_j |Re Δθ_j|, since the product above reaches the exponential of twice that.


def dtype_of(tables: "RBMSum") -> np.dtype:
    """Return the type in which the kernels work on `tables`. Real coefficients may be held there as complex ones."""
    is_complex = any(map(np.iscomplexobj, tables[:3])) or np.asarray(tables.coefficients).imag.any()
    return np.dtype(complex if is_complex else float)


def tabulate(cpu: ModuleType, tables: "RBMSum", local_states: tuple[float, ...]) -> Any:
    """Return the `Factors` of the kernel `cpu` for the RBMs `tables`, on sites with these `local_states`.

    The result is None if the weights could overflow them, or if the states are not evenly spaced.
    """
    states = np.asarray(local_states, np.float64)
    spacing = states[1] - states[0]
    (weights, hidden, visible, images, coefficients), dtype = map(np.asarray, tables), dtype_of(tables)
    coefficients = coefficients if dtype.kind == "c" else coefficients.real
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
    return cpu.Factors(
        hidden=cpu.packed(np.exp(2 * steps[:, None] * weights[:, None])),
        visible=np.exp(steps * linear[:, None]),
        origin=cpu.packed(origin)[kinds.ravel()],
        slope=spacing * linear,
        offset=states[0] * np.einsum("gr,r->g", uses, linear)[kinds.ravel()],
        coefficients=np.array(coefficients, dtype),
        images=np.array(images, np.int32),
        first_state=float(states[0]),
        spacing=float(spacing),
        max_sites=int(limit / max(per_site, limit / images.shape[1])),
    )
