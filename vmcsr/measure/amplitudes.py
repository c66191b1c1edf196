"""ψ at configurations that may lie outside the Hilbert space, where an ansatz gives anything and the state is 0."""

import numpy as np

from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sites import Spins
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.evaluator import Evaluator

WHOLE_AT_ONCE = 2**16  # whole amplitudes, which stand in for fast ratios near a node of ψ


def log_psi(evaluator: Evaluator, x: np.ndarray) -> np.ndarray:
    """Return the log ψ of `evaluator` at the rows of `x`, as complex numbers that are −∞ outside its space."""
    found, inside = np.full(len(x), -np.inf, complex), evaluator.space.contains(x)
    found[inside] = evaluator.log_psi(x[inside])
    return found


def gauge_phase(hamiltonian: Hamiltonian) -> tuple[np.ndarray, float]:
    """Return the slopes (n_modes,) and the offset of the gauge of `hamiltonian`.

    The physical ψ(x) is exp(i (x·slopes + offset)) times that of the ansatz.
    """
    angles, sites = hamiltonian.gauge(), hamiltonian.sites
    if not angles.any():
        return np.zeros(hamiltonian.hilbert().size), 0.0
    return (-angles / 2, sites.spin * angles.sum()) if isinstance(sites, Spins) else (angles, 0.0)


def shares(log_ratios: np.ndarray) -> np.ndarray:
    """Return r / (1 + |r|²) from the `log_ratios` log r, which may be infinite. `vmcsr.measure.ladders` says why."""
    size = np.exp(-abs(log_ratios.real))
    return size / (1 + size**2) * np.exp(1j * np.where(size == 0, 0, log_ratios.imag))


def in_units_of_the_largest(logs: np.ndarray, moves: Connections) -> tuple[np.ndarray, np.ndarray]:
    """Turn log ψ into ψ without overflow, in units of the largest amplitude among each row and its targets.

    `logs` has log ψ at some rows, followed by log ψ at the targets of their `moves`. Returns the logarithm of each
    row's unit, and ψ in the order of `logs`.
    """
    count = len(moves.diagonal)
    units = logs[:count].real.copy()
    np.maximum.at(units, moves.rows, logs[count:].real)
    with np.errstate(invalid="ignore"):
        values = np.exp(logs - np.append(units, units[moves.rows]))
    return units, np.where(np.isneginf(logs.real), 0, values)
