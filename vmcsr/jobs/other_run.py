"""ansatz.init: the parameters of another run as the start of this one."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from vmcsr.errors import InputError, VmcsrWarning
from vmcsr.jobs.folder import RunFolder
from vmcsr.jobs.job import Job
from vmcsr.jobs.sector import leaves_signs_open, spin_flip_of, wave_vector_of
from vmcsr.netket.driver import checkpoint
from vmcsr.storage.leaves import from_arrays, to_arrays


def start_from_other_run(job: Job, state: Any) -> None:
    """Give the state the parameters of the run in ansatz.init. Collective."""
    folder, comm = RunFolder(Path(job["ansatz"]["init"])), state.comm
    try:
        with comm.together():
            other = folder.read_job()
        both_models = "model" in job["system"] and "model" in other["system"]
        if both_models and not np.array_equal(job.turned_sites, other.turned_sites):
            raise InputError(f"{folder.path} has another lattice or sign rule")
        content = checkpoint.read(folder.checkpoints, comm)
        with comm.together():
            saved = _final_parameters(folder) if content is None and comm.rank == 0 else None
        saved = comm.host_broadcast(saved) if content is None else content["variables"]
        # Real parameters may start a complex ansatz, and either may change its precision.
        wanted = to_arrays(state.variables)
        arrays = {
            name: array.astype(wanted[name].dtype)
            if name in wanted and np.can_cast(array.dtype, wanted[name].dtype, "same_kind")
            else array
            for name, array in saved.items()
        }
        state.variables = from_arrays(state.variables, arrays, "ansatz")
    except InputError as error:
        raise InputError(f"ansatz.init: {error}") from None
    if comm.rank == 0 and (difference := _difference(job, other)):
        warnings.warn(f"ansatz.init: {folder.path} {difference}", VmcsrWarning, stacklevel=2)


def _final_parameters(folder: RunFolder) -> dict[str, np.ndarray]:
    if not folder.parameters_file.exists():
        raise InputError(f"{folder.path} has no checkpoint yet, and no {folder.parameters_file.name}")
    try:
        with np.load(folder.parameters_file) as arrays:
            return {name: arrays[name] for name in arrays if "/" in name}  # the others describe the file
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{folder.parameters_file} is damaged: name another run") from None


def _difference(job: Job, other: Job) -> str | None:
    """What makes the other run's parameters mean something else here. Other couplings do not."""
    model, start = job["system"].get("model"), "so its parameters may be no better a start than random ones"
    if model != other["system"].get("model"):
        return f"holds another model, {start}"
    if model is None:
        return None
    if {bond[:2] for bond in job.first_bonds} != {bond[:2] for bond in other.first_bonds}:
        return f"has another lattice, {start}"
    if job["system"].get("total_sz") != other["system"].get("total_sz"):
        return None  # the job asks for another state itself
    for key, number in (("spin_flip", spin_flip_of), ("wave_vector", wave_vector_of)):
        if number(other) and number(other) != number(job):
            return (
                f"holds a state with {key} = {number(other)}. Its parameters give another state in this job's "
                f"sector: set ansatz.{key} = {number(other)} to keep the state"
            )
    if leaves_signs_open(job) and not leaves_signs_open(other):
        return "holds a state that is projected on other symmetries: its parameters give another state here"
    return None
