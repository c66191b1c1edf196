"""ψ at some configurations and at the ends of their moves, nodes of ψ included. Nothing here is collective."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from vmcsr.measure.amplitudes import WHOLE_AT_ONCE, in_units_of_the_largest, log_psi
from vmcsr.netket.adapters.spaces import NetKetSpace
from vmcsr.sampling.connections import Connections, Operator
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.local_energy import over_moves

_NEAR_A_NODE = 1e5  # Beyond a ratio of this size, the fast ratios of a configuration may have lost their digits.


class Around(NamedTuple):
    """ψ near some configurations x, each of which has its own unit of ψ.

    Attributes:
        log_units: the logarithm of each unit, (rows,).
        psi: ψ(x), (rows,).
        applied: for each group of products O, the values ⟨x|O†|ψ⟩, (rows, products).
        reached: for each group, |ψ(x′)| at the configuration x′ that each product leads to, (rows, products). It is NaN
            where the product leads nowhere.
    """

    log_units: np.ndarray
    psi: np.ndarray
    applied: list[np.ndarray]
    reached: list[np.ndarray]


class Amplitudes:
    """The ψ of `evaluator` on `space`. If that `is_listed`, all amplitudes are computed once, and then looked up."""

    def __init__(self, evaluator: Evaluator, space: NetKetSpace, *, is_listed: bool) -> None:
        self._evaluator, self._space, self._is_listed = evaluator, space, is_listed
        if is_listed:
            states = space.all_states().astype(evaluator.dtype)
            codes = self._codes(states)
            order = np.argsort(codes)
            logs = evaluator.log_psi(states)[order].astype(complex)
            self._known, self._table = codes[order], np.nan_to_num(np.exp(logs - np.nanmax(logs.real)))

    def around(self, x: np.ndarray, operators: Sequence[Operator], widths: Sequence[int]) -> Around:
        """Return ψ at the rows of `x`, and after each product.

        Each of the `operators` lists a group of products, and `widths` says how many each group has.
        """
        if self._is_listed:
            return self._looked_up(x, operators, widths)
        logs = log_psi(self._evaluator, x)
        found = Around(logs, np.ones(len(x), complex), [], [])
        for operator, width in zip(operators, widths, strict=True):
            both = over_moves(partial(_tables, width=width), operator, self._evaluator, x)
            found.applied.append(both[:, 0])
            found.reached.append(both[:, 1].real)
        is_at_a_node = ~np.isfinite(logs)
        for applied in found.applied:
            is_at_a_node |= ~(abs(applied) < _NEAR_A_NODE).all(axis=1)
        (nodes,) = np.nonzero(is_at_a_node)
        for some in np.array_split(nodes, len(nodes) * sum(widths) // WHOLE_AT_ONCE + 1) if len(nodes) else []:
            self._mend(found, x, some, operators)
        return found

    def _mend(self, found: Around, x: np.ndarray, rows: np.ndarray, operators: Sequence[Operator]) -> None:
        """Overwrite these `rows` of what was `found` for `x`, from whole amplitudes at the ends of the `operators`."""
        each = [operator.connect(x[rows]) for operator in operators]
        logs = log_psi(self._evaluator, np.vstack([x[rows], *(moves.targets(x[rows]) for moves in each)]))
        logs = np.where(np.isfinite(logs), logs, -np.inf)
        starts = np.concatenate([np.zeros(0, int), *(moves.rows for moves in each)])
        units, psi = in_units_of_the_largest(logs, Connections(np.zeros(len(rows)), starts, *[starts] * 3))
        own, *at_ends = np.split(psi, np.cumsum([len(rows), *(len(moves.rows) for moves in each)])[:-1])
        found.log_units[rows], found.psi[rows] = units, own
        for moves, values, applied, reached in zip(each, at_ends, found.applied, found.reached, strict=True):
            both = _tables(moves, values, applied.shape[1])
            applied[rows], reached[rows] = both[:, 0], both[:, 1].real

    def _looked_up(self, x: np.ndarray, operators: Sequence[Operator], widths: Sequence[int]) -> Around:
        codes = self._codes(x)
        found = Around(np.zeros(len(x), complex), self._table[np.searchsorted(self._known, codes)], [], [])
        for operator, width in zip(operators, widths, strict=True):
            moves = operator.connect(x)
            steps = moves.values.astype(np.int64) - x[moves.rows[:, None], moves.sites]
            targets = codes[moves.rows] + (self._space.codes[moves.sites] * steps).sum(axis=1)
            both = _tables(moves, self._table[np.searchsorted(self._known, targets)], width)
            found.applied.append(both[:, 0])
            found.reached.append(both[:, 1].real)
        return found

    def _codes(self, x: np.ndarray) -> np.ndarray:
        return x.astype(np.int64) @ self._space.codes


def _tables(moves: Connections, at_ends: np.ndarray, width: int) -> np.ndarray:
    """Return `Around.applied` and `Around.reached`, (rows, 2, `width`), from ψ `at_ends` of the `moves`."""
    tables = np.zeros((len(moves.diagonal), 2, width), complex)
    tables[:, 1] = np.nan
    tables[moves.rows, 0, moves.elements["product"]] = moves.elements["a"].conj() * at_ends
    tables[moves.rows, 1, moves.elements["product"]] = abs(at_ends)
    return tables
