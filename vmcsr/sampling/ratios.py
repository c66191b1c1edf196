"""The protocol by which a model gives ψ(σ')/ψ(σ) for a few changed sites, without a full forward pass."""

from collections.abc import Mapping
from typing import Any, Protocol

import jax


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

    def prepare(self, variables: Mapping[str, Any]) -> Any:
        """Return ``tables``: a pytree of whatever depends on the variables alone."""

    def cache(self, tables: Any, x: jax.Array) -> Any:
        """Return the cache of configurations ``x`` (B, n_sites): a pytree whose leaves are (B, ...)."""

    def propose(
        self, tables: Any, cache: Any, x: jax.Array, rows: jax.Array, sites: jax.Array, values: jax.Array
    ) -> tuple[jax.Array, Any]:
        """Evaluate M moves. Move m takes ``x[rows[m]]`` and writes ``values[m]`` at ``sites[m]``.

        ``rows`` is (M,) and may repeat; ``sites`` and ``values`` are (M, K), with K ≤ `max_sites`. The sites
        of one move are distinct, but some may keep their value: that is how smaller moves are padded.

        Returns log ψ(σ') − log ψ(σ), (M,), up to a multiple of 2πi, and ``change``: a pytree of whatever
        `commit` needs. Local energies drop ``change``, and the compiler then drops the work behind it.
        """

    def commit(self, tables: Any, cache: Any, change: Any, accepted: jax.Array) -> Any:
        """Return the cache after the moves with ``accepted`` (B,) true; `propose` had ``rows = arange(B)``.

        The sampler rebuilds the cache about once a sweep, so rounding errors do not pile up.
        """
