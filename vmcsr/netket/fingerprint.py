"""Fingerprints of a Hamiltonian and an ansatz: what they give on a few probe configurations.

They compare what an object does, not how it was built, so the order of an operator's terms is immaterial.
"""

from typing import Any

import jax
import netket as nk
import numpy as np

from vmcsr.netket.adapters.operators import from_get_conn, tabulated
from vmcsr.sampling.connections import Operator, sum_by_row
from vmcsr.storage.leaves import to_arrays


def operator_fingerprint(operator: Any, probes: np.ndarray) -> np.ndarray:
    """Σ_σ' ⟨σ|H|σ'⟩ f(σ') for each probe σ and a fixed, irregular f; else the operator's own numbers."""
    if isinstance(operator, nk.operator.DiscreteOperator):
        if table := tabulated(operator):
            return _irregular_sums(table, probes)
        # NetKet lists every σ' in full, which is quadratic in the sites. So it is given one probe at a time.
        listed = from_get_conn(operator, probes)
        return np.concatenate([_irregular_sums(listed, probe[None]) for probe in probes])
    numbers = [array.ravel() for array in to_arrays(operator).values() if array.dtype.kind in "iufc"]
    return np.concatenate([np.zeros(0, complex), *numbers])


def _irregular_sums(operator: Operator, probes: np.ndarray) -> np.ndarray:
    """With f(σ) = exp(i Σ_j σ_j √(j + 2)), so that f(σ') / f(σ) depends only on the sites that differ."""
    frequencies = np.sqrt(np.arange(2.0, probes.shape[-1] + 2))
    diagonal, rows, sites, values, elements = operator.connect(np.array(probes))
    changes = values.astype(float) - probes[rows[:, None], sites]
    ratios = np.exp(1j * (changes * frequencies[sites]).sum(axis=1))
    return np.exp(1j * (probes @ frequencies)) * (diagonal + sum_by_row(rows, elements * ratios, len(probes)))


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


def amplitudes_agree(one: np.ndarray, other: np.ndarray, tolerance: float) -> bool:
    """Whether two results of `model_fingerprint` come from one function.

    At a node of ψ, such as a symmetry makes, log ψ is rounding noise that differs between processors. So a
    probe counts only if its ψ is, on one side at least, more than `tolerance` times the largest.
    """
    if one.shape != other.shape:
        return False
    floor = one[0, np.isfinite(one[0])].max(initial=-np.inf) + np.log(tolerance)
    nodes = (one[0] <= floor) & (other[0] <= floor)
    return agree(one[:, ~nodes], other[:, ~nodes], tolerance)


def operator_tolerance(operator: Any) -> float:
    dtype = jax.dtypes.canonicalize_dtype(getattr(operator, "dtype", float))  # An observable need have none.
    single = np.result_type(dtype, np.complex64) == np.complex64
    # The argument of f is a sum of the order of n_sites^1.5, and its rounding depends on the processor.
    return max(1e-5 if single else 1e-11, 1e-15 * operator.hilbert.size**1.5)
