"""Stochastic reconfiguration: from samples and local energies to the natural-gradient direction."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.errors import InputError, NonFiniteError
from vmcsr.optim import control as controls
from vmcsr.optim.control import Control, Observation, StepControl
from vmcsr.optim.regulariser import next_spread, with_frozen, with_march
from vmcsr.optim.state import State
from vmcsr.parallel import announce, get_communicator
from vmcsr.qgt.jacobian import Jacobian
from vmcsr.solve import SolveInfo
from vmcsr.solve.build import TensorOptions, build_tensor
from vmcsr.solve.cg import squared_norm
from vmcsr.solve.choice import Experience
from vmcsr.solve.dispatch import Request, warn_about
from vmcsr.solve.options import check_solver_options, check_tensor_options, checked_number
from vmcsr.solve.tensor import adjoint_times, energy_rows, from_columns, solve_of, system_of, to_columns

Schedule = float | str | Callable[[Any], Any]


class _Unset(float):
    """A default that step control replaces by "auto"."""


_SHIFT, _MOMENTUM = _Unset(1e-3), _Unset(0.0)


class NaturalGradient:
    """The direction d of stochastic reconfiguration, with SPRING momentum μ:

        (X†X + D) d = F + μ D d_previous,    D = diag_shift·I + diag_scale·diag(X†X),    F = X†e

    Hand d to any optax optimizer. `diag_shift`, `diag_scale` and `momentum` take a number or a function of
    the step. `diag_shift="auto"` adapts; `momentum="auto"` is 0.7 if the shift adapts, and else 0.

    step_control: True or a `StepControl`, to get finished steps instead. `diag_shift` and `momentum` are
        then "auto" unless they are given.
    march: MARCH, with this decay of its running mean.
    snr: drop the eigenmodes of S whose force has a signal-to-noise ratio below about this.
    freeze: hold still the parameters whose S_kk is below this share of the largest.
    clip: bring local energies to within so many mean absolute deviations of their mean.

    The other arguments are those of `geometric_tensor` and `GeometricTensor.solve`.
    """

    def __init__(
        self,
        apply_fun: Callable,
        *,
        diag_shift: Schedule = _SHIFT,
        diag_scale: Schedule = 0.0,
        momentum: Schedule = _MOMENTUM,
        step_control: StepControl | bool | None = None,
        march: float | None = None,
        snr: float | None = None,
        freeze: float | None = None,
        clip: float | None = None,
        method: str = "auto",
        mode: str = "auto",
        solver: str = "auto",
        tol: float = 1e-5,
        maxiter: int | None = None,
        preconditioner: str = "auto",
        chunk_size: int | None = None,
        memory_gb: float | None = None,
        comm: Any = None,
    ) -> None:
        check_tensor_options(method, mode)
        check_solver_options(solver, tol, maxiter, preconditioner)
        if not isinstance(step_control, StepControl | bool | None):
            raise InputError(f"step_control is {step_control!r}. Give True, a vmcsr.StepControl, or None.")
        for name, value, below in (
            ("march", march, 1),
            ("freeze", freeze, 1),
            ("snr", snr, math.inf),
            ("clip", clip, math.inf),
        ):
            if value is not None and not checked_number(name, value, below):
                raise InputError(f"{name} is 0. Make it positive, or None to do without.")
        if snr and solver not in ("auto", "pinv"):
            raise InputError(f"snr needs the eigenmodes of S, which solver={solver!r} lacks. Use 'pinv'.")
        self._apply_fun = apply_fun
        self._step_control = StepControl() if step_control is True else step_control or None
        self._schedules = {"diag_shift": diag_shift, "diag_scale": diag_scale, "momentum": momentum}
        if self._step_control:
            self._schedules |= {name: "auto" for name, value in self._schedules.items() if isinstance(value, _Unset)}
        self._scheduled(0, Control(), {})
        self._march, self._snr, self._freeze, self._clip = march, snr, freeze, clip
        self._comm = get_communicator(comm)
        self._options = TensorOptions(method, mode, Device.here(memory_gb, chunk_size), keep_log_psi=False)
        self._request = Request("pinv" if snr else solver, tol, maxiter, preconditioner)
        self._said: set[str] = set()

    def init(self, params: Any) -> State:
        """The state before the first step: an opaque pytree."""
        spread = jax.tree.map(lambda leaf: jnp.ones_like(jnp.real(leaf)), params) if self._march else None
        return State(np.int32(0), jax.tree.map(jnp.zeros_like, params), spread, Control(), Experience())

    def update(
        self,
        state: State,
        params: Any,
        samples: Any,
        local_energies: Any,
        *,
        weights: Any = None,
        model_state: Any = None,
    ) -> tuple[Any, State, SolveInfo]:
        """The direction or step, the next state, and how the solve went. Collective; call it outside `jit`.

        samples (..., n_sites), local_energies (...) and weights (...) are this rank's.
        Raises NonFiniteError on all ranks if a local energy or the direction is NaN or infinite.
        """
        steps = self._step_control and self._step_control.steps
        data = (params, samples, local_energies, weights, model_state)
        return self._update(state, *data, overrides={}, progress=int(state.step) / steps if steps else 0.0)

    def _update(
        self,
        state: State,
        params: Any,
        samples: Any,
        local_energies: Any,
        weights: Any,
        model_state: Any,
        *,
        overrides: dict[str, Schedule],
        progress: float,
        n_samples: float | None = None,
    ) -> tuple[Any, State, SolveInfo]:
        """For the plugin's driver, which knows this step's settings and how many samples its rows stand for."""
        step, control = int(state.step), Control(*map(float, state.control))
        shift, scale, mu, shift_adapts = self._scheduled(step, control, overrides)
        rows = {"model_state": model_state, "weights": weights, "comm": self._comm}
        tensor = build_tensor(self._apply_fun, params, samples, self._options, (shift, scale), **rows)
        self._options = self._options._replace(last_mode=tensor.mode)
        system = system_of(tensor)
        jacobian, plan = system.jacobian, system.jacobian.plan
        if self._march:
            system = with_march(system, shift, state.spread)
        e = energy_rows(tensor, local_energies, self._clip)
        force, previous = adjoint_times(jacobian, e), to_columns(plan, state.previous)
        b = _with_momentum(force, mu, system.regulariser, previous)
        if self._freeze:
            system, frozen = with_frozen(system, self._freeze)

        request = dataclasses.replace(self._request, experience=state.experience, step=step, warm_start=previous)
        solve = solve_of(tensor, system, request)
        x, info = solve.filtered(b, e, self._snr, n_samples) if self._snr else solve(b, None)
        x = jnp.where(frozen, 0, x) if self._freeze else x
        if not np.isfinite(x).all():
            raise NonFiniteError("The direction is NaN or infinite, so no update was made. Raise diag_shift.")
        self._report(info, shift_adapts)

        result = direction = from_columns(plan, x)
        rate_adapts = bool(self._step_control and self._step_control.learning_rate == "auto")
        square = squared_norm(np.asarray(x))
        if shift_adapts or rate_adapts:
            length, last, slope, variance = map(float, np.asarray(_observe(jacobian, x, previous, force, e)))
            if not math.isfinite(length + last + slope + variance + square):
                raise NonFiniteError("The direction overflows, so no update was made. Raise diag_shift.")
            # Weights alone do not say how many samples they stand for: they may be exact.
            count = n_samples or (sum(jacobian.counts) if weights is None else math.inf)
            noise, crowding = variance / count * rate_adapts, len(x) / count if count < math.inf else 1
            seen = Observation(length, last, slope, noise, length * length / (square or 1), crowding)
            control = controls.adapt(control, seen, progress)
            control = control if shift_adapts else control._replace(shift=state.control.shift)
        if self._step_control:
            rate = self._rate(self._step_control, step, control, progress, square)
            result, info = _scaled(direction, rate), dataclasses.replace(info, learning_rate=rate)
        spread = next_spread(state.spread, direction, state.previous, self._march) if self._march else None
        return result, State(np.int32(step + 1), direction, spread, control, solve.experience), info

    def _scheduled(
        self, step: int, control: Control, overrides: dict[str, Schedule]
    ) -> tuple[float, float, float, bool]:
        """diag_shift, diag_scale and momentum at this step, and whether the shift adapts."""
        settings = {
            name: value(step) if callable(value) else value for name, value in (self._schedules | overrides).items()
        }
        automatic = {name for name, value in settings.items() if isinstance(value, str) and value == "auto"}
        adapts = "diag_shift" in automatic
        chosen = {"diag_shift": control.shift, "momentum": controls.MOMENTUM * adapts}
        settings |= {name: value for name, value in chosen.items() if name in automatic}
        shift, scale, mu = (
            checked_number(name, value, 1 if name == "momentum" else math.inf) for name, value in settings.items()
        )
        return shift, scale, mu, adapts

    @staticmethod
    def _rate(asked: StepControl, step: int, control: Control, progress: float, square: float) -> float:
        given = asked.learning_rate
        if given == "auto":
            rate = controls.bounded_rate(control, progress, math.sqrt(square))
        else:
            rate = control.caution * checked_number("learning_rate", given(step) if callable(given) else given)
        return min(rate, math.sqrt(asked.norm_constraint / square)) if asked.norm_constraint and square else rate

    def _report(self, info: SolveInfo, shift_adapts: bool) -> None:
        if shift_adapts and info.fallbacks == ("float64",) and "float64" not in self._said:
            self._said.add("float64")  # the shift is not the user's to mend
            announce("factorising in double precision while the shift is too small for single")
        warn_about(info, self._comm, self._said)
        choice = f"method {info.method}, mode {info.mode}, solver {info.solver}"
        choice += " with a Nyström preconditioner" * (info.preconditioner == "nystrom")
        is_auto = "auto" in (self._request.solver, self._options.method, self._options.mode)
        if is_auto and choice not in self._said:
            self._said.add(choice)
            announce(f"using {choice}")


@jax.jit
def _with_momentum(force: jax.Array, mu: float, regulariser: jax.Array, previous: jax.Array) -> jax.Array:
    return force + mu * regulariser * previous


@jax.jit
def _observe(jacobian: Jacobian, direction: jax.Array, previous: jax.Array, force: jax.Array, e: Any) -> jax.Array:
    """The first figures of an `Observation`, and Var(E), the same on all ranks."""
    squares = jax.lax.map(lambda v: (abs(jacobian.times(v)) ** 2).sum(), jnp.stack([direction, previous]))
    others = jnp.array([jnp.vdot(force, previous).real * (jacobian.comm.rank == 0), (abs(e) ** 2).sum() / 4])
    squares, others = jacobian.comm.sum((squares, others))
    return jnp.append(jnp.sqrt(squares), others)


@jax.jit
def _scaled(tree: Any, factor: float) -> Any:
    return jax.tree.map(lambda leaf: factor * leaf, tree)
