"""One step of a run. `propose` samples and solves, `apply` changes the parameters, and `step` does both.

If a step is not finite, or the run has diverged, `propose` goes back to a sound state and tries again.
"""

import dataclasses
import functools
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import optax

from vmcsr.errors import NonFiniteError
from vmcsr.optim.control import more_careful
from vmcsr.optim.course import WINDOW
from vmcsr.optim.heat import Heat, first_temperature
from vmcsr.optim.orthogonality import NOTICEABLE_WEIGHT
from vmcsr.optim.safeguard import Reading
from vmcsr.optim.step import Coefficients, Sampled, Schedule
from vmcsr.parallel import announce
from vmcsr.pytrees import PyTree
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.local_energy import diagonal
from vmcsr.sampling.statistics import Statistics
from vmcsr.solve import SolveInfo
from vmcsr.storage.leaves import is_finite
from vmcsr.vmc.chains import SETTLING_SWEEPS
from vmcsr.vmc.estimate import Estimate, estimate_energy
from vmcsr.vmc.movement import Movement
from vmcsr.vmc.problem import Problem
from vmcsr.vmc.samples import Samples
from vmcsr.vmc.settings import Settings
from vmcsr.vmc.state import RunState
from vmcsr.vmc.walk import Walk

# A step that is not finite is tried again this often, each time with ten times the shift.
RETRIES, _LEAST_RETRY_SHIFT = 3, 1e-6


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """The record of one optimisation step: its energy, its samples, and how its solve went.

    `estimate`, `samples` and `seconds` belong to this rank. All other attributes are the same on every rank.

    Attributes:
        step: the number of the step, counted from 0.
        estimate: the energy of the state before the step's update, with the configurations, weights and local energies
            that this rank has contributed. The property `energy` gives its statistics over all ranks.
        samples: the samples that this rank has drawn, whose configurations `samples.x` are (chains, length, n_sites).
            It is None if the problem is summed exactly over all configurations.
        info: the `SolveInfo` of the linear solve, with its solver, its iterations and its residual.
        retries: how often the step was taken again, because the run had diverged or the result was not finite.
        temperature: the temperature T at which the step minimised the free energy. It is 0 without heat.
        overlaps: the overlap |⟨φ|ψ⟩| with each lower state φ that ψ is kept orthogonal to, (n_lower_states,). It is
            empty in a run for a ground state.
        movement: the numbers of Metropolis moves that the chains of all ranks have proposed and accepted.
        seconds: the time that this rank spent in each phase, under the keys "sample", "local_energies" and "solve".
    """

    step: int
    estimate: Estimate
    samples: Samples | None
    info: SolveInfo
    retries: int
    temperature: float
    overlaps: np.ndarray
    movement: Movement
    seconds: dict[str, float]

    @property
    def energy(self) -> Statistics:
        """The mean of the local energies over all ranks, with its error, their variance and their correlations."""
        return self.estimate.statistics

    @property
    def is_frozen(self) -> bool:
        """True if none of the chains moves."""
        return self.movement.is_frozen(complex(self.energy.mean), float(self.energy.variance))

    @property
    def may_rise(self) -> bool:
        """True if the energy may rightly rise: from heat, or on the way out of the lower states."""
        return _may_rise(self.temperature, self.overlaps)

    def figures(self, *, has_heat: bool) -> dict[str, float]:
        """Return what a log holds of the solve and the precautions. The temperature is there if the run `has_heat`."""
        figures = {name: getattr(self.info, name) for name in ("iterations", "residual", "converged", "diag_shift")}
        figures["retries"] = self.retries
        if has_heat:
            figures["heat"] = self.temperature
        if len(self.overlaps):
            figures["overlap"] = float(np.linalg.norm(self.overlaps))
        if self.info.learning_rate is not None:
            figures["learning_rate"] = self.info.learning_rate
        return figures


class Proposal(NamedTuple):
    """A step that has been computed, and is yet to be applied.

    Attributes:
        direction: what the optimizer is given, shaped like the parameters.
        report: what the step has found.
        before: the state to go on from if the step is dropped. Its chains have moved, and if the run had diverged, it
            has gone back.
        after: the same with what the solve and the precautions have learnt from the step.
    """

    direction: PyTree
    report: Report
    before: RunState
    after: RunState


def step(problem: Problem, settings: Settings, state: RunState) -> tuple[RunState, Report]:
    """Take one step on `problem` with these `settings`, from `state`. All ranks must call it.

    It returns the next state and what the step has found, or raises NonFiniteError on all ranks.
    """
    proposal = propose(problem, settings, state)
    return apply(settings, proposal.after, proposal.direction, proposal.report), proposal.report


def propose(problem: Problem, settings: Settings, state: RunState) -> Proposal:
    """Sample `problem` from `state`, and solve for the direction with these `settings`. All ranks must call it."""
    seconds = dict.fromkeys(("sample", "local_energies", "solve"), 0.0)
    shift: Schedule = settings.diag_shift
    retries, discard = 0, None
    while True:
        now = Coefficients.at(state.step, state.solver.control, shift, settings.diag_scale, settings.momentum)
        seen = _look(problem, settings, state, discard, seconds, is_first=not retries)
        state = replace(state, chains=None if seen.samples is None else seen.samples.chains)
        if retries or not state.safeguard.has_diverged(seen.reading):
            try:
                with _timing(seconds, "solve"):
                    return _solve(problem, settings, state, seen, now, retries, seconds)
            except NonFiniteError as error:
                if retries == RETRIES:
                    raise NonFiniteError(_diagnosis(problem, state, seen.estimate, now.shift)) from error
        retries += 1
        if state.safeguard.parameters is None:
            shift = 10 * max(now.shift, _LEAST_RETRY_SHIFT)
            notice = (
                f"Step {state.step} is not finite; trying it again with fresh samples and diag_shift = {shift:.3g}."
            )
        else:
            state, discard = gone_back(settings, state), SETTLING_SWEEPS
            notice = f"The run diverged at step {state.step}; going on from its last sound state, in shorter steps."
        if settings.reports_retries:
            announce(notice)


def apply(settings: Settings, state: RunState, direction: PyTree, report: Report | None) -> RunState:
    """Return the state after `state`, with the `direction` applied by the optimizer of `settings`.

    `report` is that of the step, if there is one. All ranks must call it.
    """
    comm = settings.solver.builder.comm
    parameters, optimizer = _advance(settings.optimizer.update, direction, state.optimizer, state.parameters)
    if comm.any(not is_finite(parameters)):
        raise NonFiniteError(
            f"The optimizer made the parameters of step {state.step} NaN or infinite, and they were "
            "not applied. Check the learning rate."
        )
    course = state.course
    # Frozen chains also give a steady energy.
    if settings.converged is not None and report is not None and not (report.is_frozen or report.may_rise):
        last_steps = max(WINDOW if settings.solver.rate_adapts else 0, settings.average or 0)
        mean, error = comm.host_broadcast((float(report.energy.mean.real), float(report.energy.error_of_mean)))
        course = course.with_energy(state.step, mean, error, settings.converged, last_steps)
    if settings.average:
        course = course.with_parameters(state.step, parameters, settings.average)
        if state.step + 1 == course.end:
            parameters = course.mean
    return replace(state.with_parameters(parameters), optimizer=optimizer, course=course, step=state.step + 1)


class _Seen(NamedTuple):
    """One look at the state."""

    evaluator: Evaluator
    samples: Samples | None
    estimate: Estimate
    n_samples: float = math.inf
    harmless_error: float = 0.0

    @property
    def reading(self) -> Reading:
        return self.estimate.reading(self.n_samples)


def _look(
    problem: Problem,
    settings: Settings,
    state: RunState,
    discard: int | None,
    seconds: dict[str, float],
    *,
    is_first: bool,
) -> _Seen:
    """Build the step's evaluator, draw samples with it, and estimate the energy."""
    if state.chains is None:
        assert problem.exact_sum is not None
        with _timing(seconds, "local_energies"):
            estimate = problem.exact_sum(state.variables)
        return _Seen(problem.evaluator(state.variables, estimate.rows.samples.dtype), None, estimate)
    with _timing(seconds, "sample"):
        with problem.comm.together():
            walk = Walk(problem, state.variables, state.chains)
            samples = None if problem.penalty and is_first else walk.draw(discard=discard)
        if samples is None:
            assert problem.penalty is not None
            problem.penalty.mix(walk, state.step)
            with problem.comm.together():
                samples = walk.draw()
    with _timing(seconds, "local_energies"):
        estimate = estimate_energy(problem, samples, walk.harmless_error, settings.blur, state.step)
    return _Seen(walk.evaluator, samples, estimate, samples.n_samples, walk.harmless_error)


def _solve(
    problem: Problem,
    settings: Settings,
    state: RunState,
    seen: _Seen,
    now: Coefficients,
    retries: int,
    seconds: dict[str, float],
) -> Proposal:
    """Add the heat and the penalty to the local energies, and solve for the direction."""
    evaluator, rows, reading = seen.evaluator, seen.estimate.rows, seen.reading
    progress, end = settings.position(state.course, state.step)
    heat = _heat(problem, settings, state, seen, end)
    temperature = heat.temperature(state.step, end)
    energies = seen.estimate.energies
    if temperature:  # The local value of the free energy is E + T log |ψ|².
        log_sizes = seen.estimate.log_sizes
        with problem.comm.together():
            log_sizes = evaluator.log_psi(rows.samples).real if log_sizes is None else log_sizes
        energies = energies + 2 * temperature * log_sizes
    overlaps = np.zeros(0)
    if problem.penalty:
        penalties, overlaps = problem.penalty.at(evaluator, rows, reading.energy, progress)
        energies = energies + penalties

    own_rows = evaluator.rounded(seen.harmless_error).jacobian()
    data = Sampled(
        state.parameters, evaluator.model_state, rows.samples, rows.weights, energies, seen.n_samples, own_rows
    )
    direction, memory, info = settings.solver.take(state.solver, data, now, progress)

    safeguard = state.safeguard
    if settings.solver.step_control:
        # After going back, this reading is the sound state's own.
        safeguard = safeguard.after(state.parameters, reading, anew=_may_rise(temperature, overlaps) or retries > 0)
    movement = Movement() if seen.samples is None else Movement.of(seen.samples)
    report = Report(state.step, seen.estimate, seen.samples, info, retries, temperature, overlaps, movement, seconds)
    after = replace(state, solver=memory, heat=heat, safeguard=safeguard)
    return Proposal(jax.block_until_ready(direction), report, state, after)


def _heat(problem: Problem, settings: Settings, state: RunState, seen: _Seen, end: int) -> Heat:
    """Return the heat of `state`, or begin it if it is due in a run of `end` steps."""
    rows, reading, first = seen.estimate.rows, seen.reading, settings.heat
    if not (first and state.heat.is_due(state.step, end) and math.isfinite(reading.spread)):
        return state.heat
    if isinstance(first, str):
        with problem.comm.together():
            sums = diagonal(problem.elements, rows.samples) @ rows.weights, rows.weights.sum()
        on_diagonal, weight = problem.comm.host_sum(np.array(sums, float))
        first = first_temperature(reading.spread, reading.energy - on_diagonal / weight, problem.space.n_sites)
    return Heat(float(first), state.step, end)


def _may_rise(temperature: float, overlaps: np.ndarray) -> bool:
    return bool(temperature > 0 or overlaps @ overlaps > NOTICEABLE_WEIGHT)


def gone_back(settings: Settings, state: RunState) -> RunState:
    """Return `state` at its last sound parameters, with shorter steps.

    The solver of `settings` forgets the directions that it has found since.
    """
    sound = state.with_parameters(state.safeguard.parameters)
    forgotten = settings.solver.init(sound.parameters)
    memory = forgotten._replace(step=state.solver.step, control=more_careful(state.solver.control))
    return replace(sound, solver=memory, course=state.course._replace(averaged=0, mean=None))


def _diagnosis(problem: Problem, state: RunState, found: Estimate, shift: float) -> str:
    weights = found.rows.weights
    bad, total = problem.comm.host_sum(np.array([weights[~np.isfinite(found.energies)].sum(), weights.sum()]))
    if not is_finite(state.variables):
        cause = "The parameters themselves are not finite: check how they were initialised."
    elif bad != 0:
        cause = (
            f"{bad / total:.1%} of the local energies are NaN or infinite: the amplitudes overflow or "
            "vanish, or the Hamiltonian holds such a number. A smaller learning rate often helps."
        )
    else:
        cause = "The local energies are finite, but the direction is not: check the model's derivatives."
    return (
        f"Step {state.step} was not finite in {RETRIES + 1} attempts, the last with diag_shift = "
        f"{shift:.3g}, and was not applied. {cause}"
    )


@contextmanager
def _timing(seconds: dict[str, float], phase: str) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        seconds[phase] += time.perf_counter() - start


@functools.partial(jax.jit, static_argnums=0)
def _advance(
    update: optax.TransformUpdateFn, direction: PyTree, optimizer: optax.OptState, parameters: PyTree
) -> tuple[PyTree, optax.OptState]:
    change, optimizer = update(direction, optimizer, parameters)
    return optax.apply_updates(parameters, change), optimizer
