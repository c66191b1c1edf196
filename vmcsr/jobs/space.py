"""A NetKet Hilbert space in whole numbers: each site has a level, and some sets of sites a fixed sum of levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from netket.hilbert.constraint import SumConstraint, SumOnPartitionConstraint

from vmcsr.netket.fast.shift_rule import factors_of

N_PROBES = 32
_MAX_TRIED_BITS = 22  # NetKet lists the states of a custom constraint by trying every configuration.
_SUMS = (SumConstraint, SumOnPartitionConstraint)


@dataclass(frozen=True)
class Space:
    """A site's value is first + spacing · level, for levels from 0 to top. All three are (n_sites,)."""

    hilbert: Any

    @property
    def n_sites(self) -> int:
        return self.hilbert.size

    @cached_property
    def top(self) -> np.ndarray:
        return np.array(self.hilbert.shape, np.int64) - 1

    @cached_property
    def first(self) -> np.ndarray:
        return self._values_at(0)

    @cached_property
    def spacing(self) -> np.ndarray:
        return self._values_at(1) - self.first

    @cached_property
    def groups(self) -> np.ndarray:
        """(n_sites,): a number that the sites with one fixed sum share, and −1 for a site in no such sum."""
        groups = np.full(self.n_sites, -1)
        for factor, sites in factors_of(self.hilbert):
            constraint = getattr(factor, "constraint", None)
            if type(constraint) in _SUMS:
                sizes = getattr(constraint, "sizes", [factor.size])
                groups[sites] = sites.start + np.repeat(np.arange(len(sizes)), sizes)
        return groups

    @cached_property
    def has_own_constraint(self) -> bool:
        """Whether any constraint is other than a fixed sum."""
        constraints = [getattr(factor, "constraint", None) for factor, _ in factors_of(self.hilbert)]
        return any(constraint is not None and type(constraint) not in _SUMS for constraint in constraints)

    @property
    def is_free(self) -> bool:
        return not self.has_own_constraint and bool(np.all(self.groups < 0))

    @cached_property
    def codes(self) -> np.ndarray:
        """(n_sites,) random integers. Σ code · level, modulo 2⁶⁴, names a configuration, and Σ code · step a move."""
        return np.random.default_rng(0).integers(-(2**63), 2**63, self.n_sites)

    def has_at_most(self, n_states: int) -> bool:
        """False also where the states would take long to count."""
        if self.n_sites > 64 or (self.has_own_constraint and np.log2(self.top + 1.0).sum() > _MAX_TRIED_BITS):
            return False
        return self.hilbert.is_indexable and self.hilbert.n_states <= n_states

    def all_states(self) -> np.ndarray:
        """(n_states, n_sites), in an order of our own. NetKet takes seconds to list the states with a fixed sum."""
        if self.has_own_constraint:
            return np.asarray(self.hilbert.all_states())
        one = self.probes()[0]
        states, levels = np.zeros((1, 0), one.dtype), self.levels(one)
        for site, group in enumerate(self.groups):
            if group < 0 or site == 0 or group != self.groups[site - 1]:  # the sites of a sum are consecutive
                wanted = np.full(len(states), levels[self.groups == group].sum())
            rows, level = np.divmod(np.arange(len(states) * (self.top[site] + 1)), self.top[site] + 1)
            wanted = wanted[rows] - level
            room = self.top[site + 1 :][self.groups[site + 1 :] == group].sum()
            kept = (group < 0) | ((wanted >= 0) & (wanted <= room))
            values = (self.first[site] + self.spacing[site] * level[kept]).astype(one.dtype)
            states, wanted = np.column_stack([states[rows[kept]], values]), wanted[kept]
        return states

    def levels(self, x: Any) -> np.ndarray:
        return np.rint((np.asarray(x) - self.first) / self.spacing).astype(np.int64)

    def shifted(self, x: np.ndarray, sites: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Each row of x (B, n_sites) after its own move: `steps` (B, K) at the distinct `sites` (B, K)."""
        x = x.copy()
        np.put_along_axis(x, sites, np.take_along_axis(x, sites, axis=1) + steps * self.spacing[sites], axis=1)
        return x

    def probes(self, draw: int = 0) -> np.ndarray:
        """Random configurations (N_PROBES, n_sites), the same on every rank."""
        return np.asarray(self.hilbert.random_state(jax.random.key(draw), N_PROBES))

    def _values_at(self, level: int) -> np.ndarray:
        return np.asarray(self.hilbert.local_indices_to_states(np.full(self.n_sites, level)), np.float64)
