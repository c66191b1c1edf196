"""`vmcsr.load`: the state that a run folder holds, for measuring more."""

import os
from pathlib import Path
from typing import Any

from vmcsr.errors import InputError
from vmcsr.jobs.job import Job
from vmcsr.parallel import get_communicator, prepare_process
from vmcsr.storage.run_folder import RunFolder


def load(folder: str | os.PathLike, *, comm: Any = None) -> Any:
    """The `vmcsr.netket.MCState` at the newest checkpoint of a run folder, finished or not.

    The state is in the physical basis: if the job used a sign rule, ψ includes its signs, so measure with
    operators that have none (`netket.operator.Heisenberg(..., sign_rule=False)`). The call is collective, on
    any number of ranks, and writes nothing. It runs the job's `python` code, if it has any: open only
    folders that you trust.
    """
    prepare_process()  # before JAX is imported
    from vmcsr.jobs.build import build_driver, build_state, set_up, state_arguments
    from vmcsr.measure.physical import in_physical_basis
    from vmcsr.netket.driver.attempts import SETTLING_SWEEPS

    comm, run = get_communicator(comm), RunFolder(Path(folder))
    with comm.together():
        saved = Job.stored_in(run) if comm.rank == 0 else None
    job = comm.host_broadcast(saved)
    with comm.together():
        job, operator, model, sampler, _ = set_up(job, warn=False)
    state = build_state(job, sampler, model, comm)
    if not build_driver(job, operator, state).restore(run.checkpoints):
        raise InputError(f"{run.path} has no checkpoint yet: let the job run until it has written one")
    if state.power != 2:
        state.power = 2
        state.sample(n_discard_per_chain=SETTLING_SWEEPS)
        state.reset()
    return in_physical_basis(job.hamiltonian, state, **state_arguments(job, sampler))
