"""The one place that decides how ψ is evaluated. A step builds one `Evaluator`, and hands it to all that need ψ.

The ways, from the fastest:

1. a CPU kernel, for RBMs, pair products, determinants and Jastrow factors;
2. the model's fast ratios in JAX;
3. a full pass for each configuration, in SIMD lanes or else by XLA. `passes.py` chooses between those two.

A move that changes too many sites for one way takes the next.
"""

import copy
import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from numpy.typing import DTypeLike

from vmcsr.backend.arithmetic import round_up
from vmcsr.backend.device import Device
from vmcsr.backend.lanes.real import ANY
from vmcsr.backend.process import prepare_jax
from vmcsr.backend.threads import map_threads, shares
from vmcsr.parallel.leaves import are_same_arrays
from vmcsr.pytrees import PyTree, Variables
from vmcsr.qgt.own_rows import OwnRows
from vmcsr.qgt.unique import Unique, check_unique, first_occurrences
from vmcsr.sampling import metropolis, on_device
from vmcsr.sampling.chunking import Footprint, chunk_size, chunk_size_of_pass, footprint, padded_rows
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.full_pass import FullPass
from vmcsr.sampling.metropolis import Advance, Metropolis, Sweeps
from vmcsr.sampling.passes import Passes, ReadyPass, build_cache, passes_of, prepare, usual_error
from vmcsr.sampling.ratios import NativeModel, NativeRatios, Ratios
from vmcsr.sampling.summed_ratios import SummedRatios
from vmcsr.sampling.wave_function import WaveFunction

_ROWS_AT_ONCE = 256  # of `log_psi`, which pads its rows to so many, so that one shape is compiled
_FEW_PROBES, _MARGIN_OF_FEW = 8, 4

T = TypeVar("T")


class Evaluator:
    """A wave function at fixed variables. No method is collective, and several threads may call them at once.

    What the fast paths make of the variables is computed at its first use, and shared with all copies.

    Args:
        wave_function: the model and its fast paths.
        variables: the model's parameters and other collections. They must not be changed in place afterwards.
        dtype: the type of the configurations.
        device: the limits on memory and on the rows that the model may be given at once.
        unique: whether repeated configurations are evaluated once.

    Attributes:
        may_round: the relative error that single precision may add to ψ. It is 0 but in a copy made by `rounded`.
        output_dtype: the type of log ψ.
    """

    def __init__(
        self,
        wave_function: WaveFunction,
        variables: Variables,
        dtype: DTypeLike,
        device: Device | None = None,
        unique: Unique = "auto",
    ) -> None:
        prepare_jax()
        check_unique(unique)
        self.wave_function = wave_function
        self.space = wave_function.space
        self.variables = variables
        self.arguments = wave_function.arguments(variables)
        self.dtype = np.dtype(jax.dtypes.canonicalize_dtype(dtype))
        self.device = device or Device.here()
        self.unique = unique
        self.may_round = 0.0
        # Tracing the model also checks it against its variables.
        self.output_dtype = self.footprint(FullPass(wave_function.apply)).dtype
        if wave_function.gauge is not None and wave_function.gauge.slopes.any():
            self.output_dtype = np.result_type(self.output_dtype, np.complex64)
        self._made: dict[str, object] = {}
        self._making = threading.RLock()

    def rounded(self, may_round: float) -> "Evaluator":
        """Return a copy that takes single precision where that changes ψ by no more than the fraction `may_round`."""
        other = copy.copy(self)
        other.may_round = may_round
        return other

    def on(self, device: Device) -> "Evaluator":
        """Return a copy that keeps within the limits of `device`."""
        other = copy.copy(self)
        other.device = device
        return other

    def is_at(self, variables: Variables) -> bool:
        """Return whether `variables` hold the very arrays of this evaluator, and none of those can have changed."""
        is_immutable = all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(variables))
        return is_immutable and are_same_arrays(self.variables, variables)

    @property
    def model_state(self) -> Variables:
        """All that the model is given beside its parameters."""
        return {name: collection for name, collection in self.arguments.items() if name != "params"}

    def footprint(self, ratios: Ratios, n_changed: int = 0) -> Footprint:
        """Return what `ratios` need for the cache of one configuration, or for a move of `n_changed` sites."""
        return footprint(ratios, self.arguments, self.space.n_sites, self.dtype, n_changed)

    # What the loop and the measurements ask for

    def log_psi(self, x: np.ndarray) -> np.ndarray:
        """Return log ψ, (...), of the configurations `x`, (..., n_sites). Repeated ones are evaluated once."""
        rows = np.asarray(x, self.dtype).reshape(-1, x.shape[-1])
        if not len(rows):
            return np.zeros(x.shape[:-1], self.output_dtype)
        index, inverse = first_occurrences(rows)
        distinct, gauge = rows[index], self.wave_function.gauge
        if gauge is None:
            found = self._log_psi(distinct)
        else:
            found = gauge.log_psi(distinct, lambda inside: self._log_psi(distinct[inside]))
        return found[inverse].reshape(x.shape[:-1])

    def ratios(self, x: np.ndarray, moves: Connections, block: int, most_moves: int) -> np.ndarray:
        """Return ψ(σ')/ψ(σ), (M,), for each of the `moves` from the rows σ of `x`.

        Compiled code takes `block` rows with up to `most_moves` moves, so callers keep those two numbers fixed.
        """
        gauge = self.wave_function.gauge
        if gauge is None:
            return self._ratios(x, moves, block, most_moves)
        return gauge.ratios(x, moves, lambda within: self._ratios(x, within, block, most_moves))

    def sweep(self, rule: Metropolis, start: np.ndarray, sweeps: Sweeps) -> Advance:
        """Move chains from the configurations `start`, (chains, n_sites), by `rule`, for these `sweeps`."""
        self.expect_rows(start)
        native = self.native_for(rule.move.n_changed)
        sweeper = None if native is None else native.sweeper(rule.move, rule.power)
        if sweeper is not None:
            return metropolis.advance_by_kernel(rule, sweeper, start, sweeps, self.device)
        ratios, tables = self.ratios_for(rule.move.n_changed)
        return metropolis.advance_in_jax(rule, ratios, tables, self.space.local_states, start, sweeps, self.device)

    def jacobian(self) -> OwnRows | None:
        """Return the model's own kernel for the rows of the Jacobian, or None if JAX has to differentiate it."""
        kernel = self.wave_function.kernel
        return None if kernel is None else OwnRows(self._native_model, kernel.is_real)

    def rounding_errors(self, x: np.ndarray) -> np.ndarray:
        """Return, for each row of `x`, the relative error of ψ in the single precision that has been used so far."""
        used = self._native_model()
        if used is not None:
            own = self.rounded(0.0)._native_model()
            return np.zeros(len(x)) if own is None or used is own else abs(np.expm1(used.log_psi(x) - own.log_psi(x)))
        errors = self.full_pass().errors(x) if "single pass" in self._made else np.zeros(len(x))
        rest = self._made.get("rest")
        return errors + rest.rounded(self.may_round).rounding_errors(x) if isinstance(rest, Evaluator) else errors

    # The choice of a way

    def expect_rows(self, x: np.ndarray) -> None:
        """Note configurations `x` that are about to be evaluated. Some take part when lanes are compared with XLA."""
        self._once("visited", lambda: x)

    @property
    def native(self) -> NativeRatios | None:
        """The CPU kernel with its tables, in double precision, or None if none can run with these variables."""
        return self._once("native", self._make_native)

    @property
    def reach(self) -> int:
        """The most sites that a move may change without taking a full pass."""
        offers = self.wave_function.ratios, self.native
        return max((offer.max_sites for offer in offers if offer is not None), default=0)

    @property
    def takes_any_block(self) -> bool:
        """True if `ratios` compiles nothing for the number of rows in a block."""
        return self.native is not None or not self.wave_function.has_ratios_in_jax

    def native_for(self, n_changed: int) -> NativeRatios | None:
        """Return the CPU kernel for moves that change `n_changed` sites, if there is one."""
        if self.native is None or n_changed > self.native.max_sites:
            return None
        return self._native_model() or self.native

    def ratios_for(self, n_changed: int) -> tuple[Ratios, PyTree]:
        """Return the cheapest way in JAX to price moves that change `n_changed` sites, and its tables."""
        ratios = self.wave_function.ratios
        if ratios is None or n_changed > ratios.max_sites:
            return self.full_pass()[:2]
        if not isinstance(ratios, SummedRatios) or ratios.rest is None:
            return ratios, self._tables(ratios)
        full_pass, tables, _ = self._of_the_rest(ratios.rest).full_pass()
        return dataclasses.replace(ratios, rest=full_pass), (*self._tables(ratios)[:-1], tables)

    def _of_the_rest(self, rest: FullPass) -> "Evaluator":
        """Return the evaluator that chooses the pass for the `rest` of a sum without its fast parts."""
        wave_function = WaveFunction(rest.apply, self.space)
        evaluator = self._once("rest", lambda: Evaluator(wave_function, self.arguments, self.dtype, self.device))
        if isinstance(visited := self._made.get("visited"), np.ndarray):
            evaluator.expect_rows(visited)
        return evaluator.rounded(self.may_round)

    @property
    def passes(self) -> Passes:
        """The model's full passes, after the comparison with XLA that is due at these variables."""
        return self._once("passes", self._make_passes)

    def full_pass(self) -> ReadyPass:
        """Return the full pass with its tables: in single precision, if its error on the probes is allowed."""
        if self.may_round:
            single = self._once("single pass", lambda: self.passes.single(self.arguments))
            if single is not None and single.error <= self.may_round:
                return single
        return self._once("own pass", lambda: self.passes.own(self.arguments))

    def _once(self, name: str, make: Callable[[], T]) -> T:
        with self._making:
            if name not in self._made:
                self._made[name] = make()
            return self._made[name]  # type: ignore[return-value]

    def _tables(self, ratios: Ratios) -> PyTree:
        return self._once("tables", lambda: prepare(ratios, self.arguments))

    def _make_native(self) -> NativeRatios | None:
        ratios, kernel = self.wave_function.ratios, self.wave_function.kernel
        if kernel is not None:
            return kernel.at(self.variables, self.device)
        if ratios is None or not hasattr(ratios, "native"):
            return None
        return ratios.native(self._tables(ratios), self.space.local_states, self.dtype, self.device)

    def _native_model(self) -> NativeModel | None:
        """Return the kernel that stands in for the whole model: in single precision, if its error is allowed."""
        own = self.native
        if self.wave_function.kernel is None or not isinstance(own, NativeModel):
            return None
        if not self.may_round:
            return own

        def error_on(probes: np.ndarray) -> float:
            return np.inf if single is None else usual_error(single.log_psi(probes), own.log_psi(probes))

        single = self._once("single kernel", own.in_single)
        # Every rank repeats this test in each step. So a few probes decide, if they leave a wide margin.
        error = _MARGIN_OF_FEW * self._once("error on few", lambda: error_on(self.space.probes()[:_FEW_PROBES]))
        if error > self.may_round:
            error = self._once("error on all", lambda: error_on(self.space.probes()))
        return single if error <= self.may_round else own

    def _make_passes(self) -> Passes:
        states = self.space.local_states
        bounds = (min(states), max(states)) if states else ANY
        probes = self.space.probes().astype(self.dtype)
        passes = passes_of(self.wave_function.apply, self.arguments, probes, bounds, self.device)
        visited = self._made.get("visited")
        passes.check(self.arguments, visited if isinstance(visited, np.ndarray) else None)
        return passes

    # The ways themselves

    def _log_psi(self, x: np.ndarray) -> np.ndarray:
        self.expect_rows(x)
        native = self._native_model()
        if native is not None:
            parts = [x[rows] for rows in shares(len(x), self.device.threads)]
            return np.concatenate(map_threads(native.log_psi, parts, self.device.threads))
        if not self.wave_function.has_ratios_in_jax:
            full_pass, tables, _ = self.full_pass()
        else:  # The model has needed no lane program so far, and these few rows are not worth one.
            full_pass, tables = FullPass(self.wave_function.apply), self.arguments
        chunk = min(chunk_size_of_pass(full_pass, self.arguments, x, self.device), _ROWS_AT_ONCE)
        return self._in_chunks(full_pass, tables, x, chunk)

    def _in_chunks(self, full_pass: FullPass, tables: PyTree, x: np.ndarray, chunk: int) -> np.ndarray:
        chunks = (padded_rows(x[start : start + chunk], chunk) for start in range(0, len(x), chunk))
        parts = (build_cache(full_pass, tables, some) for some in chunks)
        # A device is given all chunks before any is waited for.
        return np.concatenate([*map(np.asarray, parts)] if self.device.is_cpu else jax.device_get([*parts]))[: len(x)]

    def _ratios(self, x: np.ndarray, moves: Connections, block: int, most_moves: int) -> np.ndarray:
        n_moves, n_changed = moves.sites.shape
        if n_moves == 0:
            return np.zeros(0)
        native = self.native_for(n_changed)
        if native is not None:
            return native.of_moves(x, moves)
        if not self.device.is_cpu:
            padded = (padded_rows(array, round_up(n_moves, most_moves)) for array in moves[1:4])
            found = on_device.ratios_of_moves(*self.for_device(n_changed), padded_rows(x, block), *padded, n_moves)
            return np.asarray(found)[:n_moves]
        ratios, tables = self.ratios_for(n_changed)
        if isinstance(ratios, FullPass):
            return np.exp(self._by_full_passes(ratios, tables, x, moves))
        return np.exp(self._by_fast_ratios(ratios, tables, x, moves, block))

    def for_device(self, n_changed: int) -> tuple[Ratios, int, PyTree]:
        """Return the ratios, their chunk size and their tables, for `on_device` and moves of `n_changed` sites."""
        ratios, tables = self.ratios_for(n_changed)
        work = self.footprint(ratios, 0 if isinstance(ratios, FullPass) else n_changed)
        return ratios, chunk_size(self.device, work.work_bytes), tables

    def _by_full_passes(self, full_pass: FullPass, tables: PyTree, x: np.ndarray, moves: Connections) -> np.ndarray:
        chunk = chunk_size_of_pass(full_pass, self.arguments, x, self.device)
        configurations = np.concatenate([x, moves.targets(x)])
        if self.unique:
            index, inverse = first_occurrences(configurations)
            log_psi = self._in_chunks(full_pass, tables, configurations[index], chunk)[inverse]
        else:
            log_psi = self._in_chunks(full_pass, tables, configurations, chunk)
        return log_psi[len(x) :] - log_psi[moves.rows]

    def _by_fast_ratios(
        self, ratios: Ratios, tables: PyTree, x: np.ndarray, moves: Connections, block: int
    ) -> np.ndarray:
        n_moves, n_changed = moves.sites.shape
        chunk = chunk_size(self.device, self.footprint(ratios, n_changed).work_bytes)
        origins = jax.device_put(padded_rows(x, block))
        cache = build_cache(ratios, tables, origins)
        size = round_up(n_moves, chunk)
        rows, sites, values = (padded_rows(array, size) for array in (moves.rows, moves.sites, moves.values))
        values[n_moves:] = x[rows[-1], sites[-1]]  # The padding changes nothing, so a model may skip it.
        parts = []
        for start in range(0, size, chunk):
            some = [array[start : start + chunk] for array in (rows, sites, values)]
            parts.append(np.asarray(_log_ratios(ratios, tables, cache, origins, *some)))
        return np.concatenate(parts)[:n_moves]


@functools.partial(jax.jit, static_argnums=0)
def _log_ratios(ratios: Ratios, tables: PyTree, cache: PyTree, x: jax.Array, *moves: jax.Array) -> jax.Array:
    return ratios.propose(tables, cache, x, *moves)[0]
