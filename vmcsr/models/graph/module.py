"""A convolutional network over the graph of a Hamiltonian, with a Jastrow factor of its outputs."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from vmcsr.models.graph.layout import Layout

_MOST_GATHERS = 16  # A shell with more neighbours is summed by a matrix product.
_LARGEST_SQUARE = 3.0  # of the input features, so that a site with many bosons does not swamp its neighbours


def rectified(z: jax.Array) -> jax.Array:
    """Return (z + √(z² + 1) − 1) / 2. This smooth rectifier is 0 at 0, and cheaper than one with an exponential."""
    return (z + jnp.sqrt(z * z + 1) - 1) / 2


class GraphNetwork(nn.Module):
    """A wave function with every symmetry of H that permutes its sites: log ψ = Σ_i w · h_i + Σ_ij y_i J_ij y_j / 4.

    The features h_i of site i come from residual convolutions over its first and second neighbours. The first layer
    also sees the uniform and the staggered order of the whole configuration. The Jastrow potential J has any range, and
    acts on y_i = x_i + v · h_i, where x_i is the scaled value of the site. Denis and Carleo introduced that form for
    bosons, in arXiv:2404.07869.

    Attributes:
        layout: the neighbours of each site, and the sites and pairs that share their parameters.
        centre: the typical value of a site, which becomes x = 0.
        scale: the typical distance of a value from `centre`, which becomes x = 1.
        has_squares: whether x² is an input beside x, as sites with more than two states need.
        channels: the width of every layer.
        depth: the number of convolutions.
        is_even: whether ψ(−x) = ψ(x). The features are then even, and y_i = x_i (1 + v · h_i).
        complex_output: whether ψ has a phase, which comes from an imaginary part of w and of J.
        first_potential: the value that J_ii starts from.
        param_dtype: a real floating type.
    """

    layout: Layout
    centre: float = 0.0
    scale: float = 1.0
    has_squares: bool = False
    channels: int = 12
    depth: int = 3
    is_even: bool = False
    complex_output: bool = False
    first_potential: float = 0.0
    param_dtype: DTypeLike = jnp.float64

    @nn.compact
    def __call__(self, samples: jax.Array) -> jax.Array:
        """Return log ψ, (...), of the configurations `samples`, (..., n_sites)."""
        x = (samples.reshape(-1, samples.shape[-1]).astype(self.param_dtype) - self.centre) / self.scale
        h = self._first_features(x)
        for layer in range(1, self.depth):
            h = h + rectified(Convolution(self.layout, self.channels, self.param_dtype, name=f"Conv_{layer}")(h))

        small = nn.initializers.variance_scaling(1e-4, "fan_in", "normal")  # Then ψ starts nearly uniform.
        readout = nn.Dense(2 + self.complex_output, False, param_dtype=self.param_dtype, kernel_init=small)(h)
        backflow = readout[..., 0]
        y = x * (1 + backflow) if self.is_even else x + backflow
        log_psi = readout[..., 1].sum(axis=1) + self._jastrow(y, "", self.first_potential)
        if self.complex_output:
            log_psi = jax.lax.complex(log_psi, readout[..., 2].sum(axis=1) + self._jastrow(y, "phase_", 0.0))
        return log_psi.reshape(samples.shape[:-1])

    def _first_features(self, x: jax.Array) -> jax.Array:
        """Return the features of the first layer, (batch, sites, channels), for the values `x`, (batch, sites)."""
        classes = np.asarray(self.layout.site_classes)
        shape = classes.max() + 1, self.channels
        even = self.param("Conv_0_bias", _same_for_all_sites, shape, self.param_dtype)[classes]
        convolution = functools.partial(Convolution, self.layout, self.channels, self.param_dtype, use_bias=False)
        odd = convolution(name="Conv_0")(x[..., None])
        # An ordered ground state is a sum over the directions of its order, and no local feature tells which one x has.
        orders = np.asarray(self.layout.orders, self.param_dtype)
        of_orders = jnp.stack([x @ patterns @ patterns.T for patterns in orders], axis=-1)
        odd += nn.Dense(self.channels, False, param_dtype=self.param_dtype, name="Conv_of_orders")(of_orders)
        if self.has_squares:
            squares = jnp.minimum(x * x, _LARGEST_SQUARE) - 1
            even = even + convolution(name="Conv_of_squares")(squares[..., None])
        if self.is_even:
            return rectified(even + odd) + rectified(even - odd) - 0.5
        return rectified(even + odd)

    def _jastrow(self, y: jax.Array, prefix: str, on_site: float) -> jax.Array:
        """Return Σ y_i J_ij y_j / 4, (batch,), for a J whose parameters have this `prefix` and start at `on_site`."""
        classes = np.asarray(self.layout.pair_classes)
        long_range = np.asarray(self.layout.long_range, self.param_dtype)
        first = np.zeros(classes.max() + 1, self.param_dtype)
        first[classes.diagonal()] = on_site
        table = self.param(f"{prefix}potential", lambda _: jnp.asarray(first))
        # The samples say little about distant pairs. These two terms carry over to them what the near ones show.
        sizes = self.param(f"{prefix}long_range", nn.initializers.zeros, (len(long_range),), self.param_dtype)
        potential = table[classes] + jnp.tensordot(sizes, long_range, 1)
        return (y @ potential * y).sum(axis=1) / 4


class Convolution(nn.Module):
    """A linear map of the features of each site, and of their weighted sums over each shell of its neighbours."""

    layout: Layout
    channels: int
    param_dtype: DTypeLike
    use_bias: bool = True

    @nn.compact
    def __call__(self, h: jax.Array) -> jax.Array:
        """Return the outputs, (batch, sites, channels), for the features `h`, (batch, sites, inputs)."""
        shells = np.asarray(self.layout.shells, self.param_dtype)
        shape = 1 + len(shells), h.shape[-1], self.channels
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape, self.param_dtype)
        patches = jnp.concatenate([h, *(_summed_over(shell, h) for shell in shells)], axis=-1)
        outputs = patches @ kernel.reshape(-1, self.channels)
        if self.use_bias:
            outputs += self.param("bias", nn.initializers.zeros, (self.channels,), self.param_dtype)
        return outputs


def _same_for_all_sites(key: jax.Array, shape: tuple[int, int], dtype: DTypeLike) -> jax.Array:
    """Return first biases, (classes of sites, channels), which are random but alike for all classes."""
    return jnp.broadcast_to(0.5 * jax.random.normal(key, shape[1:], dtype), shape)


def _summed_over(shell: np.ndarray, h: jax.Array) -> jax.Array:
    """Return Σ_j shell[i, j] h[:, j] for each site i, in the shape of `h`."""
    most = np.count_nonzero(shell, axis=1).max()
    if most > _MOST_GATHERS:
        return jnp.einsum("ij,bjc->bic", shell, h)
    neighbours = np.argsort(shell == 0, axis=1, kind="stable")[:, :most]
    weights = np.take_along_axis(shell, neighbours, axis=1)
    if np.all(weights == weights[0, 0]):
        return weights[0, 0] * sum(h[:, column] for column in neighbours.T)
    terms = [weight[:, None] * h[:, column] for weight, column in zip(weights.T, neighbours.T, strict=True)]
    return sum(terms[1:], terms[0])
