"""An RBM projected onto one sector of a lattice's symmetries."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.arithmetic import matmul
from vmcsr.errors import InputError
from vmcsr.models.log_cosh import sum_log_cosh
from vmcsr.models.ratios import Ratios
from vmcsr.models.rbm.ratios import RBMRatios, RBMSum, log_sum

_NEGLIGIBLE = 1e-12  # Character tables are computed, so their zeros and real entries carry rounding.


@dataclasses.dataclass(frozen=True)
class _Constant:
    """An array that can be hashed and compared, as the fields of a module must be."""

    data: bytes = dataclasses.field(repr=False)
    dtype: np.dtype
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: np.ndarray) -> "_Constant":
        return cls(array.tobytes(), array.dtype, array.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(np.frombuffer(self.data, self.dtype).reshape(self.shape), dtype)


class SymmetricRBM(nn.Module):
    """ψ(σ) = Σ_g conj(χ_g) [φ(σ_g) + spin_flip · φ(−σ_g)], with σ_g = σ[permutations[g]] and the RBM

        φ(σ) = exp(a · σ) Π_j cosh(b_j + Σ_i σ_i W_ij).

    For a group and a one-dimensional character, ψ(σ_g) = χ_g ψ(σ) and ψ(−σ) = spin_flip · ψ(σ). log ψ is real
    if the parameters are real and no term has a sign or a phase; otherwise it is complex.

    Attributes:
        permutations: (G, n_sites), such as a NetKet permutation group.
        characters: G numbers; None stands for all ones.
        spin_flip: +1 or −1 for the parity under σ → −σ; 0 leaves that sum out.
        alpha: hidden units for each site.
        param_dtype: a real or complex floating type.
        init_scale: the standard deviation of the initial parameters.
    """

    permutations: Any
    characters: Any = None
    spin_flip: int = 0
    alpha: float = 1
    param_dtype: Any = jnp.float64
    init_scale: float = 0.05

    def __post_init__(self) -> None:
        self.permutations = _Constant.of(_checked_permutations(self.permutations))
        n_symmetries, n_sites = self.permutations.shape
        self.characters = _Constant.of(_checked_characters(self.characters, n_symmetries))
        if self.spin_flip not in (-1, 0, 1):
            raise InputError(f"spin_flip must be +1, -1, or 0 for no projection, not {self.spin_flip!r}.")
        if not self.alpha * n_sites >= 1:
            raise InputError(f"alpha={self.alpha} leaves no hidden unit on {n_sites} sites. Raise it.")
        super().__post_init__()

    @nn.compact
    def __call__(self, samples: jax.Array) -> jax.Array:
        n_sites = self.permutations.shape[1]
        if samples.shape[-1] != n_sites:
            raise InputError(
                f"The configurations have {samples.shape[-1]} sites, but the permutations have {n_sites}. "
                "Take the symmetries from the system's own lattice."
            )
        init, n_hidden = nn.initializers.normal(self.init_scale), int(self.alpha * n_sites)
        weights = self.param("kernel", init, (n_sites, n_hidden), self.param_dtype)
        hidden = self.param("hidden_bias", init, (n_hidden,), self.param_dtype)
        visible = self.param("visible_bias", init, (n_sites,), self.param_dtype)

        # The symmetries act on the input, so that the weights feed one matrix product.
        permutations, signs, coefficients = _terms(self, weights.dtype)
        images = (samples[..., permutations].astype(weights.real.dtype) * signs[:, None]).reshape(-1, n_sites)
        terms = matmul(images, visible[:, None])[:, 0] + sum_log_cosh(matmul(images, weights) + hidden)
        return log_sum(terms.reshape(*samples.shape[:-1], len(signs)), coefficients)

    @nn.nowrap
    def ratios(self, n_sites: int, local_states: tuple[float, ...]) -> Ratios:
        if self.spin_flip and sorted(local_states) != sorted(-state for state in local_states):
            raise InputError(
                f"spin_flip sends σ to −σ, which is no configuration when sites take the values "
                f"{list(local_states)}. Use spin_flip=0."
            )
        return _SymmetricRatios(self)


@dataclasses.dataclass(frozen=True)
class _SymmetricRatios(RBMRatios):
    model: SymmetricRBM

    def prepare(self, variables: Mapping[str, Any]) -> RBMSum:
        weights, hidden, visible = (variables["params"][name] for name in ("kernel", "hidden_bias", "visible_bias"))
        permutations, signs, coefficients = _terms(self.model, weights.dtype)
        if self.model.spin_flip:  # Flipped terms read a second, negated copy of the rows.
            weights, visible = jnp.concatenate([weights, -weights]), jnp.concatenate([visible, -visible])
        images = np.argsort(permutations, axis=1) + permutations.shape[1] * (signs[:, None] < 0)
        return RBMSum(weights, hidden, visible, jnp.asarray(images, jnp.int32), jnp.asarray(coefficients))


def _terms(model: SymmetricRBM, dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The permutation, the sign of σ and the coefficient of each term whose coefficient is not zero."""
    characters = np.asarray(model.characters)
    permutations, coefficients = (
        np.asarray(model.permutations)[characters != 0],
        characters[characters != 0].conj(),
    )
    signs = np.ones(len(permutations), np.int8)
    if model.spin_flip:
        permutations, signs = np.tile(permutations, (2, 1)), np.append(signs, -signs)
        coefficients = np.append(coefficients, model.spin_flip * coefficients)
    if np.all(coefficients == np.abs(coefficients)):
        return permutations, signs, coefficients.real.astype(dtype)
    return permutations, signs, coefficients.astype(np.result_type(dtype, np.complex64))


def _checked_permutations(permutations: Any) -> np.ndarray:
    array = np.asarray(permutations)
    if array.ndim != 2 or not array.size or np.any(np.sort(array, axis=1) != np.arange(array.shape[1])):
        raise InputError(
            "permutations must have one row for each symmetry, and each row must list every site from 0 to "
            f"n_sites − 1 once, as in numpy.asarray(graph.translation_group()). Got shape {array.shape}."
        )
    return array.astype(np.int32)


def _checked_characters(characters: Any, n_symmetries: int) -> np.ndarray:
    array = np.ones(n_symmetries, complex) if characters is None else np.array(characters, complex)
    for part in (array.real, array.imag):
        part[np.abs(part) < _NEGLIGIBLE] = 0
    if array.shape != (n_symmetries,) or not np.isfinite(array).all() or not array.any():
        raise InputError(
            f"characters must be {n_symmetries} finite numbers, one for each permutation and not all zero, "
            f"such as a row of the group's character table. Got shape {array.shape}."
        )
    return array
