"""Hamiltonians that no job key builds, as a user would write them for `system.python`."""

from typing import Any

import netket as nk
from netket.operator import boson, fermion, spin


def _bose_hubbard(graph: Any, bosons: int, U: float) -> Any:
    space = nk.hilbert.Fock(3, graph.n_nodes, n_particles=bosons)
    return nk.operator.BoseHubbard(space, graph, U=U, J=1.0)


def _spin_one(sites: int, D: float, *, sign_rule: bool) -> Any:
    """S·S + D (Sᶻ)². NetKet's σᶻ is 2Sᶻ, and its σ± are S±."""
    space, H = nk.hilbert.Spin(1, sites, total_sz=0), 0
    for i, j in nk.graph.Chain(sites).edges():
        flip = spin.sigmap(space, i) @ spin.sigmam(space, j) + spin.sigmam(space, i) @ spin.sigmap(space, j)
        z = spin.sigmaz(space, i) / 2
        H += z @ spin.sigmaz(space, j) / 2 + (-0.5 if sign_rule else 0.5) * flip + D * (z @ z)
    return H


def _spinless(graph: Any, particles: int, V: float) -> Any:
    space, H = nk.hilbert.SpinOrbitalFermions(graph.n_nodes, n_fermions=particles), 0
    for i, j in graph.edges():
        H += V * fermion.number(space, i) @ fermion.number(space, j)
        H -= sum(fermion.create(space, a) @ fermion.destroy(space, b) for a, b in ((i, j), (j, i)))
    return H


def bose_ring() -> Any:
    return _bose_hubbard(nk.graph.Chain(8), 8, 4.0)


def bose_square() -> Any:
    return _bose_hubbard(nk.graph.Square(3), 6, 6.0)


def spin_one_ring() -> Any:
    return _spin_one(8, 0.0, sign_rule=False)


def spin_one_odd_ring() -> Any:
    return _spin_one(7, 0.5, sign_rule=False)


def spinless_ring() -> Any:
    return _spinless(nk.graph.Chain(10), 4, 1.0)


def spinless_ladder() -> Any:
    return _spinless(nk.graph.Grid([5, 2], pbc=[True, False]), 3, 2.0)


def kitaev() -> Any:
    """On 2×2 cells of the honeycomb lattice."""
    space, H = nk.hilbert.Spin(0.5, 8), 0
    for x in range(2):
        for y in range(2):
            ends = (2 * ((1 - x) * 2 + y) + 1, 2 * (x * 2 + 1 - y) + 1, 2 * (x * 2 + y) + 1)
            for sigma, end in zip((spin.sigmax, spin.sigmay, spin.sigmaz), ends, strict=True):
                H += sigma(space, 2 * (x * 2 + y), dtype=complex) @ sigma(space, end, dtype=complex)
    return H


def dicke() -> Any:
    space = nk.hilbert.Fock(4) * nk.hilbert.Spin(0.5, 3)
    field = boson.create(space, 0) + boson.destroy(space, 0)
    atoms = sum(0.5 * spin.sigmaz(space, i) - 0.3 * field @ spin.sigmax(space, i) for i in (1, 2, 3))
    return boson.number(space, 0) + atoms
