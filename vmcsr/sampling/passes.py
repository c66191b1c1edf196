"""Which full pass a model takes: XLA's or a lane program, in its own precision or in single."""

import contextlib
import functools
from collections.abc import Hashable
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from vmcsr.backend.device import Device
from vmcsr.backend.lanes.compiler import InLanes
from vmcsr.backend.lanes.real import Bounds
from vmcsr.backend.lanes.watch import Watch, agrees, log_psi_errors, random_point
from vmcsr.backend.program import Program, shapes_of, stand_ins
from vmcsr.backend.single import has_doubles
from vmcsr.pytrees import ApplyFunction, PyTree, Variables
from vmcsr.sampling.full_pass import FullPass, LanePass, SinglePass
from vmcsr.sampling.ratios import Ratios

# With fewer operations for a configuration, a pass takes less time than listing the configuration does.
_LEAST_WORK_FOR_SINGLE = 10_000
# With fewer intermediate bytes for a configuration, a GPU spends its time on starting kernels.
_LEAST_BYTES_FOR_SINGLE = 2**14
# Single precision does not explain so large a relative error of ψ, where log ψ lies at most so far below its largest.
_GROSS_ERROR, _NEAR_THE_TOP = 0.03, 7.0


class ReadyPass(NamedTuple):
    """A full pass, its tables, and the relative error of ψ that single precision adds on the probes."""

    full_pass: FullPass
    tables: PyTree
    error: float = 0.0

    def errors(self, x: np.ndarray) -> np.ndarray:
        """Return the relative error of ψ that single precision adds for each row of `x`, (B, n_sites), as (B,).

        A value that is not finite in single precision is taken in double, and so has no error.
        """
        if not self.error or not len(x):
            return np.zeros(len(x))
        found, expected = map(np.asarray, _in_both_precisions(self.full_pass, self.tables, x))
        with np.errstate(all="ignore"):
            return np.where(np.isfinite(found), abs(np.expm1(found - expected)), 0)


@functools.partial(jax.jit, static_argnums=0)
def prepare(ratios: Ratios, variables: Variables) -> PyTree:
    """Return the tables of `ratios` at the model's `variables`, from a compiled call of `ratios.prepare`."""
    return ratios.prepare(variables)


@functools.partial(jax.jit, static_argnums=0)
def build_cache(ratios: Ratios, tables: PyTree, x: jax.Array) -> PyTree:
    """Return the cache of the configurations `x`, (B, n_sites), from a compiled call of `ratios.cache`.

    `tables` is the result of `prepare`. The cache of a full pass is log ψ, (B,).
    """
    return ratios.cache(tables, x)


class Passes:
    """The full passes of one model. `check` must see each new set of variables before a pass is taken with it.

    Args:
        apply: maps the variables and configurations to log ψ.
        shapes: the shapes and dtypes of the variables, from `shapes_of`.
        probes: a few configurations, (n, n_sites). They are the same on every rank, and so is the choice of a
            precision.
        bounds: a lower and an upper bound on the values that a site can have.
        device: the device that the passes run on.
    """

    def __init__(
        self, apply: ApplyFunction, shapes: Hashable, probes: np.ndarray, bounds: Bounds, device: Device
    ) -> None:
        def of_one(variables: Variables, x: jax.Array) -> jax.Array:
            return apply(variables, x[None]).reshape(())

        self._by_xla = FullPass(apply)
        self._probes = probes
        self._lanes = InLanes(of_one, stand_ins(shapes), probes[0], bounds, device)
        self._in_lanes = LanePass(apply, function=self._lanes.own)
        self._watch = Watch(may_wander=not self._lanes.has_while_loop)
        self._random = np.random.default_rng(0)
        self._single_is_sound: bool | None = None
        self._shapes = shapes
        self._device = device

    @property
    def obstacle(self) -> str:
        """The reason why the model does not run in lanes. It is empty if the model does."""
        return self._lanes.obstacle

    def check(self, variables: Variables, visited: np.ndarray | None) -> None:
        """Compare the lane program with XLA at these `variables` if that is due, and give it up if they differ.

        This rank decides alone. `visited`, (n, n_sites), are configurations that are about to be evaluated, or None.
        Chains reach ordered ones, which random probes never are. The comparison also fails if a sample's value depends
        on the others in its batch.
        """
        if self.obstacle or self._watch.passes(variables, lambda at: self._agrees_with_xla(at, visited)):
            return
        obstacle = "its value for one sample in lanes differs from XLA's in a batch, or is mostly rounding"
        if self._watch.is_new:  # It has never run, so this is an obstacle like any other, which `plan` names.
            self._lanes.obstacle = obstacle
        else:
            self._lanes.drop("the model", obstacle)

    def own(self, variables: Variables) -> ReadyPass:
        """Return the pass in the model's own precision at these `variables`: in lanes, unless there is an obstacle."""
        if self.obstacle:
            return ReadyPass(self._by_xla, variables)
        return ReadyPass(self._in_lanes, prepare(self._in_lanes, variables))

    def single(self, variables: Variables) -> ReadyPass | None:
        """Return the pass in single precision, with its error at these `variables`.

        The result is None if single precision would save no time, or if the model cannot run in it.
        """
        full_pass = self._single_in_lanes(variables) if self._device.is_cpu else self._single_by_xla
        if full_pass is None:
            return None
        tables = prepare(full_pass, variables)
        both = _in_both_precisions(full_pass, tables, self._probes)
        return ReadyPass(full_pass, tables, max(usual_error(*both), _gross_error(*both)))

    def _single_in_lanes(self, variables: Variables) -> LanePass | None:
        """Return the lane program in single precision, or None if there is none that is both worthwhile and sound."""
        own = self._lanes.own
        if self.obstacle or own.work < _LEAST_WORK_FOR_SINGLE or self._lanes.single is None:
            return None
        full_pass = LanePass(self._by_xla.apply, function=self._lanes.single, precise=own)
        if self._single_is_sound is None:
            # The point depends on shapes alone, so that a restarted run comes to the same verdict.
            point = variables if self._lanes.has_while_loop else random_point(variables, 1.0)
            both = _in_both_precisions(full_pass, prepare(full_pass, point), self._probes)
            self._single_is_sound = not _gross_error(*both)
        return full_pass if self._single_is_sound else None

    @functools.cached_property
    def _single_by_xla(self) -> SinglePass | None:
        """XLA's pass in single precision, or None if the model is too small, has no doubles or cannot be rounded."""
        full_pass = SinglePass(self._by_xla.apply, shapes=self._shapes)
        variables = stand_ins(self._shapes)
        program = Program(full_pass.precise, variables, self._probes)
        if program.bytes_made(-1, every_pass=False) < _LEAST_BYTES_FOR_SINGLE * len(self._probes):
            return None
        with contextlib.suppress(Exception):  # An operation of the user's own may insist on its types.
            jax.eval_shape(full_pass.function, variables, self._probes)
            return full_pass if has_doubles(program) else None
        return None

    def _agrees_with_xla(self, variables: Variables, visited: np.ndarray | None) -> bool:
        """Return whether the lane program gives XLA's log ψ up to rounding, on probes and some `visited` rows."""
        batches = [self._probes]
        if visited is not None and len(visited):
            # All batches have the shape of the probes, so that nothing more is compiled.
            mixed = self._random.permutation(self._probes)
            half = len(self._probes) // 2
            mixed[:half] = visited[self._random.integers(len(visited), size=half)]
            batches = [self._probes, mixed] if self._watch.is_new else [mixed]

        def evaluate(full_pass: FullPass, tables: PyTree) -> np.ndarray:
            return np.concatenate([build_cache(full_pass, tables, x) for x in batches])

        rounding = self._lanes.rounding
        found = evaluate(self._in_lanes, prepare(self._in_lanes, variables))
        errors = functools.partial(log_psi_errors, rounding=rounding)
        return agrees(found, functools.partial(evaluate, self._by_xla), variables, errors, rounding)


def passes_of(apply: ApplyFunction, variables: Variables, probes: np.ndarray, bounds: Bounds, device: Device) -> Passes:
    """Return the `Passes` of the model `apply`, for variables with the shapes and dtypes of `variables`.

    `probes`, `bounds` and `device` are as for `Passes`. The same model and shapes get the same object again, with what
    it has compiled and checked.
    """
    hashable_probes = (probes.tobytes(), probes.dtype, len(probes))
    return _passes_of(apply, shapes_of(variables), hashable_probes, bounds, device.bare)


@functools.lru_cache(maxsize=32)
def _passes_of(
    apply: ApplyFunction, shapes: Hashable, probes: tuple[bytes, np.dtype, int], bounds: Bounds, device: Device
) -> Passes:
    data, dtype, n_probes = probes
    return Passes(apply, shapes, np.frombuffer(data, dtype).reshape(n_probes, -1), bounds, device)


@functools.partial(jax.jit, static_argnums=0)
def _in_both_precisions(full_pass: LanePass | SinglePass, tables: PyTree, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return log ψ of the rows of `x` in single precision, and in double."""
    return full_pass.function(tables[0], x), full_pass.precise(tables[1], x)


def _gross_error(single: ArrayLike, double: ArrayLike) -> float:
    """Return the largest relative error of ψ that rounding does not explain, or 0. One probe is enough to show one.

    `single` and `double` are log ψ of the probes in the two precisions.
    """
    single, double = np.asarray(single), np.asarray(double)
    top = double.real[np.isfinite(double)].max(initial=-np.inf)
    counts = np.isfinite(single) & np.isfinite(double) & (np.maximum(single.real, double.real) > top - _NEAR_THE_TOP)
    with np.errstate(all="ignore"):
        largest = float(np.nan_to_num(abs(np.expm1(single - double)), nan=np.inf)[counts].max(initial=0))
    return largest if largest > _GROSS_ERROR else 0.0


def usual_error(found: ArrayLike, expected: ArrayLike) -> float:
    """Return the relative error of ψ that seven in eight probes keep within.

    `found` is log ψ of the probes in the precision under test, and `expected` is the reference. Both are (n,). Probes
    near a node of ψ count as exact, since any precision loses digits there.
    """
    found, expected = np.asarray(found), np.asarray(expected)
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(abs(np.expm1(found - expected)), nan=np.inf)
        top = expected.real[np.isfinite(expected)].max(initial=-np.inf)
        is_node = ~(expected.real > top - 25) & ~(found.real > top - 12)
    return float(np.quantile(np.where(is_node, 0, errors), 7 / 8, method="lower"))
