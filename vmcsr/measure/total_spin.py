"""The total spin, from the local value of (Σσ)² on blurred samples. That value has no spread in an eigenstate."""

from typing import Any

import numpy as np

from vmcsr.measure.exchanges import Exchanges, with_copies
from vmcsr.measure.jackknife import estimate
from vmcsr.measure.spins import along_z, transverse_on_site, twist_factors
from vmcsr.measure.survey import Survey, random_parts


def total_spin(survey: Survey) -> dict[str, Any]:
    """Estimate ⟨(Σσ)²⟩ on `survey`, and the S for which that is 4 S (S + 1). All ranks must call it."""
    squared = survey.from_samples(_squared)
    spin = (np.sqrt(np.maximum(1 + squared / survey.hamiltonian.spin_unit**2, 0)) - 1) / 2
    return {"squared": estimate(squared), "spin": estimate(spin)}


def _squared(survey: Survey) -> np.ndarray:
    survey = with_copies(survey)
    parts = _exchanges(survey)

    def local(rows: slice) -> np.ndarray:
        x = survey.x[rows].copy()
        psi, exchanged = np.ones(len(x), complex), np.zeros((len(x), 1), complex)
        chosen, uniforms = np.divmod(survey.uniforms[rows] * len(parts), 1)
        for number, exchanges in enumerate(parts):
            own = chosen == number
            if own.any():
                x[own], psi[own], exchanged[own] = exchanges.blurred(x[own], uniforms[own])
        z = along_z(survey, x.astype(float))
        diagonal = z.sum(axis=1) ** 2 + transverse_on_site(survey, z**2).sum(axis=1)
        applied = diagonal * psi + len(parts) * exchanged[:, 0]
        return np.column_stack([abs(psi) ** 2, (psi.conj() * applied).real])

    norm, total = survey.groups.mean(local, survey.n_sites**2).T
    return total / norm


def _exchanges(survey: Survey) -> list[Exchanges]:
    """Return Σ σˣσˣ + σʸσʸ over all pairs of different sites, in parts of which each sample takes one."""
    pairs, orbits = np.column_stack(np.triu_indices(survey.n_sites, 1)), survey.orbits
    if not len(pairs):
        return []
    # Like every mean, this one is averaged over the symmetries, which act where a twist is spread over the bonds.
    phases = np.outer(twist_factors(survey).conj(), twist_factors(survey))
    averaged = (orbits.totals(phases.real) + 1j * orbits.totals(phases.imag)) / orbits.sizes
    coefficients = 4 * survey.hamiltonian.spin_unit**2 * averaged[orbits.of_pairs[*pairs.T]]
    parts = []
    for part in random_parts(len(pairs), max(survey.most_products // 2, 1)):
        both_ways = np.append(coefficients[part], coefficients[part].conj())
        parts.append(Exchanges(survey, pairs[part], both_ways, np.zeros(2 * len(part), int)))
    return parts
