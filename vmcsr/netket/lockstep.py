"""Keeps the ranks of any NetKet driver in step.

NetKet decides who writes and who stops by JAX's process index, which is 0 on every MPI rank. `install` wraps
the `run` that all its drivers share, so that on several ranks only rank 0 writes logs and shows progress,
a callback that stops one rank stops all, and the parameters are checked to be the same everywhere.
"""

import functools
import inspect
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import netket as nk

from vmcsr.errors import InputError, VmcsrWarning
from vmcsr.netket import fingerprint, private
from vmcsr.netket.adapters.spaces import probes_of
from vmcsr.netket.agreement import Agreement, adopt_rank_zero
from vmcsr.netket.batch import advice_for
from vmcsr.netket.state import MCState
from vmcsr.netket.streams import stream_of
from vmcsr.parallel import Communicator, announce, communicator, get_communicator, launched


@functools.cache
def install() -> None:
    """Wrap NetKet's `run`, once. With one rank the wrapper hands its arguments on untouched."""
    if (launch := launched()) is not None:
        private.set_log_writer(launch.rank == 0)
    stock_run = nk.driver.AbstractDriver.run
    signature = inspect.signature(stock_run)

    @functools.wraps(stock_run)
    def run(driver: Any, *args: Any, **kwargs: Any) -> Any:
        comm = _ranks_of(driver)
        if comm is not None:
            private.set_log_writer(comm.rank == 0)
        if comm is None or comm.size == 1:
            return stock_run(driver, *args, **kwargs)
        call = signature.bind(driver, *args, **kwargs)
        call.apply_defaults()
        given = call.arguments
        require_one_problem(driver, comm)
        with comm.together():
            loggers = loggers_from(given["out"], given["save_params_every"], given["write_every"])
        agreement = Agreement(comm)
        given["out"] = [agreement.logger(logger) for logger in loggers]
        given["callback"] = [agreement.callback(callback) for callback in as_tuple(given["callback"])]
        given["callback"].append(agreement.closing_callback())
        for display in ("show_progress", "timeit"):
            given[display] = given[display] and comm.rank == 0
        stock_run(*call.args, **call.kwargs)
        agreement.raise_failure()
        if _evolves(driver):  # A field that is switched on from 0 shows only later that it differs.
            _require_same_operators(driver, comm)
        return loggers

    nk.driver.AbstractDriver.run = run


def loggers_from(out: Any, save_params_every: int, write_every: int) -> tuple[Any, ...]:
    """The loggers that the `out` of a `run` stands for."""
    if isinstance(out, str | Path):
        return (nk.logging.JsonLog(out, "w", save_params_every, write_every),)
    return as_tuple(out)


def as_tuple(items: Any) -> tuple[Any, ...]:
    return () if items is None else tuple(items) if isinstance(items, Iterable) else (items,)


def _ranks_of(driver: Any) -> Communicator | None:
    """The ranks that run `driver` together, or None if nothing of vmcsr takes part in it."""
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


def require_one_problem(driver: Any, comm: Communicator) -> None:
    """Raise `InputError` on all ranks if they differ in the driver's operators or states. Collective."""
    _require_same_operators(driver, comm)
    state, target = driver.state, getattr(driver, "target_state", None)
    if isinstance(state, MCState):
        state.require_same_on_all_ranks()
    elif len(set(comm.host_gather(communicator.fingerprint(state.variables)))) > 1:
        # NetKet's FullSumState cannot share a seed that it was not given.
        adopt_rank_zero(state, comm)
        announce("The ranks' initial parameters differ; all take those of rank 0.")
    if isinstance(target, nk.vqs.VariationalState):
        comm.require_same("the parameters of the target state", target.variables)
        _give_all_chains(target)


def _evolves(driver: Any) -> bool:
    """Whether the driver's Hamiltonian is a function of time, as that of `TDVP` is."""
    return callable(getattr(driver, "generator", None)) and hasattr(driver, "t")


def _require_same_operators(driver: Any, comm: Communicator) -> None:
    with comm.together():
        operators = private.operators_of(driver)
        if _evolves(driver):
            operators.append(driver.generator(driver.t))
        probes = [probes_of(operator.hilbert) for operator in operators]
        own = list(map(fingerprint.operator_fingerprint, operators, probes))
    comm.require_same("the Hilbert space", probes)
    tolerances = map(fingerprint.operator_tolerance, operators)
    matches = comm.host_gather(all(map(fingerprint.agree, comm.host_broadcast(own), own, tolerances)))
    if not all(matches):
        raise InputError(
            f"Ranks 0 and {matches.index(False)} differ in the Hamiltonian. Build the same on every "
            "rank: give the generator of any random couplings a fixed seed."
        )


def _give_all_chains(target: Any) -> None:
    """Mend the target that `Infidelity_SR` builds when it is given an operator.

    That is a state of NetKet's own class, with a sampler for all chains and the sampler state of this rank's.
    Its random stream is the same on all ranks, so all get the same new chains.
    """
    if type(target) is not nk.vqs.MCState or not isinstance(target.sampler, nk.sampler.MetropolisSampler):
        return
    if len(target.sampler_state.σ) != target.sampler.n_batches:
        stream = stream_of(target.sampler_state)
        target.sampler_state = target.sampler.init_state(private.linen_model(target), target.variables, seed=stream)
