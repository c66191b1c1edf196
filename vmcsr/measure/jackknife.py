"""Means over the chains of all ranks, with error bars for any function of them.

A mean is held as its replicates, (1 + groups + STRAYS, ...). The first is the mean of all samples. Each of the next
leaves out one group of chains. Each of the last adds one stray: a configuration a few moves away from a sample, taken
whatever ψ is there. NumPy arithmetic on replicates gives the replicates of the result, and `estimate` reads its error
off them.

The strays stand for what is too rare to have been drawn. Without them, a figure that all samples agree on would have
no error bar, and one that a handful of samples decide would often have too small a one. They never enter a mean.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vmcsr.parallel import Communicator
from vmcsr.sampling.statistics import MIN_GROUPS, STRETCHES, variance_of_total

ROUNDING = 1e-13  # of a mean
STRAYS = 16
_MISSED = 2  # A stray counts as so many samples. An event that is expected twice is missed by one draw in seven.
_ENTRIES_AT_ONCE = 2**22

# It takes the values of some rows, (B, ...), and their weights, (B,), and returns a weighted sum, (K,).
AddUp = Callable[[np.ndarray, np.ndarray], np.ndarray]


def weighted_sum(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the sum of the rows of `values`, (B, K), with their `weights`, (B,). It is the usual `AddUp`."""
    return weights @ values


class Groups:
    """The division of this rank's rows into the groups of the jackknife. All ranks must make one together.

    A group is one or more whole chains, which are independent. Too few chains are cut into stretches instead.

    Args:
        rows: the places of this rank's samples among those of all chains, laid end to end.
        n_chains: the number of chains over all ranks.
        length: the number of samples in each chain.
        most: the largest number of groups.
        strays: the numbers, below `STRAYS`, of the strays that follow this rank's samples as further rows.
    """

    def __init__(
        self,
        rows: range,
        n_chains: int,
        length: int,
        comm: Communicator,
        most: int = 128,
        strays: Sequence[int] | np.ndarray = (),
    ) -> None:
        places = np.arange(rows.start, rows.stop)
        if n_chains >= MIN_GROUPS:
            self._count = min(n_chains, most)
            groups = places // length * self._count // n_chains
        else:
            self._count = min(STRETCHES, n_chains * length)
            groups = places * self._count // (n_chains * length)
        self._comm = comm
        self._take(np.append(groups, self._count + np.asarray(strays, int)), np.ones(len(groups) + len(strays)))

    def part(self, rows: np.ndarray, weights: np.ndarray) -> "Groups":
        """Keep these `rows` alone, in rising order, and multiply their weights. All ranks must call it."""
        part = copy.copy(self)
        part._take(self._of_rows[rows], self._weights[rows] * weights)
        return part

    def mean(self, local: Callable[[slice], np.ndarray], width: int = 1, add_up: AddUp = weighted_sum) -> np.ndarray:
        """Return the replicates of a weighted mean over all ranks, (replicates, K). All ranks must call it.

        Args:
            local: gives the values of some of this rank's rows.
            width: how many numbers `local` holds for each row as it works, which sets the size of a chunk.
            add_up: sums such values. It may form their products on the way, which then need not be stored.
        """

        def own_sums() -> tuple[dict[int, Any], Any]:
            sums: dict[int, Any] = {}
            chunk = max(_ENTRIES_AT_ONCE // width, 16)
            for start in range(0, len(self._of_rows), chunk):
                rows = slice(start, start + chunk)
                groups, firsts = np.unique(self._of_rows[rows], return_index=True)
                pieces = (np.split(each, firsts[1:]) for each in (local(rows), self._weights[rows]))
                for group, values, weights in zip(groups, *pieces, strict=True):
                    sums[group] = sums.get(group, 0) + add_up(values, weights)
            return sums, next(((each.shape, each.dtype) for each in sums.values()), None)

        with np.errstate(all="ignore"):  # A stray may lie on a node of ψ, where no value is finite.
            own, kinds = self._comm.gather_or_raise(own_sums)
            shape, dtype = next(filter(None, kinds))  # a rank may have no rows
            sums = np.zeros((self._count + STRAYS, *shape), np.result_type(dtype, float))
            for group, each in own.items():
                sums[group] = each
            return self._replicates(self._comm.host_sum(sums))

    def _take(self, of_rows: np.ndarray, weights: np.ndarray) -> None:
        self._of_rows, self._weights = of_rows, weights
        self._sizes = self._comm.host_sum(np.bincount(of_rows, weights, self._count + STRAYS).astype(float))

    def _replicates(self, sums: np.ndarray) -> np.ndarray:
        changes = np.concatenate([[0], np.full(self._count, -1), np.full(STRAYS, _MISSED)])[:, None]
        sums, sizes = (np.vstack([np.zeros_like(each[0]), each]) for each in (sums, self._sizes[:, None]))
        total, size = sums[:-STRAYS].sum(axis=0), sizes[:-STRAYS].sum()
        replicates = (total + changes * sums) / (size + changes * sizes)
        with_strays = replicates[-STRAYS:]
        with_strays[~np.isfinite(with_strays).all(axis=1)] = replicates[0]
        return replicates


def error_of(replicates: np.ndarray, rounding: float = 0.0) -> np.ndarray:
    """Return the error bar of each figure from its `replicates`, or 0 where all agree to within `rounding`.

    It has three parts, in quadrature: the jackknife's error, the most that one stray would change, and twice the
    jackknife's bias. The last stands for the second order, which is all the error of a square whose root is near 0.
    """
    changes = replicates[1:] - replicates[0]
    left_out, with_strays = changes[:-STRAYS] * (1 - 1 / len(changes[:-STRAYS])), changes[-STRAYS:]
    variance = variance_of_total(left_out) + abs(with_strays).max(axis=0) ** 2 + abs(2 * left_out.sum(axis=0)) ** 2
    return np.where(abs(changes).max(axis=0) <= rounding, 0.0, np.sqrt(variance))


def estimate(replicates: np.ndarray) -> dict[str, Any]:
    """Return the "mean" and the "error" of `replicates`, each a number or a list.

    A figure whose spread is only rounding is conserved, and gets an error of 0.
    """
    mean = replicates[0]
    rounding = ROUNDING * max(1.0, np.abs(mean).max())
    return {
        "mean": np.where(abs(mean) < rounding, 0.0, mean).tolist(),
        "error": error_of(replicates, rounding).tolist(),
    }
