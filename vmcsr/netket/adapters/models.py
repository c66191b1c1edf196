"""A model of a NetKet state as a `WaveFunction`, and the fast ratios of NetKet's own models."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from netket.hilbert import AbstractHilbert

from vmcsr.models.jastrow_ratios import JastrowRatios
from vmcsr.models.ratios import Ratios
from vmcsr.models.rbm.ratios import RBMRatios, RBMSum, single_rbm
from vmcsr.models.slater_ratios import SlaterRatios
from vmcsr.models.wave_functions import wave_function_of
from vmcsr.netket.adapters.physical import InPhysicalBasis
from vmcsr.netket.adapters.spaces import domain_of, space_of
from vmcsr.pytrees import Variables
from vmcsr.sampling.gauge import Gauge
from vmcsr.sampling.wave_function import WaveFunction

# With up to so many fermions in a block, whole determinants in lanes are as fast as rank-1 updates in JAX.
MOST_FERMIONS_FOR_WHOLE_DETERMINANTS = 20


@dataclasses.dataclass(frozen=True)
class _RBM(RBMRatios):
    use_hidden_bias: bool
    use_visible_bias: bool

    def prepare(self, variables: Variables) -> RBMSum:
        params = variables["params"]
        hidden = params["Dense"]["bias"] if self.use_hidden_bias else None
        visible = params["visible_bias"] if self.use_visible_bias else None
        return single_rbm(params["Dense"]["kernel"], hidden, visible)


@dataclasses.dataclass(frozen=True)
class _RBMSymm(RBMRatios):
    """A plain RBM with one hidden unit for each feature and permutation."""

    model: nk.models.RBMSymm

    def prepare(self, variables: Variables) -> RBMSum:
        params, permutations = variables["params"], np.asarray(self.model.symmetries)
        n_symmetries, n_sites = permutations.shape
        weights = params["Dense"]["kernel"][:, 0, permutations].reshape(-1, n_sites).T
        hidden = jnp.repeat(params["Dense"]["bias"], n_symmetries) if self.model.use_hidden_bias else None
        visible = jnp.repeat(params["visible_bias"], n_sites) if self.model.use_visible_bias else None
        return single_rbm(weights, hidden, visible)


@dataclasses.dataclass(frozen=True)
class _Jastrow(JastrowRatios):
    """NetKet keeps the couplings below the diagonal, row by row."""

    n_sites: int
    dtype: np.dtype

    def prepare(self, variables: Variables) -> jax.Array:
        couplings = variables["params"]["kernel"]
        if self.dtype != np.complex128:
            couplings = couplings.astype(jax.dtypes.canonicalize_dtype(self.dtype))
        place = np.zeros((self.n_sites, self.n_sites), np.int32)
        place[np.tril_indices(self.n_sites, -1)] = 1 + np.arange(len(couplings))
        return jnp.pad(couplings, (1, 0))[place + place.T]


@dataclasses.dataclass(frozen=True)
class _Slater(SlaterRatios):
    """`max_sites` is 0 where full passes are as fast as the ratios in JAX. The CPU kernel serves at any size."""

    model: nk.models.Slater2nd
    max_sites: int = 2

    def orbitals(self, variables: Variables) -> list[jax.Array]:
        params, spins = variables["params"], range(len(self.model.hilbert.n_fermions_per_spin))
        if self.model.generalized:
            return [params["M"]]
        return [params["M" if self.model.restricted else f"M_{spin}"] for spin in spins]

    def log_psi(self, variables: Variables, x: jax.Array) -> jax.Array:
        return self.model.apply(variables, x)


def _netket_ratios(model: nn.Module, n_sites: int) -> Ratios | None:
    # Exact types only: a subclass may compute anything.
    if type(model) is nk.models.RBM and model.activation is nk.nn.activation.log_cosh:
        return _RBM(model.use_hidden_bias, model.use_visible_bias)
    if type(model) is nk.models.RBMSymm and model.activation is nk.nn.activation.log_cosh:
        return _RBMSymm(model)
    if type(model) is nk.models.Slater2nd:
        blocks = [model.hilbert.n_fermions] if model.generalized else model.hilbert.n_fermions_per_spin
        return _Slater(model, 2 if max(blocks) > MOST_FERMIONS_FOR_WHOLE_DETERMINANTS else 0)
    if type(model) is nk.models.Jastrow:
        return _Jastrow(n_sites, np.dtype(model.param_dtype))
    return None


@functools.lru_cache(maxsize=32)
def wave_function_for(model: nn.Module | InPhysicalBasis, hilbert: AbstractHilbert) -> WaveFunction:
    """Return the wave function of `model` on `hilbert`, with fast ratios for NetKet's own models too."""
    if not isinstance(model, InPhysicalBasis):
        return wave_function_of(model, domain_of(hilbert), _netket_ratios)
    gauge = Gauge(model.slopes, model.offset, space_of(hilbert))
    return dataclasses.replace(wave_function_for(model.model, hilbert), gauge=gauge)
