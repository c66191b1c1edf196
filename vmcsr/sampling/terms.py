"""Sums of few-site matrices, tabulated so that listing their moves never builds a whole configuration."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from vmcsr.qgt.kernels import kernel
from vmcsr.sampling.connections import Connections, Operator


class _Table(NamedTuple):
    """The rows of all the terms' matrices, one after another, in compressed sparse form."""

    support: np.ndarray  # (T, S): the sites of each term, padded with site 0
    radix: np.ndarray  # (T, S): their place values in the row index, padded with 0
    first_row: np.ndarray  # (T,)
    diagonal: np.ndarray  # (rows,)
    first_entry: np.ndarray  # (rows + 1,)
    elements: np.ndarray  # (E,), off the diagonal
    sites: np.ndarray  # (E, K)
    levels: np.ndarray  # (E, K): the new index among the local states; −1 where the site only pads


def tabulate_terms(
    matrices: Sequence[Any],
    supports: Sequence[Sequence[int]],
    constant: complex,
    *,
    local_states: tuple[float, ...],
    dtype: np.dtype,
    cutoff: float = 0.0,
) -> Operator:
    """The operator ``constant + Σ matrices[t]``, where term t acts on the sites ``supports[t]``.

    A matrix is dense or sparse, in the Kronecker basis of the evenly spaced ``local_states``, with its first
    site varying slowest. Off-diagonal elements no larger than ``cutoff`` are dropped.
    """
    d, wide = len(local_states), np.result_type(dtype, np.float64)
    support = np.zeros((len(supports), max(1, *map(len, supports))), np.uint32)
    radix = np.zeros(support.shape, np.int64)
    for term, acted in enumerate(supports):
        support[term, : len(acted)] = acted
        radix[term, : len(acted)] = d ** np.arange(len(acted))[::-1]
    sizes = np.array([d ** len(acted) for acted in supports])
    first_row = np.cumsum(sizes) - sizes

    found = [_entries(matrix) for matrix in matrices]
    terms = np.repeat(np.arange(len(found)), [len(entries[0]) for entries in found])
    rows, columns, elements = (np.concatenate(parts) for parts in zip(*found, strict=True))
    diagonal = np.zeros(sizes.sum(), wide)
    np.add.at(diagonal, (first_row[terms] + rows)[rows == columns], elements[rows == columns])
    (kept,) = np.nonzero((rows != columns) & ~(np.abs(elements) <= cutoff))
    kept = kept[np.argsort((first_row[terms] + rows)[kept], kind="stable")]
    terms, rows, columns, elements = terms[kept], rows[kept], columns[kept], elements[kept].astype(wide)
    counts = np.bincount(first_row[terms] + rows, minlength=len(diagonal))

    place = np.maximum(radix[terms], 1)
    new = columns[:, None] // place % d
    changed = (new != rows[:, None] // place % d) & (radix[terms] > 0)
    width = int(changed.sum(axis=1).max(initial=1))
    first = np.argsort(~changed, axis=1, kind="stable")[:, :width]
    sites = np.take_along_axis(support[terms], first, axis=1).astype(np.int32)
    levels = np.take_along_axis(np.where(changed, new, -1), first, axis=1).astype(np.int32)
    for entry in np.flatnonzero(levels[:, -1] < 0):  # Pad smaller moves with sites that they leave alone.
        used = sites[entry, levels[entry] >= 0].tolist()
        sites[entry, len(used) :] = [site for site in range(width) if site not in used][: width - len(used)]

    table = _Table(support, radix, first_row, diagonal, np.append(0, np.cumsum(counts)), elements, sites, levels)
    most = int(np.maximum.reduceat(counts, first_row).sum())
    connect = functools.partial(_connect, table, constant, np.asarray(local_states, np.float64), most)
    return Operator(connect, np.dtype(dtype), most, 20 + 12 * width)


def _entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if scipy.sparse.issparse(matrix):
        matrix = matrix.tocoo()
        return matrix.row.astype(np.int64), matrix.col.astype(np.int64), matrix.data
    matrix = np.asarray(matrix)
    rows, columns = np.nonzero(matrix)
    return rows, columns, matrix[rows, columns]


def _connect(table: _Table, constant: complex, states: np.ndarray, most: int, x: np.ndarray) -> Connections:
    diagonal, *moves = _list_moves(table, states.astype(x.dtype), most, x)
    return Connections(diagonal + constant, *moves)


@kernel
def _list_moves(table: _Table, states: np.ndarray, most: int, x: np.ndarray) -> tuple[np.ndarray, ...]:
    support, radix, first_row, all_diagonals, first_entry, all_elements, all_sites, all_levels = table
    capacity, width = len(x) * most, all_sites.shape[1]
    diagonal, elements = np.zeros(len(x), all_elements.dtype), np.empty(capacity, all_elements.dtype)
    rows, sites = np.empty(capacity, np.int32), np.empty((capacity, width), np.int32)
    values = np.empty((capacity, width), x.dtype)
    levels = np.empty(x.shape[1], np.int64)
    scale = 1 / (float(states[1]) - float(states[0]))
    count = 0
    for row in range(len(x)):
        for site in range(len(levels)):  # Clamped, so that no input can index outside the table.
            levels[site] = min(max(int((float(x[row, site]) - states[0]) * scale + 0.5), 0), len(states) - 1)
        total = diagonal[row]
        for term in range(len(support)):
            line = first_row[term]
            for k in range(support.shape[1]):
                line += radix[term, k] * levels[support[term, k]]
            total += all_diagonals[line]
            for entry in range(first_entry[line], first_entry[line + 1]):
                rows[count], elements[count] = row, all_elements[entry]
                for k in range(width):
                    site, level = all_sites[entry, k], all_levels[entry, k]
                    sites[count, k] = site
                    values[count, k] = states[level] if level >= 0 else x[row, site]
                count += 1
        diagonal[row] = total
    return diagonal, rows[:count], sites[:count], values[:count], elements[:count]
