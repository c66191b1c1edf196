"""An RBM for sites with more than two states."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.models.log_cosh import sum_log_cosh
from vmcsr.models.rbm.symmetric import RBM


class OneHotRBM(nn.Module):
    """ψ = exp(a · u) Π_j cosh(b_j + Σ_k u_k W_kj), where u has an entry for each state of each site.

    That entry is 1 if the site is in the state, less its mean 1 / states. A real RBM of the values themselves is
    convex in them, so it cannot even favour one boson on a site over none or two.

    Attributes:
        states: for each site, the values that it takes.
        alpha: hidden units for each site.
    """

    states: tuple[tuple[float, ...], ...]
    alpha: float = 1
    param_dtype: Any = jnp.float64

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        counts = np.array([len(values) for values in self.states])
        sites, values = np.repeat(np.arange(len(counts)), counts), np.concatenate(self.states)
        u = (x[..., sites] == values).astype(jnp.finfo(self.param_dtype).dtype)
        u -= (1 / counts[sites]).astype(u.dtype)
        init = nn.initializers.normal(0.05)
        dense = nn.Dense(int(self.alpha * len(counts)), param_dtype=self.param_dtype, kernel_init=init, bias_init=init)
        return sum_log_cosh(dense(u)) + u @ self.param("visible_bias", init, values.shape, self.param_dtype)


class RBMOfIndicators(nn.Module):
    """The `RBM` of the same entries u, for sites that all take the values `states`. This is the one that is projected.

    Attributes:
        rbm: the RBM, which has an input for each state of each site.
        states: the values that every site takes.
    """

    rbm: RBM
    states: tuple[float, ...]

    def __call__(self, x: jax.Array) -> jax.Array:
        """Return log ψ, (rows,), of the configurations `x`, (rows, n_sites)."""
        u = (x[..., None] == np.array(self.states)).astype(jnp.finfo(self.rbm.param_dtype).dtype)
        return self.rbm(u.reshape(*x.shape[:-1], -1) - 1 / len(self.states))
