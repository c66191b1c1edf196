"""A NetKet Hilbert space as a `Domain`, or as a `Space` if it is discrete."""

import functools
from functools import cached_property

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from netket.hilbert import AbstractHilbert, DiscreteHilbert
from netket.hilbert.constraint import SumConstraint, SumOnPartitionConstraint

from vmcsr.backend.compilation import quickly_compiled
from vmcsr.physics.singly_occupied import SinglyOccupied
from vmcsr.sampling.space import Domain, Space

_MAX_LOCAL_STATES = 1024  # A Fock space without a cutoff is far too large to list.
_MAX_TRIED_BITS = 22  # NetKet lists the states of a custom constraint by trying every configuration.
_ROWS_AT_ONCE = 2048  # for a custom constraint, which is then compiled once, however many rows there are


class NetKetDomain(Domain):
    """The configurations of any Hilbert space of NetKet's, which is the attribute `hilbert`."""

    def __init__(self, hilbert: AbstractHilbert) -> None:
        self.hilbert = hilbert
        self.n_sites = hilbert.size
        self.is_constrained = bool(getattr(hilbert, "constrained", False))
        self.n_fermions = getattr(hilbert, "n_fermions", None)
        if isinstance(hilbert, nk.hilbert.HomogeneousHilbert) and 2 <= hilbert.local_size <= _MAX_LOCAL_STATES:
            values = hilbert.local_indices_to_states(np.arange(hilbert.local_size))
            self.local_states = tuple(np.asarray(values).tolist())

    def __str__(self) -> str:
        return str(self.hilbert)

    def random(self, key: jax.Array, count: int) -> np.ndarray:
        """Return `count` configurations, (count, n_sites), as NetKet draws them with the random `key`."""
        return np.asarray(_random_states(self.hilbert, count, key))


class NetKetSpace(NetKetDomain, Space):
    """The configurations of a discrete Hilbert space, which may be a tensor product and have any constraints."""

    def __init__(self, hilbert: DiscreteHilbert) -> None:
        super().__init__(hilbert)
        self.top = np.array(hilbert.shape, np.int64) - 1
        self.groups = np.full(hilbert.size, -1)
        for factor, sites in factors_of(hilbert):
            constraint = getattr(factor, "constraint", None)
            if type(constraint) in (SumConstraint, SumOnPartitionConstraint):
                sizes = getattr(constraint, "sizes", [factor.size])
                self.groups[sites] = sites.start + np.repeat(np.arange(len(sizes)), sizes)
            elif constraint is not None:
                self.has_own_constraint = True

    @cached_property
    def first(self) -> np.ndarray:  # type: ignore[override]
        """The value of each site at level 0."""
        return self._values_at(0)

    @cached_property
    def spacing(self) -> np.ndarray:  # type: ignore[override]
        """The step in the value of each site from one level to the next."""
        return self._values_at(1) - self.first

    def _values_at(self, level: int) -> np.ndarray:
        return np.asarray(self.hilbert.local_indices_to_states(np.full(self.n_sites, level)), np.float64)

    def obeys_own_constraint(self, x: np.ndarray) -> np.ndarray:
        """Return, for each row of `x`, whether it obeys the constraints of all factors."""
        chunks = np.resize(x, (-(-len(x) // _ROWS_AT_ONCE), _ROWS_AT_ONCE, self.n_sites))
        return np.concatenate([np.asarray(_obeys(self.hilbert, chunk)) for chunk in chunks])[: len(x)]

    def has_at_most(self, n_states: int) -> bool:
        """Return whether there are at most `n_states` configurations. It is False if they would take long to count."""
        if isinstance(self.hilbert, SinglyOccupied):
            return self.hilbert.n_states <= n_states
        if self.n_sites > 64 or (self.has_own_constraint and np.log2(self.top + 1.0).sum() > _MAX_TRIED_BITS):
            return False
        if not self.hilbert.is_indexable:
            return False
        return (self.hilbert.n_states if self.has_own_constraint else self._count_with_fixed_sums()) <= n_states

    def _count_with_fixed_sums(self) -> float:
        """Return the number of configurations. NetKet would try each, which takes minutes for 16 spins 1."""
        count = np.prod(self.top[self.groups < 0] + 1.0)
        for group in np.unique(self.groups[self.groups >= 0]):
            ways = functools.reduce(np.convolve, (np.ones(top + 1) for top in self.top[self.groups == group]))
            count *= ways[self.levels(self.probes()[0])[self.groups == group].sum()]
        return float(count)

    def all_states(self) -> np.ndarray:
        """Return all configurations, (n_states, n_sites)."""
        if isinstance(self.hilbert, SinglyOccupied):
            return self.hilbert.listed()
        # NetKet takes seconds to list the states with a fixed sum.
        return np.asarray(self.hilbert.all_states()) if self.has_own_constraint else super().all_states()


@functools.lru_cache(maxsize=32)
def space_of(hilbert: DiscreteHilbert) -> NetKetSpace:
    """Return the space of a discrete `hilbert`. Equal Hilbert spaces get the same object, and so share its probes."""
    return NetKetSpace(hilbert)


@functools.lru_cache(maxsize=32)
def domain_of(hilbert: AbstractHilbert) -> NetKetDomain:
    """Return the domain of any `hilbert`, which is its `space_of` if it is discrete."""
    return space_of(hilbert) if isinstance(hilbert, DiscreteHilbert) else NetKetDomain(hilbert)


def factors_of(hilbert: AbstractHilbert, start: int = 0) -> list[tuple[AbstractHilbert, slice]]:
    """Return the factors of `hilbert`, or itself if it is no tensor product, each with its sites from `start` on."""
    if not isinstance(hilbert, nk.hilbert.TensorHilbert):
        return [(hilbert, slice(start, start + hilbert.size))]
    factors = []
    for part in hilbert.subspaces:
        factors += factors_of(part, start)
        start += part.size
    return factors


def obeys_constraints(hilbert: AbstractHilbert, x: jax.Array) -> jax.Array:
    """Return, for each of the configurations `x` (..., n_sites), whether it obeys all constraints of `hilbert`."""
    allowed = jnp.ones(x.shape[:-1], bool)
    for factor, sites in factors_of(hilbert):
        constraint = getattr(factor, "constraint", None)
        if constraint is not None:
            allowed &= constraint(x[..., sites])
    return allowed


_obeys = jax.jit(obeys_constraints, static_argnums=0)
_random_states = quickly_compiled(lambda hilbert, count, key: hilbert.random_state(key, count), static_argnums=(0, 1))
