"""Open the state that a run folder holds, in order to measure it or to keep another state orthogonal to it."""

from typing import Any, NamedTuple

import vmcsr.netket as vnk
from vmcsr.errors import InputError
from vmcsr.jobs.build import Setup, set_up
from vmcsr.jobs.plan import Stage
from vmcsr.jobs.stored import finished_stage, stored_stage
from vmcsr.measure.amplitudes import gauge_phase
from vmcsr.netket.adapters.physical import InPhysicalBasis
from vmcsr.netket.state.problems import StateChains
from vmcsr.parallel import Communicator
from vmcsr.pytrees import Variables
from vmcsr.storage.checkpoints import Checkpoint, read_checkpoint
from vmcsr.storage.run_folder import RunFolder, last_stage
from vmcsr.vmc import checkpoint
from vmcsr.vmc.chains import SETTLING_SWEEPS, SWEEPS_FROM_RANDOM, Chains
from vmcsr.vmc.walk import Walk


class Opened(NamedTuple):
    """A state in the basis of its ansatz: its `setup`, its `variables`, and this rank's `chains`."""

    setup: Setup
    variables: Variables
    chains: Chains

    def walk(self, n_samples: int | None = None) -> Walk:
        """Return a walk to measure with, which draws `n_samples` of |ψ|², or by default as many as a step."""
        return Walk.for_measuring(self.setup.problem, self.variables, self.chains, n_samples)

    def as_netket_state(self) -> vnk.MCState:
        """Return the state as an `MCState` in the physical basis, which samples |ψ|². All ranks must call it."""
        setup, keys, space = self.setup, self.setup.stage.sampling, self.setup.space
        slopes, offset = gauge_phase(setup.stage.hamiltonian)
        model: dict[str, Any] = {"model": setup.module}
        if slopes.any() or not space.is_free:
            model = InPhysicalBasis(setup.model, space.hilbert, slopes, offset).arguments_of_a_state()
        sampler = setup.netket_sampler()
        state = vnk.MCState(
            sampler if self.chains.is_direct else sampler.replace(n_chains=self.chains.total),
            **model,
            variables=self.variables,
            n_samples=self.chains.total * setup.problem.sampling.chain_length(self.chains.total),
            n_discard_per_chain=0 if self.chains.is_direct else keys.discard,
            seed=keys.seed,
            unique=keys.unique,
            precision=keys.precision,
            memory_gb=setup.stage.resources.memory_gb,
            comm=setup.problem.comm,
        )
        own = StateChains.of(state, state.comm)
        assert own is not None
        own.restored(self.chains.save()).give_to_owner()
        return state


def open_state(stage: Stage, content: Checkpoint, comm: Communicator) -> Opened:
    """Return the state of `stage` that the `content` of a checkpoint holds. All ranks of `comm` must call it.

    If the content has only the variables, new chains are brought into equilibrium.
    """
    with comm.together():
        setup = set_up(stage, comm)
        wave_function = setup.problem.wave_function
        variables, chains = checkpoint.restore_wave(wave_function, setup.fresh_variables, setup.fresh_chains(), content)
        assert chains is not None
        if "chains" not in content:
            chains = Walk(setup.problem, variables, chains).draw(length=1, discard=SWEEPS_FROM_RANDOM).chains
    return Opened(setup, variables, chains)


def final_state(folder: RunFolder, comm: Communicator) -> Opened:
    """Return the state that the result in `folder` is of. All ranks of `comm` must call it."""
    found = None
    with comm.together():
        if comm.rank == 0:
            stage, result = finished_stage(folder)
            found = stage, content_of_result(folder, result)
    stage, content = comm.host_broadcast(found)
    return open_state(stage, content, comm)


def newest_state(folder: RunFolder, comm: Communicator) -> vnk.MCState:
    """Return the state at the newest checkpoint in `folder`, as `vmcsr.load` does. All ranks of `comm` must call it."""
    with comm.together():
        stage = stored_stage(folder) if comm.rank == 0 else None
    stage = comm.host_broadcast(stage)
    place = folder.checkpoints_of(stage.number)
    content = checkpoint.read(place, comm)
    if content is None:
        raise InputError(f"{folder.path} has no checkpoint yet: let the job run until it has written one")
    with checkpoint.about_checkpoint(place):
        opened = open_state(stage, content, comm)
        with comm.together():
            checkpoint.require_same_system(opened.setup.problem, content)
    state = opened.as_netket_state()
    if stage.sampling.power != 2:
        with comm.together():
            state.sample_locally(n_discard_per_chain=SETTLING_SWEEPS)
        state.reset()
    return state


def content_of_result(folder: RunFolder, result: dict[str, Any]) -> Checkpoint:
    """Return what `open_state` needs of the state in `folder` that `result` is of.

    If the last checkpoint is lost, the chains are lost with it, and only the final parameters are returned.
    """
    last = last_stage(result)
    content = read_checkpoint(folder.checkpoints_of(last["stage"]))
    if content and content["step"] == last["steps"]:
        return {name: content[name] for name in checkpoint.OF_THE_WAVE}
    return {"variables": folder.read_parameters()}
