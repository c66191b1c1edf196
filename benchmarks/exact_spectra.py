"""Exact spectra: of a small system by the Lanczos method, and the edge of the Heisenberg ring by Bethe's ansatz."""

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse.linalg

_LANCZOS_STEPS = 200


def exact_lines(hamiltonian, probe, q):
    """Return the poles and the weights of the `probe`, "zz" or "nn", for each of the wave vectors `q`."""
    from vmcsr.netket.adapters.operators import as_operator
    from vmcsr.netket.adapters.spaces import space_of
    from vmcsr.sampling.elements import matrix_of

    space, n = space_of(hamiltonian.hilbert()), hamiltonian.n_sites  # NetKet cannot list many bosons.
    states = space.all_states()
    matrix = matrix_of(as_operator(hamiltonian.operator(physical=True)), space, states)
    (energy,), vectors = scipy.sparse.linalg.eigsh(matrix, 1, which="SA")
    ground, x = vectors[:, 0], states.astype(float)
    if probe == "zz":
        values = hamiltonian.spin_unit * (x if x.shape[1] == n else x[:, n:] - x[:, :n])
    else:
        values = x.reshape(len(x), -1, n).sum(axis=1)
    points = hamiltonian.lattice.positions() @ hamiltonian.lattice.basis
    lines = []
    for wave in np.exp(1j * np.asarray(q) @ points.T) / np.sqrt(n):
        state = values @ wave * ground
        poles, weights = _lanczos(matrix, state - ground * np.vdot(ground, state))
        lines.append((poles - energy, weights))
    return lines


def _lanczos(matrix, state):
    """Return the energies that `state` is made of, and its weight at each."""
    norm = np.linalg.norm(state)
    if norm < 1e-7:
        return np.zeros(0), np.zeros(0)
    before, now, diagonal, beside = 0 * state, state / norm, [], [0.0]
    while len(diagonal) < _LANCZOS_STEPS and (not diagonal or beside[-1] > 1e-7):
        following = matrix @ now - beside[-1] * before
        diagonal.append(np.vdot(now, following).real)
        following -= diagonal[-1] * now
        beside.append(np.linalg.norm(following))
        before, now = now, following / max(beside[-1], 1e-300)
    energies, vectors = scipy.linalg.eigh_tridiagonal(diagonal, beside[1:-1])
    return energies, norm**2 * vectors[0] ** 2


def l1_errors(found, exact, width):
    """Return ∫ |S − S_exact| dω / ∫ S_exact dω at each q that has weight, after Lorentzians of this half `width`.

    `found` is the entry of one probe in a result, and `exact` is what `exact_lines` gives.
    """
    errors = []
    for own, (poles, weights) in zip(zip(found["poles"], found["weights"], strict=True), exact, strict=True):
        if weights.sum() > 1e-9:
            omega = np.arange(-20 * width, poles[weights > 1e-6 * weights.sum()].max() + 20 * width, width / 10)[
                :, None
            ]
            ours, theirs = (
                1 / ((omega - np.array(at)) ** 2 + width**2) @ np.array(w) for at, w in (own, (poles, weights))
            )
            errors.append(abs(ours - theirs).sum() / theirs.sum())
    return np.array(errors)


def bethe_edge(n_sites):
    """Return the lowest triplet of H = Σ S·S on a ring of `n_sites`, above the ground state, at q = 2πk / n_sites.

    The entries are for k = 1 to n_sites / 2. Each such state has one hole among the Bethe numbers, at one end of which
    the other hole stays (des Cloizeaux and Pearson, Phys. Rev. 128, 2131 (1962)).
    """

    def energy(numbers):
        def equations(x):
            return n_sites * np.arctan(x) - np.arctan((x[:, None] - x) / 2).sum(axis=1) - np.pi * numbers

        roots = scipy.optimize.fsolve(equations, np.tan(np.pi * numbers / n_sites), xtol=1e-12)
        return -np.sum(2 / (1 + roots**2))

    half = n_sites // 2
    ground, places = energy(np.arange(half) - (half - 1) / 2), np.arange(half + 1) - half / 2
    return np.array([energy(np.delete(places, [0, k])) for k in range(1, half + 1)]) - ground
