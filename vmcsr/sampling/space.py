"""The configurations of a system.

A `Space` describes them in whole numbers: each site has a level, and some sums of levels are fixed.
"""

import abc
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from vmcsr.errors import InputError
from vmcsr.sampling.connections import Connections

if TYPE_CHECKING:
    import jax

N_PROBES = 32

# The sites that change, in rising order, each with its step in levels. The first step is positive, and the way
# back is the same change.
Change = tuple[tuple[int, int], ...]


class Domain(abc.ABC):
    """The configurations that a wave function is defined on, be they discrete or continuous.

    Attributes:
        n_sites: the entries of a configuration.
        local_states: the evenly spaced values that every site takes, or () if there is no such short list.
        is_constrained: whether a constraint excludes some combinations of values.
        n_fermions: the number of fermions, if it is fixed.
    """

    n_sites: int
    local_states: tuple[float, ...] = ()
    is_constrained: bool = False
    n_fermions: int | None = None

    @abc.abstractmethod
    def random(self, key: "jax.Array", count: int) -> np.ndarray:
        """Return `count` configurations, (count, n_sites), drawn uniformly with the random `key`."""

    def probes(self, draw: int = 0) -> np.ndarray:
        """Return random configurations, (N_PROBES, n_sites), that depend only on the number `draw`."""
        import jax

        if draw not in self._probes:
            self._probes[draw] = self.random(jax.random.key(draw), N_PROBES)
        return self._probes[draw]

    @cached_property
    def _probes(self) -> dict[int, np.ndarray]:
        return {}

    def contains(self, x: np.ndarray) -> np.ndarray:
        """Return, for each of the configurations `x` (..., n_sites), whether it obeys all constraints."""
        return np.ones(x.shape[:-1], bool)

    def check_configurations(self, x: np.ndarray) -> None:
        """Raise InputError unless the configurations `x` have `n_sites` entries each, all among `local_states`."""
        if x.shape[-1:] != (self.n_sites,):
            raise InputError(f"Configurations of {self} have {self.n_sites} sites, but these have shape {x.shape}.")
        self.check_values(x, "the configurations")

    def check_values(self, values: np.ndarray, what: str) -> None:
        """Raise InputError unless all `values`, which the message calls `what`, are among `local_states`."""
        states = self.local_states
        if states and not _all_among(values, states):
            raise InputError(
                f"The sites of {self} take the values {list(states)}, but {what} hold "
                f"{values[~np.isin(values, states)][0]}. Use one Hilbert space for the sampler and the operator."
            )


class Space(Domain):
    """A discrete domain. The value of a site is first + spacing · level, for levels from 0 to top.

    Attributes:
        first, spacing, top: (n_sites,) each.
        groups: (n_sites,), a number that the sites of one fixed sum share, and −1 for a site in no such sum.
        has_own_constraint: whether there is a constraint other than fixed sums.
    """

    first: np.ndarray
    spacing: np.ndarray
    top: np.ndarray
    groups: np.ndarray
    has_own_constraint: bool = False

    @abc.abstractmethod
    def has_at_most(self, n_states: int) -> bool:
        """Return whether there are at most `n_states` configurations. It is False if they would take long to count."""

    def obeys_own_constraint(self, x: np.ndarray) -> np.ndarray:
        """Return, for each row of `x`, whether it obeys the constraints that are no fixed sums."""
        return np.ones(len(x), bool)

    @property
    def is_free(self) -> bool:
        """True if every combination of values is a configuration."""
        return not self.has_own_constraint and bool(np.all(self.groups < 0))

    def contains(self, x: np.ndarray) -> np.ndarray:
        """Return, for each of the configurations `x` (..., n_sites), whether it obeys all constraints."""
        rows = np.asarray(x).reshape(-1, self.n_sites)
        inside = self.obeys_own_constraint(rows) if self.has_own_constraint and len(rows) else np.ones(len(rows), bool)
        for sites, total in self._fixed_sums:
            inside = inside & (rows[:, sites].sum(axis=1, dtype=np.result_type(rows.dtype, np.int32)) == total)
        return inside.reshape(x.shape[:-1])

    def keeps(self, x: np.ndarray, moves: Connections) -> np.ndarray:
        """Return, for each of the `moves` from the rows of `x`, whether it stays in the space if it starts there."""
        if self.has_own_constraint:
            return self.contains(moves.targets(x))
        changes = moves.values.astype(float) - x[moves.rows[:, None], moves.sites]
        groups = self.groups[moves.sites]
        stays = np.ones(len(changes), bool)
        for sites, _ in self._fixed_sums:
            stays &= (changes * (groups == self.groups[sites.start])).sum(axis=1) == 0
        return stays

    @cached_property
    def _fixed_sums(self) -> list[tuple[slice, float]]:
        """The sites of each fixed sum, which are consecutive, and the sum of their values."""
        found = []
        for group in np.unique(self.groups[self.groups >= 0]):
            (sites,) = np.nonzero(self.groups == group)
            found.append((slice(sites[0], sites[-1] + 1), self.probes()[0, sites].sum(dtype=float)))
        return found

    @cached_property
    def codes(self) -> np.ndarray:
        """A random integer for each site. Modulo 2⁶⁴, Σ code · level names a configuration and Σ code · step a move."""
        return np.random.default_rng(0).integers(-(2**63), 2**63, self.n_sites)

    def all_states(self) -> np.ndarray:
        """Return all configurations, (n_states, n_sites), in an order of our own. Constraints must be fixed sums."""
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

    def levels(self, x: ArrayLike) -> np.ndarray:
        """Return the level of each site in the configurations `x` (..., n_sites)."""
        return np.rint((np.asarray(x) - self.first) / self.spacing).astype(np.int64)

    def shifted(self, x: np.ndarray, sites: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return each row of `x` (B, n_sites) after its own move: `steps` (B, K) at the distinct `sites` (B, K)."""
        x = x.copy()
        np.put_along_axis(x, sites, np.take_along_axis(x, sites, axis=1) + steps * self.spacing[sites], axis=1)
        return x


def _all_among(values: np.ndarray, states: tuple[float, ...]) -> bool:
    if len(states) > 4:
        return bool(np.isin(values, states, kind="sort").all())
    return sum(np.count_nonzero(values == state) for state in states) == values.size


def padded(sites: np.ndarray, steps: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Widen the `sites` and `steps` of moves from (M, K) to (M, `width`): first the sites that change, then others."""
    spare = np.broadcast_to(np.arange(width), (len(sites), width))
    in_use = ((sites[:, None] == spare[..., None]) & (steps[:, None] != 0)).any(axis=-1)
    order = np.argsort(np.hstack([steps == 0, in_use]), axis=1, kind="stable")
    sites, steps = np.hstack([sites, spare]), np.hstack([steps, np.zeros_like(spare)])
    return np.take_along_axis(sites, order[:, :width], axis=1), np.take_along_axis(steps, order[:, :width], axis=1)
