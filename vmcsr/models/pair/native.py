"""The `NativeModel` of a pair-product state, and the trials of its kernels."""

import dataclasses
import functools
from types import ModuleType
from typing import Any, Self, cast

import jax
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.models.pair.form import Form, Matrices
from vmcsr.models.pair.tables import tabulate, ties_of
from vmcsr.physics.symmetry import Symmetry
from vmcsr.pytrees import ApplyFunction, PyTree
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.move import Move
from vmcsr.sampling.moves.shift import Shift
from vmcsr.sampling.moves.swap_sites import SwapSites
from vmcsr.sampling.ratios import Sweeper


@dataclasses.dataclass(frozen=True, eq=False)
class NativePairs:
    """The CPU kernel `cpu` of a pair product at fixed parameters, summed over `images`, in the type `dtype`.

    What overflows in single precision is done again by `double`, which is the same kernel in double precision.
    """

    cpu: ModuleType
    form: Form
    images: Symmetry
    matrices: Matrices
    states: tuple[float, ...]  # empty or down, and occupied or up
    dtype: np.dtype
    double: "NativePairs | None" = None

    @property
    def max_sites(self) -> int:
        """The most modes that a move may change."""
        return self.cpu.MOST_CHANGED

    @functools.cached_property
    def tabulated(self) -> Any:
        """The result of `tabulate` for this state, which is None if its numbers are out of range."""
        return tabulate(self.cpu, self.form, self.images, self.matrices, self.dtype)

    def in_single(self) -> Self | None:
        """Return the same kernel in single precision, or None if its numbers are beyond that range."""
        dtype = np.dtype(np.complex64 if self.dtype.kind == "c" else np.float32)
        single = dataclasses.replace(self, dtype=dtype, double=self)
        return single if single.tabulated and _KERNEL.proven(dtype) else None

    def log_psi(self, x: np.ndarray) -> np.ndarray:
        """Return log ψ, (B,), at the rows of `x`."""
        none = np.zeros((0, 1), np.int32)
        _, psi, scales = self._amplitudes(x, none[:, 0], none, none)
        if self.double and not np.isfinite(psi + scales).all():
            return self.double.log_psi(x)
        with np.errstate(divide="ignore"):
            return np.log(psi + 0j) + scales + self.tabulated[2]

    def of_moves(self, x: np.ndarray, connections: Connections) -> np.ndarray:
        """Return ψ(σ')/ψ(σ) for each of the `connections` from a row σ of `x`."""
        moved, psi, _ = self._amplitudes(x, connections.rows, connections.sites, connections.values)
        with np.errstate(all="ignore"):
            ratios = moved / psi[connections.rows]
        return self.double.of_moves(x, connections) if self.double and not np.isfinite(ratios).all() else ratios

    def derivatives(self, x: np.ndarray, out: np.ndarray) -> None:
        """Write ∂ log ψ at the rows of `x` into `out`, which is (rows, parameters) and comes filled with zeros."""
        (tables, unit, _), ties = self.tabulated, ties_of(self.cpu, self.form, self.images, self.dtype)
        factors = ties.factors.copy()
        factors[: tables.height * tables.width] /= unit
        work = self.cpu.work_for(tables, len(tables.pairs), whole=False)
        self.cpu.jacobian(tables, ties._replace(factors=factors), _occupations(x), work, out)
        if self.double and not np.isfinite(out.sum()):
            out[:] = 0
            self.double.derivatives(x, out)

    def sweeper(self, move: Move, power: float) -> Sweeper | None:
        """Return a sweeper of |ψ|^`power` that takes the same paths as JAX would, or None if `move` has none."""
        none: np.ndarray = np.zeros((0, 0), np.int32)
        pairs, modes, steps = none.reshape(0, 2), none, none
        fits = self.form.fermions and move.n_changed <= self.max_sites
        if type(move) is Exchange and np.all(move.weights == 1):
            pairs = move.pairs
        elif type(move) is Shift and fits:
            modes, steps = move.sites, move.steps
        elif type(move) is SwapSites and fits:
            modes = move.modes
        else:
            return None
        table = self.cpu.pair_table(np.array(pairs, np.int32), np.ones(len(pairs)), self.form.n_modes, 2)
        moves = self.cpu.Moves(table, np.array(modes, np.int32), np.array(steps, np.int32))
        return functools.partial(self._sweep, moves, float(power))

    def _sweep(self, moves: Any, power: float, x: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tables = self.tabulated[0]
        work = self.cpu.work_for(tables, len(tables.pairs))
        occupied, accepted = self.cpu.sweep(tables, moves, power, _occupations(x), np.ascontiguousarray(numbers), work)
        samples = np.array(self.states, x.dtype)[occupied]
        failed = accepted < 0
        if failed.any():
            stay = x[failed, None], 0  # Its local energies will show what is wrong with ψ.
            again = self.double._sweep(moves, power, x[failed], numbers[failed]) if self.double else stay
            samples[failed], accepted[failed] = again
        return samples, accepted

    def _amplitudes(
        self, x: np.ndarray, rows: np.ndarray, sites: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        tables, bounds = self.tabulated[0], np.searchsorted(rows, np.arange(len(x) + 1))
        moves = bounds, np.array(sites, np.int32, order="C"), _occupations(values)
        return self.cpu.move_ratios(tables, _occupations(x), *moves, self.cpu.work_for(tables, 1))


def native_pairs(
    form: Form, images: Symmetry, params: PyTree, states: tuple[float, ...], device: Device
) -> NativePairs | None:
    """Return the kernel for the `params` of `form`, summed over `images`, or None if it cannot run on `device`.

    `states` are the two values that a site takes.
    """
    dtype = np.result_type(np.float64, images.coefficients, params["pairs"].dtype)
    cpu = device.load(_KERNEL, dtype)
    if cpu is None:
        return None
    matrices = form.matrices({name: np.asarray(leaf, dtype) for name, leaf in params.items()})
    native = NativePairs(cpu, form, images, matrices, tuple(sorted(states)), dtype)
    return native if native.tabulated else None


def _occupations(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x > 0).view(np.uint8)


def _try(cpu: ModuleType, dtype: np.dtype) -> tuple[PyTree, PyTree]:
    """Return the results of the kernel and of the module in JAX, on six spins with two images."""
    from vmcsr.models.pair.module import PairProduct
    from vmcsr.models.projected import Projected
    from vmcsr.sampling.full_pass import FullPass
    from vmcsr.sampling.metropolis import sweep_in_jax

    wide, random, sites = np.result_type(dtype, np.float64), np.random.default_rng(0), np.arange(6, dtype=np.int32)
    inner = PairProduct(0.5, wide, (3, 3), jastrow="full")
    model = Projected(inner, [sites, np.roll(sites, 3)])
    form = inner.form(6)
    unit = 0.3 + 0.2j if wide.kind == "c" else 0.3
    shapes = {"bias": (3,), "jastrow": (15,), "kernel": (6, 3), "pairs": (30,)}
    params = {name: unit * random.normal(size=shape) for name, shape in shapes.items()}
    native = NativePairs(cpu, form, model.symmetry(), form.matrices(params), (-1, 1), dtype)
    x, numbers = np.array([[1, -1, 1, 1, -1, -1]], np.int8), random.random((1, 2, 6, 2))
    swap = Connections(x[0], sites[:1], sites[None, :2], -x[:, :2], x[0])
    move, rows = Exchange(np.column_stack([sites, np.roll(sites, 1)]), np.ones(6)), np.zeros((1, 66), wide)
    native.derivatives(x, rows)
    found = native.of_moves(x, swap), rows.sum(), native.sweeper(move, 2.0)(x, numbers)  # type: ignore[misc]

    both, ones = np.vstack([x, swap.targets(x)]), jax.tree.map(np.ones_like, params)
    log_psi, slopes = jax.jit(lambda p: jax.jvp(lambda p: model.apply({"params": p}, both), (p,), (ones,)))(params)
    paths = sweep_in_jax(FullPass(cast(ApplyFunction, model.apply)), {"params": params}, move, 2.0, x, numbers)
    return found, (np.exp(np.diff(log_psi)), slopes[0], paths)


_DTYPES = map(np.dtype, (np.float64, np.float32, np.complex128, np.complex64))
_KERNEL = Kernel("pair_product", _try, 1e-3, usual_variants=[(dtype,) for dtype in _DTYPES])
