"""Stochastic reconfiguration: from samples and local energies to the natural-gradient direction."""

from collections.abc import Callable

from jax.typing import ArrayLike

from vmcsr.backend.device import Device
from vmcsr.errors import InputError
from vmcsr.optim.control import Control, StepControl
from vmcsr.optim.state import StepState
from vmcsr.optim.step import Coefficients, Sampled, Schedule, Step
from vmcsr.parallel import Ranks, get_communicator
from vmcsr.pytrees import PyTree, Variables
from vmcsr.solve import SolveInfo
from vmcsr.solve.build import TensorBuilder
from vmcsr.solve.options import Request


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
        comm: Ranks = None,
    ) -> None:
        if not isinstance(step_control, StepControl | bool | None):
            raise InputError(f"step_control is {step_control!r}. Give True, a vmcsr.StepControl, or None.")
        control = StepControl() if step_control is True else step_control or None
        self._schedules = [
            ("auto" if control else float(value)) if isinstance(value, _Unset) else value
            for value in (diag_shift, diag_scale, momentum)
        ]
        Coefficients.at(0, Control(), *self._schedules)
        builder = TensorBuilder(apply_fun, method, mode, Device.here(memory_gb, chunk_size), get_communicator(comm))
        self._step = Step(builder, Request(solver, tol, maxiter, preconditioner, snr), control, march, freeze, clip)

    def init(self, params: PyTree) -> StepState:
        """Return the state before the first step, for parameters like `params`. It is an opaque pytree."""
        return self._step.init(params)

    def update(
        self,
        state: StepState,
        params: PyTree,
        samples: ArrayLike,
        local_energies: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        model_state: Variables | None = None,
    ) -> tuple[PyTree, StepState, SolveInfo]:
        """Return the direction or step, the state after `state`, and how the solve went.

        All ranks must call it, outside `jit`. `params` and `model_state` are the same on all of them, while `samples`
        (..., n_sites), `local_energies` (...) and `weights` (...) are this rank's.
        Raises NonFiniteError on all ranks if a local energy or the direction is NaN or infinite.
        """
        step, control = int(state.step), self._step.step_control
        progress = step / control.steps if control and control.steps else 0.0
        data = Sampled(params, model_state, samples, weights, local_energies)
        return self._step.take(state, data, Coefficients.at(step, state.control, *self._schedules), progress)
