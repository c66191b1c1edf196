"""The amplitude ratios of a log ψ that is a sum of parts, from those of its parts: log ψ = Σ_k c_k log ψ_k + rest."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.pytrees import PyTree, Variables
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.full_pass import FullPass
from vmcsr.sampling.moves.move import Move
from vmcsr.sampling.ratios import NativeRatios, Ratios


class Part(NamedTuple):
    """A submodule with fast `ratios`, whose log ψ enters the sum times a `factor`. `path` leads to its variables."""

    ratios: Ratios
    path: tuple[str, ...]
    factor: complex

    def variables_in(self, variables: Variables) -> Variables:
        """Return the submodule's own collections, out of the `variables` of the whole model."""
        own = {}
        for name, collection in variables.items():
            for key in self.path:
                collection = collection.get(key) if isinstance(collection, Mapping) else None  # noqa: PLW2901
            if collection is not None:
                own[name] = collection
        return own


@dataclasses.dataclass(frozen=True)
class SummedRatios:
    """The `Ratios` of a sum of `parts`, and of a `rest` that takes a full pass for each move, if there is one.

    The tables, the cache and the change are tuples with an entry for each part, and then one for the rest.
    """

    parts: tuple[Part, ...]
    rest: FullPass | None = None

    @property
    def max_sites(self) -> int:
        """The most sites that a move may change, which is the least that a part allows."""
        return min(part.ratios.max_sites for part in self.parts)

    @property
    def rows_at_once(self) -> int:
        """The number of rows that cost the full pass of the rest no more than one row does."""
        return getattr(self.rest, "rows_at_once", 1)

    def _terms(self) -> list[Part]:
        return [*self.parts] if self.rest is None else [*self.parts, Part(self.rest, (), 1.0)]

    def prepare(self, variables: Variables) -> tuple[PyTree, ...]:
        """Return the tables of all terms, from the `variables` of the whole model."""
        return tuple(term.ratios.prepare(term.variables_in(variables)) for term in self._terms())

    def cache(self, tables: PyTree, x: jax.Array) -> tuple[PyTree, ...]:
        """Return the cache of each term for the configurations `x`, (B, n_sites), from the `tables`."""
        return tuple(term.ratios.cache(own, x) for term, own in zip(self._terms(), tables, strict=True))

    def propose(
        self, tables: PyTree, cache: PyTree, x: jax.Array, rows: jax.Array, sites: jax.Array, values: jax.Array
    ) -> tuple[jax.Array, tuple[PyTree, ...]]:
        """Return log ψ'/ψ of M moves, and what `commit` needs.

        Move m writes `values[m]` at `sites[m]` of `x[rows[m]]`. `tables` and `cache` are from `prepare` and `cache`.
        """
        logarithms, changes = [], []
        for term, own_tables, own_cache in zip(self._terms(), tables, cache, strict=True):
            logarithm, change = term.ratios.propose(own_tables, own_cache, x, rows, sites, values)
            logarithms.append(logarithm if term.factor == 1 else term.factor * logarithm.real)
            changes.append(change)
        return sum(logarithms[1:], logarithms[0]), tuple(changes)

    def commit(self, tables: PyTree, cache: PyTree, change: PyTree, accepted: jax.Array) -> tuple[PyTree, ...]:
        """Return the `cache` of each term after the moves of `change` that are `accepted`, with the `tables`."""
        each = zip(self._terms(), tables, cache, change, strict=True)
        return tuple(term.ratios.commit(own, kept, changed, accepted) for term, own, kept, changed in each)

    def native(self, tables: PyTree, states: tuple[float, ...], dtype: np.dtype, device: Device) -> NativeRatios | None:
        """Return the CPU kernels of the parts as one, or None unless each part has a kernel and there is no rest.

        The `tables` are from `prepare`. The kernels run on `device`, with the site values `states` of this `dtype`.
        """
        if self.rest is not None or not all(hasattr(part.ratios, "native") for part in self.parts):
            return None
        pairs = zip(self.parts, tables, strict=True)
        kernels = [part.ratios.native(own, states, dtype, device) for part, own in pairs]  # type: ignore[attr-defined]
        if any(kernel is None for kernel in kernels):
            return None
        factors = [part.factor for part in self.parts]
        merged = _as_one_kernel(kernels) if set(factors) == {1} else None
        return merged or _Product(kernels, factors)


def _as_one_kernel(kernels: Sequence[NativeRatios]) -> NativeRatios | None:
    """Return one kernel for the product of the `kernels`, if they are of a kind that offers a method `times`."""
    merged: NativeRatios | None = kernels[0]
    for kernel in kernels[1:]:
        merged = merged.times(kernel) if type(merged) is type(kernel) and hasattr(merged, "times") else None
    return merged


class _Product(NamedTuple):
    """The `NativeRatios` of Π_k ψ_k^c_k, from the `kernels` of the ψ_k and the `factors` c_k. JAX makes its sweeps."""

    kernels: Sequence[NativeRatios]
    factors: Sequence[complex]

    @property
    def max_sites(self) -> int:
        return min(kernel.max_sites for kernel in self.kernels)

    def of_moves(self, x: np.ndarray, connections: Connections) -> np.ndarray:
        ratios = [kernel.of_moves(x, connections) for kernel in self.kernels]
        return math.prod(r if c == 1 else abs(r) ** c for r, c in zip(ratios, self.factors, strict=True))  # type: ignore

    def sweeper(self, move: Move, power: float) -> None:
        return None
