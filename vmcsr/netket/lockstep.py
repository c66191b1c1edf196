"""Keeps the ranks of a driver in step.

NetKet decides who writes and who stops by JAX's process index, which is 0 on every MPI rank. Here only rank 0 writes
logs and shows progress, a callback that stops one rank stops all, and all are checked to hold the same parameters.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import netket as nk

from vmcsr.netket.adapters.operators import fingerprint_of
from vmcsr.netket.adapters.spaces import domain_of
from vmcsr.netket.agreement import Agreement, Callback, Logger
from vmcsr.netket.insides import private
from vmcsr.netket.state.mc_state import MCState
from vmcsr.parallel import Communicator, announce
from vmcsr.vmc.fingerprint import require_same_operators
from vmcsr.vmc.loop import differ_among_ranks, of_rank_zero

# What the arguments `out` and `callback` of NetKet's `run` take.
Out: TypeAlias = str | Path | Logger | Iterable[Logger] | None
Callbacks: TypeAlias = Callback | Iterable[Callback] | None


def run_in_lockstep(
    driver: nk.driver.AbstractDriver, comm: Communicator, run: Callable[..., Any], given: dict[str, Any]
) -> tuple[Logger, ...]:
    """Call NetKet's `run` for `driver` with the arguments `given` by name, on all ranks of `comm` together."""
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


def loggers_from(out: Out, save_params_every: int | None, write_every: int | None) -> tuple[Logger, ...]:
    """Return the loggers that `out` stands for. A file name gets one with `save_params_every` and `write_every`."""
    if isinstance(out, str | Path):
        return (nk.logging.JsonLog(out, "w", save_params_every, write_every),)
    return as_tuple(out)


def as_tuple(items: Out | Callbacks) -> tuple[Any, ...]:
    """Return the `items`, of which there may be none, one or several, as a tuple."""
    return () if items is None else tuple(items) if isinstance(items, Iterable) else (items,)


def _require_same_states(driver: nk.driver.AbstractDriver, comm: Communicator) -> None:
    state, target = driver.state, getattr(driver, "target_state", None)
    if isinstance(state, MCState):
        state.require_same_on_all_ranks()
    elif differ_among_ranks(state.variables, comm):
        # NetKet's FullSumState cannot share a seed that it was not given.
        state.variables = of_rank_zero(state.variables, comm)
        announce("The ranks' initial parameters differ; all take those of rank 0.")
    if isinstance(target, nk.vqs.VariationalState):
        comm.require_same("the parameters of the target state", target.variables)


def _evolves(driver: nk.driver.AbstractDriver) -> bool:
    """Return whether the driver's Hamiltonian is a function of time, as that of `TDVP` is."""
    return callable(getattr(driver, "generator", None)) and hasattr(driver, "t")


def _require_same_operators(driver: nk.driver.AbstractDriver, comm: Communicator) -> None:
    with comm.together():
        operators = private.operators_of(driver)
        if _evolves(driver):
            operators.append(driver.generator(driver.t))
        probes = [domain_of(operator.hilbert).probes() for operator in operators]
        own = list(map(fingerprint_of, operators, probes))
    require_same_operators(probes, own, comm)
