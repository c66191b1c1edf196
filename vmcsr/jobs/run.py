"""`vmcsr run`: optimise a job in its run folder, from wherever it stopped."""

import io
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict

from vmcsr.errors import InputError, NonFiniteError, VmcsrWarning
from vmcsr.jobs.console import describe_sector
from vmcsr.jobs.driver import build_driver, build_problem, build_state
from vmcsr.jobs.exact import classical_energy, compare_with_exact, diagonalise, wants_diagonalisation
from vmcsr.jobs.folder import FORMAT, RunFolder, to_json
from vmcsr.jobs.hermitian import require_hermitian
from vmcsr.jobs.job import Job
from vmcsr.jobs.log import StepLog
from vmcsr.jobs.lower_state import doubt_about_sector, has_earlier_default
from vmcsr.jobs.measure import measure
from vmcsr.jobs.observables import own_operators
from vmcsr.jobs.other_run import start_from_other_run
from vmcsr.jobs.plan import plan_job
from vmcsr.jobs.sector_name import name_sector
from vmcsr.jobs.spectrum import record_spectrum
from vmcsr.jobs.stopping import StopRequest
from vmcsr.jobs.system import doubt_about_moves
from vmcsr.jobs.versions import package_versions
from vmcsr.netket.state.movement import FrozenChains
from vmcsr.optim.verdict import verdict
from vmcsr.parallel import Communicator, announce, launched
from vmcsr.storage.checkpoints import locked, write_durably

_OUTDATED = "result.json and parameters.npz are those of step {step}. The run goes on, and replaces them at its end.\n"


class Outcome(NamedTuple):
    """The same on all ranks."""

    folder: Path
    step: int
    result: dict[str, Any] | None = None
    stopped_by: str | None = None


def run_job(job: Job, out: Path | None, comm: Communicator, stop: StopRequest, *, progress: bool) -> Outcome:
    """Collective. With `out=None` the run gets the next numbered folder under runs/."""
    root = comm.rank == 0
    if len(set(comm.host_gather(to_json(job.tables)))) > 1:
        raise InputError("the ranks read different jobs: keep the job file on a file system that they share")
    with comm.together():
        inherited = RunFolder(out).inherited() if root and out else None
    job = job.with_choices(comm.host_broadcast(inherited))
    with comm.together():
        job, hamiltonian, model, sampler = build_problem(job, warn=root)
        if "system" in job.sources:
            require_hermitian(hamiltonian)
        if root and (doubt := doubt_about_moves(job, hamiltonian, sampler)):
            warnings.warn(doubt, VmcsrWarning, stacklevel=2)
        # These refuse now what they would refuse at the end.
        wants_diagonalisation(job, hamiltonian.hilbert)
        own_operators(job, hamiltonian.hilbert)
    state = build_state(job, sampler, model, comm)
    with comm.together():
        plan_job(job, state, comm.size).require_room(launch.local_size if (launch := launched()) else 1)
    driver = build_driver(job, hamiltonian, state)

    with comm.together():
        if root and out is None:
            out = RunFolder.numbered(Path("runs")).path
    folder = RunFolder(comm.host_broadcast(out))
    with locked(folder.path, comm), warnings.catch_warnings(action="ignore", category=FrozenChains):
        _resume(job, folder, driver, comm)
        stopped_by = _optimise(job, folder, driver, comm, stop, progress)
        if stopped_by:
            return Outcome(folder.path, driver.step_count, stopped_by=stopped_by)
        return Outcome(folder.path, driver.step_count, _finish(job, folder, driver, hamiltonian, comm))


def _resume(job: Job, folder: RunFolder, driver: Any, comm: Communicator) -> None:
    """Restore the checkpoint, if there is one. Nothing is written until the job is known to fit."""
    steps = job["optimizer"]["steps"]
    with comm.together():
        changes = folder.admit(job) if comm.rank == 0 else []
    restored = driver.restore(folder.checkpoints)
    if not restored and job["ansatz"]["init"]:
        start_from_other_run(job, driver.state)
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
                write_durably(folder.outdated_file, _OUTDATED.format(step=finished_at).encode())
            write_durably(folder.job_file, to_json({"format": FORMAT, **job.to_record()}, indent=1))
            write_durably(folder.versions_file, to_json({"format": FORMAT, **package_versions()}, indent=1))
    state = driver.state
    sites = job.n_sites if "model" in job["system"] else state.hilbert.size
    announce(
        f"{folder.path}: {sites} sites, {state.n_parameters} parameters, "
        f"{state.n_samples} samples, {comm.size} rank{'s' * (comm.size > 1)}"
    )
    earlier = ". The run keeps this default of the vmcsr that started it; a new run gets another"
    announce(f"sector: {describe_sector(name_sector(job, state.hilbert))}{earlier * has_earlier_default(job)}")
    if restored:
        announce("; ".join([f"going on from step {driver.step_count} of {steps}", *changes]))


def _optimise(
    job: Job, folder: RunFolder, driver: Any, comm: Communicator, stop: StopRequest, progress: bool
) -> str | None:
    """Take the remaining steps. Returns the reason to stop before the measurement, if any rank has one."""
    steps, first = job["optimizer"]["steps"], driver.step_count

    def reason() -> str | None:
        return stop.reason(progressed=driver.step_count > first)

    with comm.together():
        log = StepLog(folder, driver, steps, progress=progress) if comm.rank == 0 else None
    try:
        driver.run(
            steps,
            out=[log] if log else [],
            show_progress=False,
            callback=[record_spectrum(every)] if (every := job["output"]["spectrum_every"]) else [],
            checkpoint=folder.checkpoints,
            checkpoint_every=job["output"]["checkpoint_every"],
            checkpoint_seconds=job["output"]["checkpoint_seconds"],
            stop=lambda: reason() is not None,
            verdict=False,
        )
    finally:
        if log:
            log.close()
    return next(filter(None, comm.host_gather(reason())), None)


def _finish(job: Job, folder: RunFolder, driver: Any, hamiltonian: Any, comm: Communicator) -> dict[str, Any]:
    result, evidence = measure(job, driver.state, hamiltonian)
    if not np.isfinite(result["energy"]):
        raise NonFiniteError(
            "the final energy is not finite. Raise optimizer.steps, with the same --out, to go on from the last "
            "sound state"
        )
    with comm.together():
        if comm.rank == 0:
            diagonalised = diagonalise(job, hamiltonian)
            result["sector"] = name_sector(job, hamiltonian.hilbert)
            result |= compare_with_exact(job, diagonalised, result["energy"], result["energy_error"])
            causes = {
                "sector": doubt_about_sector(job, diagonalised),
                "moves": doubt_about_moves(job, hamiltonian, driver.state.sampler),
            }
            result["warnings"] = [{"code": code, "message": text} for code, text in causes.items() if text]
            history = [line["energy"] for line, _ in folder.read_log() if line["energy"] is not None]
            result["warnings"] += verdict(evidence, history, result.get("exact_energy", classical_energy(job)))
            result |= {"steps": driver.step_count, "ranks": comm.size, "format": FORMAT}
            leaves = flatten_dict(driver.state.variables)
            arrays: dict[str, Any] = {"/".join(map(str, path)): np.asarray(leaf) for path, leaf in leaves.items()}
            np.savez(buffer := io.BytesIO(), allow_pickle=False, format=FORMAT, **arrays)
            write_durably(folder.parameters_file, buffer.getvalue())
            write_durably(folder.result_file, to_json(result, indent=1))
            folder.outdated_file.unlink(missing_ok=True)
    return comm.host_broadcast(result)
