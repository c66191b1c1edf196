"""The `NativeRatios` of Slater determinants, of a Jastrow factor, and of their product, with the trial of their kernel.

    ψ = exp(½ Σ_ij σ_i J_ij σ_j) Π_s det M_s[occupied modes of block s]

`slater_ratios.py` and `jastrow_ratios.py` have the formulas for the ratios of each factor, and their twins in JAX.
"""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.pytrees import PyTree
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.move import Move
from vmcsr.sampling.ratios import Sweeper


class SlaterJastrow(NamedTuple):
    """The kernel with the numbers of one such ψ.

    Attributes:
        cpu: the kernel's module, `backend/cpu/slater.py`.
        orbitals: the matrix M of each block, (modes of a block, its fermions). The list is empty without determinants.
        couplings: J, (n_sites, n_sites), or None.
        n_states: the number of values that a site takes.
        log_determinants: gives the logarithm of the determinants at the rows of an array. It serves the rare moves that
            the kernel cannot price.
    """

    cpu: ModuleType
    orbitals: Sequence[np.ndarray]
    couplings: np.ndarray | None
    n_states: int
    log_determinants: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def max_sites(self) -> int:
        """The most sites that a move may change, which is 2."""
        return 2

    def of_moves(self, x: np.ndarray, connections: Connections) -> np.ndarray:
        """Return ψ(σ')/ψ(σ) for each of the `connections` from a row σ of `x`."""
        moves = connections.rows.astype(np.int32), connections.sites.astype(np.int32), connections.values.astype(float)
        ratios = self.cpu.move_ratios(self._tables(), x.astype(float), *moves)
        is_open = np.isnan(ratios)
        if self.log_determinants is None or not is_open.any():
            return ratios
        some = Connections(connections.diagonal, *(array[is_open] for array in connections[1:]))
        change = self.log_determinants(some.targets(x)) - self.log_determinants(x[some.rows])
        ratios = ratios.astype(complex)
        ratios[is_open] = np.exp(change) * self._replace(orbitals=[], log_determinants=None).of_moves(x, some)
        return ratios

    def sweeper(self, move: Move, power: float) -> Sweeper | None:
        """Return a sweeper of |ψ|^`power`, or None unless `move` exchanges sites of two values within a block."""
        if type(move) is not Exchange or self.n_states != 2:
            return None
        if self.orbitals and np.ptp(move.pairs // len(self.orbitals[0]), axis=1).any():
            return None
        return functools.partial(self._sweep, self._tables(), move, float(power))

    def times(self, other: "SlaterJastrow") -> "SlaterJastrow | None":
        """Return the product of this ψ and the `other`, or None if both have determinants."""
        if self.orbitals and other.orbitals:
            return None
        couplings = [each.couplings for each in (self, other) if each.couplings is not None]
        return (self if self.orbitals else other)._replace(couplings=sum(couplings[1:], couplings[0]))

    def _sweep(
        self, tables: PyTree, move: Exchange, power: float, start: np.ndarray, numbers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        table = self.cpu.pair_table(np.array(move.pairs, np.int32), np.array(move.weights, float), start.shape[1], 2)
        samples, accepted = self.cpu.by_exchanges(tables, table, power, start.astype(float), numbers)
        return samples.astype(start.dtype), accepted

    def _tables(self) -> PyTree:
        """Return the kernel's `Tables`."""
        couplings = np.zeros((0, 0)) if self.couplings is None else self.couplings
        dtype = np.result_type(float, couplings, *self.orbitals)
        rows = np.concatenate([block.T for block in self.orbitals]) if self.orbitals else np.zeros((0, 1))
        starts = np.cumsum([0, *(block.shape[1] for block in self.orbitals)])
        return self.cpu.Tables(np.array(rows, dtype, order="C"), starts, np.array(couplings, dtype, order="C"))


def slater_jastrow(
    orbitals: Sequence[ArrayLike], couplings: ArrayLike | None, n_states: int, device: Device
) -> SlaterJastrow | None:
    """Return the kernel on `device` for these `orbitals`, `couplings` and `n_states`, or None if it cannot run."""
    blocks = [np.asarray(block) for block in orbitals]
    matrix = None if couplings is None else np.asarray(couplings)
    cpu = device.load(KERNEL, any(np.iscomplexobj(array) for array in (*blocks, matrix) if array is not None))
    return None if cpu is None else SlaterJastrow(cpu, blocks, matrix, n_states)


def _trial(cpu: ModuleType, is_complex: bool) -> tuple[PyTree, PyTree]:
    """Return some ratios and the end of one Markov chain, from the kernel and from whole determinants in NumPy."""
    random = np.random.default_rng(0)

    def draw(*shape: int) -> np.ndarray:
        return random.normal(size=shape) + (1j * random.normal(size=shape) if is_complex else 0)

    upper = np.triu(0.2 * draw(10, 10), 1)
    model = SlaterJastrow(cpu, [draw(5, 3), draw(5, 2)], upper + upper.T, 2)

    def psi(x: np.ndarray) -> complex:
        matrices = [block[part > 0] for block, part in zip(model.orbitals, np.split(x, 2), strict=True)]
        return np.exp(x @ upper @ x) * np.linalg.det(matrices[0]) * np.linalg.det(matrices[1])

    def exchanged(x: np.ndarray, pair: np.ndarray) -> np.ndarray:
        after = x.copy()
        after[pair] = x[pair[::-1]]
        return after

    pairs = np.array([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (0, 3), (5, 6), (6, 7), (7, 8), (8, 9), (9, 6)], np.int32)
    start = x = np.array([1, 1, 1, 0, 0, 0, 1, 0, 1, 0], np.int8)
    numbers = random.random((1, 1, 40, 2))
    for pick, threshold in numbers[0, 0]:
        open_pairs = pairs[x[pairs[:, 0]] != x[pairs[:, 1]]]
        after = exchanged(x, open_pairs[int(pick * len(open_pairs))])
        odds = len(open_pairs) / np.count_nonzero(after[pairs[:, 0]] != after[pairs[:, 1]])
        x = after if threshold < odds * abs(psi(after) / psi(x)) ** 2 else x

    moves = Connections(np.zeros(1), np.zeros(len(pairs), np.int32), pairs, start[pairs[:, ::-1]], np.ones(len(pairs)))
    samples, _ = model._sweep(model._tables(), Exchange(pairs, np.ones(len(pairs))), 2.0, start[None], numbers)
    ratios = np.array([psi(exchanged(start, pair)) / psi(start) for pair in pairs])
    return (model.of_moves(start[None], moves), samples[0, 0]), (ratios, x)


KERNEL = Kernel("slater", _trial, 1e-10, usual_variants=[(False,), (True,)])
