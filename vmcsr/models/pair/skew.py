"""Pair states as sums of Pfaffians, and the sum that projects a determinant on a total spin. In NumPy alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

# A state of N spins has next to no weight at a total spin of more than so many times √N above the wanted one.
_WIDEST_SPREAD = 3.0


class Skew(NamedTuple):
    """ψ as Σ_r weights[r] Pf F_r, on the `order` modes in use out of Q. The matrices follow from f as F_r = A_r − A_rᵀ:

        A_r[a, b] = row_factors[r, a] · f[rows[a], columns[b]] · column_factors[r, b].

    The modes are those of the fermions, or up and down for one spin after another. Any further ones are always in use.
    """

    rows: np.ndarray  # (Q,)
    columns: np.ndarray  # (Q,)
    row_factors: np.ndarray  # (terms, Q)
    column_factors: np.ndarray  # (terms, Q)
    weights: np.ndarray  # (terms,)
    order: int


def possible_spins(counts: Sequence[int], n_sites: int) -> list[float]:
    """Return the total spins that particles with these `counts` of each spin can have on `n_sites` sites."""
    most_unpaired = min(sum(counts), 2 * n_sites - sum(counts))
    return [twice / 2 for twice in range(abs(counts[0] - counts[1]), most_unpaired + 1, 2)]


def spin_projection(counts: Sequence[int], n_sites: int, spin: float, rule: np.ndarray | None) -> Skew:
    """Return the Pfaffians whose sum is det f[U, D], projected on the total `spin` S.

    The projector at the magnetisation M is ∫ dβ sin β d^S_MM(β) R_y(β), with Wigner's d and the rotation R_y of all
    spins, as in Tahara and Imada, J. Phys. Soc. Jpn. 77, 114701 (2008). The integrand is a polynomial in cos β, so the
    rule of Gauss and Legendre with n points removes every other spin up to 2n − 1 − S exactly.

    Args:
        counts: the number of particles of each spin.
        n_sites: the number of sites.
        spin: S.
        rule: None for fermions. For spins ½, the factor ±1 of a down spin on each site in the basis of the ansatz,
            which f includes. The rotation is that of the physical basis.
    """
    spins = possible_spins(counts, n_sites)
    least, most = spins[0], spins[-1]
    highest = min(most, spin + _WIDEST_SPREAD * math.sqrt(2 * most))
    cosines, weights = np.polynomial.legendre.leggauss(math.ceil((highest + spin + 1) / 2))
    weights *= ((1 + cosines) / 2) ** least * scipy.special.eval_jacobi(round(spin - least), 0, 2 * least, cosines)
    kept, turned = (np.sqrt((1 + sign * cosines[:, None]) / 2) for sign in (1, -1))

    modes = np.arange(2 * n_sites)
    sites, is_second = (modes % n_sites, modes // n_sites) if rule is None else (modes // 2, modes % 2)
    row_factors, column_factors = np.where(is_second, turned, kept), np.where(is_second, kept, -turned)
    if rule is not None:
        of_mode = np.where(is_second, rule[sites], 1)
        row_factors, column_factors = row_factors * of_mode, column_factors * of_mode * rule[sites]

    # The partners of unpaired particles are further rows or columns of f, which no rotation turns.
    partners = np.arange(n_sites, n_sites + abs(counts[0] - counts[1]))
    are_rows = counts[0] < counts[1]
    ones = np.ones((len(weights), len(partners)))
    return Skew(
        np.append(sites, partners * are_rows),
        np.append(sites, partners * (not are_rows)),
        np.hstack([row_factors, ones * are_rows]),
        np.hstack([column_factors, ones * (not are_rows)]),
        weights,
        2 * max(counts),
    )
