"""What a checkpoint of `VMC_SR` holds, and how a driver is put back into that state."""

import copy
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import netket as nk
import numpy as np

from vmcsr.errors import InputError
from vmcsr.netket import fingerprint, history, private
from vmcsr.netket.adapters.spaces import in_sector, probes_of
from vmcsr.netket.chains import Chains
from vmcsr.optim import state_from_arrays, state_to_arrays
from vmcsr.optim.course import Course
from vmcsr.parallel import Communicator, announce
from vmcsr.storage import checkpoints as store
from vmcsr.storage.leaves import from_arrays, to_arrays


def save(driver: Any, folder: Path, step: int, sampler_state: Any, loggers: Sequence[Any]) -> None:
    """Write the driver as it is after `step` steps, its chains at `sampler_state`. Collective."""
    state, comm = driver.state, driver.comm
    chains = None
    if sampler_state is not None:
        chains = Chains(state.sampler, comm).save(sampler_state)
        chains["requested"] = getattr(state, "requested_chains", chains["count"])
    with comm.together():
        if comm.rank != 0:
            return
        # A log may be ahead of a checkpoint, but never behind it.
        for logger in loggers:
            if hasattr(logger, "flush"):
                logger.flush(state)
        probes = probes_of(state.hilbert)
        content = {
            "step": step,
            "version": version("vmcsr"),
            "ranks": comm.size,
            "constrained": bool(getattr(state.hilbert, "constrained", False)),
            "probes": probes,
            "hamiltonian": fingerprint.operator_fingerprint(private.hamiltonian(driver), probes),
            "amplitudes": fingerprint.model_fingerprint(state, probes),
            "variables": to_arrays(state.variables),
            "optimizer": to_arrays(private.optimizer_state(driver)),
            "solver": state_to_arrays(driver.solver_memory),
            "course": driver.course._replace(mean=to_arrays(driver.course.mean))._asdict(),
            "precautions": driver.precautions.to_record(),
            "chains": chains,
            "logs": [history.encode(logger.data) for logger in _with_history(loggers)],
        }
        store.write_checkpoint(folder, step, content)


def read(folder: str | os.PathLike, comm: Communicator) -> dict[str, Any] | None:
    """The newest sound checkpoint, read by rank 0 for all. Collective."""
    with comm.together():
        content = store.read_checkpoint(Path(folder)) if comm.rank == 0 else None
    return comm.host_broadcast(content)


def restore(driver: Any, content: dict[str, Any], folder: str | os.PathLike, *, apply: bool = True) -> None:
    """Check that `content` fits the driver, and put the driver into that state. Collective.

    If it does not fit, the driver is left as it was.
    """
    comm, state = driver.comm, copy.copy(driver.state)
    with comm.together():
        try:
            _require_same_system(private.hamiltonian(driver), content)
            state.variables = from_arrays(state.variables, content["variables"], "ansatz")
            _require_same_function(state, content)
            optimizer = from_arrays(private.optimizer_state(driver), content["optimizer"], "optimizer")
            same_setup = content["ranks"] == comm.size and content["version"] == version("vmcsr")
            memory = state_from_arrays(driver.solver.init(state.parameters), content["solver"], same_setup)
            course = Course(**content.get("course", {}))
            course = course._replace(
                mean=from_arrays(state.parameters, course.mean, "average") if course.mean else None
            )
            precautions = driver.precautions.restored(content.get("precautions"), state.parameters, content["step"])
            if apply:
                _restore_chains(state, content["chains"], comm)
        except InputError as error:
            raise InputError(
                f"The checkpoint in {folder} is of another calculation. {error} Set that back, or use another folder."
            ) from None
    if apply:
        private.take_attributes(driver.state, state)
        private.set_optimizer_state(driver, optimizer)
        private.set_step_count(driver, content["step"])
        driver.solver_memory, driver.course, driver.precautions = memory, course, precautions


def restore_logs(loggers: Sequence[Any], content: dict[str, Any], *, overwrite: bool) -> None:
    """Give NetKet's in-memory and JSON loggers the steps before the checkpoint."""
    for logger, saved in zip(_with_history(loggers), content["logs"], strict=False):
        if overwrite or not len(logger.data):
            private.set_log_data(logger, history.decode(saved))


def _with_history(loggers: Sequence[Any]) -> list[Any]:
    return [logger for logger in loggers if isinstance(logger, nk.logging.RuntimeLog)]


def _require_same_system(hamiltonian: Any, content: dict[str, Any]) -> None:
    hilbert, probes = hamiltonian.hilbert, content["probes"]
    if probes.shape[-1] != hilbert.size:
        raise InputError(f"The system has {probes.shape[-1]} sites there and {hilbert.size} here.")
    if content["constrained"] != bool(getattr(hilbert, "constrained", False)) or not in_sector(hilbert, probes):
        raise InputError(f"The sector of the Hilbert space differs from this one's, {hilbert}.")
    own = fingerprint.operator_fingerprint(hamiltonian, probes)
    saved = content["hamiltonian"]
    # Jobs of the first release, which recorded no precautions, dropped the elements under NetKet's cutoff.
    was_cut = (
        "precautions" not in content and saved.shape == own.shape and np.all(abs(saved - own) < 1e-9 * hilbert.size)
    )
    if not (was_cut or fingerprint.agree(saved, own, fingerprint.operator_tolerance(hamiltonian))):
        raise InputError("The Hamiltonian differs.")


def _require_same_function(state: Any, content: dict[str, Any]) -> None:
    own = fingerprint.model_fingerprint(state, content["probes"])
    single = any(array.dtype in (np.float32, np.complex64) for array in (own, *content["variables"].values()))
    if not fingerprint.amplitudes_agree(content["amplitudes"], own, 1e-2 if single else 1e-6):
        raise InputError("The ansatz differs: the saved parameters give it other amplitudes.")


def _restore_chains(state: Any, saved: dict[str, Any] | None, comm: Communicator) -> None:
    if (saved is None) != isinstance(state, nk.vqs.FullSumState):
        announce("Only one of the checkpoint and this state is sampled: no chains are restored.")
        return
    if saved is None:
        return
    chains = Chains(state.sampler, comm)
    if chains.divisible and saved["chains"] and saved["count"] != chains.total:
        requested = getattr(state, "requested_chains", chains.total)
        if saved["count"] > chains.total and saved["requested"] == requested:
            announce(f"Keeping all {saved['count']} chains of the checkpoint, which ran on more ranks.")
            state.sampler = state.sampler.replace(n_chains=saved["count"])
            state.requested_chains = requested
            chains = Chains(state.sampler, comm)
        else:
            announce(
                f"The checkpoint holds {saved['count']} chains and this state runs {chains.total}: the saved "
                "ones are repeated or left out to fit, and every chain has its own random stream."
            )
    state.sampler_state = chains.restore(state.sampler_state, saved)
    state.reset()
