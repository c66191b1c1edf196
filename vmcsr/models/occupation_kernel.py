"""What the `NativeModel`s of determinants and Pfaffians share: their kernels take the occupations 0 and 1 of modes."""

import abc
import dataclasses
import functools
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from vmcsr.backend.kernels import Kernel
from vmcsr.pytrees import PyTree
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.flip import Flip
from vmcsr.sampling.moves.move import Move
from vmcsr.sampling.moves.shift import Shift
from vmcsr.sampling.moves.swap_sites import SwapSites
from vmcsr.sampling.ratios import Sweeper

SMALLEST_PIVOT = {32: 1e-4, 64: 1e-8}  # by the bits of a real number


class Tabulated(NamedTuple):
    """A kernel's `tables`, the `unit` of the matrices in them, and the logarithm of the factor of ψ that they lack."""

    tables: PyTree
    unit: float
    log_factor: float


@dataclasses.dataclass(frozen=True, eq=False)
class OccupationKernel(abc.ABC):
    """A CPU kernel at fixed parameters.

    Attributes:
        kernel: its declaration.
        cpu: its module, which has the functions `move_ratios` and `sweep`.
        states: the two values that a site takes: empty or down, and occupied or up.
        dtype: the type that it computes in.
        double: in single precision, the same kernel in double precision. That does again whatever overflows.
    """

    kernel: Kernel
    cpu: ModuleType
    states: tuple[float, ...]
    dtype: np.dtype
    double: Self | None = dataclasses.field(default=None, kw_only=True)

    @property
    @abc.abstractmethod
    def tabulated(self) -> Tabulated | None:
        """The tables of this state, or None if its numbers are out of the range of `dtype`."""

    @property
    @abc.abstractmethod
    def n_modes(self) -> int:
        """The number of modes that the kernel reads. Any beyond those of a configuration are empty."""

    @abc.abstractmethod
    def _work(self, *, for_sweeps: bool) -> PyTree:
        """Allocate the kernel's work space, `for_sweeps` or else for ratios."""

    @abc.abstractmethod
    def _add_derivatives(self, occupied: np.ndarray, out: np.ndarray) -> None:
        """Add ∂ log ψ at the rows of `occupied` to `out`, which is (rows, parameters)."""

    @property
    def max_sites(self) -> int:
        """The most modes that a move may change."""
        return self.cpu.MOST_CHANGED

    @property
    def _tabulated(self) -> Tabulated:
        assert self.tabulated is not None
        return self.tabulated

    def in_single(self) -> Self | None:
        """Return the same kernel in single precision, or None if its numbers are beyond that range."""
        dtype = np.dtype(np.complex64 if self.dtype.kind == "c" else np.float32)
        single = dataclasses.replace(self, dtype=dtype, double=self)
        return single if single.tabulated and self.kernel.proven(dtype) else None

    def log_psi(self, x: np.ndarray) -> np.ndarray:
        """Return log ψ, (B,), at the rows of `x`."""
        none = np.zeros((0, 1), np.int32)
        _, psi, scales = self._amplitudes(x, none[:, 0], none, none)
        if self.double and not np.isfinite(psi + scales).all():
            return self.double.log_psi(x)
        with np.errstate(divide="ignore"):
            return np.log(psi + 0j) + scales + self._tabulated.log_factor

    def of_moves(self, x: np.ndarray, connections: Connections) -> np.ndarray:
        """Return ψ(σ')/ψ(σ) for each of the `connections` from a row σ of `x`."""
        moved, psi, _ = self._amplitudes(x, connections.rows, connections.sites, connections.values)
        with np.errstate(all="ignore"):
            ratios = moved / psi[connections.rows]
        return self.double.of_moves(x, connections) if self.double and not np.isfinite(ratios).all() else ratios

    def derivatives(self, x: np.ndarray, out: np.ndarray) -> None:
        """Write ∂ log ψ at the rows of `x` into `out`, which is (rows, parameters) and comes filled with zeros."""
        self._add_derivatives(self._occupations(x), out)
        if self.double and not np.isfinite(out.sum()):
            out[:] = 0
            self.double.derivatives(x, out)

    def sweeper(self, move: Move, power: float) -> Sweeper | None:
        """Return a sweeper of |ψ|^`power` that takes the same paths as JAX would, or None if `move` has none."""
        none: np.ndarray = np.zeros((0, 0), np.int32)
        pairs, modes, steps = none.reshape(0, 2), none, none
        if move.n_changed > self.max_sites:
            return None
        if type(move) is Exchange and np.all(move.weights == 1):
            pairs = move.pairs
        elif type(move) is Shift:
            modes, steps = move.sites, move.steps
        elif type(move) is SwapSites:
            modes = move.modes
        elif type(move) is not Flip:
            return None

        def sweep(x: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            every_site = np.arange(x.shape[1])[:, None]
            listed = (every_site, np.ones_like(every_site)) if type(move) is Flip else (modes, steps)
            return self._sweep(self.cpu.moves_of(self.n_modes, pairs, *listed), float(power), x, numbers)

        return sweep

    def _sweep(self, moves: PyTree, power: float, x: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sweep = functools.partial(self.cpu.sweep, self._tabulated.tables, moves, power)
        occupied, accepted = sweep(self._occupations(x), np.ascontiguousarray(numbers), self._work(for_sweeps=True))
        samples = np.array(self.states, x.dtype)[occupied[..., : x.shape[1]]]
        failed = accepted < 0
        if failed.any():
            stay = x[failed, None], 0  # Its local energies will show what is wrong with ψ.
            again = self.double._sweep(moves, power, x[failed], numbers[failed]) if self.double else stay
            samples[failed], accepted[failed] = again
        return samples, accepted

    def _amplitudes(
        self, x: np.ndarray, rows: np.ndarray, sites: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        bounds = np.searchsorted(rows, np.arange(len(x) + 1))
        moves = bounds, np.array(sites, np.int32, order="C"), np.ascontiguousarray(values > 0).view(np.uint8)
        return self.cpu.move_ratios(self._tabulated.tables, self._occupations(x), *moves, self._work(for_sweeps=False))

    def _occupations(self, x: np.ndarray) -> np.ndarray:
        occupied = np.zeros((len(x), self.n_modes), np.uint8)
        occupied[:, : x.shape[1]] = x > 0
        return occupied
