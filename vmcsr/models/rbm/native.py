"""The `NativeRatios` of a sum of RBMs, and the trials of their kernels."""

import functools
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.models.rbm.tables import dtype_of, tabulate
from vmcsr.pytrees import PyTree
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.metropolis import sweep_in_jax
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.flip import Flip
from vmcsr.sampling.moves.move import Move
from vmcsr.sampling.moves.shift import Shift
from vmcsr.sampling.ratios import Sweeper

if TYPE_CHECKING:
    from vmcsr.models.rbm.ratios import RBMRatios, RBMSum

_MAX_LOCAL_STATES = 8  # The tables grow with the local dimension.


class _Native(NamedTuple):
    cpu: ModuleType
    factors: Any  # the kernel's `Factors`, a class that only `Device.load` may import
    device: Device
    variant: tuple[np.dtype, np.dtype, int]  # what the kernels' code depends on: see `_example`

    @property
    def max_sites(self) -> int:
        return self.factors.max_sites

    def of_moves(self, x: np.ndarray, connections: Connections) -> np.ndarray:
        return self.cpu.move_ratios(self.factors, x, connections.rows, connections.sites, connections.values)

    def sweeper(self, move: Move, power: float) -> Sweeper | None:
        kind: type = type(move)
        if kind not in (Flip, Exchange, Shift):
            return None
        cpu = self.device.load(_SWEEPS, kind, *self.variant)
        return None if cpu is None else functools.partial(_sweep, cpu, self.factors, move, float(power))


def native_ratios(tables: "RBMSum", states: tuple[float, ...], dtype: np.dtype, device: Device) -> _Native | None:
    """Return the kernel's ratios for the RBMs `tables`, or None if it cannot run on `device` with them.

    The configurations have the type `dtype`, and their sites take the values `states`.
    """
    variant = dtype_of(tables), dtype, min(len(states), 3)
    cpu = device.load(_RATIOS, *variant) if 2 <= len(states) <= _MAX_LOCAL_STATES else None
    if cpu is None:
        return None
    factors = tabulate(cpu, tables, states)
    return None if factors is None else _Native(cpu, factors, device, variant)


def _sweep(
    cpu: ModuleType, factors: Any, move: Move, power: float, start: np.ndarray, numbers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(move, Shift):
        return cpu.by_shifts(factors, move.sites, move.steps, power, start.copy(), numbers)
    pairs, weights = (
        (move.pairs, move.weights) if isinstance(move, Exchange) else (np.empty((0, 2), np.int32), np.empty(0))
    )
    table = cpu.pair_table(pairs, weights, start.shape[1], factors.visible.shape[1] // 2 + 1)
    return cpu.by_flips_or_exchanges(factors, table, power, start.copy(), numbers)


def _example(wide: np.dtype, dtype: np.dtype, n_states: int) -> tuple["RBMRatios", "RBMSum", np.ndarray]:
    """Return ratios in JAX, their tables with parameters of the dtype `wide`, and configurations of four sites."""
    from vmcsr.models.rbm.ratios import RBMRatios, RBMSum

    random, unit = np.random.default_rng(0), 0.3 + 0.2j if wide.kind == "c" else 0.3
    parameters = [unit * random.normal(size=shape) for shape in ((4, 11), 11, 4)]
    images = np.array([[0, 1, 2, 3], [1, 2, 3, 0]], np.int32)
    tables = RBMSum(*jax.device_put([*parameters, images, np.ones(2, wide)]))
    x = np.array([[0, 1, 0, 1], [1, 0, 0, n_states - 1]], dtype)
    return RBMRatios(), tables, x


def _try_ratios(cpu: ModuleType, wide: np.dtype, dtype: np.dtype, n_states: int) -> tuple[PyTree, PyTree]:
    ratios, tables, x = _example(wide, dtype, n_states)
    moves = np.array([0, 1, 1], np.int32), np.array([[0, 1], [3, 2], [1, 3]], np.int32), np.array([[1, 0]] * 3, dtype)
    in_jax = jax.jit(lambda tables, x: ratios.propose(tables, ratios.cache(tables, x), x, *map(jnp.asarray, moves))[0])
    factors = tabulate(cpu, tables, tuple(range(n_states)))
    return cpu.move_ratios(factors, x, *moves), np.exp(np.asarray(in_jax(tables, x)))


def _try_sweeps(cpu: ModuleType, kind: type, wide: np.dtype, dtype: np.dtype, n_states: int) -> tuple[PyTree, PyTree]:
    ratios, tables, x = _example(wide, dtype, n_states)
    pairs = np.array([[0, 1], [1, 2], [2, 3]], np.int32)
    move = {
        Flip: Flip(np.arange(n_states, dtype=dtype)),
        Exchange: Exchange(pairs, np.ones(3)),
        Shift: Shift(pairs, np.array([[1, -1]] * 3, np.int32), np.zeros(4), np.ones(4), np.full(4, n_states - 1)),
    }[kind]
    factors, numbers = tabulate(cpu, tables, tuple(range(n_states))), np.random.default_rng(0).random((2, 4, 8, 2))
    return _sweep(cpu, factors, move, 2.0, x, numbers), sweep_in_jax(ratios, tables, move, 2.0, x, numbers)


_USUAL = [(np.dtype(wide), np.dtype(np.int8), 2) for wide in (np.float64, np.complex128)]  # for spins ½ and fermions
_RATIOS = Kernel("rbm", _try_ratios, 1e-10, usual_variants=_USUAL)
_SWEEPS = Kernel("rbm_sweeps", _try_sweeps, usual_variants=[(kind, *v) for kind in (Flip, Exchange) for v in _USUAL])
