"""The `Ratios` that any model has: one forward pass a move, by XLA or in lanes. The cache is log ψ."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp

from vmcsr.backend.convolutions import with_matmul_convolutions
from vmcsr.backend.program import stand_ins
from vmcsr.backend.single import in_single, narrowed
from vmcsr.pytrees import ApplyFunction, PyTree, Variables
from vmcsr.sampling.moves.move import moved


@dataclasses.dataclass(frozen=True)
class FullPass:
    """Amplitude ratios from a forward pass of the whole model, compiled by XLA.

    Attributes:
        apply: maps the variables and configurations (B, n_sites) to log ψ, (B,).
        max_sites: an attribute that all `Ratios` must have. A full pass takes moves of any size.
    """

    apply: ApplyFunction
    max_sites: int = 2

    def on_threads(self, threads: int) -> "FullPass":
        """Return this pass for a caller that has one batch for all its `threads`. XLA divides that by itself."""
        return self

    def prepare(self, variables: Variables) -> PyTree:
        """Return the tables that the other methods take, which here are the model's `variables` themselves."""
        return variables

    def cache(self, tables: PyTree, x: jax.Array) -> jax.Array:
        """Return log ψ, (B,), of the configurations `x`, (B, n_sites), for the `tables` from `prepare`."""
        log_psi = with_matmul_convolutions(functools.partial(self.apply, tables), x)
        # A model that ends in `squeeze()` drops the axis of a batch of one.
        return log_psi.reshape(1) if len(x) == 1 else log_psi

    def propose(
        self, tables: PyTree, cache: jax.Array, x: jax.Array, rows: jax.Array, sites: jax.Array, values: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Evaluate M moves, each by a forward pass of the configuration σ' that it leads to.

        Args:
            tables: the result of `prepare`.
            cache: log ψ of `x`, (B,).
            x: the configurations σ, (B, n_sites).
            rows: the row of `x` that each move starts from, (M,).
            sites: the sites that each move writes to, (M, K).
            values: what it writes there, (M, K).

        Returns:
            log ψ(σ') − log ψ(σ), and log ψ(σ') as the `change` for `commit`. Both are (M,).
        """
        log_psi = self.cache(tables, moved(x[rows], sites, values))
        return log_psi - cache[rows], log_psi

    def commit(self, tables: PyTree, cache: jax.Array, change: jax.Array, accepted: jax.Array) -> jax.Array:
        """Return log ψ after one move from each row: `change` where the move is `accepted`, and else `cache`.

        All three are (B,). The `tables` are not needed.
        """
        return jnp.where(accepted, change, cache)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LanePass(FullPass):
    """A full pass by a lane program, which evaluates a configuration in each SIMD lane of a CPU.

    Both programs are of the class `LaneFunction` in `backend/cpu/lanes.py`, which only a `Device` may import.

    Attributes:
        function: the model as a lane program.
        precise: the same program in double precision if `function` has been rounded to single, and else None.
        threads: the most threads that share one batch.
    """

    function: Any
    precise: Any = None
    threads: int = 1

    def on_threads(self, threads: int) -> FullPass:
        """Return this pass with each batch divided among up to so many `threads`."""
        return dataclasses.replace(self, threads=threads)

    @property
    def rows_at_once(self) -> int:
        """The number of lanes. A batch costs as much as one whose size is the next multiple of this."""
        return self.function.lanes

    def prepare(self, variables: Variables) -> PyTree:
        """Return the tables of `function` and of `precise` at these `variables`. The second is None if `precise` is."""
        tables = self.function.prepare(variables)
        precise_tables = None if self.precise is None else self.precise.prepare(variables)
        return tables, precise_tables

    def cache(self, tables: PyTree, x: jax.Array) -> jax.Array:
        """Return log ψ, (B,), of the configurations `x`, (B, n_sites), for the `tables` from `prepare`.

        If there is a `precise` program, it replaces the values that are not finite in single precision.
        """
        log_psi = self.function(tables[0], x, self.threads)
        return log_psi if self.precise is None else _single_where_finite(self, log_psi, tables, x)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SinglePass(FullPass):
    """XLA's full pass in single precision. It has the same two functions as a `LanePass`: `function` and `precise`.

    `shapes` describes the model's variables in their own precision, as `shapes_of` does.
    """

    shapes: Hashable

    def prepare(self, variables: Variables) -> PyTree:
        """Return the tables: the `variables` rounded to single precision, and the `variables` as they are."""
        return narrowed(variables), variables

    def function(self, variables: Variables, x: jax.Array) -> jax.Array:
        """Return log ψ, (B,), of the rows of `x`, computed in single precision from the rounded `variables`."""
        return in_single(self.precise, (stand_ins(self.shapes), x), variables, x)

    def precise(self, variables: Variables, x: jax.Array) -> jax.Array:
        """Return log ψ, (B,), of the rows of `x`, computed in the model's own precision from its `variables`."""
        return FullPass(self.apply).cache(variables, x)

    def cache(self, tables: PyTree, x: jax.Array) -> jax.Array:
        """Return log ψ, (B,), of the configurations `x`, (B, n_sites), for the `tables` from `prepare`.

        Values that are not finite in single precision are computed again in the model's own.
        """
        return _single_where_finite(self, self.function(tables[0], x), tables, x)


def _single_where_finite(
    full_pass: LanePass | SinglePass, log_psi: jax.Array, tables: PyTree, x: jax.Array
) -> jax.Array:
    """Return the rounded `log_psi` of the rows of `x` where it is finite, and that in double precision elsewhere."""
    is_finite = jnp.isfinite(log_psi)  # Single precision overflows, and rounds to 0, far sooner.
    return jax.lax.cond(
        is_finite.all(), lambda: log_psi, lambda: jnp.where(is_finite, log_psi, full_pass.precise(tables[1], x))
    )
