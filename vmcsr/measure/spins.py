"""Magnetisation, spin correlations and structure factors, of spins or of fermions with spin."""

from typing import Any

import numpy as np

from vmcsr.measure.geometry import from_each_origin
from vmcsr.measure.jackknife import estimate
from vmcsr.measure.ladders import Products
from vmcsr.measure.means import DiagonalMeans
from vmcsr.measure.survey import Survey
from vmcsr.physics.lattices import neel_signs
from vmcsr.physics.sites import Spins


def magnetisation(survey: Survey) -> dict[str, Any]:
    """Estimate the magnetisation per site on `survey`, and its squares along z. All ranks must call it."""
    result = magnetisation_along_z(survey)
    if _may_tilt(survey):
        lowered = (survey.shared(_lowered) * twist_factors(survey)).mean(axis=1)
        result |= {"x": estimate(lowered.real), "y": estimate(-lowered.imag)}
    return result


def magnetisation_along_z(means: DiagonalMeans) -> dict[str, Any]:
    """Estimate those entries of `magnetisation` that need only the diagonal `means`."""
    signs = _neel_signs(means)

    def local(x: np.ndarray) -> np.ndarray:
        z = along_z(means, x)
        staggered = [] if signs is None else [(z * signs).mean(axis=1) ** 2]
        return np.column_stack([z.mean(axis=1), z.mean(axis=1) ** 2, *staggered])

    found = zip(("z", "z_squared", "staggered_z_squared"), means.diagonal(local).T, strict=False)
    return {name: estimate(values) for name, values in found}


def correlations(survey: Survey) -> dict[str, Any]:
    """Estimate the correlations of the spin at one site with each spin on `survey`. All ranks must call it."""
    phases = twist_factors(survey)
    lowered = survey.shared(_lowered) * phases

    def with_site(origin: int) -> dict[str, Any]:
        row, found = survey.orbits.of_pairs[origin], _zz_with(survey, origin)
        transverse = (survey.shared(_transverse)[:, row] * phases[origin].conj() * phases).real
        found |= {"transverse": transverse, "dot": found["zz"] + transverse}
        found["dot_connected"] = found["zz_connected"] + transverse - (lowered[:, [origin]].conj() * lowered).real
        if _may_tilt(survey):
            difference = (survey.shared(_lowered_twice)[:, row] * phases[origin] * phases).real  # xx − yy
            found |= {"xx": (transverse + difference) / 2, "yy": (transverse - difference) / 2}
        return {name: estimate(values) for name, values in found.items()}

    return from_each_origin(survey.hamiltonian, with_site) | {"sites": {"z": estimate(survey.shared(_z))}}


def correlations_along_z(means: DiagonalMeans) -> dict[str, Any]:
    """Estimate those entries of `correlations` that need only the diagonal `means`."""

    def with_site(origin: int) -> dict[str, Any]:
        return {name: estimate(values) for name, values in _zz_with(means, origin).items()}

    return from_each_origin(means.hamiltonian, with_site) | {"sites": {"z": estimate(means.shared(_z))}}


def structure_factor(survey: Survey) -> dict[str, Any]:
    """Estimate Σ_ij exp(iq·(r_i − r_j)) C_ij / sites on `survey` for the correlations C. All ranks must call it."""
    orbits, zz, lowered = survey.orbits, survey.shared(_zz), survey.shared(_lowered)
    transverse = survey.shared(_transverse).real
    pairs = {"transverse": transverse, "dot": zz + transverse}
    disconnected = sum(orbits.disconnected(each) for each in (survey.shared(_z), lowered.real, lowered.imag))
    pairs["dot_connected"] = pairs["dot"] - disconnected
    return structure_factor_along_z(survey) | _fourier_sums(survey, pairs, "dot", "dot_")


def structure_factor_along_z(means: DiagonalMeans) -> dict[str, Any]:
    """Estimate those entries of `structure_factor` that need only the diagonal `means`."""
    zz = means.shared(_zz)
    pairs = {"zz": zz, "zz_connected": zz - means.orbits.disconnected(means.shared(_z))}
    return means.zone.labels() | _fourier_sums(means, pairs, "zz", "")


def _fourier_sums(means: DiagonalMeans, pairs: dict[str, np.ndarray], main: str, prefix: str) -> dict[str, Any]:
    """Return the structure factor of each of the correlations `pairs`, which are given by classes of pairs of sites.

    That of the name `main` also gets its peak and its value for Néel order, under names that begin with `prefix`.
    """
    found = dict(zip(pairs, np.split(means.over_zone(np.vstack(list(pairs.values()))), len(pairs)), strict=True))
    result = {name: estimate(values) for name, values in found.items()} | means.zone.peak(found[main], f"{prefix}peak")
    signs = _neel_signs(means)
    if signs is not None:
        weights = means.orbits.totals(np.outer(signs, signs)) / means.n_sites
        result[f"{prefix}staggered"] = estimate(pairs[main] @ weights)
    return result


def along_z(means: DiagonalMeans, x: np.ndarray) -> np.ndarray:
    """Return σᶻ at each site, (B, sites), of the configurations `x`, in the units of the Hamiltonian of `means`."""
    n = means.n_sites
    return means.hamiltonian.spin_unit * (x if x.shape[1] == n else x[:, n:].astype(float) - x[:, :n])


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


def _z(means: DiagonalMeans) -> np.ndarray:
    return means.orbits.averaged(means.diagonal(lambda x: along_z(means, x)))


def _zz(means: DiagonalMeans) -> np.ndarray:
    return means.diagonal(lambda x: along_z(means, x), means.orbits.products)


def _zz_with(means: DiagonalMeans, origin: int) -> dict[str, np.ndarray]:
    """Estimate ⟨σᶻσᶻ⟩ between the site `origin` and each site, and its connected part."""
    z, zz = means.shared(_z), means.shared(_zz)[:, means.orbits.of_pairs[origin]]
    return {"zz": zz, "zz_connected": zz - z[:, [origin]] * z}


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


def _neel_signs(means: DiagonalMeans) -> np.ndarray | None:
    graph = means.hamiltonian.graph
    return None if graph is None else neel_signs(graph)
