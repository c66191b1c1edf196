"""Amplitude ratios of a sum over images, ψ = Σ_g t_g, from those of its terms: ψ'/ψ = Σ_g t_g (t'_g / t_g) / ψ.

Each image is one more row of the inner `Ratios`. A term that is 0, or 0 but for rounding, has no ratio to speak of.
So where one grows by a huge factor the moves take full passes, and after a huge factor either way the cache is rebuilt.
"""

import dataclasses
from typing import NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.models.images import factors_of, log_sum, split_sector
from vmcsr.physics.symmetry import Symmetry
from vmcsr.pytrees import ApplyFunction, PyTree, Variables
from vmcsr.sampling.full_pass import FullPass
from vmcsr.sampling.moves.move import moved
from vmcsr.sampling.ratios import Ratios


class _Cache(NamedTuple):
    inner: PyTree  # its leaves are (B, G, ...)
    log_terms: jax.Array  # (B, G), with their coefficients and signs


@dataclasses.dataclass(frozen=True)
class ImageRatios:
    """The `Ratios` of `model` summed over the images of `symmetry`, from `inner`, which are those of `model` itself.

    The tables are those of `inner`, the variables of `model`, and the coefficients that came with them, if any.
    """

    model: nn.Module
    inner: Ratios
    symmetry: Symmetry

    @property
    def max_sites(self) -> int:
        """The most sites that a move may change, as for `inner`."""
        return self.inner.max_sites

    def prepare(self, variables: Variables) -> PyTree:
        """Return the tables for these `variables`."""
        own, coefficients = split_sector(variables)
        return self.inner.prepare(own), own, coefficients

    def cache(self, tables: PyTree, x: jax.Array) -> _Cache:
        """Return the cache of `inner` and the logarithm of the term for each image of `x`, from the `tables`."""
        inner = self.inner.cache(tables[0], _as_rows(self.symmetry.images(x)))
        return _Cache(self._by_image(inner), self._log_terms(tables, x))

    def propose(
        self, tables: PyTree, cache: _Cache, x: jax.Array, rows: jax.Array, sites: jax.Array, values: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        """Return log ψ'/ψ of M moves, and what `commit` needs.

        Move m writes `values[m]` at `sites[m]` of `x[rows[m]]`. `tables` and `cache` are from `prepare` and `cache`.
        """
        count, before, y = len(self.symmetry), cache.log_terms[rows], self.symmetry.images(x)
        places = jnp.asarray(np.argsort(self.symmetry.permutations, axis=1).T, sites.dtype)[sites].mT  # (M, G, K)
        image_rows = rows[:, None] * count + jnp.arange(count, dtype=rows.dtype)
        moves = image_rows, places, values[:, None] * self.symmetry.signs[:, None]
        log_ratios, change = self.inner.propose(tables[0], *_as_rows((cache.inner, y, *moves)))
        log_ratios = log_ratios.reshape(before.shape)
        if self.symmetry.fermions:
            log_ratios += 1j * np.pi * _reorderings(x, y, rows, sites, places, values)

        huge = -0.4 * np.log(jnp.finfo(before.dtype).eps)
        is_sound = jnp.isfinite(before.real) & (log_ratios.real < huge)
        after = jax.lax.cond(
            is_sound.all(),
            lambda: (before + log_ratios).astype(before.dtype),
            lambda: self._log_terms(tables, moved(x[rows], sites, values)),
        )
        can_update = (is_sound & (log_ratios.real > -huge)).all(axis=1)
        return log_sum(after, 1) - log_sum(cache.log_terms, 1)[rows], (change, after, can_update, x, sites, values)

    def commit(self, tables: PyTree, cache: _Cache, change: PyTree, accepted: jax.Array) -> _Cache:
        """Return the `cache` after the `accepted` moves of `change`. It is rebuilt from the `tables` if it must be."""
        inner_change, after, can_update, x, sites, values = change

        def updated() -> _Cache:
            each = jnp.repeat(accepted, len(self.symmetry))
            inner = self.inner.commit(tables[0], _as_rows(cache.inner), inner_change, each)
            return _Cache(self._by_image(inner), jnp.where(accepted[:, None], after, cache.log_terms))

        def rebuilt() -> _Cache:
            return self.cache(tables, jnp.where(accepted[:, None], moved(x, sites, values), x))

        return jax.lax.cond((can_update | ~accepted).all(), updated, rebuilt)

    def _log_terms(self, tables: PyTree, x: jax.Array) -> jax.Array:
        full_pass = FullPass(cast(ApplyFunction, self.model.apply))
        log_phi = full_pass.cache(tables[1], _as_rows(self.symmetry.images(x))).reshape(len(x), -1)
        return log_phi + jnp.log(factors_of(self.symmetry, x, log_phi.dtype, tables[2]))

    def _by_image(self, tree: PyTree) -> PyTree:
        count = len(self.symmetry)
        return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) // count, count, *leaf.shape[1:]), tree)


def _as_rows(tree: PyTree) -> PyTree:
    """Merge the first two axes of each leaf: (B, G, ...) becomes (B G, ...)."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), tree)


def _reorderings(
    x: jax.Array, y: jax.Array, rows: jax.Array, sites: jax.Array, places: jax.Array, values: jax.Array
) -> jax.Array:
    """(M, G): 1 where a move changes the sign of reordering the fermions of x into those of its images y.

    Filling or emptying a mode changes that sign by the fermions before it in x, and by those before it in y.
    """
    changes = ((values > 0) != (x[rows[:, None], sites] > 0))[:, None]
    in_x, in_y = (jnp.cumsum(z > 0, axis=-1, dtype=jnp.int32) for z in (x, y))
    alone = in_x[rows[:, None], sites][:, None] + in_y[rows[:, None, None], np.arange(y.shape[1])[:, None], places]
    swapped = (sites[:, :, None] < sites[:, None])[:, None] & (places[..., None] > places[..., None, :])
    together = jnp.sum(swapped & changes[..., None, :], axis=-1)
    return jnp.sum(changes * (alone + together), axis=-1) % 2 == 1
