"""Correlations of the bond operators D = σ_i·σ_j, at the cost of one local energy a sample.

⟨D_a D_b⟩ is Σ_x conj((D_a ψ)(x)) (D_b ψ)(x). That sum includes the x where ψ is 0, which no chain visits, so the
samples are blurred along the bonds first: see `vmcsr.measure.exchanges`.
"""

from typing import Any

import numpy as np

from vmcsr.measure.exchanges import Exchanges, with_copies
from vmcsr.measure.geometry import fourier_sum
from vmcsr.measure.jackknife import estimate
from vmcsr.measure.spins import along_z
from vmcsr.measure.survey import Survey


def dimers(survey: Survey) -> dict[str, Any]:
    """Estimate ⟨D⟩ of each bond on `survey`, and its correlations with the first bond. All ranks must call it.

    On a lattice the result also has their structure factor and the order parameter.
    """
    bonds, orbits = survey.bonds, survey.bonds.orbits
    means, pairs = np.split(survey.from_samples(_moments), [len(bonds.pairs)], axis=1)
    means = orbits.averaged(means)
    connected, row = pairs - orbits.disconnected(means), orbits.of_pairs[0]
    result = bonds.labels() | {"correlations": estimate(pairs[:, row]), "connected": estimate(connected[:, row])}
    result["each_bond"] = {"dot": estimate(means)}
    return result | (_over_the_zone(survey, means, pairs) if survey.hamiltonian.lattice else {})


def _over_the_zone(survey: Survey, means: np.ndarray, pairs: np.ndarray) -> dict[str, Any]:
    """Return the structure factor and the order parameter, summed over the kinds of bond that shifts do not mix."""
    lattice, zone, (starts, vectors) = survey.hamiltonian.lattice, survey.zone, survey.bonds.arrows
    assert lattice is not None
    places_and_vectors = np.c_[starts % lattice.sites_per_cell, np.round(vectors, 6) + 0.0]
    _, kinds = np.unique(places_and_vectors, axis=0, return_inverse=True)
    total = order = np.zeros((len(means), 1))
    for kind in range(kinds.max() + 1):
        (own,) = np.nonzero(kinds == kind)
        columnar = _columnar(survey, vectors[own[0]])
        q, points = np.vstack([zone.q, *columnar]), zone.points[starts[own]]
        # ⟨|Σ_b exp(iq·r_b) (D_b − D̄)|²⟩ / sites, where D̄ is the mean of this kind.
        waves, mean = np.exp(1j * points @ q.T), means[:, own].mean(axis=1, keepdims=True)
        uniform = mean * waves.sum(axis=0)
        factor = fourier_sum(pairs, survey.bonds.orbits.of_pairs[np.ix_(own, own)], points, q)
        factor = (factor + abs(uniform) ** 2 - 2 * (uniform.conj() * (means[:, own] @ waves)).real) / survey.n_sites
        total = total + factor[:, : len(zone.q)]
        order = order + factor[:, [-1 if columnar else factor[0].argmax()]] / survey.n_sites
    entry = zone.labels() | {"connected": estimate(total)} | zone.peak(total)
    return {"order": estimate(order[:, 0]), "structure_factor": entry}


def _columnar(survey: Survey, bond: np.ndarray) -> list[np.ndarray]:
    """Return the q that alternates along `bond`, if the lattice is a chain, square or cubic, and q fits on it."""
    lattice = survey.hamiltonian.lattice
    assert lattice is not None
    metric, q = lattice.basis @ lattice.basis.T, np.pi * bond / (bond @ bond)
    turns = (lattice.axes @ lattice.basis @ q / (2 * np.pi))[np.array(lattice.periodic)]
    is_cubic = lattice.sites_per_cell == 1 and np.allclose(metric, np.diag(metric.diagonal()))
    return [q] if is_cubic and np.allclose(turns, np.rint(turns)) else []


def _moments(survey: Survey) -> np.ndarray:
    """Estimate ⟨D⟩ for each bond, followed by Re⟨D_a D_b⟩ for each class of pairs of bonds."""
    pairs, orbits = survey.bonds.pairs, survey.bonds.orbits
    survey = with_copies(survey)
    count = len(pairs)
    exchanges = Exchanges(survey, pairs, np.ones(2 * count), np.tile(np.arange(count), 2))

    def local(rows: slice) -> np.ndarray:
        x, psi, exchanged = exchanges.blurred(survey.x[rows], survey.uniforms[rows])
        zz = along_z(survey, x)[:, pairs].prod(axis=-1)
        return np.column_stack([psi, zz * psi[:, None] + 2 * survey.hamiltonian.spin_unit**2 * exchanged])

    def add_up(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.append((weights * values[:, 0].conj() @ values).real, orbits.products(values[:, 1:], weights))

    found = survey.groups.mean(local, 8 * count, add_up)
    return found[:, 1:] / found[:, :1]
