"""Keeps the ranks of a driver in step.

NetKet decides who writes and who stops by JAX's process index, which is 0 on every MPI rank. Here only rank 0 writes
logs and shows progress, a callback that stops one rank stops all, and all are checked to hold the same parameters.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import netket as nk

from vmcsr.errors import InputError
from vmcsr.netket import fingerprint
from vmcsr.netket.adapters.spaces import probes_of
from vmcsr.netket.agreement import Agreement, adopt_rank_zero
from vmcsr.netket.insides import private
from vmcsr.netket.state.mc_state import MCState
from vmcsr.parallel import Communicator, announce
from vmcsr.parallel.leaves import checksum


def run_in_lockstep(driver: Any, comm: Communicator, run: Callable[..., Any], given: dict[str, Any]) -> Any:
    """Call NetKet's `run` for `driver`, with the arguments `given` by name. Collective."""
    private.set_log_writer(comm.rank == 0)
    if comm.size == 1:
        return run(**given)
    _require_same_operators(driver, comm)
    _require_same_states(driver, comm)
    with comm.together():
        loggers = loggers_from(given["out"], given.get("save_params_every"), given.get("write_every"))
    agreement = Agreement(comm)
    out = [agreement.logger(logger) for logger in loggers]
    callbacks = [*map(agreement.callback, as_tuple(given["callback"])), agreement.closing_callback()]
    displays = {name: given[name] and comm.rank == 0 for name in ("show_progress", "timeit")}
    run(**given | displays | {"out": out, "callback": callbacks})
    agreement.raise_failure()
    if _evolves(driver):  # A field that is switched on from 0 shows only later that it differs.
        _require_same_operators(driver, comm)
    return loggers


def loggers_from(out: Any, save_params_every: Any, write_every: Any) -> tuple[Any, ...]:
    """The loggers that the `out` of a `run` stands for."""
    if isinstance(out, str | Path):
        return (nk.logging.JsonLog(out, "w", save_params_every, write_every),)
    return as_tuple(out)


def as_tuple(items: Any) -> tuple[Any, ...]:
    return () if items is None else tuple(items) if isinstance(items, Iterable) else (items,)


def _require_same_states(driver: Any, comm: Communicator) -> None:
    state, target = driver.state, getattr(driver, "target_state", None)
    if isinstance(state, MCState):
        state.require_same_on_all_ranks()
    elif len(set(comm.host_gather(checksum(state.variables)))) > 1:
        # NetKet's FullSumState cannot share a seed that it was not given.
        adopt_rank_zero(state, comm)
        announce("The ranks' initial parameters differ; all take those of rank 0.")
    if isinstance(target, nk.vqs.VariationalState):
        comm.require_same("the parameters of the target state", target.variables)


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
