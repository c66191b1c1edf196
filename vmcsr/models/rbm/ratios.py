"""Amplitude ratios of an RBM, or of a sum of RBMs that share their weights:

    ψ(σ) = Σ_g c_g exp(Σ_i a[r] σ_i) Π_j cosh θ_gj,    θ_gj = b_j + Σ_i W[r, j] σ_i,    r = images[g, i]

These work with log cosh θ, so no weight is too large for them.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.models.images import coefficients_as, log_sum, split_sector
from vmcsr.models.log_cosh import sum_log_cosh
from vmcsr.models.rbm.native import native_ratios
from vmcsr.physics.symmetry import Symmetry
from vmcsr.pytrees import Variables
from vmcsr.sampling.ratios import NativeRatios, Ratios


class RBMSum(NamedTuple):
    """The parameters of the formula above."""

    weights: jax.Array  # W (R, M)
    hidden: jax.Array  # b (M,)
    visible: jax.Array  # a (R,)
    images: jax.Array  # (G, n_sites), rows of W and a
    coefficients: jax.Array  # c (G,), none of them zero


class _Cache(NamedTuple):
    theta: jax.Array  # (B, G, M)
    linear: jax.Array  # (B, G): the visible biases' part of each term's logarithm
    log_psi: jax.Array  # (B,)


class RBMRatios:
    """`Ratios` of any model that can write itself as an `RBMSum`."""

    max_sites = 8

    def prepare(self, variables: Variables) -> RBMSum:
        """Return the model with these `variables` as a sum of RBMs. A subclass gives it."""
        raise NotImplementedError

    def native(self, tables: RBMSum, states: tuple[float, ...], dtype: np.dtype, device: Device) -> NativeRatios | None:
        """Return the CPU kernel for `tables` on `device`, if one can run with site values `states` of this `dtype`."""
        return native_ratios(tables, states, dtype, device)

    def projected(self, symmetry: Symmetry) -> Ratios | None:
        """Return the ratios of the sum over the images of `symmetry`, which is again an `RBMSum` but for fermions."""
        return None if symmetry.fermions else _ProjectedRBM(self, symmetry)

    def cache(self, tables: RBMSum, x: jax.Array) -> _Cache:
        """Return θ, the part of the visible biases, and log ψ of the RBMs `tables` for the configurations `x`."""
        theta = tables.hidden + jnp.einsum("bi,gij->bgj", x, tables.weights[tables.images])
        return _complete(tables, theta, x @ tables.visible[tables.images].T)

    def propose(
        self,
        tables: RBMSum,
        cache: _Cache,
        x: jax.Array,
        rows: jax.Array,
        sites: jax.Array,
        values: jax.Array,
    ) -> tuple[jax.Array, _Cache]:
        """Return log ψ'/ψ of M moves, and the cache of each after it.

        Move m writes `values[m]` at `sites[m]` of `x[rows[m]]`. `tables` and `cache` are from `prepare` and `cache`.
        """
        real = tables.weights.real.dtype
        steps = values.astype(real) - x[rows[:, None], sites].astype(real)
        theta, linear = cache.theta[rows], cache.linear[rows]
        for k in range(sites.shape[1]):
            images = tables.images.T[sites[:, k]]
            theta += steps[:, k, None, None] * tables.weights[images]
            linear += steps[:, k, None] * tables.visible[images]
        new = _complete(tables, theta, linear)
        return new.log_psi - cache.log_psi[rows], new

    def commit(self, tables: RBMSum, cache: _Cache, change: _Cache, accepted: jax.Array) -> _Cache:
        """Return the `cache` with the rows of `change` where a move is `accepted`. It needs no `tables`."""

        def choose(new: jax.Array, old: jax.Array) -> jax.Array:
            return jnp.where(accepted.reshape(-1, *[1] * (old.ndim - 1)), new, old)

        return jax.tree.map(choose, change, cache)


@dataclasses.dataclass(frozen=True)
class _ProjectedRBM(RBMRatios):
    inner: RBMRatios
    symmetry: Symmetry

    def prepare(self, variables: Variables) -> RBMSum:
        """Take each term of the inner sum on each image."""
        own, given = split_sector(variables)
        rbm, symmetry = self.inner.prepare(own), self.symmetry
        weights, visible = rbm.weights, rbm.visible
        is_flipped = symmetry.signs < 0
        rows = rbm.images[:, np.argsort(symmetry.permutations, axis=1)]
        if is_flipped.any():  # Flipped terms read a second, negated copy of the rows.
            rows += len(weights) * is_flipped[:, None].astype(np.int32)
            weights = jnp.concatenate([weights, -weights])
            visible = jnp.concatenate([visible, -visible])
        of_images = coefficients_as(symmetry, rbm.coefficients.dtype) if given is None else given
        coefficients = rbm.coefficients[:, None] * of_images
        return RBMSum(weights, rbm.hidden, visible, rows.reshape(-1, rows.shape[-1]), coefficients.ravel())


def _complete(tables: RBMSum, theta: jax.Array, linear: jax.Array) -> _Cache:
    log_terms = linear + sum_log_cosh(theta)
    log_psi = log_terms[:, 0] if log_terms.shape[1] == 1 else log_sum(log_terms, tables.coefficients)
    return _Cache(theta, linear, log_psi)


def single_rbm(weights: jax.Array, hidden: jax.Array | None, visible: jax.Array | None) -> RBMSum:
    """Return one RBM with `weights` (n_sites, M), and the biases `hidden` (M,) and `visible` (n_sites,) if given."""
    n_sites, n_hidden = weights.shape
    dtype = jnp.result_type(*(array for array in (weights, hidden, visible) if array is not None))
    return RBMSum(
        weights.astype(dtype),
        jnp.zeros(n_hidden, dtype) if hidden is None else hidden.astype(dtype),
        jnp.zeros(n_sites, dtype) if visible is None else visible.astype(dtype),
        jnp.arange(n_sites, dtype=jnp.int32)[None],
        jnp.ones(1, dtype),
    )
