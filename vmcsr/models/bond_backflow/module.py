"""One determinant for all fermions, whose orbitals are mixed along the bonds by a small network."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from vmcsr.models.backflow import log_determinants, occupied_sites
from vmcsr.models.bond_backflow.layout import Layout
from vmcsr.models.bond_backflow.native import START, BackflowKernel
from vmcsr.models.constant import Constant

N_STATES = 4  # of a site, as a mode sees it: its own spin and the other can each be in use or not

_FIRST_HIDDEN, _FIRST_OTHERS = 0.4, 0.002  # the sizes of the random first parameters


class BondBackflow(nn.Module):
    """The state ψ(n) = exp(n·Jn / 2) det[φ_i + Σ_j η_ij(n) φ_j, for the modes i in use], where j is i or near it.

    The orbitals φ may mix the two spins. A mode is in use if it is occupied, or for a BCS state, if it is an empty mode
    of the second spin. The factor η of a bond comes from one hidden layer, which sees the state s_k of each site k near
    i:

        η_ij = Σ_k L[ijk, s_i, s_k] + Σ_c v[ij, c] f(Σ_k W[ijk, s_k, c]).

    The tables L, v and W depend only on the shape of the triangle ijk, so η has every symmetry of H. The function f is
    0 below −1 and z above 1, with a parabola in between. A hop changes only the rows of the modes near it.

    Attributes:
        layout: the neighbourhoods, and the shapes that share their numbers.
        orbitals: the first φ, (modes, modes in use). The variables keep a copy, so a stored state does not rest on it.
        learns_orbitals: whether parameters are added to φ. A closed shell keeps its symmetries without them.
        channels: the number of hidden units c of a bond.
        param_dtype: a real floating type. Complex orbitals have parameters for their two parts.
        gutzwiller: the first factor of each doubly occupied site.
    """

    layout: Layout
    orbitals: Constant
    learns_orbitals: bool
    channels: int = 8
    param_dtype: DTypeLike = jnp.float64
    gutzwiller: float = 1.0

    @nn.compact
    def __call__(self, samples: jax.Array) -> jax.Array:
        """Return the complex log ψ, (...), of the occupations `samples`, (..., modes)."""
        layout, dtype = self.layout, self.param_dtype
        n_triples, small = layout.triples.max() + 1, nn.initializers.normal(_FIRST_OTHERS)
        hidden = self.param(
            "hidden", nn.initializers.normal(_FIRST_HIDDEN), (n_triples, N_STATES, self.channels), dtype
        )
        linear = self.param("linear", small, (n_triples, 2, N_STATES), dtype)
        readout = self.param("readout", small, (layout.bonds.max() + 1, self.channels), dtype)
        couplings = self.param("jastrow", self._first_couplings)[layout.couplings]
        parts = self.variable(START, "orbitals", self._first_orbitals).value
        if self.learns_orbitals:
            parts = parts + self.param("orbitals", small, parts.shape, dtype)
        orbitals = parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]
        if self.is_initializing():  # `init` drops log ψ, and compiling it would take longer than all the rest.
            return jnp.zeros_like(samples[..., 0], jnp.result_type(orbitals, jnp.complex64))

        occupied = samples.reshape(-1, layout.n_modes) > 0
        is_used = occupied != layout.holes
        has_other = jnp.roll(is_used, layout.n_sites, axis=1) & (len(layout.counts) == 2)
        seen = jax.nn.one_hot((is_used + 2 * has_other)[:, layout.neighbours], N_STATES, dtype=dtype)
        seen = seen * layout.exists[..., None]
        z = jnp.einsum("biks,ijksc->bijc", seen, hidden[layout.triples])
        clipped = z.clip(-1, 1)
        eta = jnp.einsum("bijc,ijc->bij", (clipped + 1) * (2 * z - clipped + 1) / 4, readout[layout.bonds])
        for_either = jnp.einsum("biks,ijkos->obij", seen, linear[layout.triples])
        eta += jnp.where(has_other[..., None], for_either[1], for_either[0])

        near = layout.factors[..., None].astype(orbitals.dtype) * orbitals[layout.neighbours]
        rows = orbitals + jnp.einsum("bij,ijk->bik", eta, near)
        matrices = jnp.take_along_axis(rows, occupied_sites(is_used, rows.shape[-1])[..., None], axis=1)
        n = occupied.astype(dtype)
        log_psi = log_determinants([matrices]) + jnp.sum(n @ couplings * n, axis=-1) / 2
        log_psi += 1j * np.pi * (jnp.sum(is_used & (layout.signs < 0), axis=-1) % 2).astype(dtype)
        counts = occupied.reshape(len(occupied), len(layout.counts), -1).sum(axis=-1)
        return jnp.where((counts == np.array(layout.counts)).all(axis=-1), log_psi, -jnp.inf).reshape(
            samples.shape[:-1]
        )

    @nn.nowrap
    def cpu_kernel(self, n_sites: int, local_states: tuple[float, ...]) -> BackflowKernel:
        """Return the kernel of this state, which has `n_sites` modes with the `local_states` 0 and 1."""
        return BackflowKernel(self.layout, is_complex=self.orbitals.dtype.kind == "c")

    @nn.nowrap
    def _first_orbitals(self) -> jax.Array:
        given = np.asarray(self.orbitals)
        return jnp.asarray(np.stack([given.real, given.imag] if np.iscomplexobj(given) else [given]), self.param_dtype)

    @nn.nowrap
    def _first_couplings(self, _: jax.Array) -> jax.Array:
        classes, n_sites = self.layout.couplings, self.layout.n_sites
        first = np.zeros(classes.max() + 1)
        first[classes.diagonal(n_sites)] = np.log(self.gutzwiller)
        return jnp.asarray(first, self.param_dtype)
