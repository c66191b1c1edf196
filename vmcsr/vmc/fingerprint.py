"""Fingerprints of a Hamiltonian and an ansatz: what they give on a few probe configurations.

They compare what an object does, not how it was built, so the order of an operator's terms is immaterial.
"""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import DTypeLike

from vmcsr.errors import InputError
from vmcsr.parallel import Communicator
from vmcsr.pytrees import Variables
from vmcsr.sampling.connections import Operator, sum_by_row
from vmcsr.sampling.wave_function import WaveFunction
from vmcsr.vmc.problem import Problem


class Fingerprint(NamedTuple):
    """The `values` that identify an operator, and the relative `tolerance` within which rounding may change them."""

    values: np.ndarray
    tolerance: float

    def matches(self, values: np.ndarray) -> bool:
        """Return whether `values` are those of the same operator."""
        return agree(values, self.values, self.tolerance)


def of_operator(operator: Operator, probes: np.ndarray) -> Fingerprint:
    """Return Σ_σ' ⟨σ|H|σ'⟩ f(σ') for `operator` H, each of the `probes` σ, and a fixed, irregular function f."""
    if operator.fixed_shape:  # It lists every σ' in full, which is quadratic in the sites. So it gets one at a time.
        values = np.concatenate([_irregular_sums(operator, probe[None]) for probe in probes])
    else:
        values = _irregular_sums(operator, probes)
    return Fingerprint(values, tolerance_for(operator.dtype, probes.shape[-1]))


def of_hamiltonian(problem: Problem, probes: np.ndarray) -> Fingerprint:
    """Return the fingerprint of the Hamiltonian of `problem` on the `probes`."""
    return problem.fingerprint(probes) if problem.fingerprint else of_operator(problem.elements, probes)


def tolerance_for(dtype: DTypeLike, n_sites: int) -> float:
    """Return the tolerance for an operator with elements of this `dtype` on `n_sites` sites."""
    is_single = np.result_type(jax.dtypes.canonicalize_dtype(dtype), np.complex64) == np.complex64
    # The argument of f is a sum of the order of n_sites^1.5, and its rounding depends on the processor.
    return max(1e-5 if is_single else 1e-11, 1e-15 * n_sites**1.5)


def _irregular_sums(operator: Operator, probes: np.ndarray) -> np.ndarray:
    """Take f(σ) = exp(i Σ_j σ_j √(j + 2)), so that f(σ') / f(σ) depends only on the sites that differ."""
    frequencies = np.sqrt(np.arange(2.0, probes.shape[-1] + 2))
    diagonal, rows, sites, values, elements = operator.connect(np.array(probes))
    changes = values.astype(float) - probes[rows[:, None], sites]
    ratios = np.exp(1j * (changes * frequencies[sites]).sum(axis=1))
    return np.exp(1j * (probes @ frequencies)) * (diagonal + sum_by_row(rows, elements * ratios, len(probes)))


def of_amplitudes(wave_function: WaveFunction, variables: Variables, probes: np.ndarray) -> np.ndarray:
    """Return log |ψ| and the phase of `wave_function` at `variables` on the `probes`, free of jumps of 2π."""
    log_psi = wave_function.plain_log_psi(variables, probes)
    with np.errstate(invalid="ignore"):
        return np.stack([log_psi.real, np.cos(log_psi.imag), np.sin(log_psi.imag)])


def agree(one: np.ndarray, other: np.ndarray, tolerance: float) -> bool:
    """Return whether `one` and `other` differ by no more than `tolerance`, relative to the largest entry."""
    if one.shape != other.shape:
        return False
    scale = np.abs(one[np.isfinite(one)]).max(initial=0.0)
    return np.allclose(one, other, rtol=0.0, atol=tolerance * scale, equal_nan=True)


def amplitudes_agree(one: np.ndarray, other: np.ndarray, tolerance: float) -> bool:
    """Return whether `one` and `other`, two results of `of_amplitudes`, come from one function.

    At a node of ψ, such as a symmetry makes, log ψ is rounding noise that differs between processors. So a
    probe counts only if its ψ is, on one side at least, more than `tolerance` times the largest.
    """
    if one.shape != other.shape:
        return False
    floor = one[0, np.isfinite(one[0])].max(initial=-np.inf) + np.log(tolerance)
    nodes = (one[0] <= floor) & (other[0] <= floor)
    return agree(one[:, ~nodes], other[:, ~nodes], tolerance)


def require_same_operators(probes: list[np.ndarray], own: list[Fingerprint], comm: Communicator) -> None:
    """Raise InputError on all ranks of `comm` unless they have the same `probes`, and their `own` operators agree."""
    comm.require_same("the Hilbert space", probes)
    of_rank_zero = comm.host_broadcast([each.values for each in own])
    matches = comm.host_gather(all(map(Fingerprint.matches, own, of_rank_zero)))
    if not all(matches):
        raise InputError(
            f"Ranks 0 and {matches.index(False)} differ in the Hamiltonian. Build the same on every "
            "rank: give the generator of any random couplings a fixed seed."
        )
