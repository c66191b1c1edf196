"""Correlations of singlet pairs of fermions: on a site, on a bond, and on the bonds around a site."""

from typing import Any

import numpy as np

from vmcsr.measure.geometry import Orbits, distances
from vmcsr.measure.jackknife import estimate
from vmcsr.measure.ladders import Products
from vmcsr.measure.survey import Survey
from vmcsr.physics.sites import Fermions


def pairing(survey: Survey) -> dict[str, Any]:
    """Estimate Re⟨Δ†_0 Δ_j⟩ on `survey`, and under "uniform" Re Σ_ij ⟨Δ†_i Δ_j⟩ / sites. All ranks must call it."""
    hamiltonian, n, sites = survey.hamiltonian, survey.n_sites, np.arange(survey.n_sites)
    assert isinstance(hamiltonian.sites, Fermions)
    result: dict[str, Any] = distances(hamiltonian) | {"uniform": {}}

    def add(name: str, pairs: np.ndarray, orbits: Orbits, first: np.ndarray, rows: np.ndarray) -> None:
        """Δ_j is Σ_m rows[j, m] A_m, and `pairs` has ⟨A†A⟩ by class."""
        from_first = np.tensordot(pairs[:, orbits.of_pairs[first]], rows[0, first], (1, 0))
        result[name] = estimate(from_first @ rows.T)
        result["uniform"][name] = estimate(pairs @ orbits.totals(np.outer(*[rows.sum(axis=0)] * 2)) / n)

    if hamiltonian.sites.double_occupancy:
        on_site = survey.two_point(_pairs(n, sites, sites), survey.orbits).real
        add("on_site", on_site, survey.orbits, sites[:1], np.eye(n))
    if hamiltonian.graph is None:
        return result

    bonds = survey.bonds
    both_ways, owners = np.vstack([bonds.pairs, bonds.pairs[:, ::-1]]), np.tile(np.arange(len(bonds.pairs)), 2)
    singlets = survey.two_point(_pairs(n, *both_ways.T), bonds.orbits, owners).real / 2
    result["bond"] = bonds.labels() | {"singlet": estimate(singlets[:, bonds.orbits.of_pairs[0]])}
    around = (bonds.pairs == sites[:, None, None]).any(axis=-1).astype(float)
    (first,) = np.nonzero(around[0])
    add("s", singlets, bonds.orbits, first, around)
    if hamiltonian.lattice and bonds.arrows[1].shape[1] > 1:
        squares = bonds.arrows[1] ** 2
        add("d", singlets, bonds.orbits, first, around * (squares[:, 0] - squares[:, 1]) / squares.sum(axis=1))
    return result


def _pairs(n_sites: int, down: np.ndarray, up: np.ndarray) -> Products:
    """Return the products c↓ c↑ at the sites `down` and `up`."""
    return Products(np.column_stack([up + n_sites, down]), [-1, -1])
