"""Densities, the one-body Green function and the momentum distribution, of bosons or fermions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vmcsr.measure.geometry import from_each_origin
from vmcsr.measure.jackknife import estimate
from vmcsr.measure.ladders import Products
from vmcsr.measure.means import DiagonalMeans
from vmcsr.measure.scope import has_electrons
from vmcsr.measure.survey import Survey
from vmcsr.physics.sites import Bosons


def densities(means: DiagonalMeans) -> dict[str, Any]:
    """Estimate the densities, their correlations and their structure factor from the diagonal `means`."""
    hamiltonian, orbits, count = means.hamiltonian, means.orbits, means.n_sites
    n = partial(on_sites, means)
    local: dict[str, Callable[[np.ndarray], np.ndarray]] = {"n": n}
    if has_electrons(hamiltonian):
        local |= {"n_up": lambda x: x[:, count:], "n_down": lambda x: x[:, :count]}
    if has_electrons(hamiltonian) or isinstance(hamiltonian.sites, Bosons):
        local["double_occupancy"] = lambda x: n(x) * (n(x) - 1) / 2
    sites = {name: orbits.averaged(means.diagonal(values)) for name, values in local.items()}
    pairs = means.shared(_density_pairs)

    result: dict[str, Any] = {name: estimate(values.mean(axis=1)) for name, values in sites.items()}
    result["sites"] = {name: estimate(values) for name, values in sites.items()}
    result["correlations"] = from_each_origin(
        hamiltonian, lambda origin: {name: estimate(each[:, orbits.of_pairs[origin]]) for name, each in pairs.items()}
    )
    if hamiltonian.lattice:
        result["structure_factor"] = density_structure_factor(means)
    return result


def density_structure_factor(means: DiagonalMeans) -> dict[str, Any]:
    """Estimate Σ_ij exp(iq·(r_i − r_j)) ⟨n_i n_j⟩ / sites and its connected part from the diagonal `means`."""
    found = {name: means.over_zone(values) for name, values in means.shared(_density_pairs).items()}
    arrays = {name: estimate(values) for name, values in found.items()}
    return means.zone.labels() | arrays | means.zone.peak(found["nn_connected"])


def on_sites(means: DiagonalMeans, x: np.ndarray) -> np.ndarray:
    """Return the number of particles on each site of the system of `means`, (B, sites), in the configurations `x`."""
    return x.reshape(len(x), -1, means.n_sites).sum(axis=1)


def _density_pairs(means: DiagonalMeans) -> dict[str, np.ndarray]:
    """Estimate ⟨n_i n_j⟩ and its connected part for each class of pairs, by their names in the result."""
    n, orbits = partial(on_sites, means), means.orbits
    nn = means.diagonal(n, orbits.products)
    return {"nn": nn, "nn_connected": nn - orbits.disconnected(orbits.averaged(means.diagonal(n)))}


def green_function(survey: Survey) -> dict[str, Any]:
    """Estimate ⟨c†_i c_j⟩ from one site i on `survey`, summed over the spins and for each. All ranks must call it."""
    twist = survey.hamiltonian.twist_angles()

    def entry(pairs: np.ndarray) -> dict[str, Any]:
        def with_site(origin: int) -> dict[str, Any]:
            row = pairs[:, survey.orbits.of_pairs[origin]] * np.exp(1j * (twist - twist[origin]))
            return {"real": estimate(row.real), "imaginary": estimate(row.imag)}

        return from_each_origin(survey.hamiltonian, with_site)

    by_spin = survey.shared(_one_body)
    return entry(np.sum(list(by_spin.values()), axis=0)) | {spin: entry(by_spin[spin]) for spin in by_spin if spin}


def momentum_distribution(survey: Survey) -> dict[str, Any]:
    """Estimate ⟨c†_q c_q⟩ on `survey`, with c_q = Σ_j exp(−iq·r_j) c_j / √sites. All ranks must call it.

    A twist shifts the allowed q.
    """
    found = {spin: survey.over_zone(pairs) for spin, pairs in survey.shared(_one_body).items()}
    n, points = np.sum(list(found.values()), axis=0), survey.zone.points
    shift = np.linalg.lstsq(np.c_[points, np.ones(len(points))], survey.hamiltonian.twist_angles())[0][:-1]
    arrays = {"n": estimate(n)} | {f"n_{spin}": estimate(values) for spin, values in found.items() if spin}
    return survey.zone.labels(shift) | arrays | survey.zone.peak(n)


def _one_body(survey: Survey) -> dict[str, np.ndarray]:
    """Estimate ⟨c†_i c_j⟩ for each class of pairs, by the name of the spin, which is "" if there is none."""
    sites = np.arange(survey.n_sites)[:, None]
    firsts = {"up": survey.n_sites, "down": 0} if has_electrons(survey.hamiltonian) else {"": 0}
    return {spin: survey.two_point(Products(sites + first, [-1]), survey.orbits) for spin, first in firsts.items()}
