"""ansatz.init: the parameters of another run as the start of this one."""

import warnings
from typing import Any

import numpy as np

from vmcsr.errors import InputError, VmcsrWarning
from vmcsr.jobs.job import Job
from vmcsr.netket.driver import checkpoint
from vmcsr.storage.leaves import from_arrays, to_arrays
from vmcsr.storage.run_folder import RunFolder


def start_from_other_run(job: Job, folder: RunFolder, state: Any) -> None:
    """Give the state the parameters of the run in `folder`. Collective."""
    comm = state.comm
    try:
        with comm.together():
            other = Job.stored_in(folder)
        here, there = job.hamiltonian, other.hamiltonian
        if here.graph and there.graph and not np.array_equal(here.rotated_sites(), there.rotated_sites()):
            raise InputError(f"{folder.path} has another lattice or sign rule")
        content = checkpoint.read(folder.checkpoints, comm)
        with comm.together():
            final = folder.read_parameters() if content is None and comm.rank == 0 else None
        saved = comm.host_broadcast(final) if content is None else content["variables"]
        arrays = job.ansatz.parameters_from(saved, to_arrays(state.variables))
        state.variables = from_arrays(state.variables, arrays, "ansatz")
    except InputError as error:
        raise InputError(f"ansatz.init: {error}") from None
    if comm.rank == 0 and (difference := _difference(job, other)):
        warnings.warn(f"ansatz.init: {folder.path} {difference}", VmcsrWarning, stacklevel=2)


def _difference(job: Job, other: Job) -> str | None:
    """What makes the other run's parameters mean something else here. Other couplings do not."""
    here, there = job.hamiltonian, other.hamiltonian
    start = "so its parameters may be no better a start than random ones"
    if type(here) is not type(there):
        return f"holds another model, {start}"
    if here.graph and {bond[:2] for bond in here.graph.bonds()} != {bond[:2] for bond in there.graph.bonds()}:
        return f"has another lattice, {start}"
    if here.fixed_sz() != there.fixed_sz():
        return None  # the job asks for another state itself
    for key in ("spin_flip", "wave_vector"):
        if (number := getattr(other.sector, key)) and number != getattr(job.sector, key):
            return (
                f"holds a state with {key} = {number}. Its parameters give another state in this job's "
                f"sector: set ansatz.{key} = {number} to keep the state"
            )
    if job.sector.omits_lattice_parities and not other.sector.omits_lattice_parities:
        return "holds a state that is projected on other symmetries: its parameters give another state here"
    return None
