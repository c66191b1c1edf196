"""The protocol by which a model gives ψ(σ')/ψ(σ) for a few changed sites, without a full forward pass."""

from collections.abc import Callable
from typing import Protocol, Self, runtime_checkable

import jax
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.pytrees import PyTree, Variables
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.moves.move import Move

# (configurations (C, n_sites), uniforms (C, S, sweep_size, 2)) -> (samples (C, S, n_sites), accepted (C,))
Sweeper = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Ratios(Protocol):
    """Fast amplitude ratios of one model.

    An implementation is a static argument of ``jax.jit``: it holds no parameters, is hashable, and compares
    equal to another made from an equal model (a frozen dataclass does all that). Every method is traced.
    Configurations ``x`` hold the values that the model takes (such as ±1), in any integer or float dtype.
    """

    def __hash__(self) -> int: ...

    @property
    def max_sites(self) -> int:
        """The most changed sites for which `propose` beats a full pass. Larger moves take a full pass."""

    def prepare(self, variables: Variables) -> PyTree:
        """Return ``tables``: a pytree of whatever depends on the variables alone."""

    def cache(self, tables: PyTree, x: jax.Array) -> PyTree:
        """Return the cache of configurations ``x`` (B, n_sites) for these ``tables``. Its leaves are (B, ...)."""

    def propose(
        self, tables: PyTree, cache: PyTree, x: jax.Array, rows: jax.Array, sites: jax.Array, values: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        """Evaluate M moves. Move m takes ``x[rows[m]]`` and writes ``values[m]`` at ``sites[m]``.

        ``tables`` come from `prepare`, and ``cache`` is that of ``x``.
        ``rows`` is (M,) and may repeat; ``sites`` and ``values`` are (M, K), with K ≤ `max_sites`. The sites
        of one move are distinct, but some may keep their value: that is how smaller moves are padded.

        Returns log ψ(σ') − log ψ(σ), (M,), up to a multiple of 2πi, and ``change``: a pytree of whatever
        `commit` needs. Local energies drop ``change``, and the compiler then drops the work behind it.
        """

    def commit(self, tables: PyTree, cache: PyTree, change: PyTree, accepted: jax.Array) -> PyTree:
        """Return the cache after the moves with ``accepted`` (B,) true; `propose` had ``rows = arange(B)``.

        ``tables`` are those that `propose` was given, and ``change`` is its second result.
        The sampler rebuilds the cache about once a sweep, so rounding errors do not pile up.
        """


class NativeRatios(Protocol):
    """A model's ratios at fixed variables, from a CPU kernel that works on NumPy arrays outside JAX.

    `Ratios` offer them by a method ``native(tables, local_states, dtype, device)``, which may return None.
    """

    @property
    def max_sites(self) -> int:
        """The most sites that a move may change. Larger moves are left to JAX."""

    def of_moves(self, x: np.ndarray, connections: Connections) -> np.ndarray:
        """Return ψ(σ')/ψ(σ) for each of the `connections` from a row σ of `x`."""

    def sweeper(self, move: Move, power: float) -> Sweeper | None:
        """Return a sweeper of |ψ|^`power` that takes the same paths as JAX would, or None if `move` has none."""


@runtime_checkable
class NativeModel(NativeRatios, Protocol):
    """`NativeRatios` that also stand in for the model's forward and backward passes. log ψ is holomorphic in them."""

    def log_psi(self, x: np.ndarray) -> np.ndarray:
        """Return log ψ at the rows of `x`."""

    def derivatives(self, x: np.ndarray, out: np.ndarray) -> None:
        """Write ∂ log ψ at the rows of `x` into `out`, which comes filled with zeros.

        `out` is (rows, parameters), with the parameters in the order of `ravel_pytree`.
        """

    def in_single(self) -> Self | None:
        """Return the same kernel in single precision, if its numbers are within that range."""


class ModelKernel(Protocol):
    """A model's offer of a `NativeModel`. A module makes it by a method ``cpu_kernel(n_sites, local_states)``."""

    @property
    def is_real(self) -> bool:
        """True if ψ is real for real parameters."""

    def at(self, variables: Variables, device: Device) -> NativeModel | None:
        """Return the kernel for these `variables`, or None if it cannot run on `device` with them."""
