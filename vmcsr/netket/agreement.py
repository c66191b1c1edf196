"""Callbacks and loggers on several ranks.

What one of them asks for on one rank (a stop, a repeated step, or an error from a logger) is noted, and
acted on by all ranks when the hook ends. So the ranks make the same collectives even if their lists of
callbacks and loggers differ.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import netket as nk
from netket.callbacks import AbstractCallback, RunFinished, StopRun
from netket.driver import AbstractDriver
from netket.utils import struct
from netket.vqs import VariationalState

from vmcsr.netket.insides import private
from vmcsr.parallel import Communicator
from vmcsr.parallel.leaves import checksum
from vmcsr.vmc.loop import announce_drift, of_rank_zero

# One entry of the arguments `out` and `callback` of NetKet's `run`.
Logger: TypeAlias = nk.logging.AbstractLog | AbstractCallback
Callback: TypeAlias = AbstractCallback | Callable[..., bool]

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
    """A callback whose hooks all go to `handle(name of the hook, *its arguments)`. Lower `order`s come first."""

    handle: Callable[..., bool | None] = struct.field(pytree_node=False, serialize=False)
    order: float = struct.field(pytree_node=False, serialize=False)

    def __init__(self, handle: Callable[..., bool | None], order: float) -> None:
        self.handle, self.order = handle, order

    @property
    def callback_order(self) -> float:
        """The place of this callback among those of a run."""
        return self.order

    def forward(self, hook: str, *arguments: object) -> bool | None:
        """Pass the name of the `hook` and its `arguments` to `handle`, and return what that does."""
        return self.handle(hook, *arguments)


for _hook in _HOOKS:
    setattr(Hooks, _hook, functools.partialmethod(Hooks.forward, _hook))


class Agreement:
    """The requests that the callbacks and loggers of one run have made on this rank, which is one of `comm`."""

    def __init__(self, comm: Communicator) -> None:
        self.comm = comm
        self.hooks = {"on_step_end"}
        self.stop: tuple[bool, str] | None = None
        self.repeat = False
        self.failure: Exception | None = None
        self.drifted = False

    def callback(self, callback: Callback) -> Callback:
        """Return `callback` in a form that notes its requests instead of raising them."""
        if isinstance(callback, Hooks):  # ours, which agree by themselves
            return callback
        if isinstance(callback, _FOR_RANK_ZERO):
            return self.logger(callback)
        if isinstance(callback, AbstractCallback):
            return self._noting(callback, StopRun, active=True)
        self.hooks.add("before_parameter_update")

        def goes_on(step: float, log_data: dict, driver: AbstractDriver) -> bool:
            if not callback(step, log_data, driver):
                self._note(StopRun(f"the callback {callback} asked for it on rank {self.comm.rank}."))
            return True

        return goes_on

    def logger(self, logger: Logger) -> Logger:
        """Return `logger` in a form that runs on rank 0 alone, and notes its errors instead of raising them."""
        if isinstance(logger, AbstractCallback):
            return self._noting(logger, Exception, active=self.comm.rank == 0)
        # Scripts read a RuntimeLog afterwards, on any rank. It writes its files on rank 0 only.
        active = self.comm.rank == 0 or isinstance(logger, nk.logging.RuntimeLog)
        return _Logger(logger if active else None, self._note)

    def closing_callback(self) -> Hooks:
        """Return the last callback of each hook, which acts on the notes of all ranks. All ranks must call it."""
        self.hooks = set().union(*self.comm.host_gather(self.hooks)) - {"on_run_end", "on_run_error"}
        return Hooks(self._close, float("inf"))

    def raise_failure(self) -> None:
        """Raise on all ranks the error that a logger has met on one. All ranks must call it."""
        with self.comm.together():
            if self.failure is not None:
                raise self.failure

    def _noting(self, callback: AbstractCallback, noted: type[Exception], *, active: bool) -> Hooks:
        kind = type(callback)
        self.hooks |= {hook for hook in _HOOKS if getattr(kind, hook) is not getattr(AbstractCallback, hook)}

        def handle(hook: str, *arguments: object) -> None:
            try:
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

    def _close(self, hook: str, step: int, *arguments: AbstractDriver | dict) -> bool:
        if hook not in self.hooks:
            return False
        driver: AbstractDriver = arguments[-1]
        state = driver.state
        bits = checksum(state.variables) if hook == "on_step_end" and self.comm.size > 1 else None
        notes = self.comm.host_gather((self.stop, self.repeat, self.failure is not None, bits))
        stops, repeats, failures, checksums = zip(*notes, strict=True)
        self.repeat = False
        if any(failures):
            self.raise_failure()
        if len(set(checksums)) > 1:
            state.variables = of_rank_zero(state.variables, self.comm)
            if not self.drifted:
                announce_drift(step)
            self.drifted = True
        for finished, reason in filter(None, stops):
            # NetKet prints the reason for any stop but RunFinished.
            raise (RunFinished if finished or self.comm.rank else StopRun)(reason)
        return any(repeats)


class _Logger:
    """A `logger`, or None on a rank that does not log, whose errors go to `note` in place of being raised."""

    def __init__(self, logger: nk.logging.AbstractLog | None, note: Callable[[Exception], None]) -> None:
        self.logger, self.note = logger, note

    def __call__(self, step: float, log_data: dict, state: VariationalState) -> None:
        self._call("__call__", step, log_data, state)

    def flush(self, state: VariationalState) -> None:
        self._call("flush", state)

    def _call(self, method: str, *arguments: object) -> None:
        try:
            if self.logger is not None:
                getattr(self.logger, method)(*arguments)
        except Exception as error:
            self.note(error)
