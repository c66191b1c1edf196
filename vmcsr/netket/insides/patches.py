"""Everything that importing the plugin changes in NetKet and flax. `VMC_SR` runs without any of it."""

import functools
import inspect
import warnings

import flax.serialization
import netket as nk
from netket.driver import AbstractDriver
from netket.observable import AbstractObservable
from netket.sampler import MetropolisSampler
from netket.vqs import VariationalState

from vmcsr.errors import VmcsrWarning
from vmcsr.netket.agreement import Logger
from vmcsr.netket.insides import private, serialization
from vmcsr.netket.insides.streams import stream_of
from vmcsr.netket.lockstep import run_in_lockstep
from vmcsr.netket.qgt import QGT
from vmcsr.netket.real_time import require_a_phase_to_evolve
from vmcsr.netket.state.chains import PerRank
from vmcsr.netket.state.mc_state import MCState
from vmcsr.netket.state.problems import advice_for
from vmcsr.parallel import SERIAL, Communicator, get_communicator, launched

STOCK_RUN, STOCK_CONSTRUCTOR = nk.driver.AbstractDriver.run, nk.sampler.MetropolisSampler.__init__


def install() -> None:
    """Make NetKet's drivers, samplers and loggers aware of ranks, and teach flax to serialise our `MCState`."""
    nk.driver.AbstractDriver.run = _run
    nk.sampler.MetropolisSampler.__init__ = _construct
    launch = launched()
    if launch is not None:
        private.set_log_writer(launch.rank == 0)
    flax.serialization.register_serialization_state(MCState, serialization.to_dict, serialization.from_dict)
    private.get_forward_operator.dispatch(_operator_for_auto_chunk_size)


@functools.wraps(STOCK_RUN)
def _run(driver: AbstractDriver, *args: object, **kwargs: object) -> tuple[Logger, ...]:
    # NetKet's own drivers know nothing of ranks. Ours has seen to that itself.
    comm = None if isinstance(driver, private.BaseDriver) else _ranks_of(driver)
    if comm is None and _uses_our_tensor(driver):
        require_a_phase_to_evolve(driver, SERIAL)
    if comm is None:
        return STOCK_RUN(driver, *args, **kwargs)
    require_a_phase_to_evolve(driver, comm)
    call = inspect.signature(STOCK_RUN).bind(driver, *args, **kwargs)
    call.apply_defaults()
    if comm.size > 1 and hasattr(driver, "target_state"):
        _give_all_chains(driver.target_state)
    return run_in_lockstep(driver, comm, STOCK_RUN, call.arguments)


@functools.wraps(STOCK_CONSTRUCTOR)
def _construct(sampler: MetropolisSampler, *args: object, **kwargs: object) -> None:
    # NetKet sees one device, and so takes `n_chains_per_rank` for the total. Only the state knows its ranks.
    STOCK_CONSTRUCTOR(sampler, *args, **kwargs)
    if kwargs.get("n_chains_per_rank") is not None:
        private.set_chain_count(sampler, PerRank(sampler.n_chains))


def _operator_for_auto_chunk_size(driver: private.BaseDriver) -> AbstractObservable | None:
    return private.hamiltonian(driver)


def _uses_our_tensor(driver: AbstractDriver) -> bool:
    """Return whether a TDVP was given `vmcsr.netket.QGT`, with or without options."""
    constructor = getattr(driver, "qgt", None)
    return getattr(constructor, "func", constructor) is QGT


def _ranks_of(driver: AbstractDriver) -> Communicator | None:
    """Return the ranks that run `driver` together, or None if nothing of vmcsr takes part in it."""
    for owner in (driver, driver.state):
        if isinstance(getattr(owner, "comm", None), Communicator):
            return owner.comm
    launch = launched()
    if launch is None or launch.size == 1:
        return None
    if isinstance(driver.state, nk.vqs.FullSumState):
        return get_communicator(getattr(getattr(driver, "preconditioner", None), "comm", None))
    warnings.warn(
        f"NetKet's {type(driver.state).__name__} knows nothing of MPI: each of the {launch.size} ranks runs "
        f"a calculation of its own. {advice_for(driver.state)}",
        VmcsrWarning,
        stacklevel=3,
    )
    return None


def _give_all_chains(target: VariationalState) -> None:
    """Mend the target that `Infidelity_SR` builds when it is given an operator.

    That is a state of NetKet's own class, with a sampler for all chains and the sampler state of this rank's.
    Its random stream is the same on all ranks, so all get the same new chains.
    """
    if type(target) is not nk.vqs.MCState or not isinstance(target.sampler, nk.sampler.MetropolisSampler):
        return
    if len(target.sampler_state.σ) != target.sampler.n_batches:
        stream = stream_of(target.sampler_state)
        target.sampler_state = target.sampler.init_state(private.linen_model(target), target.variables, seed=stream)
