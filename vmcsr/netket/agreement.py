"""Callbacks and loggers on several ranks.

What one of them asks for on one rank (a stop, a repeated step, or an error from a logger) is noted, and
acted on by all ranks when the hook ends. So the ranks make the same collectives even if their lists of
callbacks and loggers differ.
"""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import netket as nk
from netket.callbacks import AbstractCallback, RunFinished, StopRun
from netket.utils import struct

from vmcsr.netket.insides import private, readers
from vmcsr.parallel import Communicator, announce
from vmcsr.parallel.leaves import checksum
from vmcsr.storage.leaves import from_arrays, to_arrays

_HOOKS = (
    "on_run_start",
    "on_step_start",
    "on_compute_update_start",
    "on_compute_update_end",
    "before_parameter_update",
    "on_step_end",
    "on_run_end",
    "on_run_error",
)
_FOR_RANK_ZERO = (*private.PROGRESS_BARS, nk.logging.SaveVariationalState, nk.callbacks.AutoSlurmRequeue)


class Hooks(AbstractCallback):
    """A callback whose hooks all go to `handle(name of the hook, *its arguments)`."""

    handle: Callable[..., Any] = struct.field(pytree_node=False, serialize=False)
    order: float = struct.field(pytree_node=False, serialize=False)

    def __init__(self, handle: Callable[..., Any], order: float) -> None:
        self.handle, self.order = handle, order

    @property
    def callback_order(self) -> float:
        return self.order

    def forward(self, hook: str, *arguments: Any) -> Any:
        return self.handle(hook, *arguments)


for _hook in _HOOKS:
    setattr(Hooks, _hook, functools.partialmethod(Hooks.forward, _hook))


class Agreement:
    """What the callbacks and loggers of one run have asked for on this rank."""

    def __init__(self, comm: Communicator) -> None:
        self.comm = comm
        self.hooks = {"on_step_end"}
        self.stop: tuple[bool, str] | None = None
        self.repeat = False
        self.failure: Exception | None = None
        self.drifted = False

    def callback(self, callback: Any) -> Any:
        """`callback`, with its requests noted instead of raised."""
        if isinstance(callback, Hooks):  # ours, which agree by themselves
            return callback
        if isinstance(callback, _FOR_RANK_ZERO):
            return self.logger(callback)
        if isinstance(callback, AbstractCallback):
            return self._noting(callback, StopRun, active=True)
        self.hooks.add("before_parameter_update")

        def goes_on(step: Any, log_data: dict, driver: Any) -> bool:
            if not callback(step, log_data, driver):
                self._note(StopRun(f"the callback {callback} asked for it on rank {self.comm.rank}."))
            return True

        return goes_on

    def logger(self, logger: Any) -> Any:
        """`logger` for rank 0 alone, with its errors noted instead of raised."""
        if isinstance(logger, AbstractCallback):
            return self._noting(logger, Exception, active=self.comm.rank == 0)
        # Scripts read a RuntimeLog afterwards, on any rank. It writes its files on rank 0 only.
        active = self.comm.rank == 0 or isinstance(logger, nk.logging.RuntimeLog)
        return _Logger(logger if active else None, self._note)

    def closing_callback(self) -> Hooks:
        """The callback that comes last in each hook, and acts on the notes of all ranks. Collective."""
        self.hooks = set().union(*self.comm.host_gather(self.hooks)) - {"on_run_end", "on_run_error"}
        return Hooks(self._close, float("inf"))

    def raise_failure(self) -> None:
        """Raise on all ranks the error that a logger has met on one. Collective."""
        with self.comm.together():
            if self.failure is not None:
                raise self.failure

    def _noting(self, callback: Any, noted: type[Exception], *, active: bool) -> Hooks:
        kind = type(callback)
        self.hooks |= {hook for hook in _HOOKS if getattr(kind, hook) is not getattr(AbstractCallback, hook)}

        def handle(hook: str, *arguments: Any) -> None:
            try:
                with nullcontext() if noted is StopRun else readers.logger_running():
                    if active and getattr(callback, hook)(*arguments) is True:
                        self.repeat |= hook == "on_compute_update_end"
            except noted as request:
                self._note(request)

        return Hooks(handle, callback.callback_order)

    def _note(self, request: Exception) -> None:
        if isinstance(request, StopRun):
            self.stop = self.stop or (isinstance(request, RunFinished), str(request))
        else:
            self.failure = self.failure or request

    def _close(self, hook: str, step: Any, *arguments: Any) -> bool:
        if hook not in self.hooks:
            return False
        state = arguments[-1].state
        bits = hook == "on_step_end" and self.comm.size > 1 and checksum(state.variables)
        notes = self.comm.host_gather((self.stop, self.repeat, self.failure is not None, bits))
        stops, repeats, failures, checksums = zip(*notes, strict=True)
        self.repeat = False
        if any(failures):
            self.raise_failure()
        if len(set(checksums)) > 1:
            adopt_rank_zero(state, self.comm)
            if not self.drifted:
                announce(
                    f"The ranks' parameters differed after step {step}; all take those of rank 0. Rounding "
                    "on unlike processors does this, and so does a callback that depends on the rank."
                )
            self.drifted = True
        for finished, reason in filter(None, stops):
            # NetKet prints the reason for any stop but RunFinished.
            raise (RunFinished if finished or self.comm.rank else StopRun)(reason)
        return any(repeats)


class _Logger:
    def __init__(self, logger: Any, note: Callable[[Exception], None]) -> None:
        self.logger, self.note = logger, note

    def __call__(self, step: Any, log_data: dict, state: Any) -> None:
        self._call("__call__", step, log_data, state)

    def flush(self, state: Any) -> None:
        self._call("flush", state)

    def _call(self, method: str, *arguments: Any) -> None:
        try:
            if self.logger is not None:
                with readers.logger_running():
                    getattr(self.logger, method)(*arguments)
        except Exception as error:
            self.note(error)


def adopt_rank_zero(state: Any, comm: Communicator) -> None:
    """Give the state rank 0's variables on all ranks. Collective."""
    arrays = comm.host_broadcast(to_arrays(state.variables))
    with comm.together():
        state.variables = from_arrays(state.variables, arrays, "ansatz of rank 0")
