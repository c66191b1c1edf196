"""One step of stochastic reconfiguration, for `NaturalGradient` and for the loop in `vmcsr.vmc` alike:

(X†X + D) d = F + μ D d_previous,    F = X†e,    θ ← θ − rate · d
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from vmcsr.backend.arithmetic import placed
from vmcsr.errors import NonFiniteError
from vmcsr.optim import terms
from vmcsr.optim.control import MOMENTUM, Control, StepControl, adapt
from vmcsr.optim.state import StepState
from vmcsr.parallel import announce
from vmcsr.pytrees import PyTree, Variables
from vmcsr.qgt.own_rows import OwnRows
from vmcsr.schema import Fraction, NotNegative, Positive, Share, checked
from vmcsr.solve.auto import solve
from vmcsr.solve.build import TensorBuilder
from vmcsr.solve.experience import Experience
from vmcsr.solve.iteration import scaled, squared_norm
from vmcsr.solve.options import TOL, Request
from vmcsr.solve.sizes import sizes_of
from vmcsr.solve.task import SolveInfo, Task, warn_about
from vmcsr.solve.tensor import deviations_of, system_of

Schedule = float | str | Callable[[int], Any]  # a number, "auto", or a function of the step


class Sampled(NamedTuple):
    """What a step is computed from.

    Attributes:
        params, model_state: the model's parameters and its other collections, the same on all ranks.
        samples, weights, local_energies: this rank's, of shapes (..., n_sites), (...) and (...).
        n_samples: how many samples the weights stand for over all ranks, if that is known.
        own_rows: the model's own kernel for the Jacobian, if it has one.
    """

    params: PyTree
    model_state: Variables | None
    samples: ArrayLike
    weights: ArrayLike | None
    local_energies: ArrayLike
    n_samples: float | None = None
    own_rows: OwnRows | None = None


class Coefficients(NamedTuple):
    """One step's D = shift·I + scale·diag(X†X) and momentum μ."""

    shift: float
    scale: float
    momentum: float
    shift_adapts: bool

    @classmethod
    def at(cls, step: int, control: Control, *schedules: Schedule) -> "Coefficients":
        """Evaluate the `schedules` of diag_shift, diag_scale and momentum at `step`. "auto" follows `control`."""
        shift, scale, momentum = (value(step) if callable(value) else value for value in schedules)
        shift = checked("diag_shift", shift, NotNegative | Literal["auto"])
        momentum = checked("momentum", momentum, Share | Literal["auto"])
        adapts = shift == "auto"
        momentum = MOMENTUM * adapts if momentum == "auto" else momentum
        shift = float(control.shift) if adapts else shift
        return cls(shift, checked("diag_scale", scale, NotNegative), momentum, adapts)


@dataclasses.dataclass
class Step:
    """The linear solve of a step, from samples and local energies to the direction d.

    Attributes:
        builder: makes the geometric tensor.
        request: the solver and its tolerance. Its `snr` is an option of the `terms`.
        step_control: with it, `take` returns finished steps in place of directions.
        march, freeze, clip: the other options of the `terms`.
    """

    builder: TensorBuilder
    request: Request
    step_control: StepControl | None = None
    march: float | None = None
    freeze: float | None = None
    clip: float | None = None

    def __post_init__(self) -> None:
        checked("march", self.march, Fraction | None)
        checked("freeze", self.freeze, Fraction | None)
        checked("clip", self.clip, Positive | None)
        self.builder.keep_log_psi = False
        self.rate_adapts = bool(self.step_control and self.step_control.learning_rate == "auto")
        self._said: set[str] = set()

    def init(self, params: PyTree) -> StepState:
        """Return the state before the first step, for parameters like `params`."""
        zeros = jax.tree.map(lambda leaf: np.zeros(jnp.shape(leaf), jnp.result_type(leaf)), params)
        spread = placed(jax.tree.map(lambda leaf: np.ones_like(leaf.real), zeros)) if self.march else None
        return StepState(np.int32(0), placed(zeros), spread, Control(), Experience())

    def take(
        self, state: StepState, data: Sampled, now: Coefficients, progress: float
    ) -> tuple[PyTree, StepState, SolveInfo]:
        """Solve for the step after `state`, from `data` and with the coefficients `now`. All ranks must call it.

        `progress` runs from 0 to 1 over the run. The results are d, or rate · d under step control; the next state; and
        how the solve went.
        """
        tensor = self.builder.build(
            data.params, data.model_state, data.samples, data.weights, now.shift, now.scale, data.own_rows
        )
        self.builder.last_mode = tensor.mode
        system = terms.march(system_of(tensor), now.shift, state.spread, self.march)  # X†X + D
        X, step = system.jacobian, int(state.step)

        e = X.energy_rows(terms.clip(deviations_of(tensor, data.local_energies), X, self.clip))
        F, d_previous = X.force(e), X.plan.to_columns(state.previous)
        b = terms.momentum(F, now.momentum, system.regulariser, d_previous)
        system, frozen = terms.freeze(system, self.freeze)
        damping = terms.signal_filter(X, e, data.n_samples, self.request.snr)

        sizes = sizes_of(system, tensor.method)
        # Weights alone do not say how many samples they stand for: they may be exact.
        count = data.n_samples or (sum(X.counts) if data.weights is None else np.inf)
        tol = terms.noise_tolerance(system, e, b, count) if self.request.tol == "auto" else TOL
        task = Task(self.request, sizes, now.shift, state.experience, step, d_previous, damping, (e, F), tol)
        d, info = solve(task, system, b)  # (X†X + D) d = b
        d = d if frozen is None else jnp.where(frozen, 0, d)
        if not np.isfinite(d).all():
            raise NonFiniteError("The direction is NaN or infinite, so no update was made. Raise diag_shift.")
        self._report(info, now.shift_adapts)

        control, square = Control(*map(float, state.control)), squared_norm(np.asarray(d))
        if now.shift_adapts or self.rate_adapts:
            control = adapt(control, terms.observe(X, d, square, d_previous, F, e, count, self.rate_adapts), progress)
            control = X.comm.host_broadcast(control)  # Unlike hosts round exp and log differently.
            control = control if now.shift_adapts else control._replace(shift=state.control.shift)
        result = direction = X.plan.from_columns(d)
        if self.step_control:
            rate = terms.rate(self.step_control, control, step, progress, square)
            result, info = scaled(rate, direction), dataclasses.replace(info, learning_rate=rate)
        spread = terms.next_spread(state.spread, direction, state.previous, self.march) if self.march else None
        return result, StepState(np.int32(step + 1), direction, spread, control, task.experience), info

    def _report(self, info: SolveInfo, shift_adapts: bool) -> None:
        if shift_adapts and info.fallbacks == ("float64",) and "float64" not in self._said:
            self._said.add("float64")  # the shift is not the user's to mend
            announce("factorising in double precision while the shift is too small for single")
        warn_about(info, self.builder.comm, self._said)
        choice = f"method {info.method}, mode {info.mode}, solver {info.solver}"
        if info.preconditioner == "nystrom":
            choice += " with a Nyström preconditioner"
        if "auto" in (self.request.solver, self.builder.method, self.builder.mode) and choice not in self._said:
            self._said.add(choice)
            announce(f"using {choice}")
