"""Run a plan in its folder, from wherever it stopped."""

import statistics
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from vmcsr.errors import InputError
from vmcsr.jobs.auto.choice import Choice
from vmcsr.jobs.auto.ending import Ending, decide
from vmcsr.jobs.auto.magnetisation import search_magnetisation
from vmcsr.jobs.auto.pacing import seconds_of_a_stage
from vmcsr.jobs.auto.review import Review, review
from vmcsr.jobs.auto.starts import search_starts
from vmcsr.jobs.build import Setup, doubts_about_setup, set_up
from vmcsr.jobs.cost import cost_of
from vmcsr.jobs.doubts import Doubt, warn_of
from vmcsr.jobs.duration import is_lone_stage, seconds_left
from vmcsr.jobs.finish import Finish
from vmcsr.jobs.forecast import forecast_stage
from vmcsr.jobs.keys import about_stage
from vmcsr.jobs.ledger import Ledger, take_stock
from vmcsr.jobs.logger import line_of
from vmcsr.jobs.lower_runs import LowerRun, keep_copies, open_lower_runs
from vmcsr.jobs.meter import Meter, Progress
from vmcsr.jobs.opening import Opened
from vmcsr.jobs.other_run import open_other_run
from vmcsr.jobs.plan import Plan, Stage
from vmcsr.jobs.quench.description import describe_system
from vmcsr.jobs.quench.running import require_same_quench
from vmcsr.jobs.reading.writing import THEN, is_as_written
from vmcsr.jobs.refusals import refuse_what_would_fail, set_up_all
from vmcsr.jobs.resolve import with_magnetisation, with_start
from vmcsr.jobs.search import candidates_of, search_sectors
from vmcsr.jobs.starting import Origin, start_from
from vmcsr.jobs.stopping import Stopped, StopRequest
from vmcsr.jobs.stored import run_to_go_on_with
from vmcsr.jobs.trials import TrialRunner, problem_to_optimise
from vmcsr.parallel import Communicator, announce, launched
from vmcsr.parallel.resources import usable_threads
from vmcsr.physics.sectors import QuantumNumbers, describe_sector
from vmcsr.storage.checkpoints import write_durably
from vmcsr.storage.lock import locked
from vmcsr.storage.log import StepLog
from vmcsr.storage.run_folder import RunFolder, last_stage
from vmcsr.storage.trials import Trial
from vmcsr.vmc import checkpoint
from vmcsr.vmc.escape import out_of_lower_states
from vmcsr.vmc.loop import Pauses, take_steps
from vmcsr.vmc.penalty import Penalty
from vmcsr.vmc.problem import Problem, announce_rounding
from vmcsr.vmc.settings import Settings
from vmcsr.vmc.state import RunState
from vmcsr.vmc.stepping import Report

_LAST_STEPS = 10  # whose mean energy stands for a stage


class RunEnd(NamedTuple):
    """How a command has ended, which is the same on all ranks.

    Attributes:
        folder: the run folder.
        step: the steps of all stages that are done.
        result: the content of result.json, if the run is finished.
        stopped_by: the reason, if it has stopped before that.
        beyond_steps: how far the work after the last step has come, in words, if the run has stopped there.
    """

    folder: Path
    step: int
    result: dict[str, Any] | None = None
    stopped_by: str | None = None
    beyond_steps: str | None = None


def run_plan(
    plan: Plan, out: Path | None, comm: Communicator, stop: StopRequest, progress: Progress | None = None
) -> RunEnd:
    """Run `plan` in the folder `out`, or go on with the run that is there. All ranks of `comm` must call it.

    With `out=None` the run gets the next numbered folder under runs/. It ends early if `stop` asks for that. `progress`
    is shown the steps on rank 0.
    """
    root = comm.rank == 0
    with comm.together():
        stored = run_to_go_on_with(RunFolder(out)) if root and out else None
        if stored and out:
            require_same_quench(plan.stages[-1], RunFolder(out))
        setups = set_up_all(plan, comm)
        setups[0].problem.device.expect_kernels()
        doubts = [*plan.doubts, *doubts_about_setup(setups)]
        if root:
            announce(describe_system(plan))
            warn_of(doubts)
        for setup in setups:
            _require_room(setup)
        refuse_what_would_fail(plan, setups)
    lower = open_lower_runs(setups[-1], out, stored)

    with comm.together():
        if root and out is None:
            out = RunFolder.numbered(Path("runs")).path
    folder = RunFolder(comm.host_broadcast(out))
    with locked(folder.path, comm):
        ledger, changes = take_stock(plan, folder, comm)
        end = _Run(plan, setups, folder, lower, comm, stop, progress if root else None, doubts, ledger).through(changes)
        return end._replace(folder=comm.host_broadcast(folder.path))


def _require_room(setup: Setup) -> None:
    launch = launched()
    with about_stage(setup.stage.number):
        forecast_stage(setup, setup.problem.comm.size).require_room(launch.local_size if launch else 1)


@dataclass
class _Run:
    """One command's work in a locked run folder. All ranks must call each of its methods."""

    plan: Plan  # A run with a goal replaces it as it adds stages.
    setups: list[Setup]  # one for each of its stages
    folder: RunFolder
    lower: list[LowerRun]
    comm: Communicator
    stop: StopRequest
    progress: Progress | None
    doubts: list[Doubt]  # those that this command had before its first step
    ledger: Ledger
    progressed: bool = False
    is_open: bool = False  # whether this command has made the folder ready

    def through(self, changes: list[str]) -> RunEnd:
        """Go on from the newest checkpoint, and announce the `changes` of the settings since it was written.

        A stage starts from the checkpoint of the one before, as it would in a restart.
        """
        while True:
            try:
                setup, settings, state = self._begin(len(self.ledger.stages), changes)
            except Stopped as stopped:
                return RunEnd(self.folder.path, self.ledger.steps, stopped_by=stopped.reason)
            problem = problem_to_optimise(setup)
            if self.lower:
                penalty = Penalty([run.lower for run in self.lower], problem.elements, _n_samples(setup, state))
                problem = replace(problem, penalty=penalty)
                if setup.stage.ansatz.init and not self.ledger.steps + state.step and setup.stage.optimizer.steps:
                    state = out_of_lower_states(problem, state)
            state, stopped_by = self._optimise(setup.stage, problem, settings, state)
            if stopped_by:
                return RunEnd(self.folder.path, self.ledger.steps + state.step, stopped_by=stopped_by)
            assert state.chains is not None
            last = Opened(setup, state.variables, state.chains)
            reviewed = self._close(last, state)
            if len(self.ledger.stages) < len(self.plan.stages):
                continue
            outcome = decide(self.plan, last, reviewed, self.ledger.spent) if reviewed else Ending()
            if isinstance(outcome, Ending):
                return self._finish(last, outcome, problem.penalty)
            self._lengthen(outcome)

    def _finish(self, last: Opened, ending: Ending, penalty: Penalty | None) -> RunEnd:
        """Measure the `last` state, and write the result. A walk or a quench may stop before that."""
        finish = Finish(self.plan, self.ledger, ending, self.lower, self.doubts, self.stop, self.progress)
        try:
            result = finish.write_result(self.folder, last, penalty)
        except Stopped as stopped:
            return RunEnd(
                self.folder.path, self.ledger.steps, stopped_by=stopped.reason, beyond_steps=stopped.beyond_steps
            )
        return RunEnd(self.folder.path, self.ledger.steps, result)

    def _lengthen(self, plan: Plan) -> None:
        """Go on with `plan`, which has one more stage."""
        with self.comm.together():
            setup = set_up(plan.stages[-1], self.comm)
            _require_room(setup)
            self.plan, self.setups = plan, [*self.setups, setup]
            if self.comm.rank == 0:
                result = self.folder.read_result()
                if result:
                    self.folder.mark_outdated(result["steps"])
                self._write_job()
                self._write_chosen(announces=False)
                announce(f'"auto" goes on with {plan.chosen and plan.chosen.summary.rpartition(THEN)[2]}')

    def _search_first(self, choice: Choice) -> None:
        """Search for what the `choice` of the plan leaves open, and replace the plan by the one for what is found."""
        runner = self._trial_runner(self.plan.stages[0])
        if choice.searches_sz:
            decided = partial(with_magnetisation, self.plan, search_magnetisation(self.plan, runner))
        else:
            decided = partial(with_start, self.plan, search_starts(self.plan, runner))
        with self.comm.together():
            self.plan = decided()
            self.setups = set_up_all(self.plan, self.comm)
            refuse_what_would_fail(self.plan, self.setups)
            if self.comm.rank == 0:
                self._write_job()
                self._write_chosen()

    def _begin(self, place: int, changes: list[str]) -> tuple[Setup, Settings, RunState]:
        """Return the stage at this `place` as its checkpoint has it, or else at its start, after any search."""
        setup = self.setups[place]
        folder = self.folder.checkpoints_of(setup.stage.number)
        content = checkpoint.read(folder, self.comm)
        if content is not None:
            setup = self._in_found_sector(setup)
            settings, fresh = setup.start()
            state = checkpoint.restore(setup.problem, settings, fresh, content, folder)
            self._open(setup.stage, state)
            self._announce(setup, state)
            position = f"step {self.ledger.steps + state.step}"
            position += "" if self.plan.total_steps is None else f" of {self.plan.total_steps}"
            announce("; ".join([f"going on from {position}", *changes]))
            return setup, settings, state

        if self.plan.choice and self.plan.choice.begins_with_a_search:
            self._open(setup.stage, None)
            self._search_first(self.plan.choice)
            setup = self.setups[place]
        before = self.plan.stages[place - 1] if place else None
        origin = self._origin(setup, before)
        self._open(setup.stage, None)
        origin = self._search(setup, before, origin)
        setup = self._in_found_sector(setup)
        settings, fresh = setup.start()
        self._announce(setup, fresh)
        return setup, settings, start_from(origin, setup, fresh)

    def _in_found_sector(self, setup: Setup) -> Setup:
        with self.comm.together(), about_stage(setup.stage.number):
            return setup.in_sector(self.ledger.found.get(setup.stage.number, QuantumNumbers()))

    def _origin(self, setup: Setup, before: Stage | None) -> Origin | None:
        if before:
            place = self.folder.checkpoints_of(before.number)
            content = checkpoint.read(place, self.comm)
            if content is None:
                raise InputError(f"{place} has lost its checkpoints. Put them back, or choose another --out")
            return Origin(before, content)
        if not setup.stage.ansatz.init:
            return None
        origin, doubts = open_other_run(setup, RunFolder(Path(setup.stage.ansatz.init)))
        self.ledger.doubts_about_start = doubts  # A restart does not open that run again.
        if self.comm.rank == 0:
            warn_of(doubts)
        return origin

    def _search(self, setup: Setup, before: Stage | None, origin: Origin | None) -> Origin | None:
        """Note the sector that this stage finds or inherits, and return the state to start the stage from."""
        stage = setup.stage
        inherited = (
            stage.inherited(self.ledger.found.get(before.number, QuantumNumbers())) if before else QuantumNumbers()
        )
        with self.comm.together(), about_stage(stage.number):
            narrowed = stage.in_sector(inherited)
            if inherited.as_keys():
                narrowed.sector.check()
            candidates = candidates_of(narrowed)
        found = candidates[0]
        if len(candidates) > 1:
            found, origin = search_sectors(self._trial_runner(stage), setup, origin, candidates)
        self.ledger.found[stage.number] = found
        with self.comm.together():
            if found.as_keys() and self.comm.rank == 0:
                self._write_job()
        return origin

    def _trial_runner(self, stage: Stage) -> TrialRunner:
        place = self.folder.checkpoints_of(stage.number) / "search"
        meter = self._meter(self.ledger.trials)
        return TrialRunner(place, self.ledger.trials, self.comm, self._save_trials, self._reason_to_stop, meter)

    def _meter(self, trials: list[Trial] | None = None) -> Meter:
        """Return the meter for the steps of the present stage, or if its `trials` are given, for its search."""
        plan = self.plan
        has_a_budget = plan.goal is not None and plan.goal.steps is None
        return Meter(
            self.progress, lambda: seconds_left(plan, len(self.ledger.stages), self.ledger.spent, trials), has_a_budget
        )

    def _write_job(self) -> None:
        self.folder.write_job(self.plan.to_record(self.ledger.found, self.ledger.doubts_about_start))

    def _save_trials(self) -> None:
        with self.comm.together():
            if self.ledger.log:
                self.folder.write_search(self.ledger.trials, self.ledger.log.core_minutes())

    def _reason_to_stop(self, progressed: bool) -> str | None:
        """Return this rank's reason, if it has one. It is not collective."""
        self.progressed |= progressed
        return self.stop.reason(progressed=self.progressed)

    def _open(self, stage: Stage, saved: RunState | None) -> None:
        """Make the folder ready to go on with `stage`, once. Nothing has been written until the job fits."""
        if self.is_open:
            return
        self.is_open = True
        folder, steps, step = self.folder, stage.optimizer.steps, saved.step if saved else 0
        if step > steps:
            key = f"stage.{stage.number}.optimizer.steps" if stage.number else "optimizer.steps"
            place = f"step {step} of that stage" if self.plan.has_stages else f"step {step}"
            raise InputError(
                f"{key} = {steps}, but {folder.path} is at {place} already: raise it, or choose another --out"
            )
        cores = sum(self.comm.host_gather(usable_threads()))
        with self.comm.together():
            if self.comm.rank != 0:
                return
            result = folder.read_result(outdated=True)
            if result:
                if self.ledger.is_new and result["steps"]:
                    raise InputError(
                        f"{folder.path} holds a finished run but no checkpoint of it: choose another --out"
                    )
                ended = last_stage(result)["stage"], last_stage(result)["steps"]
                will_end = stage.number, saved.course.towards(steps, step).end if saved else steps
                if ended != will_end or stage.number != self.plan.stages[-1].number:
                    folder.mark_outdated(result["steps"])
            self._write_job()
            self._write_chosen()
            if self.lower and self.ledger.is_new:
                keep_copies(self.lower, folder)
            self.ledger.log = StepLog(folder, self.ledger.steps + step, cores, self.stop.started)
            if self.ledger.is_new:
                folder.search_file.unlink(missing_ok=True)
            self.ledger.log.earlier_minutes = max(self.ledger.log.earlier_minutes, folder.read_search()["core_minutes"])

    def _write_chosen(self, *, announces: bool = True) -> None:
        """Write the job that kind = "auto" has chosen, and say so if it `announces`. Only rank 0 calls it."""
        chosen, path = self.plan.chosen, self.folder.chosen_file
        if chosen is None:
            return
        if path.exists() and not is_as_written(path.read_bytes()):
            about_the_file = f"{path} may have been edited, and is left as it is. Remove it to have it written anew"
        else:
            write_durably(path, chosen.job_file.encode())
            about_the_file = f"{path} is that job"
        if announces:
            announce(f'"auto" chose {chosen.summary}. {about_the_file}')

    def _announce(self, setup: Setup, state: RunState) -> None:
        stage, ranks = setup.stage, self.comm.size
        assert state.chains is not None
        announce_rounding(stage.sampling.samples, state.chains.total)
        place = f", stage {stage.number}, {stage.optimizer.steps} steps" if self.plan.has_stages else ""
        announce(
            f"{self.folder.path}{place}: {stage.hamiltonian.n_sites} sites, {setup.n_parameters} parameters, "
            f"{_n_samples(setup, state)} samples, {ranks} {'ranks' if ranks > 1 else 'rank'}"
        )
        announce(f"sector: {describe_sector(setup.sector_name)}")

    def _optimise(
        self, stage: Stage, problem: Problem, settings: Settings, state: RunState
    ) -> tuple[RunState, str | None]:
        """Take the remaining steps. Return the state after them, and the reason to stop here if any rank has one."""
        log, before, steps, output = self.ledger.log, self.ledger.steps, stage.optimizer.steps, stage.output
        place = self.folder.checkpoints_of(stage.number)
        pauses = Pauses(place, output.checkpoint_every, output.checkpoint_seconds)
        pauses.stop = lambda: self._reason_to_stop(False) is not None
        pauses.before_writing = lambda _: log.sync() if log else None
        pauses.saved_step = state.step or None

        # A lone stage is timed by its own steps, and needs no cost model.
        step_seconds = cost_of(stage).step if self.progress and not is_lone_stage(self.plan) else 1.0
        with locked(place, self.comm), self._meter().stretch("step", state.step, steps, step_seconds, before) as show:

            def write_line(report: Report) -> None:
                self.progressed = True
                line = line_of(report, has_heat=bool(settings.heat), spectrum_every=output.spectrum_every)
                line |= {"step": before + report.step} | ({"stage": stage.number} if self.plan.has_stages else {})
                with self.comm.together():
                    if log:
                        log.append(line)
                    show(report.step, report.energy)

            state = take_steps(problem, settings, state, steps, pauses, write_line)
        return state, next(filter(None, self.comm.host_gather(self._reason_to_stop(False))), None)

    def _close(self, last: Opened, state: RunState) -> Review | None:
        """Record the stage that has ended in `state`. Return a review of the `last` state if the run has a goal."""
        setup, goal = last.setup, self.plan.goal
        log = self.ledger.log
        energies = log.energies[-min(state.step, _LAST_STEPS) :] if log and state.step else ()
        entry: dict[str, Any] = {"stage": setup.stage.number, "steps": state.step, "parameters": setup.n_parameters}
        entry |= {"samples": _n_samples(setup, state), "sector": setup.sector_name}
        entry |= {"energy": statistics.fmean(energies) if energies else None}
        self.ledger.stages.append(entry)
        reviewed = None
        if goal and self.plan.choice and self.plan.has_stages:
            reviewed = review(last, self.ledger.fall(self.comm), self.plan.choice.exact_energy)
            entry["estimated_error"] = reviewed.evidence.excess(reviewed.fall)
            entry["work"] = seconds_of_a_stage(setup.stage, goal, state.step) / 60
        with self.comm.together():
            if self.comm.rank == 0 and self.plan.has_stages:
                self.folder.write_stages(self.ledger.stages)
        return reviewed


def _n_samples(setup: Setup, state: RunState) -> int:
    """Return the samples of a step over all ranks, which are a multiple of the chains."""
    n_chains = state.chains.total if state.chains else 1
    return n_chains * setup.problem.sampling.chain_length(n_chains)
