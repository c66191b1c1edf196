"""How a run takes its steps: the solve, the optimizer, the precautions against collapse, and the way it ends."""

import dataclasses
from typing import Any, Literal, Self

import jax
import numpy as np
import optax

from vmcsr.errors import InputError
from vmcsr.optim import StepControl
from vmcsr.optim.control import Control
from vmcsr.optim.course import Course
from vmcsr.optim.step import Coefficients, Schedule, Step
from vmcsr.pytrees import Variables
from vmcsr.sampling import blur as blurring
from vmcsr.sampling.elements import has_signs as has_positive_elements
from vmcsr.schema import Count, NotNegative, Share, checked
from vmcsr.solve.build import TensorBuilder
from vmcsr.solve.options import Request
from vmcsr.vmc.problem import Problem

TOL = 1e-5
SUBTRACT = optax.sgd(1.0)  # Step control gives finished steps.


@dataclasses.dataclass(frozen=True, eq=False)
class Settings:
    """The choices that hold for all steps of a run. Make them with `choose`.

    Attributes:
        solver: turns samples and local energies into a direction.
        optimizer: turns that direction into the change of the parameters.
        diag_shift, diag_scale, momentum: each a number or a function of the step. The first and last may be "auto".
        heat: the first temperature of an entropy term that fades out in mid-run, or "auto" to have it measured.
        blur: the largest chance of a sample to be moved along H, and reweighted.
        average: the run ends on the mean of its last so many parameters.
        converged: the run ends early once 50 steps lower the energy by less than this share of it.
        reports_retries: whether a notice says when a step is taken again.
    """

    solver: Step
    optimizer: optax.GradientTransformation
    diag_shift: Schedule
    diag_scale: Schedule
    momentum: Schedule
    heat: float | str
    blur: float
    average: int | None = None
    converged: float | None = None
    reports_retries: bool = True

    @classmethod
    def choose(
        cls,
        problem: Problem,
        variables: Variables,
        optimizer: optax.GradientTransformation | StepControl | None = None,
        *,
        diag_shift: Schedule = "auto",
        diag_scale: Schedule = 0.0,
        momentum: Schedule | None = None,
        heat: float | str = "auto",
        blur: float | str = "auto",
        has_signs: bool = False,
        average: int | None = None,
        converged: float | None = None,
        solver: str | Step = "auto",
        **solving: Any,
    ) -> Self:
        """Return checked settings for `problem`, whose model has variables like `variables`.

        Args:
            optimizer: an optax optimizer. With None, or a `vmcsr.StepControl`, the steps control themselves.
            diag_shift, diag_scale, momentum, average, converged: as the attributes. The `momentum` is by default
                "auto" under step control, and else 0.
            heat, blur: as the attributes. With "auto" they are on under step control, where ψ needs signs.
            has_signs: says that ψ has signs, and so can collapse, even if H calls for none.
            solver: the name of a solver, or a whole `Step`.
            **solving: the other options of `step_for`.
        """
        control = control_in(optimizer)
        if momentum is None:
            momentum = "auto" if control else 0.0
        Coefficients.at(0, Control(), diag_shift, diag_scale, momentum)  # This refuses bad ones before the first step.
        first_temperature = checked("heat", heat, NotNegative | Literal["auto"])
        share = checked("blur", blur, Share | Literal["auto"])
        may_collapse = bool(control) and problem.hamiltonian is not None
        may_collapse = may_collapse and (has_signs or _needs_signs(problem, variables))
        if share == "auto":
            share = blurring.SHARE if may_collapse and problem.can_blur else 0.0
        elif share and not problem.can_blur:
            raise InputError("blur needs a sampled state and an operator on a discrete space. Leave it out.")
        return cls(
            solver if isinstance(solver, Step) else step_for(problem, control, solver=solver, **solving),
            optimizer if control is None else SUBTRACT,
            diag_shift,
            diag_scale,
            momentum,
            0.0 if first_temperature == "auto" and not may_collapse else first_temperature,
            share,
            checked("average", average, Count | None),
            checked("converged", converged, NotNegative | None),
        )

    def position(self, course: Course, step: int) -> tuple[float, int]:
        """Return the progress of `step` on its `course`, from 0 to 1, and the number of steps of the whole run.

        A `StepControl` may have a length of its own.
        """
        control = self.solver.step_control
        if control and control.steps:
            return step / control.steps, control.steps
        return course.progress(step), course.end


def control_in(optimizer: object) -> StepControl | None:
    """Return the step control that the argument `optimizer` asks for, or None if it is an optax optimizer."""
    if optimizer is None or isinstance(optimizer, StepControl):
        return optimizer or StepControl()
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError(
            "optimizer must be an optax optimizer such as optax.sgd(0.01), or None for step control, "
            f"not {optimizer!r}."
        )
    return None


def step_for(
    problem: Problem,
    control: StepControl | None,
    *,
    method: str = "auto",
    mode: str = "auto",
    solver: str = "auto",
    tol: float = TOL,
    maxiter: int | None = None,
    preconditioner: str = "auto",
    march: float | None = None,
    snr: float | None = None,
    freeze: float | None = None,
    clip: float | None = None,
    chunk_size: int | None = None,
    memory_gb: float | None = None,
) -> Step:
    """Return the solve for `problem`, under the step `control` if there is one.

    `method`, `mode`, `solver`, `tol`, `maxiter`, `preconditioner`, `march`, `snr`, `freeze`, `clip`, `chunk_size` and
    `memory_gb` are as for `vmcsr.NaturalGradient`. The last two are by default those of the problem.
    """
    device = problem.device.within(memory_gb, chunk_size)
    builder = TensorBuilder(problem.wave_function.apply, method, mode, device, problem.comm)
    return Step(builder, Request(solver, tol, maxiter, preconditioner, snr), control, march, freeze, clip)


def _needs_signs(problem: Problem, variables: Variables) -> bool:
    """Return whether ψ can change sign, and H has an off-diagonal element that is not negative."""
    wave_function = problem.wave_function
    log_psi = jax.eval_shape(wave_function.apply, wave_function.arguments(variables), problem.space.probes())
    has_phases = wave_function.gauge is not None and wave_function.gauge.slopes.any()
    return bool(np.iscomplexobj(log_psi) or has_phases) and has_positive_elements(problem.elements, problem.space)
