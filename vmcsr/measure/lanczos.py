"""One Lanczos step, ψ → (1 + αH)ψ, and the extrapolation of the two energies to zero variance.

With the local values E = Hψ/ψ and G = H²ψ/ψ, the moments of H are ⟨E⟩, ⟨|E|²⟩, ⟨E*G⟩ and ⟨|G|²⟩. Errors are by
the jackknife over chains. The extrapolation is not variational: it can lie below the ground state.
"""

import math
from typing import Any

import numpy as np

from vmcsr.netket import adapters
from vmcsr.netket.devices import device_of
from vmcsr.netket.insides import private

_GROUPS = 32
_ROWS_AT_ONCE = 128


def lanczos_step(state: Any, operator: Any, centre: float) -> dict[str, Any]:
    """Collective. Moments are taken about `centre`, which is near the energy, so that nothing cancels."""
    with state.comm.together():
        samples = np.asarray(state.samples)
        flat = samples.reshape(-1, samples.shape[-1])
        rows = [flat[start : start + _ROWS_AT_ONCE] for start in range(0, len(flat), _ROWS_AT_ONCE)]
        e, g = np.concatenate([_local_values(state, operator, x, centre) for x in rows], axis=1)
    terms = np.real([np.ones(len(e)), e, e.conj() * e, e.conj() * g, g.conj() * g])
    # Chains are independent. A single long one is cut into stretches.
    units = len(samples) if state.n_chains >= _GROUPS // 4 else _GROUPS
    sums = np.concatenate(state.comm.host_gather([part.sum(axis=1) for part in np.array_split(terms, units, axis=1)]))
    groups = np.array([part.sum(axis=0) for part in np.array_split(sums, min(_GROUPS, len(sums)))])
    whole = estimates(groups.sum(axis=0))
    without = np.array([estimates(groups.sum(axis=0) - group) for group in groups])
    errors = np.sqrt((len(groups) - 1) * without.var(axis=0))
    return {
        "lanczos": {"energy": centre + whole[0], "energy_error": errors[0], "variance": whole[1]},
        "zero_variance": {"energy": centre + whole[2], "energy_error": errors[2], "variational": False},
    }


def estimates(sums: np.ndarray) -> tuple[float, float, float]:
    """From the sums of 1, H, ..., H⁴: the energy and variance after the step, and the extrapolated energy."""
    _, h1, h2, h3, h4 = sums / sums[0]
    variance = h2 - h1**2
    if not variance > 0:
        return (h1, 0.0, h1) if variance == 0 else (math.nan,) * 3
    # H on ψ and on the normalised part of Hψ that is orthogonal to ψ.
    coupling, other = math.sqrt(variance), (h3 - 2 * h1 * h2 + h1**3) / variance
    energy = (h1 + other) / 2 - math.hypot((h1 - other) / 2, coupling)
    b = (energy - h1) / variance
    a = 1 - b * h1  # the new state is (a + bH)ψ
    after = (a**2 * h2 + 2 * a * b * h3 + b**2 * h4) / (a**2 + 2 * a * b * h1 + b**2 * h2) - energy**2
    extrapolated = energy - after * (h1 - energy) / (variance - after) if after < variance else math.nan
    return energy, after, extrapolated


def _local_values(state: Any, operator: Any, x: np.ndarray, centre: float) -> np.ndarray:
    """E and G of H − centre, for the configurations x."""
    targets, elements = map(np.asarray, operator.get_conn_padded(x))
    rows, columns = np.nonzero(elements)
    targets = targets[rows, columns].astype(x.dtype)
    terms = elements[rows, columns] * np.exp(_log_psi(state, targets) - _log_psi(state, x)[rows])
    beyond = adapters.local_energies(operator, private.linen_model(state), state.variables, targets, device_of(state))
    e, g = np.zeros((2, len(x)), complex)
    np.add.at(e, rows, terms)
    np.add.at(g, rows, terms * (beyond - centre))
    return np.stack([e - centre, g - centre * (e - centre)])


def _log_psi(state: Any, x: np.ndarray) -> np.ndarray:
    """In chunks of one shape, which is compiled once."""
    padded = np.concatenate([x, np.repeat(x[:1], -len(x) % _ROWS_AT_ONCE, axis=0)])
    return np.concatenate([state.log_value(chunk) for chunk in padded.reshape(-1, _ROWS_AT_ONCE, x.shape[1])])[: len(x)]
