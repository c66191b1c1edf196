"""Hψ at the neighbours of a configuration x, from ratios that all start at x.

A move to x' and one of H from there make one move of x, on a few more sites, which fast ratios price without a new
cache. Terms on different sites commute, so most such moves come twice, and are priced once. The elements, with their
fermion signs, are those that H lists at x'.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, cast

import numpy as np
from jax.tree_util import Partial

from vmcsr.measure.amplitudes import WHOLE_AT_ONCE, in_units_of_the_largest, log_psi
from vmcsr.qgt.unique import first_occurrences
from vmcsr.sampling.connections import Connections, Operator, Slots
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.local_energy import over_moves
from vmcsr.sampling.space import Space, padded

_MOST_SITES = 8  # of a double move
_NEAR_A_NODE = 1e6  # Beyond a ratio of this size, the fast ratios of a configuration may have lost their digits.
_CODE_OF_A_ROW = 0x1E3779B97F4A7C15
_BYTES_A_MOVE = 150


class Local(NamedTuple):
    """ψ, Hψ and what a blur needs at some configurations x. Each configuration may have its own unit of ψ."""

    psi: np.ndarray
    h_psi: np.ndarray
    inflow: np.ndarray  # Σ |H(x, x')| |ψ(x')|² over x' ≠ x
    couplings: np.ndarray  # Σ |H(x, x')| over x' ≠ x

    # The same formulas serve arrays of NumPy with `Connections`, and those of JAX with `Slots`.
    @classmethod
    def from_moves(cls, moves: Connections | Slots, psi: Any, beyond: Any) -> Self:
        """Add up the `moves` of H, given ψ at their starts (`psi`) and at their targets (`beyond`)."""
        sizes = abs(moves.elements)
        h_psi = moves.diagonal * psi + moves.total(moves.elements * beyond)
        return cls(psi, h_psi, moves.total(sizes * (beyond * beyond.conj()).real), moves.total(sizes))

    def scaled(self, factors: np.ndarray) -> "Local":
        """Return the same values in other units, in which ψ at the configurations is multiplied by `factors`."""
        return Local(self.psi * factors, self.h_psi * factors, self.inflow * abs(factors) ** 2, self.couplings)

    def take(self, rows: np.ndarray | slice) -> "Local":
        """Return the values at these `rows`."""
        return Local(*(each[rows] for each in self))

    def shifted(self, energy: float) -> np.ndarray:
        """Return (H − energy)ψ."""
        return self.h_psi - energy * self.psi

    def density(self, rate: float, copies: int = 1) -> np.ndarray:
        """Return the density of samples of |ψ|² once each has moved to an x' with the chance rate · |H(x, x')|.

        With more `copies` of each sample, the further ones count only if they move.
        """
        return np.maximum(1 - rate * self.couplings, 0) * abs(self.psi) ** 2 + copies * rate * self.inflow

    def is_near_a_node(self) -> np.ndarray:
        """Say where ψ is so much smaller than at its neighbours that fast ratios cannot be trusted."""
        return ~(np.isfinite(self.h_psi) & (self.inflow <= _NEAR_A_NODE**2 * self.couplings * abs(self.psi) ** 2))


# A summary takes the moves of some rows, the values at those rows, and the values at the target of each move in the
# unit of its row. It returns something for each row.
Summary = Callable[[Connections, Local, Local], np.ndarray]


class Applied:
    """An `operator` H applied to the ψ of `evaluator` on `space`, at any configuration, nodes of ψ included.

    Nothing here is collective.
    """

    def __init__(self, evaluator: Evaluator, operator: Operator, space: Space) -> None:
        self.operator, self._evaluator, self._space = operator, evaluator, space

    def by_ratios(self, x: np.ndarray) -> Local:
        """Return the values at the rows of `x` in units of ψ(x). They mean nothing where `is_near_a_node`."""
        found = over_moves(Partial(_by_ratios), self.operator, self._evaluator, x)
        h_psi, inflow, couplings = found.reshape(-1, 3).astype(complex).T
        return Local(np.ones(len(x), complex), h_psi, inflow.real, couplings.real)

    def once(self, x: np.ndarray) -> Local:
        """Return the values at the rows of `x`, each in a unit in which they are finite."""
        found = self.by_ratios(x)
        self._mend(x, found, found.is_near_a_node())
        return found

    def whole(self, x: np.ndarray) -> tuple[np.ndarray, Local]:
        """Return the logarithm of a unit for each row of `x`, and the values in that unit.

        That takes a whole amplitude for each row.
        """
        logs, found = log_psi(self._evaluator, x), self.by_ratios(x)
        at_nodes = found.is_near_a_node() | np.isneginf(logs.real)
        logs[at_nodes] = self._mend(x, found, at_nodes)
        return logs, found

    def twice(self, x: np.ndarray, centre: float) -> np.ndarray:
        """Return (H − centre)²ψ/ψ at the rows of `x`."""
        return self.after(self.operator, x, lambda moves, own, near: squared(moves, own, near, centre) / own.psi)

    def after(self, first: Operator, x: np.ndarray, summarise: Summary) -> np.ndarray:
        """Return, for each row of `x`, what `summarise` makes of the moves of the operator `first`."""
        if not len(x):
            return np.zeros(0)
        if not self._has_double_moves(first, x[:1]):
            return self._one_by_one(first, x, summarise)

        def connect(x: np.ndarray) -> _Block:
            moves = _listed(first, x)
            block = _doubled(self._space, x, moves, self.operator) if len(moves.rows) else _Block(*moves)
            block.x, block.first = x, moves
            return block

        def of_block(moves: Connections, ratios: np.ndarray) -> np.ndarray:
            block = cast(_Block, moves)
            if block.second is None:  # No row has a move.
                own = self.once(block.x)
                return summarise(block.first, own, own.take(slice(0)))
            at_targets, beyond = np.split(ratios[block.places].astype(complex), [len(block.first.rows)])
            near = Local.from_moves(block.second, at_targets, beyond)
            if first is self.operator:
                own = Local.from_moves(block.first, np.ones(len(block.x), complex), at_targets)
            else:
                own = self.by_ratios(block.x)
            found = summarise(block.first, own, near)
            at_nodes = own.is_near_a_node()
            at_nodes[block.rows[~(abs(ratios) < _NEAR_A_NODE)]] = True
            if at_nodes.any():
                found[at_nodes] = self._one_by_one(first, block.x[at_nodes], summarise)
            return found

        most = first.max_connections * (self.operator.max_connections + 1)
        size = first.bytes_per_connection + self.operator.bytes_per_connection + _BYTES_A_MOVE
        return over_moves(of_block, Operator(connect, first.dtype, most, size), self._evaluator, x)

    def _has_double_moves(self, first: Operator, x: np.ndarray) -> bool:
        """Say whether to price double moves: not if they would take full passes, where H alone has fast ratios."""
        of_first, of_h = (_listed(operator, x).sites.shape[1] for operator in (first, self.operator))
        reach = self._evaluator.reach
        return of_first + of_h <= _MOST_SITES and not of_h <= reach < of_first + of_h

    def _one_by_one(self, first: Operator, x: np.ndarray, summarise: Summary) -> np.ndarray:
        """Do what `after` does with a local energy at each target. No ratio starts at x, so x may be a node."""
        index, inverse = first_occurrences(x)
        parts = []
        for some in _in_chunks(x[index], first):
            moves = _listed(first, some)
            logs, found = self.whole(np.vstack([some, moves.targets(some)]))
            factors = in_units_of_the_largest(logs, moves)[1]
            found = found.scaled(factors)
            with np.errstate(all="ignore"):
                parts.append(summarise(moves, found.take(slice(len(some))), found.take(slice(len(some), None))))
        return np.concatenate(parts)[inverse]

    def _mend(self, x: np.ndarray, found: Local, at_nodes: np.ndarray) -> np.ndarray:
        """Overwrite the rows `at_nodes` of `found` from whole amplitudes, and return the logarithms of their units."""
        if not at_nodes.any():
            return np.zeros(0)
        index, inverse = first_occurrences(x[at_nodes])
        parts = []
        for some in _in_chunks(x[at_nodes][index], self.operator):
            moves = _listed(self.operator, some)
            units, psi = in_units_of_the_largest(
                log_psi(self._evaluator, np.vstack([some, moves.targets(some)])), moves
            )
            parts.append((units, *Local.from_moves(moves, psi[: len(some)], psi[len(some) :])))
        units, *mended = (np.concatenate(each)[inverse] for each in zip(*parts, strict=True))
        for values, better in zip(found, mended, strict=True):
            values[at_nodes] = better
        return units


def squared(moves: Connections, own: Local, near: Local, centre: float) -> np.ndarray:
    """Return (H − `centre`)²ψ at some rows, from the `moves` of H, the rows' `own` values and those `near` them.

    Those three are the arguments of a `Summary`.
    """
    return (moves.diagonal - centre) * own.shifted(centre) + moves.total(moves.elements * near.shifted(centre))


def _by_ratios(moves: Connections | Slots, ratios: Any) -> Any:
    xp = ratios.__array_namespace__()
    ratios = ratios.astype(xp.result_type(ratios, np.float64), copy=False)
    return xp.stack(Local.from_moves(moves, 1, ratios)[1:], axis=1)


def _in_chunks(x: np.ndarray, operator: Operator) -> list[np.ndarray]:
    size = max(WHOLE_AT_ONCE // (operator.max_connections + 1), 1)
    return [x[start : start + size] for start in range(0, len(x), size)]


class _Block(Connections):
    """The moves to price, for the `first` moves of the rows `x`, and perhaps the `second` ones that follow those."""

    x: np.ndarray
    first: Connections
    second: Connections | None = None
    places: np.ndarray  # among these, of each first move and then of each second one


def _doubled(space: Space, x: np.ndarray, first: Connections, operator: Operator) -> _Block:
    between = first.targets(x)
    second, count = _listed(operator, between), len(between)
    steps, more_steps = _steps(space, x, first), _steps(space, between, second)
    codes = np.einsum("mk,mk->m", space.codes[first.sites], steps) + first.rows.astype(np.int64) * _CODE_OF_A_ROW
    codes = np.append(codes, codes[second.rows] + np.einsum("mk,mk->m", space.codes[second.sites], more_steps))
    index, places = first_occurrences(codes[:, None])

    ones, twos = index[index < count], index[index >= count] - count
    before, width = second.rows[twos], min(first.sites.shape[1] + second.sites.shape[1], space.n_sites)
    sites = np.hstack([first.sites.take(before, axis=0), second.sites.take(twos, axis=0)])
    net = np.hstack([steps.take(before, axis=0), more_steps.take(twos, axis=0)])
    joined = _joined(sites, net, first.sites.shape[1], width)
    sites, net = (np.vstack(parts) for parts in zip(padded(first.sites[ones], steps[ones], width), joined, strict=True))
    rows = first.rows[np.append(ones, before)]
    values = (x.take(rows[:, None] * x.shape[1] + sites) + net * space.spacing[sites]).astype(x.dtype)

    order, ranks = np.argsort(rows, kind="stable"), np.empty(len(rows), int)
    ranks[order] = np.arange(len(order))
    rows, sites, values = (array.take(order, axis=0) for array in (rows, sites.astype(np.int32), values))
    block = _Block(first.diagonal, rows, sites, values, np.ones(len(rows)))
    block.second, block.places = second, ranks[places]
    return block


def _steps(space: Space, x: np.ndarray, moves: Connections) -> np.ndarray:
    """Return the change of the level at each site of the `moves`, (M, K)."""
    changes = moves.values.astype(float) - x.take(moves.rows[:, None] * x.shape[1] + moves.sites)
    return np.rint(changes / space.spacing[moves.sites]).astype(np.int64)


def _joined(sites: np.ndarray, steps: np.ndarray, count: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Join a move in the first `count` columns and one in the others into one on `width` distinct sites, in place."""
    meet = np.zeros(len(sites), bool)
    for i in range(count):
        for j in range(count, sites.shape[1]):
            (same,) = np.nonzero(sites[:, i] == sites[:, j])
            steps[same, i] += steps[same, j]
            steps[same, j], meet[same] = 0, True
    sites[meet, :width], steps[meet, :width] = padded(sites[meet], steps[meet], width)
    return sites[:, :width], steps[:, :width]


def _listed(operator: Operator, x: np.ndarray) -> Connections:
    """Return the moves of `operator` from `x`. One that compiles for each number of rows gets a power of two."""
    if not operator.fixed_shape:
        return operator.connect(x)
    diagonal, *moves = operator.connect(np.resize(x, (1 << (len(x) - 1).bit_length(), x.shape[1])))
    count = np.searchsorted(moves[0], len(x))
    return Connections(diagonal[: len(x)], *(array[:count] for array in moves))
