"""An RBM whose hidden units are the images of a few filters under a group of permutations."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from vmcsr.backend.arithmetic import matmul
from vmcsr.models.constant import Constant
from vmcsr.models.log_cosh import sum_log_cosh
from vmcsr.models.ratios import Ratios
from vmcsr.models.rbm.ratios import RBMRatios, RBMSum, single_rbm
from vmcsr.pytrees import Variables

_FIRST_ANGLE = 0.3  # the size of all first weights of a site together


class TiedRBM(nn.Module):
    """The state ψ(σ) = exp(a · σ) Π_g Π_k cosh(b_k + Σ_i σ_i W[g(i), k]), which every permutation g leaves as it is.

    Carleo and Troyer used this form for ground states and quenches, in Science 355, 602 (2017).

    Attributes:
        permutations: the group, (G, n_sites).
        filters: the number of filters k.
        is_even: whether ψ(−σ) = ψ(σ). The biases a and b are then left out.
        param_dtype: a real or complex floating type.
    """

    permutations: Constant
    filters: int
    is_even: bool = False
    param_dtype: DTypeLike = jnp.float64

    @nn.compact
    def __call__(self, samples: jax.Array) -> jax.Array:
        """Return log ψ, (...), of the configurations `samples`, (..., n_sites)."""
        order, n_sites = self.permutations.shape
        init = nn.initializers.normal(_FIRST_ANGLE / (order * self.filters) ** 0.5)
        params = {"kernel": self.param("kernel", init, (n_sites, self.filters), self.param_dtype)}
        if not self.is_even:
            n_orbits = _orbits(self.permutations).max() + 1
            params["hidden_bias"] = self.param("hidden_bias", init, (self.filters,), self.param_dtype)
            params["visible_bias"] = self.param("visible_bias", nn.initializers.zeros, (n_orbits,), self.param_dtype)
        weights, hidden, visible = _untied(self.permutations, params)
        x = samples.reshape(-1, n_sites).astype(weights.real.dtype)
        if hidden is None or visible is None:
            return sum_log_cosh(matmul(x, weights)).reshape(samples.shape[:-1])
        log_psi = matmul(x, visible[:, None])[:, 0] + sum_log_cosh(matmul(x, weights) + hidden)
        return log_psi.reshape(samples.shape[:-1])

    @nn.nowrap
    def ratios(self, n_sites: int, local_states: tuple[float, ...]) -> Ratios:
        """Return the fast ratios, which are the same for any `n_sites` and `local_states`."""
        return _Ratios(self.permutations)


@dataclasses.dataclass(frozen=True)
class _Ratios(RBMRatios):
    permutations: Constant

    def prepare(self, variables: Variables) -> RBMSum:
        return single_rbm(*_untied(self.permutations, variables["params"]))


def _untied(permutations: Constant, params: Variables) -> tuple[jax.Array, jax.Array | None, jax.Array | None]:
    """Return the weights (n_sites, G · filters) and both biases of the plain RBM that these `params` stand for."""
    order, n_sites = permutations.shape
    weights = params["kernel"][np.asarray(permutations).T].reshape(n_sites, -1)
    if "hidden_bias" not in params:
        return weights, None, None
    return weights, jnp.tile(params["hidden_bias"], order), params["visible_bias"][_orbits(permutations)]


def _orbits(permutations: Constant) -> np.ndarray:
    """Return the number of each site's orbit under the group of these `permutations`, (n_sites,)."""
    return np.unique(np.asarray(permutations).min(axis=0), return_inverse=True)[1]
