"""The exact local observables after a quench: from free fermions for an Ising ring, and else from the whole state."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

_MOST_SITES = 24  # for the whole state


def ising_ring(n_sites: int, before: float, after: float, times: Sequence[float]) -> np.ndarray:
    """Return ⟨σˣ⟩ at the `times` after the field of an Ising ring with J = 1 has jumped from `before` to `after`."""
    k = np.pi * (2 * np.arange(n_sites) + 1) / n_sites
    first, field = (np.stack([h - np.cos(k), np.sin(k)], axis=1) for h in (before, after))
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    size = np.linalg.norm(field, axis=1, keepdims=True)
    along = (first * field).sum(axis=1, keepdims=True) * field / size**2
    # The pseudospin of each pair of modes precesses round its field.
    spins = along + (first - along) * np.cos(4 * size * np.asarray(times)[:, None, None])
    return spins[..., 0].mean(axis=1)


def _states(before: scipy.sparse.sparray, after: scipy.sparse.sparray, times: Sequence[float]) -> Iterator[np.ndarray]:
    """Yield the ground state of the matrix `before` at each of the `times`, as the matrix `after` evolves it."""
    state = scipy.sparse.linalg.eigsh(before, 1, which="SA")[1][:, 0] + 0j
    for length in np.diff(times, prepend=0):
        state = scipy.sparse.linalg.expm_multiply(-1j * length * after, state)
        yield state


def errors_of(stage: Any, found: dict[str, Any]) -> tuple[np.ndarray, float]:
    """Return the largest error of a local observable at each time of `found`, the sudden quench of `stage`.

    The observables are ⟨σˣ⟩, and the correlations of σᶻ and of the densities at all distances, as far as they have been
    measured. The second result is the largest of their error bars.
    """
    import netket as nk

    from vmcsr.jobs.quench.couplings import Quench

    system, times = stage.hamiltonian.completed(), found["time"]
    after, n, pairs = Quench(system, stage.quench).at(0.0), system.n_sites, []
    if n > _MOST_SITES:
        pairs.append((found["magnetisation"]["x"], ising_ring(n, system.h, after.h, times)))
    else:
        hilbert = system.hilbert()
        states = np.array(list(_states(*(each.operator(physical=True).to_sparse() for each in (system, after)), times)))
        weights, x = abs(states) ** 2, np.asarray(hilbert.all_states(), float)
        if "correlations" in found:
            z = system.spin_unit * (x if x.shape[1] == n else x[:, n:] - x[:, :n])
            pairs.append((found["correlations"]["zz"], weights @ (z[:, :1] * z)))
        if "x" in found.get("magnetisation", ()):
            field = sum(nk.operator.spin.sigmax(hilbert, site) for site in range(n)).to_sparse() * system.spin_unit / n
            pairs.append((found["magnetisation"]["x"], (states.conj() * (field @ states.T).T).sum(axis=1).real))
        if "densities" in found:
            counts = x.reshape(len(x), -1, n).sum(axis=1)
            pairs.append((found["densities"]["correlations"]["nn"], weights @ (counts[:, :1] * counts)))
    errors = [abs(entry["mean"] - exact).reshape(len(times), -1).max(axis=1) for entry, exact in pairs]
    return np.max(errors, axis=0), max(np.max(entry["error"]) for entry, _ in pairs)
