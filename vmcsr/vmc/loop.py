"""The plain loop: steps until the end of the course, with checkpoints and a way to stop in between."""

import dataclasses
import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from vmcsr.errors import InputError, NonFiniteError
from vmcsr.parallel import Communicator, announce
from vmcsr.parallel.leaves import checksum
from vmcsr.pytrees import Variables
from vmcsr.schema import Count, checked
from vmcsr.storage.checkpoints import Checkpoint, write_checkpoint
from vmcsr.storage.leaves import from_arrays, to_arrays
from vmcsr.storage.lock import locked, require_still_held
from vmcsr.vmc import checkpoint as checkpoints
from vmcsr.vmc import fingerprint
from vmcsr.vmc.evidence import LEAST_STEPS_TO_JUDGE, warn_of_doubts
from vmcsr.vmc.problem import Problem
from vmcsr.vmc.settings import Settings
from vmcsr.vmc.state import RunState
from vmcsr.vmc.stepping import Report, gone_back, step

StepFunction = Callable[[Problem, Settings, RunState], tuple[RunState, Report]]


@dataclasses.dataclass
class Pauses:
    """What happens between two steps: a checkpoint if one is due, or a stop. Its methods are collective.

    Attributes:
        folder: where checkpoints go, or None for none.
        every: a checkpoint is due after every so many steps,
        seconds: and when the last one is this old.
        stop: is asked on every rank. If it is true on one, all stop.
        before_writing: is called on rank 0 with the content of each checkpoint. A log must be written out there, since
            it may be ahead of a checkpoint but never behind it.
        saved_step: the step of the last checkpoint.
    """

    folder: Path | None = None
    every: int | None = None
    seconds: float = 600.0
    stop: Callable[[], bool] | None = None
    before_writing: Callable[[Checkpoint], None] | None = None
    saved_step: int | None = None

    def __post_init__(self) -> None:
        checked("checkpoint_seconds", self.seconds, Annotated[float, Meta(ge=0)])
        if checked("checkpoint_every", self.every, Count | None) and self.folder is None:
            raise InputError("checkpoint_every needs checkpoint=FOLDER.")
        self._saved_at = time.monotonic()

    def look(self, step: int, comm: Communicator) -> tuple[bool, bool]:
        """Return whether the ranks of `comm` are to stop before this `step`, and whether a checkpoint is due."""

        def own() -> tuple[None, tuple[bool, bool]]:
            require_still_held(look=False)
            is_late = time.monotonic() - self._saved_at >= self.seconds
            return None, (self.stop is not None and bool(self.stop()), is_late)

        stops, is_late = map(any, zip(*comm.gather_or_raise(own)[1], strict=True))
        return stops, step > 0 and bool(is_late or (self.every and step % self.every == 0))

    def save(self, problem: Problem, state: RunState) -> None:
        """Write a checkpoint of `state` on `problem`, unless that step has one already."""
        if self.folder is None or state.step == self.saved_step:
            return
        content = checkpoints.snapshot(problem, state)
        with problem.comm.together():
            if content is not None:
                if self.before_writing:
                    self.before_writing(content)
                write_checkpoint(self.folder, state.step, content)
        self.note_saved(state.step)

    def note_saved(self, step: int) -> None:
        """Note that the checkpoint of this `step` has just been written."""
        self.saved_step, self._saved_at = step, time.monotonic()


def run(
    problem: Problem,
    settings: Settings,
    state: RunState,
    steps: int,
    *,
    checkpoint: str | os.PathLike | None = None,
    checkpoint_every: int | None = None,
    checkpoint_seconds: float = 600.0,
    stop: Callable[[], bool] | None = None,
    on_step: Callable[[Report], None] | None = None,
    verdict: bool = True,
) -> RunState:
    """Minimise `problem` with these `settings`, from `state` until `steps` are done, and return the last state.

    All ranks must call it. The steps count from 0, so the same call finishes a run that was interrupted, and one with
    more steps extends it.

    Args:
        checkpoint: a folder to go on from and to save to.
        checkpoint_every: save after every so many steps.
        checkpoint_seconds: save when the last checkpoint is this old. One is also saved at the end.
        stop: is asked on every rank between steps. If it is true on one, all save and return.
        on_step: is called on every rank with the report of each step. It must make no collective call.
        verdict: after 20 steps or more, measure once more, and raise a `VmcsrWarning` for each reason to doubt the
            energy.
    """
    comm, folder = problem.comm, None if checkpoint is None else Path(checkpoint)
    checked("steps", steps, Annotated[int, Meta(ge=0)])
    pauses = Pauses(folder, checkpoint_every, checkpoint_seconds, stop)
    comm.require_same("the steps and checkpoints", (steps, folder is None, checkpoint_every or 0, verdict))
    energies: list[float] = []

    def observe(report: Report) -> None:
        energies.append(float(report.energy.mean.real))
        with comm.together():
            if on_step:
                on_step(report)

    with nullcontext() if folder is None else locked(folder, comm):
        content = None if folder is None else checkpoints.read(folder, comm)
        if folder is not None and content is not None:
            saved = checkpoints.restore(problem, settings, state, content, folder)
            pauses.saved_step = saved.step
            if saved.step > state.step or state.step == 0:
                state = saved
                announce(f"Going on from step {state.step}, the last checkpoint in {folder}.")
        if steps < state.step:
            announce(f"Nothing to do: steps = {steps} counts from step 0, and {state.step} are done.")
        state = take_steps(problem, settings, state, steps, pauses, observe)
    if verdict and state.step >= state.course.end and len(energies) >= LEAST_STEPS_TO_JUDGE:
        warn_of_doubts(problem, state, energies if len(energies) == state.step else [])
    return state


def take_steps(
    problem: Problem,
    settings: Settings,
    state: RunState,
    steps: int,
    pauses: Pauses,
    observe: Callable[[Report], None] = lambda _: None,
    take_step: StepFunction = step,
) -> RunState:
    """Step `problem` with `settings` from `state` until `steps` are done, it has converged, or `pauses` stop it.

    The last state is saved and returned. All ranks must call it, and all call `observe` with the report of each step.
    `take_step` lets a test put a cheap function in the place of `step`.
    """
    comm = problem.comm
    _require_same_on_all_ranks(problem, state)
    state = replace(state, course=state.course.towards(steps, state.step))
    has_drifted = False
    while state.step < state.course.end:
        stops, is_due = pauses.look(state.step, comm)
        if stops:
            break
        if is_due:
            pauses.save(problem, state)
        try:
            state, report = take_step(problem, settings, state)
        except NonFiniteError:
            if state.step > 0:
                pauses.save(problem, state if state.safeguard.parameters is None else gone_back(settings, state))
            raise
        observe(report)
        if differ_among_ranks(state.variables, comm):
            state = replace(state, variables=of_rank_zero(state.variables, comm))
            if not has_drifted:
                announce_drift(report.step)
            has_drifted = True
    if state.step > 0 or steps == 0:
        pauses.save(problem, state)
    return state


def differ_among_ranks(variables: Variables, comm: Communicator) -> bool:
    """Return whether the `variables` are not the same on all ranks of `comm`, which must all call it."""
    return comm.size > 1 and len(set(comm.host_gather(checksum(variables)))) > 1


def of_rank_zero(variables: Variables, comm: Communicator) -> Variables:
    """Return the `variables` of rank 0 on all ranks of `comm`, which must all call it."""
    arrays = comm.host_broadcast(to_arrays(variables))
    with comm.together():
        return from_arrays(variables, arrays, "ansatz of rank 0")


def announce_drift(step: int) -> None:
    """Say that the parameters of the ranks differed after this `step`."""
    announce(
        f"The ranks' parameters differed after step {step}; all take those of rank 0. Rounding "
        "on unlike processors does this, and so does a callback that depends on the rank."
    )


def _require_same_on_all_ranks(problem: Problem, state: RunState) -> None:
    comm, sampling = problem.comm, problem.sampling
    if comm.size == 1:
        return
    if state.chains is not None and state.chains.comm is not comm:
        raise InputError("The chains are divided among other ranks than the problem's. Give both the same comm.")
    with comm.together():
        probes = problem.space.probes()
        own = fingerprint.of_hamiltonian(problem, probes)
    fingerprint.require_same_operators([probes], [own], comm)
    comm.require_same("the parameters", state.variables)
    n_chains = 0 if state.chains is None else state.chains.total
    comm.require_same("the numbers of chains and samples", (n_chains, sampling.n_samples, sampling.power))
