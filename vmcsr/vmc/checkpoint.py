"""The one way in which a state is stored, `snapshot`, and the one way back, `restore`.

`restore_wave` is the first half of `restore`, for those who want only ψ and its chains.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np

from vmcsr.errors import InputError
from vmcsr.optim.course import Course
from vmcsr.optim.heat import Heat
from vmcsr.optim.safeguard import Safeguard
from vmcsr.optim.state import state_from_arrays, state_to_arrays
from vmcsr.parallel import Communicator, announce
from vmcsr.pytrees import Variables
from vmcsr.sampling.wave_function import WaveFunction
from vmcsr.storage.checkpoints import Checkpoint, read_checkpoint
from vmcsr.storage.leaves import from_arrays, to_arrays
from vmcsr.vmc import fingerprint
from vmcsr.vmc.chains import Chains
from vmcsr.vmc.problem import Problem
from vmcsr.vmc.settings import Settings
from vmcsr.vmc.state import RunState

OF_THE_WAVE = ("variables", "probes", "amplitudes", "chains")  # the entries that `restore_wave` reads


def snapshot(problem: Problem, state: RunState) -> Checkpoint | None:
    """Return the content of a checkpoint of `state` on rank 0, and None on the others. All ranks must call it.

    The content also has fingerprints of `problem`, so that `restore` can refuse another one.
    """
    comm = problem.comm
    chains = None if state.chains is None else state.chains.save()
    with comm.together():
        if comm.rank != 0:
            return None
        probes = problem.space.probes()
        safeguard = state.safeguard._replace(parameters=to_arrays(state.safeguard.parameters))
        return {
            "step": state.step,
            "version": version("vmcsr"),
            "ranks": comm.size,
            "constrained": problem.space.is_constrained,
            "probes": probes,
            "hamiltonian": fingerprint.of_hamiltonian(problem, probes).values,
            "amplitudes": fingerprint.of_amplitudes(problem.wave_function, state.variables, probes),
            "variables": to_arrays(state.variables),
            "optimizer": to_arrays(state.optimizer),
            "solver": state_to_arrays(state.solver),
            "course": state.course._replace(mean=to_arrays(state.course.mean))._asdict(),
            "precautions": {"heat": state.heat._asdict(), "safeguard": safeguard._asdict()},
            "chains": chains,
            "logs": [],  # The plugin keeps the history of NetKet's loggers here.
        }


def read(folder: Path, comm: Communicator) -> Checkpoint | None:
    """Return the newest sound checkpoint in `folder`, or None. Rank 0 of `comm` reads it, and all must call this."""
    with comm.together():
        content = read_checkpoint(folder) if comm.rank == 0 else None
    return comm.host_broadcast(content)


def restore(problem: Problem, settings: Settings, fresh: RunState, content: Checkpoint, folder: Path) -> RunState:
    """Return the state that `content` holds. All ranks must call it.

    `fresh` is any state of `problem` with these `settings`, and gives the form of the result. A checkpoint of another
    calculation is refused, with the name of its `folder`.
    """
    with problem.comm.together(), about_checkpoint(folder):
        require_same_system(problem, content)
        variables, chains = restore_wave(problem.wave_function, fresh.variables, fresh.chains, content)
        parameters = variables["params"]
        optimizer = from_arrays(fresh.optimizer, content["optimizer"], "optimizer")
        is_same_setup = content["ranks"] == problem.comm.size and content["version"] == version("vmcsr")
        solver = state_from_arrays(settings.solver.init(parameters), content["solver"], is_same_setup)
        course = Course(**content["course"])
        course = course._replace(mean=from_arrays(parameters, course.mean, "average") if course.mean else None)
        safeguard = Safeguard(**content["precautions"]["safeguard"])
        sound = from_arrays(parameters, safeguard.parameters, "ansatz") if safeguard.parameters else None
        heat = Heat(**content["precautions"]["heat"])
    return RunState(
        variables, chains, optimizer, solver, content["step"], course, heat, safeguard._replace(parameters=sound)
    )


def restore_wave(
    wave_function: WaveFunction, variables: Variables, chains: Chains | None, content: Checkpoint
) -> tuple[Variables, Chains | None]:
    """Return the variables and the chains in `content`, in the form of these `variables` and `chains`.

    A `content` that has only "variables" leaves the chains as they are. It raises InputError if the saved parameters
    give `wave_function` other amplitudes than they had. It is not collective.
    """
    variables = from_arrays(variables, content["variables"], "ansatz")
    if "chains" not in content:
        return variables, chains
    own = fingerprint.of_amplitudes(wave_function, variables, content["probes"])
    is_single = any(array.dtype in (np.float32, np.complex64) for array in (own, *content["variables"].values()))
    if not fingerprint.amplitudes_agree(content["amplitudes"], own, 1e-2 if is_single else 1e-6):
        raise InputError("The ansatz differs: the saved parameters give it other amplitudes.")
    if chains is not None and content["chains"] is not None:
        return variables, chains.restored(content["chains"])
    if chains is not None or content["chains"] is not None:
        announce("Only one of the checkpoint and this state is sampled: no chains are restored.")
    return variables, chains


@contextmanager
def about_checkpoint(folder: Path) -> Iterator[None]:
    """Say in an InputError of the block that the checkpoint in `folder` is of another calculation."""
    try:
        yield
    except InputError as error:
        raise InputError(
            f"The checkpoint in {folder} is of another calculation. {error} Set that back, or use another folder."
        ) from None


def require_same_system(problem: Problem, content: Checkpoint) -> None:
    """Raise InputError unless the `content` of a checkpoint is of the space and the Hamiltonian of `problem`."""
    space, probes = problem.space, content["probes"]
    if probes.shape[-1] != space.n_sites:
        raise InputError(f"The system has {probes.shape[-1]} sites there and {space.n_sites} here.")
    if content["constrained"] != space.is_constrained or not space.contains(probes).all():
        raise InputError(f"The sector of the Hilbert space differs from this one's, {space}.")
    own, saved = fingerprint.of_hamiltonian(problem, probes), content["hamiltonian"]
    # A checkpoint may say that its Hamiltonian lacked the elements below a cutoff.
    slack = content.get("cutoff", 0) * space.n_sites
    if not (own.matches(saved) or (saved.shape == own.values.shape and np.all(abs(saved - own.values) < slack))):
        raise InputError("The Hamiltonian differs.")
