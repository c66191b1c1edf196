"""A space, a Hamiltonian and moves from plain arrays, for programs that use the loop without NetKet."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vmcsr.errors import InputError
from vmcsr.sampling.connections import Operator
from vmcsr.sampling.metropolis import Metropolis
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.flip import Flip
from vmcsr.sampling.space import Space
from vmcsr.sampling.terms import tabulate_terms
from vmcsr.schema import Count, checked


class Sites(Space):
    """The configurations of `n_sites` sites, each of which takes one of the evenly spaced whole numbers `values`.

    If `total` is given, only the configurations whose values add up to it belong to the space.
    """

    def __init__(self, n_sites: int, values: Sequence[int] = (1, -1), total: int | None = None) -> None:
        self.n_sites = checked("n_sites", n_sites, Count)
        self.local_states = checked("values", values, tuple[int, ...])
        steps = np.diff(self.local_states)
        if not len(steps) or not steps[0] or np.any(steps != steps[0]) or np.abs(self.local_states).max() > 127:
            raise InputError(f"values must be two or more evenly spaced numbers from -127 to 127, not {values}.")
        self.first = np.full(n_sites, float(self.local_states[0]))
        self.spacing = np.full(n_sites, float(steps[0]))
        self.top = np.full(n_sites, len(steps))
        self.is_constrained = total is not None
        self.groups = np.full(n_sites, 0 if self.is_constrained else -1)
        self._total = total
        self._total_level = 0 if total is None else (total - self.first.sum()) / steps[0]
        if self._total_level % 1 or not 0 <= self._total_level <= self.top.sum():
            raise InputError(f"No {n_sites} of the values {values} add up to total = {total}. Choose another total.")

    def __repr__(self) -> str:
        return f"Sites({self.n_sites}, values={self.local_states}, total={self._total})"

    def random(self, key: jax.Array, count: int) -> np.ndarray:
        """Return `count` configurations, (count, n_sites), drawn with the random `key`."""
        rng, top = np.random.default_rng(np.asarray(jax.random.key_data(key))), self.top[0]
        if self._total is None:
            levels = rng.integers(top + 1, size=(count, self.n_sites))
        else:
            units = np.tile(np.arange(self.n_sites * top) < self._total_level, (count, 1))
            levels = rng.permuted(units, axis=1).reshape(count, self.n_sites, top).sum(axis=2)
        return (self.first + self.spacing * levels).astype(np.int8)

    def has_at_most(self, n_states: int) -> bool:
        """Return whether there are at most `n_states` configurations, even without a fixed total."""
        return self.n_sites * math.log(len(self.local_states)) <= math.log(max(n_states, 1))


def sum_of_terms(space: Sites, terms: Sequence[tuple[ArrayLike, Sequence[int]]]) -> Operator:
    """Return the Hamiltonian on `space` that is the sum of the `terms`.

    A term is a matrix and the distinct sites that it acts on. Its rows and columns follow the order of the space's
    values, with the first site slowest, as `numpy.kron` gives them. Each matrix must be Hermitian.
    """
    matrices = [np.asarray(matrix) for matrix, _ in terms]
    supports = [list(sites) for _, sites in terms]
    if not terms:
        raise InputError("The Hamiltonian has no terms, so there is nothing to minimise.")
    for number, (matrix, sites) in enumerate(zip(matrices, supports, strict=True)):
        size = len(space.local_states) ** len(sites)
        if not sites or len(set(sites)) < len(sites) or not set(sites) <= set(range(space.n_sites)):
            raise InputError(f"Term {number} acts on {sites}. Name distinct sites from 0 to {space.n_sites - 1}.")
        if matrix.shape != (size, size) or not np.allclose(matrix, matrix.conj().T, atol=1e-12 * abs(matrix).max()):
            raise InputError(
                f"Term {number} acts on {len(sites)} sites, so it needs a Hermitian {size} × {size} matrix."
            )
        levels = np.indices((len(space.local_states),) * len(sites)).sum(axis=0).ravel()
        if space.is_constrained and matrix[levels[:, None] != levels].any():
            raise InputError(f"Term {number} changes the total that {space} fixes. Leave the total out.")
    return tabulate_terms(
        matrices, supports, 0, local_states=space.local_states, dtype=np.result_type(float, *matrices)
    )


def flips(space: Sites) -> Metropolis:
    """Return the rule that gives one site of `space` another value, with a proposal for each site in a sweep."""
    if space.is_constrained:
        raise InputError(f"A flip changes the total that {space} fixes. Use exchanges, or leave the total out.")
    return Metropolis(Flip(np.array(space.local_states, np.int8)), space.n_sites)


def exchanges(space: Sites, pairs: ArrayLike) -> Metropolis:
    """Return the rule that swaps the values of one of the `pairs`, (n_pairs, 2), of sites of `space`."""
    rows = np.array(pairs, np.int32)
    if rows.shape[1:] != (2,) or not rows.size or rows.min() < 0 or rows.max() >= space.n_sites:
        raise InputError(f"pairs must be rows of two sites from 0 to {space.n_sites - 1}.")
    if not space.is_constrained:
        raise InputError(f"Exchanges keep the total, which is free in {space}. Use flips, or fix the total.")
    if len(space.local_states) > 2:
        raise InputError(
            f"Exchanges reach all configurations only if the sites have two values, unlike those of {space}. "
            "Leave the total out and use flips, or describe the system in a job file."
        )
    links = coo_array((np.ones(len(rows)), rows.T), shape=(space.n_sites, space.n_sites))
    if connected_components(links, directed=False, return_labels=False) > 1:
        raise InputError("The pairs do not connect all sites, so the chains would miss configurations. Add pairs.")
    return Metropolis(Exchange(rows, np.ones(len(rows))), space.n_sites)
