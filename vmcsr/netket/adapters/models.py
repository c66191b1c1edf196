"""Amplitude ratios for NetKet's own models, and the choice between ratios and full passes."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np

from vmcsr.models.jastrow_ratios import JastrowRatios
from vmcsr.models.ratios import Ratios, declared_ratios
from vmcsr.models.rbm.ratios import RBMRatios, RBMSum, single_rbm
from vmcsr.models.slater_ratios import SlaterRatios
from vmcsr.netket.adapters.spaces import local_states, probes_of
from vmcsr.sampling.amplitude import Amplitude


@dataclasses.dataclass(frozen=True)
class _RBM(RBMRatios):
    use_hidden_bias: bool
    use_visible_bias: bool

    def prepare(self, variables: Mapping[str, Any]) -> RBMSum:
        params = variables["params"]
        hidden = params["Dense"]["bias"] if self.use_hidden_bias else None
        visible = params["visible_bias"] if self.use_visible_bias else None
        return single_rbm(params["Dense"]["kernel"], hidden, visible)


@dataclasses.dataclass(frozen=True)
class _RBMSymm(RBMRatios):
    """A plain RBM with one hidden unit for each feature and permutation."""

    model: Any

    def prepare(self, variables: Mapping[str, Any]) -> RBMSum:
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

    def prepare(self, variables: Mapping[str, Any]) -> jax.Array:
        couplings = variables["params"]["kernel"]
        if self.dtype != np.complex128:
            couplings = couplings.astype(jax.dtypes.canonicalize_dtype(self.dtype))
        place = np.zeros((self.n_sites, self.n_sites), np.int32)
        place[np.tril_indices(self.n_sites, -1)] = 1 + np.arange(len(couplings))
        return jnp.pad(couplings, (1, 0))[place + place.T]


@dataclasses.dataclass(frozen=True)
class _Slater(SlaterRatios):
    model: Any

    def orbitals(self, variables: Mapping[str, Any]) -> list[jax.Array]:
        params, spins = variables["params"], range(len(self.model.hilbert.n_fermions_per_spin))
        if self.model.generalized:
            return [params["M"]]
        return [params["M" if self.model.restricted else f"M_{spin}"] for spin in spins]

    def log_psi(self, variables: Mapping[str, Any], x: jax.Array) -> jax.Array:
        return self.model.apply(variables, x)


def _netket_ratios(model: Any, n_sites: int) -> Ratios | None:
    # Exact types only: a subclass may compute anything.
    if type(model) is nk.models.RBM and model.activation is nk.nn.activation.log_cosh:
        return _RBM(model.use_hidden_bias, model.use_visible_bias)
    if type(model) is nk.models.RBMSymm and model.activation is nk.nn.activation.log_cosh:
        return _RBMSymm(model)
    if type(model) is nk.models.Slater2nd:
        return _Slater(model)
    if type(model) is nk.models.Jastrow:
        return _Jastrow(n_sites, np.dtype(model.param_dtype))
    return None


@dataclasses.dataclass(frozen=True)
class _Apply:
    """``model.apply``, but equal for equal models, so that they share compiled code."""

    model: Any

    def __call__(self, variables: Any, x: jax.Array) -> jax.Array:
        return self.model.apply(variables, x)


@dataclasses.dataclass(frozen=True)
class _Probes:
    hilbert: Any

    def __call__(self) -> np.ndarray:
        return probes_of(self.hilbert)


@functools.lru_cache(maxsize=32)
def amplitude_of(model: Any, hilbert: Any) -> Amplitude:
    states = local_states(hilbert)
    ratios = _netket_ratios(model, hilbert.size)
    if ratios is None and states:
        ratios = declared_ratios(model, hilbert.size, states)
    return Amplitude(_Apply(model), ratios, states, _Probes(hilbert))
