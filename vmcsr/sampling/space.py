"""A Hilbert space in whole numbers: each site has a level, and some sets of sites a fixed sum of levels."""

import abc
from functools import cached_property
from typing import Any

import numpy as np

N_PROBES = 32

# The sites that change, in rising order, each with its step in levels. The first step is positive, and the way
# back is the same change.
Change = tuple[tuple[int, int], ...]


class Space(abc.ABC):
    """A site's value is first + spacing · level, for levels from 0 to top."""

    first: np.ndarray  # (n_sites,), like the next three
    spacing: np.ndarray
    top: np.ndarray
    groups: np.ndarray  # a number that the sites with one fixed sum share, and −1 for a site in no such sum
    has_own_constraint: bool  # any other than a fixed sum
    local_states: tuple[float, ...]  # those of every site; () if they differ

    @abc.abstractmethod
    def probes(self, draw: int = 0) -> np.ndarray:
        """Random configurations (N_PROBES, n_sites), the same on every rank."""

    @abc.abstractmethod
    def obeys(self, x: np.ndarray) -> np.ndarray:
        """For each configuration, whether it obeys all constraints."""

    @abc.abstractmethod
    def has_at_most(self, n_states: int) -> bool:
        """False also where the states would take long to count."""

    @property
    def n_sites(self) -> int:
        return len(self.top)

    @property
    def is_free(self) -> bool:
        return not self.has_own_constraint and bool(np.all(self.groups < 0))

    @cached_property
    def codes(self) -> np.ndarray:
        """(n_sites,) random integers. Σ code · level, modulo 2⁶⁴, names a configuration, and Σ code · step a move."""
        return np.random.default_rng(0).integers(-(2**63), 2**63, self.n_sites)

    def all_states(self) -> np.ndarray:
        """(n_states, n_sites), in an order of our own, where all constraints are fixed sums."""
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


def padded(sites: np.ndarray, steps: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The moves (M, K) as (M, width): first the sites that change, then others with steps of 0."""
    spare = np.broadcast_to(np.arange(width), (len(sites), width))
    in_use = ((sites[:, None] == spare[..., None]) & (steps[:, None] != 0)).any(axis=-1)
    order = np.argsort(np.hstack([steps == 0, in_use]), axis=1, kind="stable")
    sites, steps = np.hstack([sites, spare]), np.hstack([steps, np.zeros_like(spare)])
    return np.take_along_axis(sites, order[:, :width], axis=1), np.take_along_axis(steps, order[:, :width], axis=1)
