"""Hamiltonians from Kronecker products, on bonds found by trying every periodic image."""

import functools
import itertools

import numpy as np
import scipy.sparse as sparse

from vmcsr.netket.adapters.operators import as_operator
from vmcsr.netket.adapters.spaces import NetKetSpace
from vmcsr.sampling.elements import matrix_of

CELLS = {
    "chain": ([[1]], [[0]]),
    "square": ([[1, 0], [0, 1]], [[0, 0]]),
    "triangular": ([[1, 0], [0.5, 0.75**0.5]], [[0, 0]]),
    "honeycomb": ([[1, 0], [0.5, 0.75**0.5]], [[0.5, 12**-0.5], [1, 3**-0.5]]),
}


def bonds(name, axes, shell=1, twist=0):
    """(i, j, the phase of a hop from i to j, its vector), with the vector's first entry that is not 0 positive."""
    basis, offsets, axes = *map(np.array, CELLS[name]), np.array(axes)
    box = np.array(list(itertools.product(range(-8, 9), repeat=len(basis))))
    along = (box @ np.linalg.inv(axes)).round(9)
    inside = np.all((along >= 0) & (along < 1), axis=1)
    cells = box[inside][np.lexsort(along[inside].T[::-1])]
    sites = (cells[:, None] @ basis + offsets).reshape(-1, len(basis))
    images = box[abs(box).max(axis=1) <= 2]
    vectors = sites[:, None] + images @ axes @ basis - sites[:, None, None]
    lengths = np.linalg.norm(vectors, axis=-1).round(6)
    found = {}
    for i, j, image in np.argwhere(lengths == np.unique(lengths)[shell]).tolist():
        if i != j and tuple(vectors[i, j, image].round(6)) > (0,) * len(basis):
            phase = np.exp(2j * np.pi * np.sum(images[image] * twist))
            found.setdefault(frozenset((i, j)), (i, j, phase, vectors[i, j, image]))
    return list(found.values())


class Space:
    """n modes with these values. With `string`, that matrix stands on the modes before a ladder operator's."""

    def __init__(self, n, values, string=None):
        self.n, self.string = n, string
        self.states = np.array(list(itertools.product(values, repeat=n)), np.int8)

    def on(self, i, matrix):
        before = np.eye(len(matrix)) if self.string is None else self.string
        factors = [before] * i + [matrix] + [np.eye(len(matrix))] * (self.n - i - 1)
        return functools.reduce(sparse.kron, map(sparse.csr_array, factors)).tocsr()


def spins(n, s=0.5):
    """The space, and S[site] = (Sˣ, Sʸ, Sᶻ)."""
    m = np.arange(s, -s - 1, -1)
    up, space = np.diag(np.sqrt((s - m[1:]) * (s + m[1:] + 1)), 1), Space(n, 2 * m)
    return space, [[space.on(i, a) for a in ((up + up.T) / 2, (up - up.T) / 2j, np.diag(m))] for i in range(n)]


def particles(n, n_max=None):
    """The space, and the annihilators: of fermions unless there is an n_max."""
    space = Space(n, range((n_max or 1) + 1), None if n_max else np.diag([1, -1]))
    return space, [space.on(i, np.diag(np.sqrt(np.arange(1, (n_max or 1) + 1)), 1)) for i in range(n)]


def plus_conjugate(matrix):
    return matrix + matrix.conj().T


def hopping(c, links):
    return plus_conjugate(sum(phase * c[j].conj().T @ c[i] for i, j, phase, _ in links))


def exchange(S, links, delta=1):
    lowering = [x - 1j * y for x, y, _ in S]
    return hopping(lowering, links) / 2 + delta * sum(S[i][2] @ S[j][2] for i, j, *_ in links)


def assert_matrix(hamiltonian, space, expected, kept=None):
    """In the physical basis and in the ansatz's, on the configurations `kept`. Returns those and the latter matrix."""
    rows = np.arange(len(space.states)) if kept is None else np.flatnonzero(kept)
    states, expected = space.states[rows], expected[rows][:, rows].toarray()
    ours = NetKetSpace(hamiltonian.hilbert())
    assert ours.hilbert.n_states == len(states)
    np.testing.assert_allclose(
        matrix_of(as_operator(hamiltonian.operator(physical=True)), ours, states).toarray(), expected, atol=1e-12
    )
    phases = np.exp(1j * ours.levels(states)[:, : hamiltonian.n_sites] @ hamiltonian.gauge())
    rotated = phases.conj()[:, None] * expected * phases
    np.testing.assert_allclose(
        matrix_of(as_operator(hamiltonian.operator()), ours, states).toarray(), rotated, atol=1e-12
    )
    if hamiltonian.has_signs() is not None:
        off = np.triu(rotated, 1)
        assert hamiltonian.has_signs() == (abs(off + abs(off)).max() > 1e-9)
    return states, rotated
