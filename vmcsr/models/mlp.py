"""A multilayer perceptron: the ansatz that assumes nothing about the lattice."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vmcsr.schema import Counts, checked


class MLP(nn.Module):
    """The perceptron log ψ = w · gelu(… gelu(W₁σ + b₁) …), for σ of shape (..., n_sites).

    With real parameters ψ is positive. With complex ones it has a phase; gelu then acts on real and
    imaginary parts apart, which has no poles to stumble on but is not holomorphic.

    Attributes:
        features: the width of each hidden layer.
        param_dtype: a real or complex floating type.
    """

    features: tuple[int, ...] = (64, 64)
    param_dtype: DTypeLike = jnp.float64

    def __post_init__(self) -> None:
        self.features = checked("features", self.features, Counts)
        super().__post_init__()

    @nn.compact
    def __call__(self, samples: jax.Array) -> jax.Array:
        """Return log ψ, (...), of the configurations `samples`, (..., n_sites)."""
        x = samples
        for width in self.features:
            x = nn.Dense(width, param_dtype=self.param_dtype)(x)
            x = jax.lax.complex(nn.gelu(x.real), nn.gelu(x.imag)) if jnp.iscomplexobj(x) else nn.gelu(x)
        # Small weights start from a nearly uniform ψ; a bias would only rescale ψ.
        small = nn.initializers.variance_scaling(0.01, "fan_in", "normal")
        return nn.Dense(1, use_bias=False, kernel_init=small, param_dtype=self.param_dtype)(x)[..., 0]
