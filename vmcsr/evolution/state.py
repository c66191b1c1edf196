"""What an evolution follows, and all that one of its steps hands to the next. A checkpoint holds just the latter."""

import dataclasses
import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from vmcsr.pytrees import Variables
from vmcsr.sampling.connections import Operator
from vmcsr.storage.checkpoints import Checkpoint
from vmcsr.storage.leaves import to_arrays
from vmcsr.vmc import fingerprint
from vmcsr.vmc.chains import Chains
from vmcsr.vmc.checkpoint import restore_wave
from vmcsr.vmc.problem import Problem

# The state is trusted while its integrated error, over the root of the number of sites, is below this. It was set on
# some forty random quenches, apart from those of the benchmarks. In them, no local observable was off by more than 0.01
# by then.
TRUSTED_ERROR = 0.03

Measured = dict[str, Any]  # the figures of one time, as JSON values


@dataclasses.dataclass(frozen=True, eq=False)
class Evolution:
    """The equation i dψ/dt = H(t) ψ, and how it is sampled. All ranks must have the same one.

    Attributes:
        problem: the wave function, the ranks, and the number of samples in a step. Its own Hamiltonian is not used.
        hamiltonian_at: gives H at a time.
        n_sites: the number of sites among which the error of the evolution is shared.
    """

    problem: Problem
    hamiltonian_at: Callable[[float], Operator]
    n_sites: int

    def problem_at(self, time: float) -> Problem:
        """Return the problem that has the Hamiltonian of this `time`."""
        return dataclasses.replace(self.problem, hamiltonian=self.hamiltonian_at(time))

    @property
    def trusted_angle(self) -> float:
        """The integrated error up to which local observables can be trusted."""
        return TRUSTED_ERROR * math.sqrt(self.n_sites)


class StepRecord(NamedTuple):
    """What the log holds of one step in time.

    Attributes:
        step: the number of the step, counted from 0.
        time: the time at its end.
        length: the time that it has covered.
        energy: ⟨H⟩ at its start, from the step's own samples.
        error_rate: the angle per unit time by which the step has left the exact evolution.
        infidelity: the integrated error of all steps so far, as `TimeState.infidelity` gives it.
        rejected: the number of longer steps that were tried first.
    """

    step: int
    time: float
    length: float
    energy: float
    error_rate: float
    infidelity: float
    rejected: int


@dataclasses.dataclass(frozen=True, eq=False)
class TimeState:
    """An evolution between two steps. Only the chains differ from rank to rank.

    Attributes:
        variables: the model's parameters under "params", and its other collections.
        chains: this rank's Markov chains, or None for a state that is only ever summed exactly.
        time: the time of the state.
        next_length: the length to try for the next step, or None before the first.
        power: the next samples follow |ψ|^power.
        angle: the integrated error. It bounds the angle between ψ and the exact state in Hilbert space.
        distrusted_from: the time at which `angle` has passed the trusted one, or None if it has not.
        has_broken_down: whether the equation of motion has ceased to be finite, so that no step can follow.
        log: the record of each step so far.
        measured: the figures of each time at which the state has been measured so far.
    """

    variables: Variables
    chains: Chains | None
    time: float = 0.0
    next_length: float | None = None
    power: float = 2.0
    angle: float = 0.0
    distrusted_from: float | None = None
    has_broken_down: bool = False
    log: tuple[StepRecord, ...] = ()
    measured: tuple[Measured, ...] = ()

    @property
    def step(self) -> int:
        """The number of steps that have been taken."""
        return len(self.log)

    @property
    def infidelity(self) -> float:
        """The bound on 1 − |⟨ψ|exact⟩|² that the integrated error gives."""
        return infidelity_of(self.angle)

    @property
    def trusted_until(self) -> float:
        """The last time at which local observables can be trusted. It is `time` while they still can."""
        return self.time if self.distrusted_from is None else self.distrusted_from


def infidelity_of(angle: float) -> float:
    """Return 1 − |⟨ψ|φ⟩|² for two states that lie this `angle` apart, or 1 from a right angle on."""
    return math.sin(min(angle, math.pi / 2)) ** 2


_NUMBERS = ("time", "next_length", "power", "angle", "distrusted_from", "has_broken_down")


def snapshot(problem: Problem, state: TimeState) -> Checkpoint:
    """Return the content of a checkpoint of `state`, whose wave function `problem` has. All ranks must call it."""
    chains = None if state.chains is None else state.chains.save()
    with problem.comm.together():
        probes = problem.space.probes()
        return {
            "variables": to_arrays(state.variables),
            "chains": chains,
            "probes": probes,
            "amplitudes": fingerprint.of_amplitudes(problem.wave_function, state.variables, probes),
            "course": {name: getattr(state, name) for name in _NUMBERS},
            "log": json.dumps([record._asdict() for record in state.log]),
            "measured": json.dumps(state.measured),
        }


def restored(problem: Problem, fresh: TimeState, content: Checkpoint) -> TimeState:
    """Return the state that `content` holds, in the form of the `fresh` state of `problem`. It is not collective."""
    variables, chains = restore_wave(problem.wave_function, fresh.variables, fresh.chains, content)
    log = tuple(StepRecord(**record) for record in json.loads(content["log"]))
    return TimeState(variables, chains, **content["course"], log=log, measured=tuple(json.loads(content["measured"])))
