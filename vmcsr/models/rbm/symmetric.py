"""An RBM projected onto one sector of a lattice's symmetries."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vmcsr.backend.arithmetic import matmul
from vmcsr.errors import InputError
from vmcsr.models.images import freeze_symmetries
from vmcsr.models.log_cosh import sum_log_cosh
from vmcsr.models.projected import Projected, sum_over_images
from vmcsr.models.ratios import Ratios
from vmcsr.models.rbm.ratios import RBMRatios, RBMSum, single_rbm
from vmcsr.pytrees import Variables


class SymmetricRBM(nn.Module):
    """The RBM φ(σ) = exp(a · σ) Π_j cosh(b_j + Σ_i σ_i W_ij), `Projected` on a sector.

    log ψ is real if the parameters are real and no term has a sign or a phase. Otherwise it is complex.

    Attributes:
        permutations: (G, n_sites), such as a NetKet permutation group.
        characters: G numbers. None stands for all ones.
        spin_flip: +1 or −1 for the parity under σ → −σ. With 0 that part of the sum is left out.
        alpha: the number of hidden units for each site.
        param_dtype: a real or complex floating type.
        init_scale: the standard deviation of the initial parameters.
    """

    permutations: Any
    characters: Any = None
    spin_flip: int = 0
    alpha: float = 1
    param_dtype: DTypeLike = jnp.float64
    init_scale: float = 0.05

    def __post_init__(self) -> None:
        freeze_symmetries(self)
        n_sites = self.permutations.shape[1]
        if not self.alpha * n_sites >= 1:
            raise InputError(f"alpha={self.alpha} leaves no hidden unit on {n_sites} sites. Raise it.")
        super().__post_init__()

    @nn.nowrap
    def as_projected(self) -> Projected:
        """Return the same function as a `Projected` module. It has the same variables."""
        return Projected(self._plain_rbm(), self.permutations, self.characters, self.spin_flip, parent=None)

    @nn.nowrap
    def _plain_rbm(self) -> "RBM":
        return RBM(int(self.alpha * self.permutations.shape[1]), self.param_dtype, self.init_scale, parent=None)

    def setup(self) -> None:
        """Keep the parameters at the top of this module's variables."""
        # A `Projected` in here would take the name "model", which one around this module needs in the same scope.
        self.rbm = self._plain_rbm()
        nn.share_scope(self, self.rbm)

    def __call__(self, samples: jax.Array) -> jax.Array:
        """Return log ψ, (...), of the configurations `samples`, (..., n_sites)."""
        return sum_over_images(self.rbm, self.as_projected().symmetry(), samples, None)

    @nn.nowrap
    def ratios(self, n_sites: int, local_states: tuple[float, ...]) -> Ratios | None:
        """Return the fast ratios for `n_sites` sites with the values `local_states`."""
        return self.as_projected().ratios(n_sites, local_states)


class RBM(nn.Module):
    """The RBM that `SymmetricRBM` projects. Its parameters are "kernel", "hidden_bias" and "visible_bias".

    Attributes:
        n_hidden: the number of hidden units.
        param_dtype: a real or complex floating type.
        init_scale: the standard deviation of the initial parameters.
    """

    n_hidden: int
    param_dtype: DTypeLike = jnp.float64
    init_scale: float = 0.05

    @nn.compact
    def __call__(self, samples: jax.Array) -> jax.Array:
        """Return log φ, (rows,), of the configurations `samples`, (rows, n_sites)."""
        n_sites = samples.shape[-1]
        init = nn.initializers.normal(self.init_scale)
        weights = self.param("kernel", init, (n_sites, self.n_hidden), self.param_dtype)
        hidden = self.param("hidden_bias", init, (self.n_hidden,), self.param_dtype)
        visible = self.param("visible_bias", init, (n_sites,), self.param_dtype)
        x = samples.astype(weights.real.dtype)
        return matmul(x, visible[:, None])[:, 0] + sum_log_cosh(matmul(x, weights) + hidden)

    @nn.nowrap
    def ratios(self, n_sites: int, local_states: tuple[float, ...]) -> Ratios:
        """Return the fast ratios, which are the same for any `n_sites` and `local_states`."""
        return _Ratios()


@dataclasses.dataclass(frozen=True)
class _Ratios(RBMRatios):
    def prepare(self, variables: Variables) -> RBMSum:
        params = variables["params"]
        return single_rbm(params["kernel"], params["hidden_bias"], params["visible_bias"])
