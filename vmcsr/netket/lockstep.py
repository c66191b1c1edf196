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
from vmcsr.netket.agreement import Agreement, adopt_rank_zero
from vmcsr.netket.state import MCState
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
        require_one_problem(driver.state, private.hamiltonian(driver), comm)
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
        "a calculation of its own. Build the state with vmcsr.netket.MCState to make them one.",
        VmcsrWarning,
        stacklevel=3,
    )
    return None


def require_one_problem(state: Any, hamiltonian: Any, comm: Communicator) -> None:
    """Raise `InputError` on all ranks if they differ in the Hamiltonian or the state."""
    if comm.size == 1:
        return
    if hamiltonian is not None:
        probes = fingerprint.probes_of(hamiltonian.hilbert)
        comm.require_same("the Hilbert space", probes)
        own = fingerprint.operator_fingerprint(hamiltonian, probes)
        tolerance = fingerprint.operator_tolerance(hamiltonian)
        matches = comm.host_gather(fingerprint.agree(comm.host_broadcast(own), own, tolerance))
        if not all(matches):
            raise InputError(
                f"Ranks 0 and {matches.index(False)} differ in the Hamiltonian. Build the same on every "
                "rank: give the generator of any random couplings a fixed seed."
            )
    if isinstance(state, MCState):
        state.require_same_on_all_ranks()
    elif len(set(comm.host_gather(communicator.fingerprint(state.variables)))) > 1:
        # NetKet's FullSumState cannot share a seed that it was not given.
        adopt_rank_zero(state, comm)
        announce("The ranks' initial parameters differ; all take those of rank 0.")
