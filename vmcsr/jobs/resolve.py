"""From a request to a plan. Every default of a job is derived here, and only once in the life of a run.

`resolve` takes these steps, in this order:

1. kind = "auto" makes its choice, which is written into the request: see `auto/`.
2. On a restart, what the job file leaves as it was gets the value in the stored plan: see `restart.py`.
3. The Hamiltonian, and then each stage, get their other defaults, and their keys are checked against each other.
4. What depends on NetKet's Hilbert space is decided: see `fitting.py`.

Only the first and the last step import JAX, and the keys that need no ansatz are checked before both.
"""

import contextlib
from dataclasses import replace
from pathlib import Path

from vmcsr.errors import InputError
from vmcsr.jobs import restart
from vmcsr.jobs.auto.choice import Choice, Goal, StartKeys
from vmcsr.jobs.doubts import Doubt, doubt
from vmcsr.jobs.keys import about_stage
from vmcsr.jobs.measure_keys import MeasureKeys
from vmcsr.jobs.plan import Chosen, Plan, Stage
from vmcsr.jobs.quench.couplings import Quench
from vmcsr.jobs.reading.tables import Written
from vmcsr.jobs.reading.writing import describe_choice, job_file_of
from vmcsr.jobs.request import Request, about_file
from vmcsr.jobs.stored import StoredRun, run_to_go_on_with, stored_stage
from vmcsr.measure import SPECTRUM
from vmcsr.models.ansatze.auto import AutoAnsatz
from vmcsr.models.ansatze.base import Ansatz
from vmcsr.models.ansatze.own import OwnAnsatz
from vmcsr.parallel import Communicator
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.storage.records import ansatz_table
from vmcsr.storage.run_folder import RunFolder, to_json

_KEYS_OF_THE_GOAL = (("optimizer", "accuracy"), ("resources", "core_minutes"))


def resolve(request: Request, stored: StoredRun | None = None) -> Plan:
    """Return the plan for `request`, or raise InputError if its keys do not go together.

    `stored` is the run that the job goes on with, if there is one.
    """
    if not isinstance(request.first.ansatz, AutoAnsatz):
        return _planned(request, stored, None)
    choice = _stored_choice(request.first, stored)
    return _planned(request, stored, choice) if choice else _chosen_anew(request)


def with_magnetisation(plan: Plan, total_sz: float) -> Plan:
    """Return the plan that kind = "auto" makes for the request of `plan`, once its `total_sz` is known."""
    assert plan.request is not None
    return _chosen_anew(plan.request, total_sz=total_sz)


def with_start(plan: Plan, start: StartKeys) -> Plan:
    """Return the plan that kind = "auto" makes for the request of `plan`, if the state has this `start`."""
    assert plan.request is not None
    return _chosen_anew(plan.request, start=start)


def with_another_stage(plan: Plan, choice: Choice) -> Plan:
    """Return `plan` with the last stage of `choice` added. The others stay as they are, with their Hamiltonian."""
    from vmcsr.jobs.fitting import fitted

    assert plan.request is not None
    spelled_out = plan.request.with_choice(choice)
    asked, written = spelled_out.stages()[-1]
    stage = _completed(replace(asked, hamiltonian=plan.hamiltonian), written, None, is_trained=True)
    stages = [*plan.stages, fitted([plan.stages[-1], stage], None)[-1]]
    return replace(plan, stages=tuple(stages), choice=choice, chosen=_chosen(stages, spelled_out, plan.request))


def plan_for(request: Request, out: Path | None, comm: Communicator) -> Plan:
    """Return the plan for running `request` in the folder `out`, where it may go on.

    All ranks of `comm` must call it.
    """
    with comm.together():
        stored = run_to_go_on_with(RunFolder(out)) if out and comm.rank == 0 else None
    stored = comm.host_broadcast(stored)
    with comm.together():
        plan = resolve(request, stored)
    if len(set(comm.host_gather(b"".join(to_json(stage.tables()) for stage in plan.stages)))) > 1:
        raise InputError("the ranks read different jobs: keep the job file on a file system that they share")
    return plan


def completed_measure(stage: Stage, keys: MeasureKeys) -> MeasureKeys:
    """Return the `keys` of [measure] with their defaults, for the state at the end of `stage`."""
    for name in ("lanczos", "gfmc"):
        if getattr(keys, name) and stage.optimizer.orthogonal_to:
            raise InputError(
                f"measure.{name} would lead back to the states of optimizer.orthogonal_to: set it to false"
            )
    keys = keys.completed(stage.hamiltonian, stage.sampling.samples)
    if SPECTRUM in keys.observables and stage.optimizer.orthogonal_to:
        raise InputError(f"measure.observables: {SPECTRUM} is that of a ground state. Measure it in the lowest run")
    if keys.exact is True and stage.ansatz.imposed_spin is not None:
        raise InputError("measure.exact = true does not know of ansatz.total_spin. Give the energy as a number")
    return keys


def _stage_to_start_from(first: Stage) -> Stage | None:
    """Return the stage of the run that ansatz.init names. A run that starts from it says if it cannot be read."""
    with contextlib.suppress(InputError):
        if first.ansatz.init:
            return stored_stage(RunFolder(Path(first.ansatz.init)))
    return None


def _stored_choice(asked: Stage, stored: StoredRun | None) -> Choice | None:
    """Return the choice with which the `stored` run goes on for the stage `asked`, or None if it needs a new one."""
    if stored is None:
        return None
    choice, before = stored.plan.choice, stored.plan.stages[0].ansatz
    given = {name: asked.asked[name] for name in ("system", "ansatz")}
    if choice and choice.answers(given):
        return choice
    assert isinstance(asked.ansatz, AutoAnsatz)
    with contextlib.suppress(InputError):  # Then the system is another one, which the run folder will say.
        # The job's keys prevail, so that the run folder can name those that it cannot go on with.
        ansatz = _completed_ansatz(
            asked.ansatz.constraining(before), _completed_hamiltonian([asked], stored.plan.stages[0])
        )
        return None if isinstance(before, OwnAnsatz) else Choice(given, ansatz_table(ansatz), [])
    return None


def _chosen_anew(request: Request, *, total_sz: float | None = None, start: StartKeys | None = None) -> Plan:
    """Return the plan of a new run with kind = "auto". Its first stage is cut short if it would exceed the budget."""
    first = request.first
    origin = _stage_to_start_from(first)
    with about_file(request.path), about_stage(first.number):
        hamiltonian = _completed_hamiltonian([first], origin)
        first.sampling.completed()
        first.optimizer.completed()
        completed_measure(replace(first, hamiltonian=hamiltonian), first.measure)
        _check_quench(first, hamiltonian)

        from vmcsr.jobs.auto.choosing import choose
        from vmcsr.jobs.auto.pacing import first_stage_within_budget

        choice = choose(request, hamiltonian, origin, total_sz, start)
    plan = _planned(request, None, choice)
    first_keys = first_stage_within_budget(plan) if plan.goal else None
    return plan if first_keys is None else _planned(request, None, choice._replace(stages=[first_keys]))


def _planned(request: Request, stored: StoredRun | None, choice: Choice | None) -> Plan:
    """Return the plan for `request`, with the `choice` of kind = "auto" if it has that kind."""
    with about_file(request.path):
        spelled_out = request if choice is None else request.with_choice(choice)
        origin = _stage_to_start_from(spelled_out.first)
        stages = _completed_stages(spelled_out, stored, origin, choice)
    chosen = None if choice is None else _chosen(stages, spelled_out, request)
    stages, doubts = restart.as_begun(stages, stored)
    goal = _goal(request) if choice and choice.upgrades is not None and not request.changes else None
    doubts += _doubts_about_keys(request, stages[0], goal)

    from vmcsr.jobs.fitting import fitted

    return Plan(fitted(stages, origin), choice, chosen, tuple(doubts), goal, request)


def _chosen(stages: list[Stage], spelled_out: Request, request: Request) -> Chosen:
    summary = describe_choice(stages, spelled_out, has_own_stages=bool(request.changes))
    return Chosen(summary, job_file_of(spelled_out.without(_KEYS_OF_THE_GOAL)))


def _goal(request: Request) -> Goal:
    """Return the goal of `request`. A job that gives its steps takes them all, unless it gives an accuracy too."""
    first, steps = request.first, request.total_steps
    has_accuracy = steps is None or request.sets("optimizer", "accuracy")
    return Goal(first.optimizer.accuracy if has_accuracy else None, 60 * first.resources.core_minutes, steps)


def _doubts_about_keys(request: Request, first: Stage, goal: Goal | None) -> list[Doubt]:
    """Return a doubt for each key of `request` that has no effect on the plan with this `first` stage and `goal`."""
    doubts = []
    unused = [f"{table}.{key}" for table, key in _KEYS_OF_THE_GOAL if goal is None and request.sets(table, key)]
    if unused:
        message = (
            f"{' and '.join(unused)} did not decide the length of this run. Only a run that was begun with "
            'ansatz.kind = "auto", and without [[stage]] or optimizer.orthogonal_to, adds its own stages. Set '
            "optimizer.steps instead."
        )
        doubts.append(doubt("unused", message))
    if request.first.ansatz.init and not first.ansatz.init:
        message = (
            f"ansatz.init: the ansatz of {request.first.ansatz.init} cannot hold the state that this job asks for, so "
            'kind = "auto" has chosen another, which starts afresh. Remove that key.'
        )
        doubts.append(doubt("init", message))
    return doubts


def _completed_stages(
    request: Request, stored: StoredRun | None, origin: Stage | None, choice: Choice | None
) -> list[Stage]:
    asked, written = zip(*request.stages(), strict=True)
    with about_stage(asked[0].number):
        first = restart.with_stored_system(asked[0], stored)
        before = stored.plan.stages[0] if stored else origin
        hamiltonian = _completed_hamiltonian([first, *asked[1:]], before)
    if choice and choice.total_sz is not None:
        hamiltonian = hamiltonian.near_sz(choice.total_sz)
    if choice and choice.permutations:
        hamiltonian = hamiltonian.with_permutations(choice.permutations)
    if choice and choice.may_project and before is None:
        hamiltonian = hamiltonian.allowing_120(False)
    _check_quench(asked[0], hamiltonian)
    stages: list[Stage] = []
    for stage, keys in zip(asked, written, strict=True):
        is_trained = any(each.optimizer.steps for each in stages)
        with about_stage(stage.number):
            stages.append(_completed(replace(stage, hamiltonian=hamiltonian), keys, stored, is_trained=is_trained))
    return stages


def _check_quench(asked: Stage, hamiltonian: Hamiltonian) -> None:
    """Refuse the [quench] of the stage as it is `asked`, if it has one that `hamiltonian` cannot undergo."""
    if asked.quench:
        Quench(hamiltonian, asked.quench.completed()).check()


def _completed_hamiltonian(stages: list[Stage], before: Stage | None) -> Hamiltonian:
    """Return the Hamiltonian of the `stages`, in the basis of the stage `before` if the state comes from there."""
    hamiltonian = stages[0].hamiltonian.completed(sampled_directly=stages[0].ansatz.is_sampled_directly)
    if before is not None:
        had_120 = before.hamiltonian.uses_120()
        return hamiltonian if hamiltonian.uses_120() == had_120 else hamiltonian.allowing_120(had_120)
    # Kagome has no such order, and an RBM ends no lower there with the rule than without.
    has_simple_cell = hamiltonian.lattice is not None and hamiltonian.lattice.sites_per_cell == 1
    return hamiltonian.allowing_120(has_simple_cell and all(stage.ansatz.suits_120() for stage in stages))


def _completed_ansatz(ansatz: Ansatz, hamiltonian: Hamiltonian) -> Ansatz:
    ansatz = ansatz.completed(hamiltonian)
    if not hamiltonian.needs_netket:
        ansatz.sector(hamiltonian).check()
    return ansatz


def _completed(stage: Stage, written: Written, stored: StoredRun | None, *, is_trained: bool) -> Stage:
    """Return `stage` with the defaults that depend on other keys. `written` has the keys that the job file sets."""
    if stage.searches and stage.optimizer.orthogonal_to:
        raise InputError(
            'ansatz.sector = "search" is for ground states. With optimizer.orthogonal_to, name the sector, or set '
            'ansatz.symmetry = "none"'
        )
    kept = restart.stored_values(stage, stored)
    stage = stage.with_keys("ansatz", **kept["ansatz"])
    stage = replace(stage, ansatz=_completed_ansatz(stage.ansatz, stage.hamiltonian))

    # A complex determinant gives two rows for each sample to the solve, whose cost is cubic in the rows.
    if not written["sampling"].keys() & {"samples", "chains"} and stage.hamiltonian.has_complex_orbitals():
        stage = stage.with_keys("sampling", samples=stage.sampling.samples // 2)
    left_out = [name for name in _needless_precautions(stage, is_trained) if written["optimizer"].get(name) is None]
    stage = stage.with_keys("optimizer", **dict.fromkeys(left_out, 0.0))

    for name in ("sampling", "optimizer", "measure", "output", "resources"):
        stage = stage.with_keys(name, **kept[name])
    stage = replace(stage, sampling=stage.sampling.completed())
    return replace(stage, measure=completed_measure(stage, stage.measure), optimizer=stage.optimizer.completed())


def _needless_precautions(stage: Stage, is_trained: bool) -> list[str]:
    """Return the keys of [optimizer] that are 0 unless the job sets them.

    A trained state needs neither heat nor blur. But an excited state still has its nodes to find.
    """
    if stage.optimizer.orthogonal_to:
        return ["heat"] if is_trained else []
    if is_trained or stage.ansatz.init:
        return ["heat", "blur"]
    return ["heat"] if stage.ansatz.starts_from_mean_field else []
