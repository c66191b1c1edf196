"""NetKet's Hilbert space for electrons that never share a site. Importing this module imports JAX."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from jax.typing import DTypeLike


class NoDoubleOccupancy(nk.hilbert.constraint.DiscreteHilbertConstraint):
    """The constraint that no site holds electrons of both spins."""

    def __call__(self, x: np.ndarray | jax.Array) -> jax.Array:
        """Return whether each of the configurations `x`, (..., 2 · n_sites), obeys the constraint."""
        return jnp.all(x.reshape(*x.shape[:-1], 2, -1).sum(axis=-2) < 2, axis=-1)

    def __hash__(self) -> int:
        return hash(type(self).__name__)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)


class SinglyOccupied(nk.hilbert.SpinOrbitalFermions):
    """The space of `n_down` and `n_up` electrons on `n_sites` sites, none of which is doubly occupied.

    It draws, counts and lists its configurations directly. NetKet would find them by trying all others too.
    """

    def __init__(self, n_sites: int, n_down: int, n_up: int) -> None:
        super().__init__(n_sites, s=1 / 2, n_fermions_per_spin=(n_down, n_up), constraint=NoDoubleOccupancy())

    def random_state(
        self, key: Any = None, size: int | Sequence[int] | None = None, dtype: DTypeLike | None = None
    ) -> jax.Array:
        """Draw configurations uniformly, and return their occupations, (*size, 2 · n_sites), with spin down first.

        Args:
            key: a random key of JAX. It is needed, although NetKet's signature gives it a default.
            size: the number of configurations or the shape of their batch; None for a single one.
            dtype: the type of the result, by default int8.
        """
        shape = () if size is None else tuple(np.atleast_1d(size).tolist())
        ranks = jnp.argsort(jax.random.uniform(key, (*shape, self.n_orbitals)))
        down, up = self.n_fermions_per_spin
        return jnp.concatenate([ranks < down, (ranks >= down) & (ranks < down + up)], axis=-1).astype(dtype or np.int8)

    @property
    def n_states(self) -> int:
        """The number of configurations."""
        down, up = self.n_fermions_per_spin
        return math.comb(self.n_orbitals, down) * math.comb(self.n_orbitals - down, up)

    def listed(self) -> np.ndarray:
        """Return all configurations, (n_states, 2 · n_sites), in an order of our own."""
        n_sites = self.n_orbitals
        down, up = self.n_fermions_per_spin
        filled = np.array(list(itertools.combinations(range(n_sites), down + up)), int)
        is_up = np.array([np.isin(range(down + up), some) for some in itertools.combinations(range(down + up), up)])
        modes = (filled[:, None] + n_sites * is_up).reshape(-1, down + up)
        states = np.zeros((len(modes), 2 * n_sites), np.int8)
        np.put_along_axis(states, modes, 1, axis=1)
        return states
