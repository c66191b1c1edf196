"""From a request to a plan. Every default of a job is derived here, and only once in the life of a run.

`resolve` takes these steps, in this order:

1. kind = "auto" makes its choice, which is written into the request.
2. On a restart, what the job file leaves as it was gets the value in the stored plan: see `restart.py`.
3. The Hamiltonian, and then each stage, get their other defaults, and their keys are checked against each other.
4. What depends on NetKet's Hilbert space is decided: see `fitting.py`. Only this step imports JAX.
"""

import contextlib
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from vmcsr.errors import InputError
from vmcsr.jobs import restart
from vmcsr.jobs.choice import Choice
from vmcsr.jobs.keys import about_stage
from vmcsr.jobs.measure_keys import MeasureKeys
from vmcsr.jobs.plan import Chosen, Plan, Stage
from vmcsr.jobs.reading.tables import Written
from vmcsr.jobs.reading.writing import describe_choice, job_file_of
from vmcsr.jobs.request import Request, about_file
from vmcsr.jobs.stored import StoredRun, run_to_go_on_with, stored_stage
from vmcsr.models.ansatze.base import Ansatz
from vmcsr.models.ansatze.own import OwnAnsatz
from vmcsr.models.ansatze.rbm import RBMAnsatz
from vmcsr.parallel import Communicator
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.schema import as_json
from vmcsr.storage.records import ansatz_table
from vmcsr.storage.run_folder import RunFolder, to_json


def resolve(request: Request, stored: StoredRun | None = None) -> Plan:
    """Return the plan for `request`, or raise InputError if its keys do not go together.

    `stored` is the run that the job goes on with, if there is one.
    """
    origin = _stage_to_start_from(request.first)
    with about_file(request.path):
        choice = _choice(request.first, stored, origin) if request.first.ansatz.chooses_another else None
        spelled_out = request if choice is None else request.with_choice(choice)
        stages = _completed_stages(spelled_out, stored, origin)
    chosen = None
    if choice is not None:
        chosen = Chosen(
            describe_choice(stages, spelled_out, has_own_stages=bool(request.changes)), job_file_of(spelled_out)
        )
    stages, doubts = restart.as_begun(stages, stored)

    from vmcsr.jobs.fitting import fitted

    return Plan(fitted(stages, origin), choice, chosen, tuple(doubts))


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
    if keys.lanczos and stage.optimizer.orthogonal_to:
        raise InputError("measure.lanczos would lead back to the states of optimizer.orthogonal_to: set it to false")
    return keys.completed(stage.hamiltonian, stage.sampling.samples)


def _stage_to_start_from(first: Stage) -> Stage | None:
    """Return the stage of the run that ansatz.init names. A run that starts from it says if it cannot be read."""
    with contextlib.suppress(InputError):
        if first.ansatz.init:
            return stored_stage(RunFolder(Path(first.ansatz.init)))
    return None


def _choice(asked: Stage, stored: StoredRun | None, origin: Stage | None) -> Choice:
    """Return what "auto" chooses. A run folder keeps its own choice, and a state from elsewhere keeps its ansatz.

    Such a state is continued as it is, and an excited one may lie in any sector, so neither gets stages.
    """
    given = {name: asked.asked[name] for name in ("system", "ansatz")}
    if stored and stored.plan.choice and stored.plan.choice.answers(given):
        return stored.plan.choice
    goes_on = stored is not None and len(stored.plan.stages) == 1
    before = stored.plan.stages[0] if stored and goes_on else origin
    with about_stage(asked.number):
        hamiltonian = _completed_hamiltonian([asked], before)
        ansatz = _taken_over(asked.ansatz, before, hamiltonian, is_same_run=goes_on)
        ansatz = ansatz or _completed_ansatz(asked.ansatz, hamiltonian)
    gets_stages = not (goes_on or asked.ansatz.init or asked.optimizer.orthogonal_to)
    return Choice(given, ansatz_table(ansatz), as_json(asked.ansatz.stages(hamiltonian) if gets_stages else []))


def _taken_over(auto: Ansatz, before: Stage | None, hamiltonian: Hamiltonian, *, is_same_run: bool) -> Ansatz | None:
    """Return the ansatz of the stage `before`, if the keys of `auto` allow that and it suits the Hamiltonian."""
    if before is None or auto.dtype is not None or isinstance(before.ansatz, OwnAnsatz):
        return None
    ansatz = structs.replace(before.ansatz_in_sector, init=auto.init)
    if before.found.as_keys():
        ansatz = structs.replace(ansatz, sector_choice="default")
    if not is_same_run and isinstance(ansatz, RBMAnsatz) and ansatz.dtype == "float64":
        ansatz = structs.replace(ansatz, dtype=None)  # This Hamiltonian may need signs where that one did not.
    with contextlib.suppress(InputError):  # Then it is of another system, which the run will say.
        return _completed_ansatz(ansatz, hamiltonian)
    return None


def _completed_stages(request: Request, stored: StoredRun | None, origin: Stage | None) -> list[Stage]:
    asked, written = zip(*request.stages(), strict=True)
    with about_stage(asked[0].number):
        first = restart.with_stored_system(asked[0], stored)
        hamiltonian = _completed_hamiltonian([first, *asked[1:]], stored.plan.stages[0] if stored else origin)
    stages: list[Stage] = []
    for stage, keys in zip(asked, written, strict=True):
        is_trained = any(each.optimizer.steps for each in stages)
        with about_stage(stage.number):
            stages.append(_completed(replace(stage, hamiltonian=hamiltonian), keys, stored, is_trained=is_trained))
    return stages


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
