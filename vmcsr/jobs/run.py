"""Optimise a job in its run folder, from wherever it stopped."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict

from vmcsr.errors import InputError, NonFiniteError, VmcsrWarning
from vmcsr.jobs.build import Setup, build_driver, build_state, set_up
from vmcsr.jobs.check import check_hermitian
from vmcsr.jobs.job import Job
from vmcsr.jobs.logger import StepLogger, record_spectrum
from vmcsr.jobs.other_run import start_from_other_run
from vmcsr.jobs.plan import plan_job
from vmcsr.jobs.result import judge, measure, own_operators, wants_diagonalisation
from vmcsr.jobs.stopping import StopRequest
from vmcsr.measure.lower_state import has_earlier_default
from vmcsr.measure.sector_name import name_sector
from vmcsr.netket.state.movement import FrozenChains
from vmcsr.parallel import Communicator, announce, launched
from vmcsr.physics.sectors import describe_sector
from vmcsr.storage.checkpoints import locked
from vmcsr.storage.log import StepLog
from vmcsr.storage.run_folder import FORMAT, RunFolder, to_json

# From the first step and the number of steps: a context that gives a function to show each line of the log to.
Progress = Callable[[int, int], AbstractContextManager[Callable[[dict[str, Any]], None]]]


class RunEnd(NamedTuple):
    """The same on all ranks."""

    folder: Path
    step: int
    result: dict[str, Any] | None = None
    stopped_by: str | None = None


def run_job(
    job: Job, out: Path | None, comm: Communicator, stop: StopRequest, progress: Progress | None = None
) -> RunEnd:
    """Collective. With `out=None` the run gets the next numbered folder under runs/."""
    root = comm.rank == 0
    if len(set(comm.host_gather(to_json(job.tables())))) > 1:
        raise InputError("the ranks read different jobs: keep the job file on a file system that they share")
    with comm.together():
        earlier = Job.stored_in(RunFolder(out)) if root and out and RunFolder(out).holds_state() else None
    if earlier := comm.host_broadcast(earlier):
        job = job.like(earlier)
    with comm.together():
        setup = job, operator, model, sampler, doubt = set_up(job, warn=root)
        # The energy of a user's H that is not Hermitian has no lower bound, and the force is not its gradient.
        if not job.hamiltonian.graph and (finding := check_hermitian(operator)).status == "failed":
            raise InputError(f"system.python: {finding.detail}")
        if root and doubt:
            warnings.warn(doubt, VmcsrWarning, stacklevel=2)
        # These refuse now what they would refuse at the end.
        wants_diagonalisation(job, operator.hilbert)
        own_operators(job, operator.hilbert)
    state = build_state(job, sampler, model, comm)
    with comm.together():
        plan_job(job, state, comm.size).require_room(launch.local_size if (launch := launched()) else 1)
    driver = build_driver(job, operator, state)

    with comm.together():
        if root and out is None:
            out = RunFolder.numbered(Path("runs")).path
    folder = RunFolder(comm.host_broadcast(out))
    with locked(folder.path, comm), warnings.catch_warnings(action="ignore", category=FrozenChains):
        _resume(job, folder, driver, comm)
        with comm.together():
            log = StepLog(folder, driver.step_count) if root else None
        if stopped_by := _optimise(job, folder, driver, log, stop, progress):
            return RunEnd(folder.path, driver.step_count, stopped_by=stopped_by)
        return RunEnd(folder.path, driver.step_count, _finish(setup, folder, driver, log.energies if log else ()))


def _resume(job: Job, folder: RunFolder, driver: Any, comm: Communicator) -> None:
    """Restore the checkpoint, if there is one. Nothing is written until the job is known to fit."""
    steps, state = job.optimizer.steps, driver.state
    with comm.together():
        changes = folder.admit(job.to_record()) if comm.rank == 0 else []
    restored = driver.restore(folder.checkpoints)
    if not restored and job.ansatz.init:
        start_from_other_run(job, RunFolder(Path(job.ansatz.init)), state)
    if driver.step_count > steps:
        raise InputError(
            f"optimizer.steps = {steps}, but {folder.path} is at step {driver.step_count} already: "
            "raise it, or choose another --out"
        )
    with comm.together():
        if comm.rank == 0:
            finished_at = (folder.read_result(outdated=True) or {}).get("steps")
            if not restored and finished_at:
                raise InputError(f"{folder.path} holds a finished run but no checkpoint of it: choose another --out")
            if finished_at not in (None, driver.course.towards(steps, driver.step_count).end):
                folder.mark_outdated(finished_at)
            folder.write_job(job.to_record())
    announce(
        f"{folder.path}: {job.hamiltonian.n_sites} sites, {state.n_parameters} parameters, "
        f"{state.n_samples} samples, {comm.size} rank{'s' * (comm.size > 1)}"
    )
    earlier = ". The run keeps this default of the vmcsr that started it; a new run gets another"
    sector = describe_sector(name_sector(job.sector, state.hilbert))
    announce(f"sector: {sector}{earlier * has_earlier_default(job.sector)}")
    if restored:
        announce("; ".join([f"going on from step {driver.step_count} of {steps}", *changes]))


def _optimise(
    job: Job, folder: RunFolder, driver: Any, log: StepLog | None, stop: StopRequest, progress: Progress | None
) -> str | None:
    """Take the remaining steps. Returns the reason to stop before the measurement, if any rank has one."""
    steps, first = job.optimizer.steps, driver.step_count

    def reason() -> str | None:
        return stop.reason(progressed=driver.step_count > first)

    with ExitStack() as stack:
        show = stack.enter_context(progress(first, steps)) if log and progress and first < steps else None
        driver.run(
            steps,
            out=[StepLogger(log, driver, show)] if log else [],
            show_progress=False,
            callback=[record_spectrum(every)] if (every := job.output.spectrum_every) else [],
            checkpoint=folder.checkpoints,
            checkpoint_every=job.output.checkpoint_every,
            checkpoint_seconds=job.output.checkpoint_seconds,
            stop=lambda: reason() is not None,
            verdict=False,
        )
    return next(filter(None, driver.state.comm.host_gather(reason())), None)


def _finish(setup: Setup, folder: RunFolder, driver: Any, history: Sequence[float]) -> dict[str, Any]:
    comm = driver.state.comm
    result, evidence = measure(setup.job, driver.state, setup.operator)
    if not np.isfinite(result["energy"]):
        raise NonFiniteError(
            "the final energy is not finite. Raise optimizer.steps, with the same --out, to go on from the last "
            "sound state"
        )
    with comm.together():
        if comm.rank == 0:
            result |= judge(setup, evidence, history)
            result |= {"steps": driver.step_count, "ranks": comm.size, "format": FORMAT}
            leaves = flatten_dict(driver.state.variables)
            folder.write_result(result, {"/".join(map(str, path)): np.asarray(leaf) for path, leaf in leaves.items()})
    return comm.host_broadcast(result)
