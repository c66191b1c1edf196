"""Fingerprints of a Hamiltonian and an ansatz: what they give on a few probe configurations.

They compare what an object does, not how it was built, so the order of an operator's terms is immaterial.
"""

from typing import Any

import jax
import netket as nk
import numpy as np

from vmcsr.netket.leaves import to_arrays

N_PROBES = 32


def probes_of(hilbert: Any) -> np.ndarray:
    """Configurations, (N_PROBES, n_sites), that are the same on every rank."""
    return np.asarray(hilbert.random_state(jax.random.key(0), N_PROBES))


def operator_fingerprint(operator: Any, probes: np.ndarray) -> np.ndarray:
    """Σ_σ' ⟨σ|H|σ'⟩ f(σ') for each probe σ and a fixed, irregular f; else the operator's own numbers."""
    if isinstance(operator, nk.operator.DiscreteOperator):
        connected, elements = map(np.asarray, operator.get_conn_padded(probes))
        irregular = np.exp(1j * (connected @ np.sqrt(np.arange(2.0, probes.shape[-1] + 2))))
        return (elements * irregular).sum(axis=-1)
    numbers = [array.ravel() for array in to_arrays(operator).values() if array.dtype.kind in "iufc"]
    return np.concatenate([np.zeros(0, complex), *numbers])


def model_fingerprint(state: Any, probes: np.ndarray) -> np.ndarray:
    """log |ψ| and the phase of ψ on the probes, free of the jumps of 2π in log ψ."""
    log_psi = np.asarray(state.log_value(probes))
    with np.errstate(invalid="ignore"):
        return np.stack([log_psi.real, np.cos(log_psi.imag), np.sin(log_psi.imag)])


def agree(one: np.ndarray, other: np.ndarray, tolerance: float) -> bool:
    """Whether two fingerprints differ by no more than rounding, relative to their largest entry."""
    if one.shape != other.shape:
        return False
    scale = np.abs(one[np.isfinite(one)]).max(initial=0.0)
    return np.allclose(one, other, rtol=0.0, atol=tolerance * scale, equal_nan=True)


def operator_tolerance(operator: Any) -> float:
    single = np.result_type(jax.dtypes.canonicalize_dtype(operator.dtype), np.complex64) == np.complex64
    return 1e-5 if single else 1e-11
