"""Amplitude ratios of a Jastrow state, log ψ = ½ Σ_ij σ_i J_ij σ_j, for a symmetric J with zero diagonal.

The cache is the field h = Jσ. A move δ = σ' − σ changes log ψ by δ·h + ½ δ·Jδ.
"""

import abc

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.models.slater_jastrow import slater_jastrow
from vmcsr.pytrees import Variables
from vmcsr.sampling.ratios import NativeRatios


class JastrowRatios(abc.ABC):
    """The `Ratios` of a Jastrow state. A subclass says in `prepare` how J follows from its model's variables."""

    max_sites = 8

    @abc.abstractmethod
    def prepare(self, variables: Variables) -> jax.Array:
        """Return J, (n_sites, n_sites), from the model's `variables`. The other methods take it as their `tables`."""

    def native(
        self, tables: jax.Array, states: tuple[float, ...], dtype: np.dtype, device: Device
    ) -> NativeRatios | None:
        """Return the CPU kernel for J, `tables`, on `device`, if one can run. It takes any `states` and `dtype`."""
        return slater_jastrow([], tables, len(states), device)

    def cache(self, tables: jax.Array, x: jax.Array) -> jax.Array:
        """Return the field h = Jσ, (B, n_sites), of the configurations `x`, (B, n_sites). `tables` is J."""
        return x @ tables

    def propose(
        self,
        tables: jax.Array,
        cache: jax.Array,
        x: jax.Array,
        rows: jax.Array,
        sites: jax.Array,
        values: jax.Array,
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        """Evaluate M moves σ → σ' from the field at the sites that they change.

        Args:
            tables: J, (n_sites, n_sites).
            cache: the field h of `x`, (B, n_sites).
            x: the configurations σ, (B, n_sites).
            rows: the row of `x` that each move starts from, (M,).
            sites: the distinct sites that each move writes to, (M, K).
            values: what it writes there, (M, K).

        Returns:
            log ψ(σ') − log ψ(σ), (M,), and the `change` for `commit`, which is the sites and δ on them, each (M, K).
        """
        real = tables.real.dtype
        steps = values.astype(real) - x[rows[:, None], sites].astype(real)
        within = jnp.sum(tables[sites[:, :, None], sites[:, None, :]] * steps[:, None, :], axis=-1)
        return jnp.sum(steps * (cache[rows[:, None], sites] + within / 2), axis=-1), (sites, steps)

    def commit(
        self, tables: jax.Array, cache: jax.Array, change: tuple[jax.Array, jax.Array], accepted: jax.Array
    ) -> jax.Array:
        """Return the field after one move from each row: h + Jδ where the move is `accepted`, (B,), and else h.

        `tables` is J, `cache` is h, (B, n_sites), and `change` is what `propose` has returned for these moves.
        """
        sites, steps = change
        for k in range(sites.shape[1]):
            cache += jnp.where(accepted, steps[:, k], 0)[:, None] * tables[sites[:, k]]
        return cache
