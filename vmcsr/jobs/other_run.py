"""ansatz.init: the parameters of another run as the start of this one."""

import numpy as np

from vmcsr.errors import InputError
from vmcsr.jobs.build import Setup
from vmcsr.jobs.doubts import Doubt, doubt
from vmcsr.jobs.plan import Stage
from vmcsr.jobs.starting import Origin, variables_from
from vmcsr.jobs.stored import stored_stage
from vmcsr.schema import show
from vmcsr.storage.run_folder import RunFolder
from vmcsr.vmc import checkpoint


def open_other_run(setup: Setup, folder: RunFolder) -> tuple[Origin, list[Doubt]]:
    """Open the run in `folder`, and check that the ansatz of `setup` can hold its parameters. All ranks must call it.

    The second result has a doubt if those parameters mean another state in this job.
    """
    comm = setup.problem.comm
    try:
        with comm.together():
            other = stored_stage(folder) if comm.rank == 0 else None
        other = comm.host_broadcast(other)
        here, there = setup.stage.hamiltonian, other.hamiltonian
        if not (here.needs_netket or there.needs_netket or np.array_equal(here.sign_angles(), there.sign_angles())):
            raise InputError(f"{folder.path} has another lattice or sign rule")
        content = checkpoint.read(folder.checkpoints_of(other.number), comm)
        with comm.together():
            final = folder.read_parameters() if content is None and comm.rank == 0 else None
        content = content or {"variables": comm.host_broadcast(final)}
        variables_from(other, content["variables"], setup)
    except InputError as error:
        raise InputError(f"ansatz.init: {error}") from None
    with comm.together():
        difference = _difference(setup.stage, other) if comm.rank == 0 else None
    difference = comm.host_broadcast(difference)
    doubts = [doubt("init", f"ansatz.init: {folder.path} {difference}")] if difference else []
    return Origin(other, content | {"chains": None}), doubts  # The chains may be of another Hilbert space.


def _difference(stage: Stage, other: Stage) -> str | None:
    """Return what makes the other run's parameters mean something else here. Other couplings do not."""
    here, there = stage.hamiltonian, other.hamiltonian
    start = "so its parameters may be no better a start than random ones"
    if type(here) is not type(there):
        return f"holds another model, {start}"
    if (
        here.graph
        and there.graph
        and {bond[:2] for bond in here.graph.bonds()} != {bond[:2] for bond in there.graph.bonds()}
    ):
        return f"has another lattice, {start}"
    if here.fixed_sz() != there.fixed_sz() or stage.searches:
        return None  # the job asks for another state itself
    for key in ("spin_flip", "wave_vector", "irrep") if stage.sector.has_point_group else ("spin_flip", "wave_vector"):
        number = getattr(other.sector, key)
        if number and number != getattr(stage.sector, key):
            return (
                f"holds a state with {key} = {show(number)}. Its parameters give another state in this job's "
                f"sector: set ansatz.{key} = {show(number)} to keep the state"
            )
    if stage.sector.omits_lattice_parities and not other.sector.omits_lattice_parities:
        return "holds a state that is projected on other symmetries: its parameters give another state here"
    return None
