"""A Slater determinant for each spin, whose orbitals depend on the whole configuration."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from vmcsr.backend import lapack
from vmcsr.errors import InputError
from vmcsr.models.settings import require_real
from vmcsr.schema import Counts, checked

lapack.install()  # also for a program that takes nothing but this model from vmcsr


class Backflow(nn.Module):
    """The neural backflow state ψ(n) = Π_s det[(φ_s + f_s(n))[occupied sites]], with a perceptron f.

    n is (..., spins · sites) of 0 and 1, a block of sites for each spin, as in NetKet's `SpinOrbitalFermions`.
    ψ is real, with a sign, unless `orbitals` is complex.

    Attributes:
        fermions: how many there are in each block.
        features: the width of each hidden layer of f.
        orbitals: the columns that φ starts from, (sites, at least max(fermions)), such as the lowest levels
            of the hopping term. By default they are random. If they are complex, so are φ and f.
        param_dtype: a real floating type.
    """

    fermions: tuple[int, ...]
    features: tuple[int, ...] = (64,)
    orbitals: Any = None
    param_dtype: DTypeLike = jnp.float64

    def __post_init__(self) -> None:
        self.fermions = tuple(map(int, self.fermions))
        self.features = checked("features", self.features, Counts)
        require_real("Backflow", self.param_dtype)
        if min(self.fermions, default=-1) < 0 or not any(self.fermions):
            raise InputError(f"fermions must count those of each spin, and not all be 0: {self.fermions}.")
        if self.orbitals is not None:  # a module must be hashable
            self.orbitals = tuple(map(tuple, (np.asarray(self.orbitals) + 0.0).tolist()))
        super().__post_init__()

    @nn.compact
    def __call__(self, samples: jax.Array) -> jax.Array:
        """Return the complex log ψ, (...), of the occupations `samples`, (..., spins · sites)."""
        sites, left_over = divmod(samples.shape[-1], len(self.fermions))
        if left_over or max(self.fermions) > sites:
            raise InputError(f"{self.fermions} fermions do not fit configurations of {samples.shape[-1]} modes.")
        occupied = samples.reshape(-1, len(self.fermions), sites) > 0
        h = (2 * occupied.astype(self.param_dtype) - 1).reshape(len(occupied), samples.shape[-1])
        for width in self.features:
            h = nn.gelu(nn.Dense(width, param_dtype=self.param_dtype)(h))

        is_complex = np.iscomplexobj(self.orbitals)
        matrices = []
        for spin, count in enumerate(self.fermions):
            if count:
                values = self._layer(f"orbitals_{spin}", sites, count, np.real)(h)
                if is_complex:
                    values = jax.lax.complex(values, self._layer(f"imaginary_{spin}", sites, count, np.imag)(h))
                rows = occupied_sites(occupied[:, spin], count)
                matrices.append(jnp.take_along_axis(values.reshape(-1, sites, count), rows[..., None], axis=1))
        return log_determinants(matrices).reshape(samples.shape[:-1])

    @nn.nowrap
    def _layer(self, name: str, sites: int, count: int, part: Callable[[np.ndarray], np.ndarray]) -> nn.Dense:
        """Return the last layer for one spin: its bias is φ, and its kernel gives f. It has sites · count outputs.

        `part` takes the real or the imaginary part of `orbitals`, which the bias starts from.
        """

        def start(key: jax.Array, shape: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
            noise = jax.random.normal(key, shape, dtype) / sites**0.5
            if self.orbitals is None:
                return noise
            given = part(np.array(self.orbitals))
            if len(given) != sites or given.shape[1] < count:
                raise InputError(f"orbitals has shape {given.shape}. Give at least ({sites}, {count}).")
            # Symmetric orbitals have exact nodes, where no sample would tell the network to lift them.
            return given[:, :count].ravel().astype(dtype) + 0.02 * noise

        small = nn.initializers.variance_scaling(1e-4, "fan_in", "normal")
        return nn.Dense(sites * count, kernel_init=small, bias_init=start, param_dtype=self.param_dtype, name=name)


def occupied_sites(occupied: jax.Array, count: int) -> jax.Array:
    """Return the sites of the `count` fermions in each row of the mask `occupied`, (batch, sites), as (batch, count).

    They come in rising order: the kth is the first site up to which there are more than k fermions.
    """
    return jnp.sum(jnp.cumsum(occupied, axis=1)[:, None] <= jnp.arange(count)[:, None], axis=2)


def log_determinants(matrices: list[jax.Array]) -> jax.Array:
    """Return the complex logarithm of the product of the determinants of `matrices`, as (batch,).

    Each of the matrices is (batch, n, n), with an n of its own.
    """
    sign, log_size = jnp.linalg.slogdet(matrices[0])
    for factor, logarithm in map(jnp.linalg.slogdet, matrices[1:]):
        sign = sign * factor
        log_size = log_size + logarithm
    phase = jnp.angle(sign) if jnp.iscomplexobj(sign) else jnp.where(sign < 0, jnp.pi, 0).astype(log_size.dtype)
    return jax.lax.complex(log_size, phase)
