"""The short runs of a search, each in its own sector and with its own checkpoints."""

import math
import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import jax

from vmcsr.errors import InputError, NonFiniteError
from vmcsr.jobs.build import Setup
from vmcsr.jobs.cost import cost_of
from vmcsr.jobs.meter import Meter
from vmcsr.jobs.plan import Stage
from vmcsr.jobs.starting import Origin, start_from
from vmcsr.jobs.stopping import Stopped
from vmcsr.jobs.vanishing import has_symmetry
from vmcsr.parallel import Communicator, announce
from vmcsr.physics.sectors import describe_sector
from vmcsr.solve.task import SolveWarning
from vmcsr.storage.checkpoints import Checkpoint
from vmcsr.storage.lock import followed, locked
from vmcsr.storage.trials import Trial, describe_start, is_of_a_start
from vmcsr.vmc import checkpoint
from vmcsr.vmc.estimate import estimate_energy
from vmcsr.vmc.loop import Pauses, take_steps
from vmcsr.vmc.problem import Problem
from vmcsr.vmc.state import RunState
from vmcsr.vmc.stepping import Report
from vmcsr.vmc.walk import Walk

DRAWS = 4  # steps' worth of samples for a trial's energy

_OTHER_WORK = 6  # steps' worth of time, in which a trial's chains settle and its energy is measured
_SETTING_UP = 1.0  # seconds for a trial
# Merging repeated samples gives each sector its own number of rows, for which the solve is compiled anew.
_STEPS_THAT_REPAY_MERGING = 10
# Sectors of one group share their code. That of some 170 groups would take all the memory maps that Linux allows.
_GROUPS_BETWEEN_CLEARINGS = 24


def seconds_of_a_trial(step_seconds: float, steps: int) -> float:
    """Return the work of a trial that takes so many `steps`, each of `step_seconds`."""
    return _SETTING_UP + step_seconds * (steps + _OTHER_WORK)


def trials_within(stage: Stage, share: float, n_trials: float, least_steps: int, most_steps: int) -> tuple[int, float]:
    """Divide this `share` of the budget of `stage` among `n_trials` trials, and return their steps and all their work.

    Each trial gets from `least_steps` to `most_steps` steps, whatever the budget is.
    """
    allowed = share * 60 * stage.resources.core_minutes / n_trials
    step_seconds = cost_of(stage).step
    affordable = int((allowed - seconds_of_a_trial(step_seconds, 0)) / step_seconds)
    steps = min(max(affordable, least_steps), most_steps)
    return steps, n_trials * seconds_of_a_trial(step_seconds, steps)


def problem_to_optimise(setup: Setup) -> Problem:
    """Return the problem of `setup`. A stage that searches, and is too short for merging to pay, keeps all its rows."""
    stage, problem = setup.stage, setup.problem
    is_short = stage.optimizer.steps < _STEPS_THAT_REPAY_MERGING
    if not (stage.searches and is_short and problem.sampling.unique == "auto"):
        return problem
    return replace(problem, sampling=replace(problem.sampling, unique=False))


@dataclass
class TrialRunner:
    """It runs and records the trials of one stage. All ranks must call its methods.

    Attributes:
        folder: has a folder of checkpoints for each trial.
        trials: those of the whole run so far, to which it adds its own.
        comm: the ranks.
        save: writes the trials to the run folder.
        reason_to_stop: gives this rank's reason, from whether there has been progress.
        meter: shows the progress.
    """

    folder: Path
    trials: list[Trial]
    comm: Communicator
    save: Callable[[], None]
    reason_to_stop: Callable[[bool], str | None]
    meter: Meter
    _compiled: set[object] = field(default_factory=set)

    def earlier(self, name: Trial) -> Trial | None:
        """Return the first recorded trial that has the entries of `name`, such as its "stage" and its "keys"."""
        return next((trial for trial in self.trials if name.items() <= trial.items()), None)

    def run(self, name: Trial, setup: Setup, origin: Origin | None, steps: int) -> Trial:
        """Run the trial with this `name` until it has so many `steps`, and record it.

        It starts from `origin`, or goes on from its own checkpoint. `Stopped` is raised if it is asked to stop.
        """
        self._make_room_for(setup)
        same_sector = [each for each in self.trials if (each["stage"], each["keys"]) == (name["stage"], name["keys"])]
        place = self.folder / (same_sector[0]["folder"] if same_sector else _folder_for(name["keys"]))
        step_seconds = cost_of(setup.stage).step
        taken, energy, error = self._optimise(setup, origin, steps, place, step_seconds)
        is_finite = math.isfinite(energy + error)
        figures = {"energy": energy if is_finite else None, "energy_error": error if is_finite else None}
        seconds = seconds_of_a_trial(step_seconds, taken - (same_sector[-1]["steps"] if same_sector else 0))
        course = {"sector": setup.sector_name, "folder": place.name, "planned": steps, "steps": taken}
        self.trials.append(name | course | figures | {"work": seconds / 60})
        self.save()
        outcome = f"{energy:.7g} ± {error:.2g}" if is_finite else "no state"
        label = describe_start(name["keys"]) if is_of_a_start(name) else describe_sector(setup.sector_name)
        announce(f"  {label}: {outcome} after {taken} steps")
        self._stop_if_asked(progressed=is_finite)
        return self.trials[-1]

    def keep_only(self, winner: Trial) -> Checkpoint:
        """Remove the checkpoints of all trials but the `winner`, and return the content of its last one."""
        place = self.folder / winner["folder"]
        content = checkpoint.read(place, self.comm)
        if content is None:
            raise InputError(f"{place} has lost its checkpoints. Put them back, or choose another --out")
        with self.comm.together():
            for other in followed(self.folder).iterdir() if self.comm.rank == 0 else ():
                if other.name != place.name:
                    shutil.rmtree(other, ignore_errors=True)
        return content

    def _make_room_for(self, setup: Setup) -> None:
        apply = setup.problem.wave_function.apply
        if apply not in self._compiled and len(self._compiled) >= _GROUPS_BETWEEN_CLEARINGS:
            jax.clear_caches()
            self._compiled.clear()
        self._compiled.add(apply)

    def _optimise(
        self, setup: Setup, origin: Origin | None, steps: int, place: Path, step_seconds: float
    ) -> tuple[int, float, float]:
        """Return the steps that a trial has taken, its energy and the error. They are NaN if it has no state."""
        # A sector in which the state has no part diverges, and its solves fail. That says nothing about the run.
        settings, state = setup.start(reports_retries=False)
        problem, output = problem_to_optimise(setup), setup.stage.output
        content = checkpoint.read(place, self.comm)
        if content is None:
            state = start_from(origin, setup, state)
        else:
            state = checkpoint.restore(problem, settings, state, content, place)
        taken: list[int] = []
        pauses = Pauses(place, output.checkpoint_every, output.checkpoint_seconds)
        pauses.saved_step = None if content is None else state.step
        pauses.stop = lambda: self.reason_to_stop(bool(taken)) is not None
        try:
            with (
                locked(place, self.comm),
                warnings.catch_warnings(action="ignore", category=SolveWarning),
                self.meter.stretch("trial step", state.step, steps, step_seconds) as show,
            ):

                def observe(report: Report) -> None:
                    taken.append(report.step)
                    with self.comm.together():
                        show(report.step, report.energy)

                state = take_steps(problem, settings, state, steps, pauses, observe)
        except NonFiniteError:
            return state.step + len(taken), math.nan, math.nan
        if state.step < state.course.end:
            self._stop_if_asked(progressed=bool(taken))
        return state.step, *self._energy_of(setup, state)

    def _energy_of(self, setup: Setup, state: RunState) -> tuple[float, float]:
        problem, chains = setup.problem, state.chains
        assert chains is not None
        n_samples = DRAWS * chains.total * problem.sampling.chain_length(chains.total)
        with self.comm.together():
            samples = Walk.for_measuring(problem, state.variables, chains, n_samples).draw()
            is_sound = self.comm.rank != 0 or has_symmetry(samples, setup.stage.sector.projection())
        found = estimate_energy(problem, samples).statistics
        return self.comm.host_broadcast((float(found.mean.real) if is_sound else math.nan, float(found.error_of_mean)))

    def _stop_if_asked(self, *, progressed: bool) -> None:
        reason = next(filter(None, self.comm.host_gather(self.reason_to_stop(progressed))), None)
        if reason:
            self.save()
            raise Stopped(reason)


def _folder_for(keys: dict) -> str:
    """Return the name of the folder for the checkpoints of the sector with these `keys`."""
    others = ("irrep", "spin_flip", "total_sz", "start", "stripes")
    parts = ["sector", *keys.get("wave_vector", ()), *map(keys.get, others)]
    name = "_".join(str(part) for part in parts if part is not None)
    return name.replace("'", "p").replace('"', "pp")
