"""Correlations of singlet pairs of fermions: on a site, on a bond, and on the bonds around a site."""

from typing import Any, NamedTuple

import numpy as np

from vmcsr.measure.geometry import Orbits, from_each_origin
from vmcsr.measure.jackknife import estimate
from vmcsr.measure.ladders import Products
from vmcsr.measure.survey import Survey
from vmcsr.physics.sites import Fermions


class _Channel(NamedTuple):
    """The pair operators Δ_j = Σ_m rows[j, m] A_m. `pairs` has ⟨A†A⟩ for each class of the `orbits` of the A."""

    pairs: np.ndarray
    orbits: Orbits
    rows: np.ndarray

    def with_site(self, origin: int) -> np.ndarray:
        """Return ⟨Δ†_origin Δ_j⟩ for each site j."""
        (own,) = np.nonzero(self.rows[origin])
        return np.tensordot(self.pairs[:, self.orbits.of_pairs[own]], self.rows[origin, own], (1, 0)) @ self.rows.T

    def uniform(self) -> np.ndarray:
        """Return Σ_ij ⟨Δ†_i Δ_j⟩ / sites."""
        return self.pairs @ self.orbits.totals(np.outer(*[self.rows.sum(axis=0)] * 2)) / len(self.rows)


def pairing(survey: Survey) -> dict[str, Any]:
    """Estimate Re⟨Δ†_i Δ_j⟩ from one site i on `survey`, and its sum over all i and j. All ranks must call it."""
    hamiltonian, n, sites = survey.hamiltonian, survey.n_sites, np.arange(survey.n_sites)
    assert isinstance(hamiltonian.sites, Fermions)
    result: dict[str, Any] = {}
    channels = {}
    if hamiltonian.sites.double_occupancy:
        on_site = survey.two_point(_pairs(n, sites, sites), survey.orbits).real
        channels["on_site"] = _Channel(on_site, survey.orbits, np.eye(n))
    if hamiltonian.graph is not None:
        bonds = survey.bonds
        both_ways, owners = np.vstack([bonds.pairs, bonds.pairs[:, ::-1]]), np.tile(np.arange(len(bonds.pairs)), 2)
        singlets = survey.two_point(_pairs(n, *both_ways.T), bonds.orbits, owners).real / 2
        result["bond"] = bonds.labels() | {"singlet": estimate(singlets[:, bonds.orbits.of_pairs[0]])}
        around = (bonds.pairs == sites[:, None, None]).any(axis=-1).astype(float)
        channels["s"] = _Channel(singlets, bonds.orbits, around)
        if hamiltonian.lattice and bonds.arrows[1].shape[1] > 1:
            squares = bonds.arrows[1] ** 2
            form_factors = (squares[:, 0] - squares[:, 1]) / squares.sum(axis=1)
            channels["d"] = _Channel(singlets, bonds.orbits, around * form_factors)

    def with_site(origin: int) -> dict[str, Any]:
        return {name: estimate(channel.with_site(origin)) for name, channel in channels.items()}

    result["uniform"] = {name: estimate(channel.uniform()) for name, channel in channels.items()}
    return from_each_origin(hamiltonian, with_site) | result


def _pairs(n_sites: int, down: np.ndarray, up: np.ndarray) -> Products:
    """Return the products c↓ c↑ at the sites `down` and `up`."""
    return Products(np.column_stack([up + n_sites, down]), [-1, -1])
