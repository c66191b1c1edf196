"""From the matrices of one block to the poles of the spectrum and their weights.

The eigenvalues of H A = E O A give the poles E − E₀. The weight of a pole is the square of the probe's overlap with its
state. Sampled matrices give states that are not quite orthogonal, so they are made so from the lowest one up. The
weights are then positive, and add up to the norm of the probe's state.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

_ROUNDING = 1e-9  # of the largest eigenvalue of the overlaps
_MOST_NOISE = 0.2  # A state is left out if its norm has a larger relative error bar.


class Poles(NamedTuple):
    """The rising excitation `energies` of a block, (n,), and their states' `overlaps` with the basis, (n, size)."""

    energies: np.ndarray
    overlaps: np.ndarray

    def weights(self, probe: np.ndarray) -> np.ndarray:
        """Return the weight of each pole for the state that has the coefficients `probe` in the basis, (size,)."""
        return abs(self.overlaps @ probe) ** 2


def replicates_of(of_groups: np.ndarray) -> np.ndarray:
    """Return the sum of the rows `of_groups`, followed by the sum without each row if there are several."""
    total = of_groups.sum(axis=0, keepdims=True)
    return np.vstack([total, total - of_groups]) if len(of_groups) > 1 else total


def poles_of_block(groups: np.ndarray, of_the_state: np.ndarray, *, holds_the_state: bool) -> list[Poles]:
    """Return the poles of all groups of samples together, followed by those without each group if there are several.

    Args:
        groups: the sums of each group for the overlaps and for H, (groups, size, 2, size). The first state of the basis
            is ψ itself.
        of_the_state: the same sums for ψ alone, (groups, 2).
        holds_the_state: whether ψ lies in this block, so that the basis has to be made orthogonal to it.
    """
    replicates = zip(replicates_of(groups), replicates_of(of_the_state), strict=True)
    states = _resolved_states(groups[:, :, 0], holds_the_state=holds_the_state)
    return [_poles(sums, of_psi, states, holds_the_state=holds_the_state) for sums, of_psi in replicates]


def _without_the_state(states: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    """Return the columns `states` less their part along ψ, which comes first in a basis with these `overlaps`."""
    projected = states.astype(complex)
    projected[0] -= overlaps[0] @ states / overlaps[0, 0]
    return projected


def _resolved_states(of_groups: np.ndarray, *, holds_the_state: bool) -> np.ndarray:
    """Return orthonormal combinations of the basis, (size, n), whose norms stand out from their own noise.

    `of_groups` has the overlaps of each group of samples, (groups, size, size).
    """
    total = of_groups.sum(axis=0)
    norms = total.diagonal().real
    # A state that cancels in this block is rounding noise, which must not be scaled up to the size of the others.
    states = np.diag(np.maximum(norms, 1e-6 * norms.max()) ** -0.5)[:, 1:]
    if holds_the_state:
        states = _without_the_state(states, total)
    values, vectors = np.linalg.eigh(states.conj().T @ total @ states)
    is_kept = values > _ROUNDING * max(values[-1], 1)
    states = states @ (vectors[:, is_kept] / np.sqrt(values[is_kept]))
    if len(of_groups) == 1:
        return states
    shares = np.array([(states.conj() * (own @ states)).sum(axis=0).real for own in of_groups])
    noise = np.sqrt(len(shares)) * shares.std(axis=0, ddof=1)
    return states[:, noise < _MOST_NOISE]


def _poles(sums: np.ndarray, of_psi: np.ndarray, states: np.ndarray, *, holds_the_state: bool) -> Poles:
    """Solve the eigenproblem of the `sums`, (size, 2, size), within the `states`. `of_psi` has those sums for ψ."""
    overlaps, elements = sums[:, 0] / of_psi[0].real, sums[:, 1] / of_psi[0].real
    if not states.shape[1]:
        return Poles(np.zeros(0), states.T)
    if holds_the_state:
        states = _without_the_state(states, overlaps)
    values, vectors = np.linalg.eigh(states.conj().T @ overlaps @ states)
    is_kept = values > 1e-6 * values[-1]
    states = states @ (vectors[:, is_kept] / np.sqrt(values[is_kept]))
    levels, vectors = scipy.linalg.eig(states.conj().T @ elements @ states)
    energies = levels.real - (of_psi[1] / of_psi[0]).real
    order = np.argsort(energies)
    orthonormal, _ = np.linalg.qr(vectors[:, order])
    return Poles(energies[order], (states @ orthonormal).conj().T @ overlaps)
