"""Sums of products of creation and annihilation operators, as tables of few-mode matrices.

A fermion operator brings a factor −1 for each occupied mode before its own. Two on one mode cancel in that, so the
sign of a move is (−1)^Σ, where Σ adds up, over the modes that change, the fermions before each. The tables hold the
elements without that sign.
"""

import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from vmcsr.sampling.connections import BothWays, Connections, Operator, Slots
from vmcsr.sampling.terms import tabulate_terms

Term = tuple[tuple[int, int], ...]  # (mode, 1 if it creates and 0 if it annihilates), as the product is written


def tabulate_fermions(terms: Mapping[Term, complex], dtype: np.dtype) -> Operator:
    """Return the `Operator` of a sum of products of creation and annihilation operators.

    `terms` maps each product to its factor, and `dtype` is the type of the matrix elements. The operator takes
    configurations of occupations, which are 0 or 1 for each mode.
    """
    matrices: dict[tuple[int, ...], np.ndarray] = {}
    for term, weight in terms.items():
        modes = tuple(sorted({int(mode) for mode, _ in term})) or (0,)
        pattern = tuple((modes.index(mode), bool(creates)) for mode, creates in term)
        matrices[modes] = matrices.get(modes, 0) + weight * _matrix(pattern, len(modes))
    unsigned = tabulate_terms(list(matrices.values()), list(matrices), 0, local_states=(0.0, 1.0), dtype=dtype)
    in_slots = None if unsigned.in_slots is None else Partial(_slots_with_signs, unsigned.in_slots)
    return unsigned._replace(connect=BothWays(functools.partial(_with_signs, unsigned), in_slots, unsigned.table))


@functools.cache
def _matrix(term: Term, n_modes: int) -> np.ndarray:
    """Return the matrix of the product `term` on `n_modes` modes, without the sign that `_with_signs` adds later."""
    matrix = np.zeros((2**n_modes, 2**n_modes))
    for column, start in enumerate(np.ndindex((2,) * n_modes)):
        x = list(start)
        element = 1
        for mode, creates in reversed(term):
            if x[mode] == creates:  # It creates in a filled mode, or annihilates in an empty one.
                element = 0
            element *= (-1) ** sum(x[:mode])
            x[mode] = int(creates)
        passed = sum(sum(x[:mode]) for mode in range(n_modes) if x[mode] != start[mode])
        matrix[np.ravel_multi_index(x, (2,) * n_modes), column] = element * (-1) ** passed
    return matrix


def _with_signs(unsigned: Operator, x: np.ndarray) -> Connections:
    """Return the connections of `unsigned` for the configurations `x`, (B, n_modes), with the sign of each move."""
    found = unsigned.connect(x)
    occupied = x > 0
    is_odd_before = np.logical_xor.accumulate(occupied, axis=1) ^ occupied
    flips = np.zeros(len(found.rows), bool)
    for sites, values in zip(found.sites.T, found.values.T, strict=True):
        places = found.rows * x.shape[1] + sites
        flips ^= is_odd_before.take(places) & (occupied.take(places) != (values > 0))
    return found._replace(elements=np.where(flips, -found.elements, found.elements))


def _slots_with_signs(unsigned: Callable[[jax.Array], Slots], x: jax.Array) -> Slots:
    """Return the slots of `unsigned` for the configurations `x`, (B, n_modes), with the sign of each move."""
    found = unsigned(x)
    occupied = x > 0
    places = (jnp.arange(len(x))[:, None, None], found.sites)
    before = jnp.cumsum(occupied, axis=1) - occupied  # the number of fermions before each mode
    passed = jnp.where(occupied[places] != (found.values > 0), before[places], 0).sum(axis=-1)
    return found._replace(elements=jnp.where(passed % 2, -found.elements, found.elements))
