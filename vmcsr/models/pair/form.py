"""Which parameter stands behind each entry of a pair-product state's matrices, in NumPy alone."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from vmcsr.errors import InputError
from vmcsr.models.constant import Constant
from vmcsr.models.pair.skew import Skew, possible_spins, spin_projection
from vmcsr.physics.symmetry import Array, Symmetry, signs_of_permutations
from vmcsr.pytrees import PyTree


class Tied(NamedTuple):
    """A matrix as ``factors * parameters[behind]``."""

    behind: np.ndarray
    factors: np.ndarray

    def of(self, parameters: Array) -> Array:
        """Return the matrix for these flat `parameters`."""
        return self.factors * parameters[self.behind]

    def nearest(self, matrix: np.ndarray) -> np.ndarray:
        """Return the parameters that come nearest to `matrix`."""
        sums = np.zeros(self.behind.max() + 1, matrix.dtype)
        np.add.at(sums, self.behind, self.factors * matrix)
        return sums / np.maximum(np.bincount(self.behind.ravel(), abs(self.factors).ravel()), 1)


class Matrices(NamedTuple):
    """ψ = ± det pairs[U, D] · exp(σ couplings σ / 2) · Π cosh(bias + σ weights). Either arrays, or `Tied`."""

    bias: Any
    couplings: Any
    weights: Any
    pairs: Any


NAMES = Matrices("bias", "jastrow", "kernel", "pairs")  # of the parameters; this is also their order in a flat vector


@dataclasses.dataclass(frozen=True)
class Form:
    """The fields of `PairProduct` that fix its parameters."""

    n_modes: int
    counts: tuple[int, ...]
    fermions: bool
    alpha: float
    jastrow: str
    singlet: bool
    translations: Constant | None
    boundary_signs: Constant | None
    sign_rule: Constant | None
    total_spin: float | None = None

    @property
    def n_sites(self) -> int:
        """The number of sites. For fermions, each spin has a mode on each."""
        return self.n_modes // len(self.counts) if self.fermions else self.n_modes

    @property
    def n_pairs(self) -> int:
        """The order of the determinant, which is the larger of the counts."""
        return max(self.counts)

    @property
    def is_balanced(self) -> bool:
        """True if there are as many up as down."""
        return self.counts == (self.n_pairs,) * 2

    @property
    def may_swap_spins(self) -> bool:
        """True if the kernel can take an image in which up and down have changed their parts."""
        return self.is_balanced

    @property
    def n_first(self) -> int:
        """The number of up spins, or of fermions in the first block."""
        return self.counts[0]

    @functools.cached_property
    def skew(self) -> Skew | None:
        """The Pfaffians that make up ψ, or None if it is a determinant. Singlet pairs need no projection."""
        if self.total_spin is None or self.singlet:
            return None
        return spin_projection(self.counts, self.n_sites, self.total_spin, None if self.fermions else self.rule)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of f. Unpaired particles have partners in more rows or columns, which are always used."""
        if len(self.counts) == 1:
            return self.n_sites, self.n_pairs
        return self.n_sites + self.n_pairs - self.counts[0], self.n_sites + self.n_pairs - self.counts[1]

    @property
    def shifts(self) -> np.ndarray:
        """The translations that tie the parameters, (T, n_sites). Without any, it is the identity alone."""
        return np.arange(self.n_sites)[None] if self.translations is None else np.asarray(self.translations)

    @property
    def crossings(self) -> np.ndarray:
        """The sign that each translation gives to each site at the boundary, (T, n_sites)."""
        return np.ones(self.shifts.shape) if self.boundary_signs is None else np.asarray(self.boundary_signs)

    @property
    def rule(self) -> np.ndarray:
        """The sign that the sign rule gives to each site, (n_sites,)."""
        return np.ones(self.n_sites) if self.sign_rule is None else np.asarray(self.sign_rule)

    @property
    def mode_group(self) -> np.ndarray:
        """The permutations of the modes under which the Jastrow and RBM factors are invariant."""
        group = np.hstack([self.shifts + first for first in range(0, self.n_modes, self.n_sites)])
        has_the_flip = self.fermions and self.singlet and self.total_spin is None
        return np.vstack([group, (group + self.n_sites) % self.n_modes]) if has_the_flip else group

    @property
    def n_inputs(self) -> int:
        """The number of weights of a filter. With a total spin, the two modes of a site share theirs."""
        return self.n_modes if self.total_spin is None else self.n_sites

    @property
    def n_filters(self) -> int:
        """The number of independent hidden units. Each has a copy for every element of `mode_group`."""
        return math.ceil(self.alpha * self.n_sites / len(self.mode_group) - 1e-9)

    def check(self) -> None:
        """Raise InputError if the fields do not go together."""
        n, counts = self.n_sites, self.counts
        if self.fermions and (self.n_modes % len(counts) or max(counts) > n):
            raise InputError(f"counts = {counts} do not fit {self.n_modes} modes. Give the fermions of each spin.")
        if not self.fermions and (len(counts) != 2 or sum(counts) != n):
            raise InputError(f"counts = {counts} must be the up and the down spins, which add up to the {n} sites.")
        if not self.is_balanced and (self.singlet or self.translations is not None):
            raise InputError(f"singlet and translations need two equal counts, not {counts}. Leave them out.")
        if self.jastrow == "gutzwiller" and not (self.fermions and len(counts) == 2):
            raise InputError('jastrow="gutzwiller" needs fermions with spin. Use "full" or "none".')
        if self.fermions and (self.boundary_signs is not None or self.sign_rule is not None):
            raise InputError("boundary_signs and sign_rule are for spins. Leave them out.")
        if self.total_spin is not None:
            self._check_total_spin(self.total_spin)
        shifts, crossings, rule = self.shifts, self.crossings, self.rule
        if shifts.ndim != 2 or shifts.shape[1] != n or np.any(np.sort(shifts) != np.arange(n)):
            raise InputError(f"Each row of translations must list the sites from 0 to {n - 1} once.")
        if crossings.shape != shifts.shape or rule.shape != (n,) or np.any(abs(np.vstack([crossings, rule])) != 1):
            raise InputError("boundary_signs must be ±1 for each entry of translations, and sign_rule for each site.")
        signs_of = {row.tobytes(): signs for row, signs in zip(shifts, crossings, strict=True)}
        for row, signs in zip(shifts, crossings, strict=True):
            known = np.array([signs_of.get(product.tobytes(), 0 * signs) for product in shifts[:, row]])
            if len(signs_of) < len(shifts) or np.any(abs((known * signs * crossings[:, row]).sum(axis=1)) != n):
                raise InputError("translations, with their boundary_signs, must be a whole group. List each once.")
        if np.any(abs(rule[shifts] @ rule) != n):
            raise InputError("Each of the translations must keep sign_rule, or reverse all of it. Choose fewer.")

    def _check_total_spin(self, spin: float) -> None:
        if len(self.counts) != 2 or spin not in possible_spins(self.counts, self.n_sites):
            raise InputError(f"total_spin = {spin:g} is not possible with counts = {self.counts}. Choose another.")
        if self.singlet and spin:
            raise InputError("singlet pairs have total_spin = 0. Leave one of the two out.")
        if not self.fermions and (self.alpha or self.jastrow != "none"):
            raise InputError(
                'The Jastrow and RBM factors of spins would break total_spin. Use alpha=0, jastrow="none".'
            )

    @functools.cached_property
    def ties(self) -> Matrices:
        """The `Tied` form of each matrix, with indices into its own parameter, or None for one that is left out."""
        group, filters, n = self.mode_group, self.n_filters, self.n_sites
        bias = weights = couplings = None
        if filters:
            index = (group.T[:, None] % self.n_inputs * filters + np.arange(filters)[:, None]).reshape(self.n_modes, -1)
            weights = Tied(index, np.ones(index.shape, np.int8))
            if self.fermions or not self.singlet:
                bias = Tied(np.repeat(np.arange(filters), len(group)), np.ones(index.shape[1], np.int8))
        if self.jastrow != "none":
            apart = abs(np.subtract.outer(*[np.arange(self.n_modes)] * 2))
            used = apart == n if self.jastrow == "gutzwiller" else apart > 0
            couplings = orbits(used, zip(group, np.ones(group.shape), strict=True), is_symmetric=True)
        if couplings and self.total_spin is not None:  # Only the charges of the sites may be coupled.
            couplings = _between_charges(couplings, n)
        used = np.ones(self.shape, bool)
        used[np.diag_indices(0 if self.fermions else n)] = False
        moves = zip(self.shifts, self.crossings, strict=True) if self.is_balanced else ()
        pairs = orbits(used, moves, is_symmetric=self.singlet)
        pairs.factors[:, :n] *= self.rule[: self.shape[1]].astype(np.int8)
        return Matrices(bias, couplings, weights, pairs)

    def matrices(self, params: PyTree) -> Matrices:
        """Return the matrices for the parameters `params`, which are given by name."""
        return Matrices(*(tied and tied.of(params[name].ravel()) for name, tied in zip(NAMES, self.ties, strict=True)))

    def with_rule(self, pairs: np.ndarray) -> np.ndarray:
        """Return the matrix of the determinant for `pairs`, which is f in the physical basis."""
        return pairs * np.append(self.rule, np.ones(self.shape[1]))[: self.shape[1]]

    def invariances(self) -> Symmetry:
        """Return the symmetries that only multiply ψ by a number, with those numbers as their coefficients."""
        return self._invariances

    @functools.cached_property
    def _invariances(self) -> Symmetry:
        shifts, rule, n_pairs = self.shifts, self.rule, self.n_pairs
        has_the_flip = self.singlet or (self.total_spin is not None and self.is_balanced)
        parity = (-1) ** (n_pairs + int(self.total_spin or 0))
        if self.fermions:
            group = self.mode_group[: len(shifts)]
            group = np.vstack([group, (group + self.n_sites) % self.n_modes]) if has_the_flip else group
            return Symmetry(group, np.ones(len(group)), np.where(group[:, 0] < self.n_sites, 1, parity), fermions=True)
        factors = (
            signs_of_permutations(shifts) * self.crossings.prod(axis=1) * (rule[shifts[:, 0]] * rule[0]) ** n_pairs
        )
        if not has_the_flip:
            return Symmetry(shifts, np.ones(len(shifts)), factors)
        flipped = factors * parity * rule.prod()
        return Symmetry(np.vstack([shifts, shifts]), np.repeat([1, -1], len(shifts)), np.append(factors, flipped))


def _between_charges(couplings: Tied, n_sites: int) -> Tied:
    """Tie the Jastrow `couplings` of electrons on `n_sites` sites further, so that they do not depend on the spins."""
    opposite = couplings.behind[:n_sites, n_sites:]
    is_used = couplings.factors != 0
    behind = np.zeros_like(couplings.behind)
    behind[is_used] = np.unique(np.tile(np.minimum(opposite, opposite.T), (2, 2))[is_used], return_inverse=True)[1]
    return Tied(behind, couplings.factors)


def form_of(n_modes: int, **fields: Any) -> Form:
    """Return the checked `Form` on `n_modes` modes with these `fields`, of which the arrays may be left out.

    Equal fields give the same object, so that its ties are worked out once.
    """
    arrays = {"translations": np.int32, "boundary_signs": float, "sign_rule": float}
    for name, dtype in arrays.items():
        fields[name] = None if fields.get(name) is None else Constant.of(np.asarray(fields[name], dtype))
    return _checked(Form(n_modes, **fields))


@functools.lru_cache(maxsize=16)
def _checked(form: Form) -> Form:
    form.check()
    return form


def orbits(used: np.ndarray, moves: Iterable[tuple[np.ndarray, np.ndarray]], *, is_symmetric: bool) -> Tied:
    """Tie the `used` entries of a matrix with a[p_i, p_j] = s_i s_j a[i, j] for each (p, s) of `moves`.

    With `is_symmetric`, a[j, i] = a[i, j] too. These conditions can force an entry to be 0.
    """
    places = np.flatnonzero(used)
    first = places.astype(np.int32)  # the lowest place that each entry is tied to
    factors = np.ones(len(places), np.int8)
    is_free = np.ones(len(places), bool)  # False for an entry that equals its own negative
    rows, columns = np.divmod(places, used.shape[1])
    for permutation, signs in moves:
        moved_rows, moved_columns = (permutation.astype(np.int32).take(each) for each in (rows, columns))
        images = [moved_rows * used.shape[1] + moved_columns]
        if is_symmetric:
            images.append(moved_columns * used.shape[1] + moved_rows)
        has_signs = signs.min() < 0
        sign = (signs[rows] * signs[columns]).astype(np.int8) if has_signs else np.int8(1)
        for image in images:
            if has_signs:
                is_free &= (image != places) | (sign > 0)
            np.copyto(factors, sign, where=image < first)
            np.minimum(first, image, out=first)
    tied = Tied(np.zeros(used.shape, np.int32), np.zeros(used.shape, np.int8))
    tied.behind.flat[places[is_free]] = np.unique(first[is_free], return_inverse=True)[1]
    tied.factors.flat[places[is_free]] = factors[is_free]
    return tied
