"""Amplitude ratios of a product of Slater determinants, ψ = Π_s det M_s[occupied modes of block s].

With A = M[occupied] and G = M A⁻¹, a hop of fermion k to the mode j multiplies ψ by G[j, k], and by −1 for each
fermion that it passes. It changes G by a matrix of rank 1. Any other move takes a full pass.
"""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.models.slater_jastrow import slater_jastrow
from vmcsr.pytrees import Variables
from vmcsr.sampling.chunking import padded_rows, power_of_two
from vmcsr.sampling.moves.move import moved
from vmcsr.sampling.ratios import NativeRatios


class _Cache(NamedTuple):
    """What the ratios keep for each of B configurations: above all G = M A⁻¹, with the blocks one below the other."""

    g: jax.Array  # (B, modes, most fermions of a block)
    columns: jax.Array  # (B, modes): the column of G that belongs to the fermion in each mode
    fits: jax.Array  # (B,): whether each block has its number of fermions, and a determinant other than 0


class SlaterRatios(abc.ABC):
    """The `Ratios` of a product of determinants. A subclass gives the orbitals M and the model's full pass.

    The tables are the model's variables.
    """

    max_sites = 2

    @abc.abstractmethod
    def orbitals(self, variables: Variables) -> list[jax.Array]:
        """Return the matrix M of each block, (modes of the block, its fermions), from the model's `variables`."""

    @abc.abstractmethod
    def log_psi(self, variables: Variables, x: jax.Array) -> jax.Array:
        """Return log ψ, (B,), of the occupations `x`, (B, modes), by a full pass of the model with its `variables`."""

    def prepare(self, variables: Variables) -> Variables:
        """Return the tables that the other methods take, which are the model's `variables` themselves."""
        return variables

    def native(
        self, tables: Variables, states: tuple[float, ...], dtype: np.dtype, device: Device
    ) -> NativeRatios | None:
        """Return the CPU kernel for the variables `tables` on `device`, if one can run.

        The occupations, whose values are `states`, have this `dtype`.
        """

        def log_psi(x: np.ndarray) -> np.ndarray:
            padded = padded_rows(x.astype(dtype), 2 * power_of_two(len(x)))  # so that few shapes are compiled
            return np.asarray(_log_psi(self, tables, padded))[: len(x)]

        kernel = slater_jastrow(self.orbitals(tables), None, len(states), device)
        return None if kernel is None else kernel._replace(log_determinants=log_psi)

    def cache(self, tables: Variables, x: jax.Array) -> _Cache:
        """Compute G = M A⁻¹ afresh for each row of the occupations `x`, (B, modes), with the M that `tables` give."""
        orbitals = self.orbitals(tables)
        gs, columns = [], []
        fits = jnp.ones(len(x), bool)
        most = max(m.shape[1] for m in orbitals)
        for m, occupied in zip(orbitals, jnp.split(x > 0, len(orbitals), axis=1), strict=True):
            counts = jnp.cumsum(occupied, axis=1, dtype=jnp.int32)
            rows = jnp.sum(counts[:, None] <= jnp.arange(m.shape[1])[:, None], axis=2)
            gs.append(jnp.pad(m @ jnp.linalg.inv(m[rows]), ((0, 0), (0, 0), (0, most - m.shape[1]))))
            columns.append(counts - 1)
            fits &= (counts[:, -1] == m.shape[1]) & jnp.isfinite(gs[-1]).all(axis=(1, 2))
        return _Cache(jnp.concatenate(gs, axis=1), jnp.concatenate(columns, axis=1), fits)

    def propose(
        self, tables: Variables, cache: _Cache, x: jax.Array, rows: jax.Array, sites: jax.Array, values: jax.Array
    ) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        """Evaluate moves n → n': hops within a block from G, and any others by full passes.

        Args:
            tables: the model's variables.
            cache: the cache of `x`.
            x: the occupations n, (B, modes).
            rows: the row of `x` that each move starts from, (moves,).
            sites: the one or two modes that each move writes to, (moves, K).
            values: what it writes there, (moves, K).

        Returns:
            log ψ(n') − log ψ(n), (moves,), up to a multiple of 2πi, and the `change` that `commit` needs.
        """
        steps = (values > 0).astype(jnp.int32) - (x[rows[:, None], sites] > 0)
        leaves = steps[:, 0] < 0
        source = jnp.where(leaves, sites[:, 0], sites[:, -1])
        target = jnp.where(leaves, sites[:, -1], sites[:, 0])
        blocks = self._blocks(tables, x)
        stays = (steps == 0).all(axis=1)
        hops = cache.fits[rows] & (steps[:, 0] * steps[:, -1] < 0) & (blocks[source] == blocks[target])

        before = jnp.cumsum(x > 0, axis=1, dtype=jnp.int32)
        passed = abs(before[rows, target] - before[rows, source]) - (target < source)
        ratios = cache.g[rows, target, cache.columns[rows, source]] * (1 - 2 * (passed % 2))
        log_ratios = jnp.where(stays, 0, jnp.log(ratios.astype(jnp.result_type(ratios, 1j))))

        def after() -> jax.Array:  # Local energies need it only in the rare branch.
            return moved(x[rows], sites, values)

        def by_full_passes() -> jax.Array:
            full = self.log_psi(tables, after()) - self.log_psi(tables, x)[rows]
            return jnp.where(hops | stays, log_ratios, full.astype(log_ratios.dtype))

        is_simple = (hops | stays).all()
        change = source, target, hops, is_simple, x, after()
        return jax.lax.cond(is_simple, lambda: log_ratios, by_full_passes), change

    def commit(self, tables: Variables, cache: _Cache, change: tuple[jax.Array, ...], accepted: jax.Array) -> _Cache:
        """Return the `cache` after one move from each row, for the moves that are `accepted`, (B,).

        `change` is what `propose` has returned for these moves. If each was a hop or changed nothing, G gets an update
        of rank 1. Otherwise it is computed afresh from the `tables`.
        """
        source, target, hops, is_simple, x, after = change

        def updated() -> _Cache:
            rows = jnp.arange(len(x))
            hopped = (accepted & hops)[:, None]
            blocks = self._blocks(tables, x)
            column = cache.columns[rows, source]
            left = jnp.where(hopped & (blocks == blocks[source, None]), cache.g[rows, :, column], 0)
            right = cache.g[rows, target] - (jnp.arange(cache.g.shape[2]) == column[:, None])
            right = right / jnp.where(hopped, cache.g[rows, target, column][:, None], 1)
            columns = jnp.where(hopped & (jnp.arange(x.shape[1]) == target[:, None]), column[:, None], cache.columns)
            return _Cache(cache.g - left[:, :, None] * right[:, None], columns, cache.fits)

        return jax.lax.cond(is_simple, updated, lambda: self.cache(tables, jnp.where(accepted[:, None], after, x)))

    def _blocks(self, tables: Variables, x: jax.Array) -> jax.Array:
        """Return the block of each mode, (modes,)."""
        return jnp.asarray(np.arange(x.shape[1]) * len(self.orbitals(tables)) // x.shape[1])


@jax.jit(static_argnums=0)
def _log_psi(ratios: SlaterRatios, variables: Variables, x: jax.Array) -> jax.Array:
    return ratios.log_psi(variables, x)
