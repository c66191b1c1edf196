"""Magnetisation, spin correlations and structure factors, of spins or of fermions with spin."""

from typing import Any

import numpy as np

from vmcsr.measure.geometry import distances
from vmcsr.measure.jackknife import estimate
from vmcsr.measure.ladders import Products
from vmcsr.measure.survey import Survey
from vmcsr.physics.lattices import Bond, marshall_sublattice
from vmcsr.physics.sites import Spins


def magnetisation(survey: Survey) -> dict[str, Any]:
    """Estimate the magnetisation per site on `survey`, and its squares along z. All ranks must call it."""
    signs = _neel_signs(survey)

    def local(x: np.ndarray) -> np.ndarray:
        z = along_z(survey, x)
        staggered = [] if signs is None else [(z * signs).mean(axis=1) ** 2]
        return np.column_stack([z.mean(axis=1), z.mean(axis=1) ** 2, *staggered])

    found = dict(zip(("z", "z_squared", "staggered_z_squared"), survey.diagonal(local).T, strict=False))
    if _may_tilt(survey):
        lowered = (survey.shared(_lowered) * twist_factors(survey)).mean(axis=1)
        found |= {"x": lowered.real, "y": -lowered.imag}
    return {name: estimate(values) for name, values in found.items()}


def correlations(survey: Survey) -> dict[str, Any]:
    """Estimate the correlations of the spin at site 0 with each spin on `survey`. All ranks must call it."""
    row, phases = survey.orbits.of_pairs[0], twist_factors(survey)
    z, zz = survey.shared(_z), survey.shared(_zz)[:, row]
    transverse = (survey.shared(_transverse)[:, row] * phases[0].conj() * phases).real
    lowered = survey.shared(_lowered) * phases
    found = {"zz": zz, "transverse": transverse, "dot": zz + transverse, "zz_connected": zz - z[:, :1] * z}
    found["dot_connected"] = found["zz_connected"] + transverse - (lowered[:, :1].conj() * lowered).real
    if _may_tilt(survey):
        difference = (_lowered_twice(survey)[:, row] * phases[0] * phases).real  # xx − yy
        found |= {"xx": (transverse + difference) / 2, "yy": (transverse - difference) / 2}
    arrays = {name: estimate(values) for name, values in found.items()}
    return distances(survey.hamiltonian) | arrays | {"sites": {"z": estimate(z)}}


def structure_factor(survey: Survey) -> dict[str, Any]:
    """Estimate Σ_ij exp(iq·(r_i − r_j)) C_ij / sites on `survey` for the correlations C. All ranks must call it."""
    orbits, zz, lowered = survey.orbits, survey.shared(_zz), survey.shared(_lowered)
    transverse = survey.shared(_transverse).real
    pairs = {"zz": zz, "transverse": transverse, "dot": zz + transverse}
    pairs["zz_connected"] = zz - orbits.disconnected(survey.shared(_z))
    in_plane = orbits.disconnected(lowered.real) + orbits.disconnected(lowered.imag)
    pairs["dot_connected"] = pairs["zz_connected"] + transverse - in_plane
    found = dict(zip(pairs, np.split(survey.over_zone(np.vstack(list(pairs.values()))), len(pairs)), strict=True))
    result = survey.zone.labels() | {name: estimate(values) for name, values in found.items()}
    result |= survey.zone.peak(found["zz"]) | survey.zone.peak(found["dot"], "dot_peak")
    signs = _neel_signs(survey)
    if signs is not None:
        weights = orbits.totals(np.outer(signs, signs)) / survey.n_sites
        result |= {"staggered": estimate(zz @ weights), "dot_staggered": estimate(pairs["dot"] @ weights)}
    return result


def along_z(survey: Survey, x: np.ndarray) -> np.ndarray:
    """Return σᶻ at each site, (B, sites), of the configurations `x`, in the units of the Hamiltonian of `survey`."""
    n = survey.n_sites
    return survey.hamiltonian.spin_unit * (x if x.shape[1] == n else x[:, n:].astype(float) - x[:, :n])


def lowering(survey: Survey) -> Products:
    """Return S⁻ at each site of the system of `survey`. For fermions that is c†↓ c↑."""
    sites = np.arange(survey.n_sites)[:, None]
    if isinstance(survey.hamiltonian.sites, Spins):
        return Products(sites, [-1])
    return Products(np.hstack([sites + survey.n_sites, sites]), [-1, 1])


def transverse_on_site(survey: Survey, z_squared: np.ndarray) -> np.ndarray:
    """Return σˣσˣ + σʸσʸ of a site of `survey` with itself, which follows from its (σᶻ)², `z_squared`."""
    sites = survey.hamiltonian.sites
    if isinstance(sites, Spins):
        return 4 * survey.hamiltonian.spin_unit**2 * sites.spin * (sites.spin + 1) - z_squared
    return 2 * z_squared


def _z(survey: Survey) -> np.ndarray:
    return survey.orbits.averaged(survey.diagonal(lambda x: along_z(survey, x)))


def _zz(survey: Survey) -> np.ndarray:
    return survey.diagonal(lambda x: along_z(survey, x), survey.orbits.products)


def _lowered(survey: Survey) -> np.ndarray:
    """Estimate σˣ − iσʸ at each site."""
    found = survey.expectations(lowering(survey), np.arange(survey.n_sites), survey.n_sites)
    return 2 * survey.hamiltonian.spin_unit * survey.orbits.averaged(found)


def _transverse(survey: Survey) -> np.ndarray:
    """Estimate 4 S⁺_i S⁻_j, whose real part is σˣσˣ + σʸσʸ, for each class of pairs."""
    orbits, down = survey.orbits, lowering(survey)
    i, j = np.nonzero(~np.eye(survey.n_sites, dtype=bool))
    sums = survey.off_diagonal(down.adjoint().take(i).times(down.take(j)), orbits.of_pairs[i, j], len(orbits.sizes))
    halves = sums * 4 * survey.hamiltonian.spin_unit**2 / orbits.sizes
    on_site = np.where(orbits.ends[0] == orbits.ends[1], transverse_on_site(survey, survey.shared(_zz)), 0)
    return halves + halves[:, orbits.reversed].conj() + on_site


def _lowered_twice(survey: Survey) -> np.ndarray:
    """Estimate 4 S⁻_i S⁻_j for each class of pairs."""
    orbits, down, (i, j) = survey.orbits, lowering(survey), np.triu_indices(survey.n_sites)
    sums = survey.expectations(down.take(i).times(down.take(j)), orbits.of_pairs[i, j], len(orbits.sizes))
    both_orders = np.where(orbits.ends[0] == orbits.ends[1], sums, sums + sums[:, orbits.reversed])
    return 4 * survey.hamiltonian.spin_unit**2 * both_orders / orbits.sizes


def twist_factors(survey: Survey) -> np.ndarray:
    """Return the factors that take S⁻ at each site of `survey` to the physical basis. Those of c†↓ and c↑ cancel."""
    return np.exp(1j * survey.hamiltonian.twist_angles() * isinstance(survey.hamiltonian.sites, Spins))


def _may_tilt(survey: Survey) -> bool:
    """Return whether x and y can differ, as they cannot at a fixed Σσᶻ."""
    return isinstance(survey.hamiltonian.sites, Spins) and bool((survey.space.groups < 0).all())


def _neel_signs(survey: Survey) -> np.ndarray | None:
    """Return ±1 on the two sublattices, or None if the bonds are not bipartite."""
    graph = survey.hamiltonian.graph
    if graph is None:
        return None
    sites = marshall_sublattice(survey.n_sites, [Bond(i, j, abs(J)) for i, j, J in graph.bonds()])
    return None if sites is None else 1.0 - 2 * sites
