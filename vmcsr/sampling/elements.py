"""The matrix elements of an operator as moves, which take no memory for the sites that they leave alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse

from vmcsr.backend.device import Device
from vmcsr.errors import InputError
from vmcsr.sampling.connections import Connections, Operator, sum_by_row
from vmcsr.sampling.local_energy import over_connections
from vmcsr.sampling.space import N_PROBES, Domain, Space, padded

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


def elements_of(operator: Operator, space: Space, x: np.ndarray) -> Elements:
    """Return the elements of `operator` in the rows of the configurations `x` (B, n_sites) of `space`."""
    parts = list(in_blocks(operator, space, x))
    width = max(part.sites.shape[1] for _, part in parts)
    columns = [
        (part.diagonal, part.rows + start, *padded(part.sites, part.steps, width), part.values, part.names)
        for start, part in parts
    ]
    return Elements(*map(np.concatenate, zip(*columns, strict=True)))


def in_blocks(operator: Operator, space: Space, x: np.ndarray) -> Iterator[tuple[int, Elements]]:
    """Yield the first row of each block of `x`, and the elements of `operator` on `space` in that block."""
    connect, _, most, size, fixed_shape = operator
    wanted = N_PROBES if fixed_shape and len(x) <= _ROWS_AT_ONCE else _ROWS_AT_ONCE
    at_once = int(np.clip(_BYTES_AT_ONCE // max(most * size, 1), 1, wanted))
    for start in range(0, len(x), at_once):
        count = min(at_once, len(x) - start)
        block = x[(start + np.arange(at_once if fixed_shape else count)) % len(x)]  # one shape compiles once
        diagonal, *found = connect(block)
        rows, sites, new, terms = (column[found[0] < count] for column in found)
        steps = np.rint((new - block[rows[:, None], sites].astype(float)) / space.spacing[sites]).astype(np.int64)
        names = (steps * space.codes[sites]).sum(axis=1)
        firsts, values = _added_up(names + rows, terms)
        yield start, Elements(diagonal[:count], rows[firsts], sites[firsts], steps[firsts], values, names[firsts])


def _added_up(names: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first term and the sum for each σ', which its terms' name stands for. They may cancel, like σˣσˣ and σʸσʸ."""
    _, firsts, element = np.unique(names, return_index=True, return_inverse=True)
    values = sum_by_row(element, terms, len(firsts))
    kept = abs(values) > _CANCELLED * sum_by_row(element, abs(terms), len(firsts))
    return firsts[kept], values[kept]


def has_signs(operator: Operator, space: Domain) -> bool:
    """Return whether `operator` has a positive or complex element off the diagonal, so that ψ > 0 may not do.

    It is judged on the probes of `space`.
    """
    x = space.probes()

    def in_block(rows: slice, moves: Connections) -> bool:
        values = _distinct(x[rows], moves).elements
        return bool(np.any(values.real > 0) or np.any(abs(values.imag) > _CANCELLED * abs(values)))

    return any(over_connections(in_block, operator, x, Device.here()))


def with_distinct_moves(operator: Operator, space: Domain) -> Operator:
    """Return `operator` in a form that lists each σ' once, with the sum of the terms that lead there.

    That form is slower. So an operator that repeats no σ' on the probes of `space` is returned as it is.
    """
    x = space.probes()

    def repeats(rows: slice, moves: Connections) -> bool:
        return len(_distinct(x[rows], moves).rows) < len(moves.rows)

    if not any(over_connections(repeats, operator, x, Device.here())):
        return operator
    return operator._replace(connect=lambda rows: _distinct(rows, operator.connect(rows)))


def _distinct(x: np.ndarray, moves: Connections) -> Connections:
    """Return the `moves` from the rows of `x`, with those that lead to the same σ' joined into one."""
    codes = np.random.default_rng(0).integers(-(2**63), 2**63, x.shape[1:])
    old = x[moves.rows[:, None], moves.sites].astype(float)
    steps = np.rint(1024 * (moves.values - old)).astype(int)
    firsts, elements = _added_up((steps * codes[moves.sites]).sum(axis=1) + moves.rows, moves.elements)
    order = np.argsort(firsts)
    kept = firsts[order]
    return Connections(moves.diagonal, moves.rows[kept], moves.sites[kept], moves.values[kept], elements[order])


def matrix_of(operator: Operator, space: Space, states: np.ndarray) -> scipy.sparse.csr_array:
    """Return the matrix of `operator` between all `states` of `space`, which are (n_states, n_sites)."""
    names = space.levels(states) @ space.codes
    order, blocks = np.argsort(names), []
    for start, found in in_blocks(operator, space, states):
        targets, count = names[start + found.rows] + found.names, len(found.diagonal)
        columns = order[np.searchsorted(names, targets, sorter=order) % len(names)]
        if np.any(names[columns] != targets):
            raise leads_out(space)
        places = np.append(found.rows, np.arange(count)), np.append(columns, start + np.arange(count))
        blocks.append(scipy.sparse.csr_array((np.append(found.values, found.diagonal), places), (count, len(names))))
    return scipy.sparse.vstack(blocks, format="csr")


def leads_out(space: Space) -> InputError:
    """Return the error for a Hamiltonian that has elements between `space` and configurations outside it."""
    return InputError(
        f"system.python: the Hamiltonian leads out of its Hilbert space, {space}. "
        "Drop the constraint, or project the terms that break it"
    )


def survey(operator: Operator, space: Space) -> Iterator[tuple[np.ndarray, Elements, np.ndarray]]:
    """Yield random configurations of `space`, draw by draw, until a draw shows no new move of `operator`.

    Each draw comes with its `Elements`, and with the indices of those that are the first of their move.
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
