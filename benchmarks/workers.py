"""Each contender lives in a process of its own, so that it has its own peak memory and can be cut short."""

import importlib
import multiprocessing
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Worker:
    """An instance of the class `kind` ("module:Class") in another process. It sleeps between calls."""

    def __init__(self, kind: str, *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, kind, arguments), daemon=True)
        self._process.start()
        theirs.close()
        self._pipe.recv()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        """The method's result. After a TimeoutError the worker is gone."""
        self._pipe.send((method, arguments))
        if not self._pipe.poll(timeout):
            self.close()
            raise TimeoutError
        return self._pipe.recv()

    def peak_gb(self) -> float:
        return peak_gb(self._process.pid)

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def _serve(pipe: Any, kind: str, arguments: tuple) -> None:
    module, _, name = kind.partition(":")
    instance = getattr(importlib.import_module(module), name)(*arguments)
    pipe.send(None)
    while True:
        method, arguments = pipe.recv()
        pipe.send(getattr(instance, method)(*arguments))


def in_new_process(function: str, *arguments: Any) -> Any:
    """The result of "module:function"."""
    with Worker(f"{__name__}:_Caller") as worker:
        return worker.call("call", function, arguments)


class _Caller:
    def call(self, function: str, arguments: tuple) -> Any:
        module, _, name = function.partition(":")
        return getattr(importlib.import_module(module), name)(*arguments)


def peak_gb(pid: Any = "self") -> float:
    """The most memory that a process has held."""
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e9


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    import jax

    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result
