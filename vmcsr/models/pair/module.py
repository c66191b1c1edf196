"""A pair-product state of spins ½ or of fermions."""

import dataclasses
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.errors import InputError
from vmcsr.models.constant import Constant
from vmcsr.models.images import log_sum
from vmcsr.models.log_cosh import sum_log_cosh
from vmcsr.models.pair.form import NAMES, Form, form_of
from vmcsr.models.pair.free_form import AnyForm, free_form
from vmcsr.models.pair.kernel import PairKernel
from vmcsr.models.pfaffian import log_pfaffian
from vmcsr.physics.symmetry import Symmetry
from vmcsr.schema import NotNegative, checked

_FIRST_ANGLE = 0.1  # of a hidden unit
_NOISE = 0.02  # on a given start, relative to its entries
_NOISE_ON_A_PFAFFIAN = 1e-4  # Its start may be exact, and is far more sensitive.


class PairProduct(nn.Module):
    """A pair-product wave function of spins ½ or fermions. For σ = ±1 it is

        ψ = ± det f[U, D] · exp(Σ_i<k J_ik σ_i σ_k) · Π_j cosh(b_j + Σ_i σ_i W_ij).

    This is the state (Σ f_ij c†_i↑ c†_j↓)^n, times a Jastrow and an RBM factor. For spins it is projected on one
    fermion a site, and U and D are the up and the down sites. For fermions they are the occupied sites of the first
    and the second half of the modes, and σ = 2n − 1. Unpaired particles get orbitals, as more rows or columns of f.

    Attributes:
        alpha: hidden units for each site, rounded up to whole sets of `translations`; 0 leaves the RBM out.
        param_dtype: a real or complex floating type.
        counts: the up and down spins, or the fermions in each block of modes. With None, ψ is a Pfaffian of singlet
            and triplet pairs of spins times the RBM, for any magnetisation. That takes only a `start`.
        fermions: whether a configuration holds occupations.
        jastrow: "none", "full", or "gutzwiller" for only the two modes of each site.
        singlet: f is symmetric, and the other factors do not tell up from down.
        translations: a group of permutations of the sites, (G, n_sites), under which all parameters repeat.
        boundary_signs: for spins, ±1 (G, n_sites) with f[p_i, p_j] = s_i s_j f[i, j]: −1 where a translation takes
            a site across an antiperiodic boundary.
        sign_rule: for spins, ±1 (n_sites,), by which each down spin multiplies ψ.
        start: the first f, to which a little noise is added. With None it is random.
        gutzwiller: for fermions with spin and a Jastrow factor, the first factor of each doubly occupied site.
        total_spin: the spin S that the determinant is projected on, by a sum over rotations of all spins. The other
            factors then depend on the charges alone, so spins ½ can have none.
    """

    alpha: float = 1
    param_dtype: Any = jnp.complex128
    counts: Any = None
    fermions: bool = False
    jastrow: str = "none"
    singlet: bool = False
    translations: Any = None
    boundary_signs: Any = None
    sign_rule: Any = None
    start: Any = None
    gutzwiller: float = 1.0
    total_spin: float | None = None

    def __post_init__(self) -> None:
        self.alpha = checked("alpha", self.alpha, NotNegative)
        checked("jastrow", self.jastrow, Literal["none", "gutzwiller", "full"])
        arrays = {"translations": np.int32, "boundary_signs": float, "sign_rule": float, "start": None}
        given = [name for name in arrays if getattr(self, name) is not None]
        for name in given:
            setattr(self, name, Constant.of(np.asarray(getattr(self, name), arrays[name])))
        if self.counts is not None:
            self.counts = tuple(np.atleast_1d(self.counts).tolist())
            if (
                len(self.counts) > 2
                or not all(isinstance(n, int) and n >= 0 for n in self.counts)
                or not any(self.counts)
            ):
                raise InputError(f"counts must be one or two numbers of particles, not {self.counts}.")
        elif (
            set(given) - {"start"} or self.fermions or self.singlet or (self.jastrow, self.total_spin) != ("none", None)
        ):
            raise InputError("Without counts, PairProduct takes only alpha, param_dtype and start. Give the counts.")
        super().__post_init__()

    @nn.compact
    def __call__(self, samples: jax.Array) -> jax.Array:
        if self.counts is None:
            return self._by_pfaffian(samples)
        form = self._form_with_counts(samples.shape[-1])
        names = [name for name, tied in zip(NAMES, form.ties, strict=True) if tied]
        params = {name: self.param(name, self._first, name, form) for name in names}
        if self.is_initializing():  # `init` drops log ψ, and compiling it would take longer than all the rest.
            return jnp.zeros_like(samples[..., 0], jnp.result_type(params["pairs"], jnp.complex64))
        bias, couplings, weights, pairs = form.matrices(params)
        log_psi = (_log_determinant if form.skew is None else _log_pfaffians)(form, jnp.asarray(pairs), samples > 0)
        sigma = jnp.where(samples > 0, 1, -1).astype(pairs.real.dtype)
        if couplings is not None:
            log_psi += jnp.sum(sigma @ couplings * sigma, axis=-1) / 2
        if weights is not None:
            log_psi += sum_log_cosh(sigma @ weights + (0 if bias is None else bias))
        return log_psi

    @nn.nowrap
    def form(self, n_modes: int) -> AnyForm:
        """Return how the parameters are tied on `n_modes` modes."""
        return free_form(n_modes, int(self.alpha * n_modes)) if self.counts is None else self._form_with_counts(n_modes)

    @nn.nowrap
    def _form_with_counts(self, n_modes: int) -> Form:
        return form_of(n_modes, **{field.name: getattr(self, field.name) for field in dataclasses.fields(Form)[1:]})

    @nn.nowrap
    def invariances(self, n_modes: int) -> Symmetry | None:
        """Return the symmetries that ψ has by its form, on `n_modes` modes."""
        return None if self.counts is None else self._form_with_counts(n_modes).invariances()

    @nn.nowrap
    def cpu_kernel(self, n_sites: int, local_states: tuple[float, ...]) -> PairKernel | None:
        """Return the kernel for `n_sites` modes that take the values `local_states`."""
        if len(local_states) != 2 or not min(local_states) <= 0 < max(local_states):
            raise InputError(f"PairProduct is for spins ½ and fermions, not for the values {list(local_states)}.")
        if self.counts is None and sorted(local_states) != [-1, 1]:  # Its RBM reads the values, and the kernel ±1.
            return None
        return PairKernel(self.form(n_sites), local_states)

    @nn.nowrap
    def _first(self, key: jax.Array, name: str, form: Form) -> jax.Array:
        tied, dtype = form.ties[NAMES.index(name)], jax.dtypes.canonicalize_dtype(self.param_dtype)
        size = tied.behind.max() + 1
        if name == "jastrow" and self.gutzwiller != 1:  # On one site, σ↑σ↓ is 4 n↑n↓ plus a constant in all.
            on_site = np.roll(np.eye(form.n_modes), form.n_sites, axis=1)
            return jax.device_put(tied.nearest(np.log(self.gutzwiller) / 4 * on_site).astype(dtype))
        if name in ("bias", "jastrow"):
            return jax.device_put(np.zeros(size, dtype))
        drawn = jax.random.normal(key, (size,), dtype)
        noise = drawn if isinstance(drawn, jax.core.Tracer) else np.asarray(drawn)  # NumPy has nothing to compile.
        if name == "kernel":
            return jax.device_put(_FIRST_ANGLE / form.n_modes**0.5 * noise.reshape(form.n_inputs, -1))
        if self.start is None:
            return drawn
        start = np.asarray(self.start)
        if start.shape != form.shape or not np.isfinite(start).all() or not np.can_cast(start, dtype, "same_kind"):
            raise InputError(f"start must be a finite matrix of shape {form.shape}, and real if param_dtype is.")
        nearest = tied.nearest(form.with_rule(start))
        return jax.device_put(nearest.astype(dtype) + _NOISE * float(np.sqrt(np.mean(abs(start) ** 2))) * noise)

    @nn.nowrap
    def _first_of_a_pfaffian(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        drawn = nn.initializers.normal(1.0)(key, shape, self.param_dtype)
        return drawn if self.start is None else np.asarray(self.start, drawn.dtype) + _NOISE_ON_A_PFAFFIAN * drawn

    @nn.nowrap
    def _by_pfaffian(self, samples: jax.Array) -> jax.Array:
        """Return log ψ without fixed counts. An odd number of sites gets one more, whose spin is up."""
        n_sites = samples.shape[-1]
        n = n_sites + n_sites % 2
        f = self.param("pairs", self._first_of_a_pfaffian, (2, 2, n * (n - 1) // 2))
        up = jnp.concatenate([samples > 0, jnp.ones((*samples.shape[:-1], n - n_sites), bool)], axis=-1)
        first, second = (up[..., sites] for sites in np.triu_indices(n, 1))
        by_second = jnp.where(second[..., None, :], f[:, 0], f[:, 1])
        log_psi = log_pfaffian(jnp.where(first, by_second[..., 0, :], by_second[..., 1, :]))
        hidden = int(self.alpha * n_sites)
        if hidden:
            init = nn.initializers.normal(0.02)
            layer = nn.Dense(hidden, param_dtype=self.param_dtype, kernel_init=init, bias_init=init)
            log_psi += sum_log_cosh(layer(samples))
        return log_psi


def _log_determinant(form: Form, pairs: jax.Array, occupied: jax.Array) -> jax.Array:
    """−∞ where the particles are not those of the form."""
    n_sites, n = form.n_sites, form.n_pairs
    first, second = occupied[..., :n_sites], occupied[..., n_sites:] if form.fermions else ~occupied
    used = [
        jnp.concatenate([block, jnp.ones((*block.shape[:-1], size - block.shape[-1]), bool)], axis=-1)
        for block, size in zip((first, second), form.shape, strict=True)
    ]
    rows, columns = (jnp.argsort(~block, axis=-1, stable=True)[..., :n] for block in used)
    # A singular matrix has a derivative too. This change, within a few roundings, lets the inverse give it.
    irregular = np.random.default_rng(0).normal(size=(n, n)).astype(pairs.real.dtype)
    size = 30 * jnp.finfo(pairs.dtype).eps * jax.lax.stop_gradient(abs(pairs).mean())
    sign, log_size = jnp.linalg.slogdet(pairs[rows[..., :, None], columns[..., None, :]] + size * irregular)
    if not form.fermions:
        sign *= 1 - 2 * (jnp.sum(jnp.cumsum(~first, axis=-1) * first, axis=-1) % 2)
    is_within = (used[0].sum(axis=-1) == n) & (used[1].sum(axis=-1) == n)
    return jnp.where(is_within, log_size + jnp.log(sign + 0j), -jnp.inf)


def _log_pfaffians(form: Form, pairs: jax.Array, occupied: jax.Array) -> jax.Array:
    """Return the logarithm of the determinant's part of ψ after the projection on a total spin, or −∞ as above."""
    skew, n_sites = form.skew, form.n_sites
    assert skew is not None
    on_sites = (
        occupied if form.fermions else jnp.stack([occupied, ~occupied], axis=-1).reshape(*occupied.shape[:-1], -1)
    )
    used = jnp.concatenate([on_sites, jnp.ones((*on_sites.shape[:-1], len(skew.rows) - 2 * n_sites), bool)], axis=-1)
    modes = jnp.argsort(~used, axis=-1, stable=True)[..., : skew.order]
    factors = (skew.row_factors[:, :, None] * skew.column_factors[:, None]).astype(pairs.real.dtype)
    halves = factors * pairs[skew.rows[:, None], skew.columns]
    first, second = (modes[..., each] for each in np.triu_indices(skew.order, 1))
    upper = jnp.moveaxis((halves - halves.mT)[:, first, second], 0, -2)
    irregular = np.random.default_rng(0).normal(size=upper.shape[-1]).astype(pairs.real.dtype)
    size = 30 * jnp.finfo(pairs.dtype).eps * jax.lax.stop_gradient(abs(pairs).mean())
    terms = log_pfaffian(upper + size * irregular)
    is_within = (used.sum(axis=-1) == skew.order) & (occupied[..., :n_sites].sum(axis=-1) == form.n_first)
    return jnp.where(is_within, log_sum(terms, jnp.asarray(skew.weights, terms.real.dtype)), -jnp.inf)
