"""The derivative of log ψ along a direction in one leaf, for each sample, measured in independent ways."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

Leaves = list[jax.Array]
LogPsi = Callable[[Leaves, jax.Array], jax.Array]

_RANDOM_DIRECTIONS = 2
_SINGLE_ENTRIES = 2


class Precision(NamedTuple):
    """What can be asked of a model that rounds to `eps`."""

    eps: float
    steps: tuple[float, ...]
    tolerance: float


DOUBLE = Precision(2.0**-52, (1e-2, 1e-3, 1e-4, 1e-5, 1e-6), 1e-6)
SINGLE = Precision(2.0**-23, (1e-1, 3e-2, 1e-2, 3e-3, 1e-3), 3e-2)


class Direction(NamedTuple):
    """A unit vector in the leaf with index `leaf`."""

    leaf: int
    vector: np.ndarray

    def among(self, leaves: Leaves) -> Leaves:
        """Return the direction as a tangent of all `leaves`, with zeros in the others."""
        return [
            jnp.asarray(self.vector, leaf.dtype) if index == self.leaf else jnp.zeros_like(leaf)
            for index, leaf in enumerate(leaves)
        ]


def noise_like(rng: np.random.Generator, leaf: np.ndarray | jax.Array) -> np.ndarray:
    """Return normal noise from `rng` with the shape of `leaf`. It is complex if the leaf is."""
    real, imaginary = rng.normal(size=(2, *leaf.shape))
    return np.asarray(real + 1j * imaginary if np.iscomplexobj(leaf) else real)


def draw_directions(rng: np.random.Generator, leaves: Leaves) -> list[Direction]:
    """Draw random directions, and then single entries, in each of the `leaves` with `rng`.

    In a complex leaf i·v follows each v.
    """
    directions = []
    for index, leaf in enumerate(leaves):
        vectors = [noise_like(rng, leaf) for _ in range(_RANDOM_DIRECTIONS if leaf.size else 0)]
        for entry in rng.choice(leaf.size, min(leaf.size, _SINGLE_ENTRIES), replace=False):
            vectors.append((np.arange(leaf.size) == entry).reshape(leaf.shape).astype(float))
        for vector in vectors:
            for phase in (1, 1j) if np.iscomplexobj(leaf) else (1,):
                directions.append(Direction(index, phase * vector / np.linalg.norm(vector)))
    return directions


def log_difference(after: ArrayLike, before: ArrayLike) -> np.ndarray:
    """Return `after` − `before` for two logarithms, of which either may have crossed the branch cut."""
    difference = np.asarray(after, complex) - np.asarray(before, complex)
    return difference - 2j * np.pi * np.round(difference.imag / (2 * np.pi))


def _stencil(f: LogPsi, leaves: Leaves, x: jax.Array, direction: Direction, step: float) -> np.ndarray:
    """Return the change of log ψ at −2, −1, 1 and 2 steps along `direction`, (4, samples)."""
    values, moved, start = [], list(leaves), np.asarray(leaves[direction.leaf])
    for multiple in 0, -2, -1, 1, 2:
        moved[direction.leaf] = jax.device_put((start + multiple * step * direction.vector).astype(start.dtype))
        values.append(f(moved, x))
    return log_difference(values[1:], values[0])


def measure_precision(f: LogPsi, leaves: Leaves, x: jax.Array, directions: list[Direction]) -> Precision:
    """Return the precision in which `f` computes log ψ of the samples `x` at the parameters `leaves`.

    Dtypes do not show rounding inside the model. But a fourth difference over tiny steps along some of the `directions`
    is nothing else than rounding.
    """
    log_psi = f(leaves, x)
    if any(jnp.finfo(array.dtype).eps > DOUBLE.eps for array in [log_psi, *leaves]):
        return SINGLE
    first_of_each_leaf = {direction.leaf: direction for direction in reversed(directions)}
    rounding = [
        np.median(abs(np.array([1, -4, -4, 1]) @ _stencil(f, leaves, x, direction, 1e-5)))
        for direction in first_of_each_leaf.values()
    ]
    return SINGLE if max(rounding) > 1e-11 * (1 + abs(log_psi).max()) else DOUBLE


def by_differences(
    f: LogPsi, leaves: Leaves, x: jax.Array, directions: list[Direction], steps: tuple[float, ...]
) -> np.ndarray:
    """Return finite differences of `f` at `leaves` and the samples `x`, (estimates, directions, samples).

    They are central and one-sided, along the `directions`, for each of the `steps`. No step suits every model, and next
    to a kink, as of relu, only one side is right. So a derivative is right if it agrees with any of them.
    """
    weights = np.array([[1, -8, 8, -1], [0, 0, 24, -6], [6, -24, 0, 0]]) / 12
    estimates = [
        np.concatenate([weights @ _stencil(f, leaves, x, direction, step) / step for step in steps])
        for direction in directions
    ]
    return np.stack(estimates, axis=1)


def by_jvp(f: LogPsi, leaves: Leaves, x: jax.Array, directions: list[Direction]) -> np.ndarray | None:
    """Return the derivatives of `f` at `leaves` and the samples `x` by forward mode, (`directions`, samples).

    The result is None if the model has no forward mode, as with a ``custom_vjp``.
    """
    jvp = jax.jit(lambda leaves, tangents: jax.jvp(lambda p: f(p, x), (leaves,), (tangents,))[1])
    try:
        return np.array([jvp(leaves, direction.among(leaves)) for direction in directions], complex)
    except TypeError as error:
        if "custom_vjp" not in str(error):
            raise
        return None


class ReverseMode:
    """Gradients of log ψ(σ_n): from a vjp of the whole batch or, if `alone`, of σ_n by itself."""

    def __init__(self, f: LogPsi, x: jax.Array, *, alone: bool) -> None:
        def part(leaves: Leaves, n: jax.Array, imaginary: jax.Array) -> jax.Array:
            log_psi = f(leaves, x[n][None])[0] if alone else f(leaves, x)[n]
            return jnp.where(imaginary, log_psi.imag, log_psi.real)

        self._gradient, self._count = jax.jit(jax.grad(part)), len(x)

    def rows(self, leaves: Leaves) -> Iterator[list[np.ndarray]]:
        """Yield, for each sample, the gradients of Re log ψ and Im log ψ by each of the `leaves`, (2, *leaf.shape)."""
        for n in range(self._count):
            parts = [self._gradient(leaves, n, imaginary) for imaginary in (False, True)]
            yield [np.stack(pair) for pair in zip(*parts, strict=True)]

    def along(self, leaves: Leaves, directions: list[Direction]) -> np.ndarray:
        """Return the derivatives at `leaves` along the `directions`, (directions, samples).

        JAX's gradient g of a real function changes it by Re(g·v), unconjugated.
        """
        slopes = [
            [(row[leaf].reshape(2, -1) @ vector.ravel()).real for leaf, vector in directions]
            for row in self.rows(leaves)
        ]
        return (np.array(slopes) @ [1, 1j]).T
