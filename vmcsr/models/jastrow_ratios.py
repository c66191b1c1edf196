"""Amplitude ratios of a Jastrow state, log ψ = ½ Σ_ij σ_i J_ij σ_j, for a symmetric J with zero diagonal.

The cache is the field h = Jσ. A move δ = σ' − σ changes log ψ by δ·h + ½ δ·Jδ.
"""

import abc
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp


class JastrowRatios(abc.ABC):
    max_sites = 8

    @abc.abstractmethod
    def prepare(self, variables: Mapping[str, Any]) -> jax.Array:
        """Return J."""

    def cache(self, tables: jax.Array, x: jax.Array) -> jax.Array:
        return x @ tables

    def propose(
        self,
        tables: jax.Array,
        cache: Any,
        x: jax.Array,
        rows: jax.Array,
        sites: jax.Array,
        values: jax.Array,
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        real = tables.real.dtype
        steps = values.astype(real) - x[rows[:, None], sites].astype(real)
        within = jnp.sum(tables[sites[:, :, None], sites[:, None, :]] * steps[:, None, :], axis=-1)
        return jnp.sum(steps * (cache[rows[:, None], sites] + within / 2), axis=-1), (sites, steps)

    def commit(self, tables: jax.Array, cache: Any, change: Any, accepted: jax.Array) -> jax.Array:
        sites, steps = change
        for k in range(sites.shape[1]):
            cache += jnp.where(accepted, steps[:, k], 0)[:, None] * tables[sites[:, k]]
        return cache
