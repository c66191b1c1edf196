"""The loop of an evolution: steps from one measurement to the next, with checkpoints and a way to stop in between."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from vmcsr.evolution.state import Evolution, Measured, TimeState, snapshot
from vmcsr.evolution.stepping import step
from vmcsr.evolution.velocity import EquationOfMotion
from vmcsr.storage.checkpoints import write_checkpoint
from vmcsr.vmc.loop import Pauses, differ_among_ranks, of_rank_zero


@dataclasses.dataclass
class TimeLoop:
    """The steps and the measurements of `evolution`. All ranks must call `run`.

    Attributes:
        evolution: the equation to integrate.
        measure: returns the figures of a state. All ranks call it.
        pauses: says when a checkpoint is due, where it goes, and whether to stop.
        identity: further entries of each checkpoint, by which the caller knows it as its own.
        observe: is called on all ranks with the state after each step.
    """

    evolution: Evolution
    measure: Callable[[TimeState], Measured]
    pauses: Pauses
    identity: Mapping[str, object] = dataclasses.field(default_factory=dict)
    observe: Callable[[TimeState], None] = lambda _: None

    def run(self, state: TimeState, times: Sequence[float]) -> TimeState:
        """Evolve `state` to each of the rising `times`, and measure it there. The last state is saved and returned.

        Times that the state has passed, or has been measured at, are skipped. The loop ends early if the pauses stop
        it, or if the state breaks down.
        """
        comm, equation = self.evolution.problem.comm, EquationOfMotion(self.evolution.problem)
        first = state
        for time in times_left(state, times):
            while state.time < time and not state.has_broken_down:
                stops, is_due = self.pauses.look(state.step, comm)
                if stops:
                    return self._saved(state) if state is not first else state
                if is_due and state is not first:
                    self._saved(state)
                state = step(self.evolution, equation, state, time)
                if differ_among_ranks(state.variables, comm):
                    state = dataclasses.replace(state, variables=of_rank_zero(state.variables, comm))
                self.observe(state)
            if state.has_broken_down:
                break
            figures = {"time": state.time, "infidelity": state.infidelity} | self.measure(state)
            state = dataclasses.replace(state, measured=(*state.measured, figures))
        return self._saved(state) if state is not first else state

    def _saved(self, state: TimeState) -> TimeState:
        """Write a checkpoint of `state` if there is a folder for that, and return the state."""
        folder: Path | None = self.pauses.folder
        if folder is None:
            return state
        problem = self.evolution.problem
        content = snapshot(problem, state) | dict(self.identity)
        with problem.comm.together():
            if problem.comm.rank == 0:
                write_checkpoint(folder, state.step, content)
        self.pauses.note_saved(state.step)
        return state


def times_left(state: TimeState, times: Sequence[float]) -> list[float]:
    """Return those of the `times` at which `state` has still to be measured."""
    is_measured = bool(state.measured) and state.measured[-1]["time"] == state.time
    return [time for time in times if time > state.time or (time == state.time and not is_measured)]
