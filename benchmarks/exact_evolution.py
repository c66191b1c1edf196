"""The exact local observables after a quench: from free fermions for an Ising ring, and else from the whole state."""

from pathlib import Path

import numpy as np
import scipy.sparse.linalg

_RAMP_STEP = 0.005  # Within so short a time, a ramp is taken as constant.


def ising_ring(n_sites, before, after, times):
    """Return ⟨σˣ⟩ and ⟨σᶻσᶻ⟩ of neighbours at the `times` after the field jumps from `before` to `after`, for J = 1."""
    k = np.pi * (2 * np.arange(n_sites) + 1) / n_sites
    first, field = (np.stack([h - np.cos(k), 0 * k, np.sin(k)], axis=1) for h in (before, after))
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    size = np.linalg.norm(field, axis=1, keepdims=True)
    along = (first * field).sum(axis=1, keepdims=True) * field / size**2
    # The pseudospin of each pair of modes precesses round its field.
    spins = along + (first - along) * np.cos(4 * size * np.asarray(times)[:, None, None])
    return spins[..., 0].mean(axis=1), (np.sin(k) * spins[..., 2] - np.cos(k) * spins[..., 0]).mean(axis=1)


def states_of(quench, times):
    """Yield the exact state at each of the `times` of the `quench`, in the physical basis."""

    def matrix(hamiltonian):
        return hamiltonian.operator(physical=True).to_sparse()

    _, vectors = scipy.sparse.linalg.eigsh(matrix(quench.before), 1, which="SA")
    state, now = vectors[:, 0] + 0j, 0.0
    first, last = matrix(quench.at(0.0)), matrix(quench.at(quench.keys.time))
    for time in times:
        n_steps = int(np.ceil((time - now) / _RAMP_STEP)) if quench.keys.is_ramp else 1
        for step in range(n_steps):
            share = (now + (step + 0.5) * (time - now) / n_steps) / quench.keys.time
            generator = -1j * (time - now) / n_steps * ((1 - share) * first + share * last)
            state = scipy.sparse.linalg.expm_multiply(generator, state)
        now = time
        yield state


def errors_of(job: Path, found):
    """Return the largest error of a local observable at each time of `found`, the entry "quench" of the `job` file.

    The observables are the correlations along z, or of the densities, with site 0; the double occupancy; and ⟨σˣ⟩. The
    second result is the largest of their error bars.
    """
    import netket as nk

    from vmcsr.jobs.quench.couplings import Quench
    from vmcsr.jobs.request import read_request

    stage = read_request(job).first
    system, times = stage.hamiltonian.completed(), found["time"]
    n, pairs = system.n_sites, []
    if n > 24:
        x, zz = ising_ring(n, system.h, stage.quench.system["h"]["end"], times)
        correlations = {name: np.array(values)[:, 1] for name, values in found["correlations"]["zz"].items()}
        pairs = [(found["magnetisation"]["x"], x), (correlations, zz)]
    else:
        hilbert = system.hilbert()
        states = np.array(list(states_of(Quench(system, stage.quench), times)))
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
