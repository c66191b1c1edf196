"""The non-zero matrix elements H(σ, σ') of an operator, for a block of configurations σ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jax.tree_util import Partial

    from vmcsr.sampling.terms import TermTable

_MAX_LISTED_SITES = 8  # Larger moves list every site.


class Connections(NamedTuple):
    """An operator's elements in B configurations σ: the diagonal, and M moves σ → σ' in the order of their rows.

    There is one move for each off-diagonal element that is not zero. Move m writes ``values[m]`` at the K distinct
    ``sites[m]`` of row ``rows[m]``; some of them may keep their value. ``elements[m]`` is its H(σ, σ').
    """

    diagonal: np.ndarray  # (B,)
    rows: np.ndarray  # (M,) int32
    sites: np.ndarray  # (M, K) int32
    values: np.ndarray  # (M, K), in the dtype of the configurations
    elements: np.ndarray  # (M,)

    def targets(self, x: np.ndarray) -> np.ndarray:
        """Return the configurations σ', (M, n_sites), that the moves make of the configurations `x`, (B, n_sites)."""
        targets = np.take(x, self.rows, axis=0)
        np.put_along_axis(targets, self.sites, self.values, axis=1)
        return targets

    def total(self, terms: np.ndarray) -> np.ndarray:
        """Return the sum of `terms`, (M,), over the moves of each row, as (B,) in double precision."""
        sums = np.zeros(len(self.diagonal), np.result_type(terms, np.float64))
        bounds = np.searchsorted(self.rows, np.arange(len(sums) + 1, dtype=self.rows.dtype))
        filled = bounds[1:] > bounds[:-1]
        sums[filled] = np.add.reduceat(terms, bounds[:-1][filled], dtype=sums.dtype)
        return sums


class Slots(NamedTuple):
    """The counterpart of `Connections` in JAX, whose shapes do not depend on the configurations.

    Each of the B rows has C slots, as many as it can have moves. An empty slot has the element 0.
    """

    # These are JAX's arrays. Typed as such, they would not pass mypy in the formulas that also take `Connections`.
    diagonal: Any  # (B,)
    sites: Any  # (B, C, K)
    values: Any  # (B, C, K)
    elements: Any  # (B, C)

    def total(self, terms: Any) -> Any:
        """Return the sum of `terms`, (B, C), over the slots of each row, as (B,)."""
        return terms.sum(axis=1)


@dataclass(frozen=True)
class BothWays:
    """An operator's `connect` function, together with its twin for a device. A call goes to `on_host`.

    Attributes:
        on_host: maps configurations (B, n_sites) to their `Connections`, in NumPy.
        in_slots: a pytree that maps them to their `Slots` in JAX, or None if there is no such twin.
        table: the terms that both read, if they are tabulated. It lacks the signs of fermions that are passed.
    """

    on_host: Callable[[np.ndarray], Connections]
    in_slots: "Partial | None"
    table: "TermTable | None" = None

    def __call__(self, x: np.ndarray) -> Connections:
        return self.on_host(x)


class Operator(NamedTuple):
    """An operator as the local energies see it.

    Attributes:
        connect: maps configurations (B, n_sites) to their `Connections`.
        dtype: the type of the matrix elements.
        max_connections: the most moves that one configuration has. An estimate will do.
        bytes_per_connection: the memory that `connect` needs for each move while it runs.
        fixed_shape: whether `connect` compiles anew for every B.
    """

    connect: Callable[[np.ndarray], Connections]
    dtype: np.dtype
    max_connections: int
    bytes_per_connection: int
    fixed_shape: bool = False

    @property
    def in_slots(self) -> "Partial | None":
        """The twin of `connect` that gives `Slots` on a device, or None if the operator has none."""
        return self.connect.in_slots if isinstance(self.connect, BothWays) else None

    @property
    def table(self) -> "TermTable | None":
        """The table of the terms that `connect` reads, or None if it has none."""
        return self.connect.table if isinstance(self.connect, BothWays) else None


def from_padded(x: np.ndarray, targets: np.ndarray, elements: np.ndarray) -> Connections:
    """Compress padded lists of connected configurations, such as NetKet gives, into `Connections`.

    Args:
        x: the configurations σ, (B, n_sites).
        targets: C configurations σ' for each of them, (B, C, n_sites). Any may equal σ, and then adds to the diagonal.
        elements: H(σ, σ'), (B, C). Those that are 0 are dropped.
    """
    rows, columns = np.nonzero(elements)
    targets = targets[rows, columns].astype(x.dtype, copy=False)
    elements = elements[rows, columns]
    changed = (targets != x[rows]).view(np.int8)
    n_changed = changed.sum(axis=1, dtype=np.int32)
    off = n_changed > 0
    diagonal = sum_by_row(rows[~off], elements[~off], len(x))
    targets, changed = targets[off], changed[off]

    # A power of two, so that compiled code meets few widths whatever the samples are.
    width = 1 << (int(n_changed.max(initial=1)) - 1).bit_length()
    if width > min(_MAX_LISTED_SITES, x.shape[1]):
        sites = np.tile(np.arange(x.shape[1], dtype=np.int32), (len(targets), 1))
    else:
        sites = np.empty((len(targets), width), np.int32)
        for k in range(width):
            sites[:, k] = changed.argmax(axis=1)
            np.put_along_axis(changed, sites[:, k, None], -1, axis=1)
    values = np.take_along_axis(targets, sites, axis=1)
    return Connections(diagonal, rows[off].astype(np.int32), sites, values, elements[off])


def sum_by_row(rows: np.ndarray, terms: np.ndarray, n_rows: int) -> np.ndarray:
    """Add up real or complex `terms`, (M,), by their `rows`, (M,). The result is (`n_rows`,), in double precision."""
    sums = np.bincount(rows, terms.real, n_rows).astype(np.float64, copy=False)
    return sums + 1j * np.bincount(rows, terms.imag, n_rows) if np.iscomplexobj(terms) else sums
