"""Sums of few-site matrices, tabulated so that listing their moves never builds a whole configuration."""

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.tree_util import Partial

from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.sampling.connections import BothWays, Connections, Operator, Slots

_Matrix: TypeAlias = np.ndarray | scipy.sparse.sparray | scipy.sparse.spmatrix


class TermTable(NamedTuple):
    """The rows of the matrices of all T terms, one after another, in compressed sparse form.

    A term acts on at most S sites. There are E entries off the diagonals, each of which changes at most K sites.
    """

    support: np.ndarray  # (T, S): the sites of each term, padded with site 0
    radix: np.ndarray  # (T, S): their place values in the row index, padded with 0
    first_row: np.ndarray  # (T,): where the rows of each term begin
    diagonal: np.ndarray  # (rows,): the diagonal element of each row
    first_entry: np.ndarray  # (rows + 1,): where the entries of each row begin
    elements: np.ndarray  # (E,): the value of each entry
    sites: np.ndarray  # (E, K): the sites that it changes
    levels: np.ndarray  # (E, K): the new index among the local states; −1 where the site only pads
    constant: complex = 0  # that is added to the diagonal


def tabulate_terms(
    matrices: Sequence[_Matrix],
    supports: Sequence[Sequence[int]],
    constant: complex,
    *,
    local_states: tuple[float, ...],
    dtype: np.dtype,
    cutoff: float = 0.0,
) -> Operator:
    """Return the `Operator` of ``constant + Σ matrices[t]``, where term t acts on the sites ``supports[t]``.

    Args:
        matrices: a dense or sparse matrix for each term, in the Kronecker basis of the local states, with its first
            site varying slowest.
        supports: the sites of each term.
        constant: a number that is added to the diagonal.
        local_states: the values that a site can have, which must be evenly spaced.
        dtype: the type that the operator reports for its elements. The tables have at least double precision.
        cutoff: off-diagonal elements that are no larger in size are dropped.
    """
    table, most = _tabulate(matrices, supports, len(local_states), np.result_type(dtype, np.float64), cutoff)
    states = np.asarray(local_states, np.float64)
    connect = functools.partial(_connect, table, constant, states, most)
    in_slots = None
    if most and not Device.here().is_cpu:
        # Each term gets as many slots as its fullest row has entries.
        widths = np.maximum.reduceat(np.diff(table.first_entry), table.first_row)
        terms = np.repeat(np.arange(len(widths)), widths)
        ranks = np.arange(most) - (np.cumsum(widths) - widths)[terms]
        with jax.core.eval_context():  # The table is kept, and the caller may be tracing.
            in_slots = jax.device_put(Partial(_in_slots, table, constant, states, terms, ranks))
    return Operator(
        BothWays(connect, in_slots, table._replace(constant=constant)),
        np.dtype(dtype),
        most,
        20 + 12 * table.sites.shape[1],
    )


def _tabulate(
    matrices: Sequence[_Matrix], supports: Sequence[Sequence[int]], d: int, wide: np.dtype, cutoff: float
) -> tuple[TermTable, int]:
    """Return the table of the terms for sites with `d` states, and the most moves that a configuration can have.

    The elements are stored in the dtype `wide`. The other arguments are those of `tabulate_terms`.
    """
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

    table = TermTable(support, radix, first_row, diagonal, np.append(0, np.cumsum(counts)), elements, sites, levels)
    return table, int(np.maximum.reduceat(counts, first_row).sum())


def _entries(matrix: _Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, the columns and the values of a sparse matrix's entries, or of a dense one's that are not 0."""
    if scipy.sparse.issparse(matrix):
        coordinates = cast(scipy.sparse.sparray, matrix).tocoo()
        return coordinates.row.astype(np.int64), coordinates.col.astype(np.int64), coordinates.data
    matrix = np.asarray(matrix)
    rows, columns = np.nonzero(matrix)
    return rows, columns, matrix[rows, columns]


def _connect(table: TermTable, constant: complex, states: np.ndarray, most: int, x: np.ndarray) -> Connections:
    """Return the connections of the configurations `x`, (B, n_sites), from the CPU kernel or else from NumPy."""
    cpu = Device.here().load(_KERNEL, table.elements.dtype, x.dtype)
    list_moves = cpu.list_moves if cpu else _in_numpy
    diagonal, *moves = list_moves(table, states.astype(x.dtype), most, x)
    return Connections(diagonal + constant, *moves)


def _in_numpy(table: TermTable, states: np.ndarray, most: int, x: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the diagonal of the configurations `x`, and the rows, sites, values and elements of their moves.

    It is the twin of the kernel's `list_moves`, and takes `most` only to have the same arguments.
    """
    levels = np.rint((x - float(states[0])) / (float(states[1]) - float(states[0]))).astype(np.int64)
    lines = table.first_row + (levels[:, table.support] * table.radix).sum(axis=-1)  # (B, T)
    firsts = table.first_entry[lines].ravel()
    counts = np.diff(table.first_entry)[lines].ravel()
    entries = np.repeat(firsts + counts - np.cumsum(counts), counts) + np.arange(counts.sum())
    rows = np.repeat(np.arange(len(x), dtype=np.int32), counts.reshape(lines.shape).sum(axis=1))
    sites, new = table.sites[entries], table.levels[entries]
    values = np.where(new >= 0, states[new], x[rows[:, None], sites])
    return table.diagonal[lines].sum(axis=1), rows, sites, values, table.elements[entries]


def _in_slots(
    table: TermTable, constant: jax.Array, states: jax.Array, terms: jax.Array, ranks: jax.Array, x: jax.Array
) -> Slots:
    """Return the `Slots` of the configurations `x`, (B, n_sites), in JAX.

    Slot c has the entry number `ranks[c]` in the row of term `terms[c]`, if that row has so many.
    """
    levels = jnp.rint((x - states[0]) / (states[1] - states[0])).astype(jnp.int32)
    lines = table.first_row + (levels[:, table.support] * table.radix).sum(axis=-1)
    entries = table.first_entry[lines[:, terms]] + ranks
    is_filled = entries < table.first_entry[lines[:, terms] + 1]
    entries = jnp.where(is_filled, entries, 0)
    sites, new = table.sites[entries], table.levels[entries]
    values = jnp.where(new >= 0, states.astype(x.dtype)[new], x[jnp.arange(len(x))[:, None, None], sites])
    elements = jnp.where(is_filled, table.elements[entries], 0)
    return Slots(table.diagonal[lines].sum(axis=1) + constant, sites, values, elements)


def _trial(cpu: ModuleType, wide: np.dtype, dtype: np.dtype) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """Return the moves of a small random operator from the kernel `cpu`, and from its twin in NumPy."""
    random = np.random.default_rng(0)
    matrices = [random.normal(size=(size, size)).astype(wide) for size in (3, 9, 9)]
    table, most = _tabulate(matrices, [[2], [0, 1], [3, 1]], 3, wide, 0.5)
    arguments = table, np.arange(3, dtype=dtype), most, random.integers(3, size=(8, 4)).astype(dtype)
    return cpu.list_moves(*arguments), _in_numpy(*arguments)


_USUAL = [(np.dtype(wide), np.dtype(np.int8)) for wide in (np.float64, np.complex128)]
_KERNEL = Kernel("terms", _trial, 1e-12, beside_any_device=True, usual_variants=_USUAL)
