"""Which code is reading a state's samples: code that knows of ranks, or code written for NetKet alone.

A script that is run on ranks is given this rank's samples. Code written for NetKet takes whatever it reads for
all the samples there are, and for samples of |ψ|², so it must be given just that or be refused. Both ask for
`state.samples`, and only the call stack tells them apart. docs/netket.md has the rule as a table.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import PurePath
from types import FrameType
from typing import Any

import netket as nk

from vmcsr.errors import InputError
from vmcsr.netket.insides import private

# A subclass of the state may override these. It then reads for its caller.
_ACCESSORS = ("samples", "sample", "local_estimators")
# NetKet's decorators and transformations, which call a function on behalf of their own caller.
_WRAPPERS = ("netket.utils", "netket.jax")
_in_logger = ContextVar("in_logger", default=False)


def callers() -> Iterator[FrameType]:
    """The call stack, outwards from the caller of the function that calls this."""
    here: Any = inspect.currentframe()
    stack = _outwards(here.f_back.f_back)
    del here  # A frame that holds itself would keep its callers' arrays alive until the collector runs.
    return stack


def package_of(frame: FrameType) -> str:
    return _module_of(frame).partition(".")[0]


def knows_ranks(stack: Iterator[FrameType], builders: frozenset[str]) -> bool:
    """Whether the innermost frame of `stack` knows that a state's samples are those of one rank.

    `builders` are the packages that were running when the state was built. They are the user's program,
    even if they are installed.
    """
    reader = next(frame for frame in stack if not _is_accessor(frame))
    package = package_of(reader)
    if package == "vmcsr":
        return True
    if package == "netket" or (package not in builders and _is_installed(reader)):
        return False
    # The user's own code. What counts is whether it runs as a part of one of NetKet's algorithms.
    rules = private.code_of_rules()
    for frame in _outwards(reader):
        owner = _self_of(frame)
        if frame.f_code in rules:
            return False
        if package_of(frame) == "vmcsr" or isinstance(owner, nk.callbacks.AbstractCallback | private.BaseDriver):
            return True
        in_netket = package_of(frame) == "netket" and not _module_of(frame).startswith(_WRAPPERS)
        if in_netket or isinstance(owner, nk.driver.AbstractDriver):
            return False
    return True


@contextmanager
def logger_running() -> Iterator[None]:
    """Marks the work of a logger, which the other ranks take no part in."""
    token = _in_logger.set(True)
    try:
        yield
    finally:
        _in_logger.reset(token)


def require_all_ranks() -> None:
    """Refuse to wait for the samples of ranks that are not going to send them."""
    if _in_logger.get():
        raise InputError(
            "A logger runs on rank 0 alone, and cannot be given the samples of all ranks. Compute the "
            "quantity in a callback, which runs on all ranks, and put it into log_data."
        )


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _self_of(frame: FrameType) -> Any:
    return frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None


def _is_accessor(frame: FrameType) -> bool:
    """Whether this is a subclass's override of one of the ways to read samples."""
    if frame.f_code.co_name not in _ACCESSORS or package_of(frame) in ("vmcsr", "netket"):
        return False
    return isinstance(_self_of(frame), private.BaseState)


def _is_installed(frame: FrameType) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(PurePath(frame.f_code.co_filename).parts)
