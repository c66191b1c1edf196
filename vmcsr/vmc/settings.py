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
from vmcsr.solve.options import TOL, Request, Tolerance
from vmcsr.vmc.problem import Problem

SUBTRACT = optax.sgd(1.0)  # Step control gives finished steps.


@dataclasses.dataclass(frozen=True, eq=False)
class Settings:
    """The choices that hold for all steps of a run: the solve, the optimizer, and the precautions against collapse.

    Make them with `Settings.choose`, which checks the options and fills in their defaults.

    Attributes:
        solver: the linear solve, which turns the samples and their local energies into the direction d.
        optimizer: the optax optimizer, which turns d into the change of the parameters. Under step control the solve
            gives finished steps, and this optimizer only subtracts them.
        diag_shift: the number that is added to the diagonal of the quantum geometric tensor S. It may also be a
            function of the step, or "auto" for a shift that adapts.
        diag_scale: the share by which the diagonal of S is enlarged, as a number or a function of the step.
        momentum: SPRING's μ, the part of the last direction that is carried into the next. It is a number, a function
            of the step, or "auto", which means 0.7 if the shift adapts and 0 otherwise.
        heat: the first temperature T, in the units of H. Early steps minimise the free energy at T, which falls to 0
            by the middle of the run. With "auto", T is estimated from the samples of the first heated step.
        blur: the largest probability that a sample is moved to a configuration which H connects it to. The samples are
            then reweighted, so that averages stay those of |ψ|².
        average: a number of steps, or None. The run ends on the mean of the parameters over that many last steps.
        converged: a relative tolerance, or None. The run ends early once 50 steps lower the energy by less than
            `converged` times |E|.
        reports_retries: whether a notice is printed when a step has diverged or was not finite, and is taken again.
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
        """Check the options of a run, fill in their defaults, and return them as `Settings`.

        Args:
            problem: the wave function and the Hamiltonian whose energy the run minimises.
            variables: the model's variables. Only their shapes and types are used, to tell whether ψ can change sign.
            optimizer: an optax optimizer such as `optax.sgd(0.01)`. With None or a `vmcsr.StepControl`, step control
                chooses the learning rate instead.
            diag_shift: the number that is added to the diagonal of the quantum geometric tensor S. It may also be a
                function of the step, or "auto" for a shift that adapts.
            diag_scale: the share by which the diagonal of S is enlarged, as a number or a function of the step.
            momentum: SPRING's μ, as a number, a function of the step, or "auto" for 0.7 if the shift adapts and 0
                otherwise. None stands for "auto" under step control, and for 0 with an optax optimizer.
            heat: the first temperature of the free energy that early steps minimise, in the units of H.
            blur: the largest probability that a sample is moved to a configuration which H connects it to. Both heat
                and blur prevent collapse, and 0 turns either off. With "auto" they are on only under step control,
                and only if ψ can change sign and H has an off-diagonal element that is positive or complex.
            has_signs: True declares that ψ has signs even if H calls for none, as a determinant has. "auto" then turns
                heat and blur on under step control, whatever the elements of H are.
            average: the run ends on the mean of the parameters over this many last steps. None turns that off.
            converged: the run ends early once 50 steps lower the energy by less than this share of |E|. None turns
                that off.
            solver: "auto", "cg", "minsr", "cholesky" or "pinv". A `Step`, which is a solve with all its options set,
                is used as it is.
            **solving: the other options of the solve, as for `vmcsr.NaturalGradient`. They are `method`, `mode`, `tol`,
                `maxiter`, `preconditioner`, `march`, `snr`, `freeze`, `clip`, `chunk_size` and `memory_gb`.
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
    tol: Tolerance = TOL,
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
