"""ansatz.sector = "search": a short run in each open sector, a longer one in the lowest few, and the best goes on."""

import math
import shutil
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import jax

from vmcsr.errors import InputError, NonFiniteError
from vmcsr.jobs.build import Setup
from vmcsr.jobs.plan import Plan, Stage
from vmcsr.jobs.starting import Origin, start_from
from vmcsr.jobs.vanishing import has_symmetry
from vmcsr.measure.sector_name import name_sector
from vmcsr.parallel import Communicator, announce
from vmcsr.physics.candidates import Candidates
from vmcsr.physics.sectors import QuantumNumbers, describe_sector
from vmcsr.solve.task import SolveWarning
from vmcsr.storage import migrate
from vmcsr.storage.lock import followed, locked
from vmcsr.storage.trials import Trial, ranked
from vmcsr.vmc import checkpoint
from vmcsr.vmc.estimate import estimate_energy
from vmcsr.vmc.loop import Pauses, take_steps
from vmcsr.vmc.problem import Problem
from vmcsr.vmc.state import RunState
from vmcsr.vmc.walk import Walk

_STEPS_FROM_RANDOM = 60  # Heat needs 50.
_STEPS_FROM_A_STATE = 20
_LEAST_FINALISTS = 3
_SHARE_OF_FINALISTS = 0.2
_MOST_LATE = 2  # further finalists, whose energy may still be falling
# Merging repeated samples gives each sector its own number of rows, for which the solve is compiled anew.
_STEPS_THAT_REPAY_MERGING = 10
_LONGER = 3  # a finalist's steps in all, over those of the first round
_DRAWS = 4  # steps' worth of samples for a trial's energy
# Sectors of one group share their code. That of some 170 groups would take all the memory maps that Linux allows.
_GROUPS_BETWEEN_CLEARINGS = 24


class SearchStopped(Exception):
    """The search has been asked to stop. It is raised on all ranks, with the reason."""


def candidates_of(stage: Stage) -> list[QuantumNumbers]:
    """Return the numbers that may be found for `stage`. They agree with those that it has inherited."""
    numbers = Candidates(stage.sector).numbers if stage.searches else []
    return [stage.left_open(each) for each in numbers] or [stage.found]


def trial_steps(stage: Stage, *, has_origin: bool) -> int:
    """Return the steps in each sector of the search of `stage`, which are fewer if it `has_origin` in another state."""
    steps = stage.optimizer.search_steps
    if steps is None:
        steps = _STEPS_FROM_A_STATE if has_origin else _STEPS_FROM_RANDOM
    return min(steps, stage.optimizer.steps)


def describe_searches(plan: Plan) -> Iterator[str]:
    """Yield how each stage of `plan` finds its sector, or "" if that is known. It supposes that the first one wins."""
    found, is_trained = QuantumNumbers(), bool(plan.stages[0].ansatz.init)
    for stage in plan.stages:
        inherited = stage.inherited(found)
        candidates = candidates_of(stage.in_sector(inherited))
        if len(candidates) > 1:
            count = f"about {len(candidates)}" if inherited.as_keys() else len(candidates)
            steps = trial_steps(stage, has_origin=is_trained)
            yield f"the lowest of {count}, after a search with {steps} steps in each"
        else:
            yield "that which the search has found" if inherited.as_keys() else ""
        found, is_trained = candidates[0], True


def finalists_of(order: list[Trial], samples: int) -> list[Trial]:
    """Return the first of the trials in `order`, and a few that may be still falling.

    Those are the ones whose spread of local energies, from so many `samples`, reaches below the best energy.
    """
    count = max(_LEAST_FINALISTS, math.ceil(_SHARE_OF_FINALISTS * len(order)))
    order = [each for each in order if each["energy"] is not None]
    late = [each for each in order[count:] if each["energy"] - each["energy_error"] * samples**0.5 < order[0]["energy"]]
    return order[:count] + late[:_MOST_LATE]


def problem_to_optimise(setup: Setup) -> Problem:
    """Return the problem of `setup`. A stage that searches, and is too short for merging to pay, keeps all its rows."""
    stage, problem = setup.stage, setup.problem
    is_short = stage.optimizer.steps < _STEPS_THAT_REPAY_MERGING
    if not (stage.searches and is_short and problem.sampling.unique == "auto"):
        return problem
    return replace(problem, sampling=replace(problem.sampling, unique=False))


@dataclass
class Search:
    """The search of one stage. All ranks must call its methods, and its choices follow from `trials` alone.

    Attributes:
        setup: the stage in any sector.
        origin: the state that each trial starts from, if there is one.
        folder: has a folder of checkpoints for each trial.
        trials: those of the whole run so far, to which it adds its own.
        save: writes the trials to the run folder.
        reason_to_stop: gives this rank's, from whether there has been progress.
    """

    setup: Setup
    origin: Origin | None
    folder: Path
    trials: list[Trial]
    save: Callable[[], None]
    reason_to_stop: Callable[[bool], str | None]

    def __post_init__(self) -> None:
        self._stage: Stage = self.setup.stage
        self._comm: Communicator = self.setup.problem.comm
        self._compiled: set[object] = set()

    def best(self, candidates: list[QuantumNumbers]) -> tuple[QuantumNumbers, Origin]:
        """Return the lowest of the `candidates`, and its state. It raises SearchStopped if it is asked to stop."""
        own = [trial for trial in self.trials if trial["stage"] == self._stage.number]
        steps = own[0]["planned"] if own else trial_steps(self._stage, has_origin=self.origin is not None)
        announce(f"searching {len(candidates)} sectors, with {steps} steps in each")
        keys = migrate.as_tried([each.as_keys() for each in candidates], own, self._stage.tables()["system"])
        order = ranked(self._trial(QuantumNumbers.from_keys(each), 1, steps) for each in keys)
        order = finalists_of(order, _DRAWS * self._stage.sampling.samples)
        if steps:
            order = ranked(self._trial(QuantumNumbers.from_keys(each["keys"]), 2, _LONGER * steps) for each in order)
        if not order or order[0]["energy"] is None:
            raise NonFiniteError(
                'no sector of the search has a state with a finite energy: try ansatz.sector = "default"'
            )
        found = QuantumNumbers.from_keys(order[0]["keys"])
        place = self._place(found)
        content = checkpoint.read(place, self._comm)
        if content is None:
            raise InputError(f"{place} has lost its checkpoints. Put them back, or choose another --out")
        with self._comm.together():
            for other in followed(self.folder).iterdir() if self._comm.rank == 0 else ():
                if other.name != place.name:
                    shutil.rmtree(other, ignore_errors=True)
        return found, Origin(self._stage, content)

    def _earlier_trials(self, numbers: QuantumNumbers) -> list[Trial]:
        name = {"stage": self._stage.number, "keys": numbers.as_keys()}
        return [trial for trial in self.trials if name.items() <= trial.items()]

    def _place(self, numbers: QuantumNumbers) -> Path:
        """Return the folder for the checkpoints of the sector with these numbers."""
        for trial in self._earlier_trials(numbers):
            return self.folder / trial["folder"]
        parts = ["sector", *(numbers.wave_vector or ()), numbers.irrep, numbers.spin_flip or None]
        name = "_".join(str(part) for part in parts if part is not None)
        return self.folder / name.replace("'", "p").replace('"', "pp")

    def _trial(self, numbers: QuantumNumbers, round_: int, steps: int) -> Trial:
        """Return the trial of one sector in one round, after running it up to so many steps if it is not over yet."""
        for trial in self._earlier_trials(numbers):
            if trial["round"] == round_:
                return trial
        name = {"stage": self._stage.number, "round": round_, "keys": numbers.as_keys()}
        try:
            with self._comm.together():
                setup = self.setup.in_sector(numbers)
        except InputError as cause:  # The stage was built once already, so it is this sector that the ansatz lacks.
            sector = name_sector(self._stage.in_sector(numbers).sector, self.setup.space.hilbert)
            announce(f"  {describe_sector(sector)}: left out, as {cause}")
            return name | {"energy": None}
        self._make_room_for(setup)
        place = self._place(numbers)
        taken, energy, error = self._run(setup, steps, place)
        is_finite = math.isfinite(energy + error)
        figures = {"energy": energy if is_finite else None, "energy_error": error if is_finite else None}
        course = {"sector": setup.sector_name, "folder": place.name, "planned": steps, "steps": taken}
        self.trials.append(name | course | figures)
        self.save()
        outcome = f"{energy:.7g} ± {error:.2g}" if is_finite else "no state"
        announce(f"  {describe_sector(setup.sector_name)}: {outcome} after {taken} steps")
        self._stop_if_asked(progressed=is_finite)
        return self.trials[-1]

    def _make_room_for(self, setup: Setup) -> None:
        apply = setup.problem.wave_function.apply
        if apply not in self._compiled and len(self._compiled) >= _GROUPS_BETWEEN_CLEARINGS:
            jax.clear_caches()
            self._compiled.clear()
        self._compiled.add(apply)

    def _run(self, setup: Setup, steps: int, place: Path) -> tuple[int, float, float]:
        """Return the steps that a trial has taken, its energy and the error. They are NaN if it has no state."""
        # A sector in which the state has no part diverges, and its solves fail. That says nothing about the run.
        settings, state = setup.start(reports_retries=False)
        problem, output = problem_to_optimise(setup), setup.stage.output
        content = checkpoint.read(place, self._comm)
        if content is None:
            state = start_from(self.origin, setup, state)
        else:
            state = checkpoint.restore(problem, settings, state, content, place)
        taken: list[int] = []
        pauses = Pauses(place, output.checkpoint_every, output.checkpoint_seconds)
        pauses.saved_step = None if content is None else state.step
        pauses.stop = lambda: self.reason_to_stop(bool(taken)) is not None
        try:
            with locked(place, self._comm), warnings.catch_warnings(action="ignore", category=SolveWarning):
                state = take_steps(problem, settings, state, steps, pauses, lambda report: taken.append(report.step))
        except NonFiniteError:
            return state.step + len(taken), math.nan, math.nan
        if state.step < state.course.end:
            self._stop_if_asked(progressed=bool(taken))
        return state.step, *self._energy_of(setup, state)

    def _energy_of(self, setup: Setup, state: RunState) -> tuple[float, float]:
        problem, chains = setup.problem, state.chains
        assert chains is not None
        n_samples = _DRAWS * chains.total * problem.sampling.chain_length(chains.total)
        with self._comm.together():
            samples = Walk.for_measuring(problem, state.variables, chains, n_samples).draw()
            is_sound = self._comm.rank != 0 or has_symmetry(samples, setup.stage.sector.projection())
        found = estimate_energy(problem, samples).statistics
        return self._comm.host_broadcast((float(found.mean.real) if is_sound else math.nan, float(found.error_of_mean)))

    def _stop_if_asked(self, *, progressed: bool) -> None:
        reason = next(filter(None, self._comm.host_gather(self.reason_to_stop(progressed))), None)
        if reason:
            self.save()
            raise SearchStopped(reason)
