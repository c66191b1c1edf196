"""The matrix elements of an operator as moves, which take no memory for the sites that they leave alone."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from vmcsr.errors import InputError
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.sampling.connections import sum_by_row
from vmcsr.sampling.space import N_PROBES, Space, padded

_BYTES_AT_ONCE = 2**27
_ROWS_AT_ONCE = 1024
_MAX_DRAWS = 32
_CANCELLED = 1e-12  # of the terms that make up an element


class Elements(NamedTuple):
    """H(σ, σ') for rows σ. Each σ' ≠ σ whose element is not 0 comes once, as `steps` of the levels at `sites`."""

    diagonal: np.ndarray  # (B,)
    rows: np.ndarray  # (M,)
    sites: np.ndarray  # (M, K), distinct within a move
    steps: np.ndarray  # (M, K); 0 where a site only pads the move
    values: np.ndarray  # (M,)
    names: np.ndarray  # (M,): one number for each move, whose negative names the way back


def elements_of(operator: Any, space: Space, x: np.ndarray) -> Elements:
    """For the configurations x (B, n_sites)."""
    parts = list(in_blocks(operator, space, x))
    width = max(part.sites.shape[1] for _, part in parts)
    columns = [
        (part.diagonal, part.rows + start, *padded(part.sites, part.steps, width), part.values, part.names)
        for start, part in parts
    ]
    return Elements(*map(np.concatenate, zip(*columns, strict=True)))


def in_blocks(operator: Any, space: Space, x: np.ndarray) -> Iterator[tuple[int, Elements]]:
    """The first row of each block of x, and the block's elements."""
    connect, _, most, size, fixed_shape = as_operator(operator, x)
    wanted = N_PROBES if fixed_shape and len(x) <= _ROWS_AT_ONCE else _ROWS_AT_ONCE
    at_once = int(np.clip(_BYTES_AT_ONCE // max(most * size, 1), 1, wanted))
    for start in range(0, len(x), at_once):
        count = min(at_once, len(x) - start)
        block = x[(start + np.arange(at_once if fixed_shape else count)) % len(x)]  # one shape compiles once
        diagonal, *found = connect(block)
        rows, sites, new, terms = (column[found[0] < count] for column in found)
        steps = np.rint((new - block[rows[:, None], sites].astype(float)) / space.spacing[sites]).astype(np.int64)
        names = (steps * space.codes[sites]).sum(axis=1)
        # Several terms can lead to one σ', and may cancel there, as σˣσˣ and σʸσʸ do.
        _, firsts, element = np.unique(names + rows, return_index=True, return_inverse=True)
        values = sum_by_row(element, terms, len(firsts))
        kept = abs(values) > _CANCELLED * sum_by_row(element, abs(terms), len(firsts))
        firsts = firsts[kept]
        yield start, Elements(diagonal[:count], rows[firsts], sites[firsts], steps[firsts], values[kept], names[firsts])


def matrix_of(operator: Any, space: Space, states: np.ndarray) -> scipy.sparse.csr_array:
    """On all `states` of the space, (n_states, n_sites)."""
    names = space.levels(states) @ space.codes
    order, blocks = np.argsort(names), []
    for start, found in in_blocks(operator, space, states):
        targets, count = names[start + found.rows] + found.names, len(found.diagonal)
        columns = order[np.searchsorted(names, targets, sorter=order) % len(names)]
        if np.any(names[columns] != targets):
            raise leads_out(operator)
        places = np.append(found.rows, np.arange(count)), np.append(columns, start + np.arange(count))
        blocks.append(scipy.sparse.csr_array((np.append(found.values, found.diagonal), places), (count, len(names))))
    return scipy.sparse.vstack(blocks, format="csr")


def leads_out(operator: Any) -> InputError:
    return InputError(
        f"system.python: the Hamiltonian leads out of its Hilbert space, {operator.hilbert}. "
        "Drop the constraint, or project the terms that break it"
    )


def survey(operator: Any, space: Space) -> Iterator[tuple[np.ndarray, Elements, np.ndarray]]:
    """Draws of configurations, their elements, and which of those are the first of their move.

    It ends with a draw that shows no new move.
    """
    seen = np.zeros(0, np.int64)
    for draw in range(_MAX_DRAWS):
        x = space.probes(draw)
        found = elements_of(operator, space, x)
        names, firsts = np.unique(abs(found.names), return_index=True)
        new = firsts[~np.isin(names, seen)]
        yield x, found, new
        if draw and not len(new):
            return
        seen = np.union1d(seen, names)
