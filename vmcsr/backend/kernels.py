"""The table of CPU kernels. Each has a twin in JAX or NumPy, and must agree with it before it is used.

A kernel is declared beside its twin, with a trial that runs both on a small problem. A trial that passes is
remembered for this source, processor and set of versions. On any doubt the twin runs, and a warning says so.
The trial also compiles the kernel, so of all the processes that share a cache folder only one does that.
"""

import contextlib
import fcntl
import hashlib
import importlib
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

import jax
import jaxlib
import numpy as np

from vmcsr.errors import VmcsrWarning
from vmcsr.parallel.resources import cache_folder
from vmcsr.pytrees import PyTree

KERNELS: dict[str, "Kernel"] = {}
_PROVING = threading.RLock()
_PATIENCE = 30.0  # seconds to wait for a process that compiles the same kernel


def in_one_line(error: Exception) -> str:
    """Return the type and the message of `error` as one line of at most 200 characters."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]


@contextlib.contextmanager
def _after_the_first(lock: Path) -> Iterator[None]:
    """Let the first process that takes the file `lock` run the block at once.

    The others run it together, when that one has left it or when they have waited for `_PATIENCE` seconds.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Without locks, each compiles for itself.
            file = stack.enter_context(lock.open("a+"))
            kind = fcntl.LOCK_EX
            deadline = time.monotonic() + _PATIENCE
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(file, kind | fcntl.LOCK_NB)
                    break
                kind = fcntl.LOCK_SH  # Another process came first, and those who wait for it may share the lock.
                time.sleep(0.02)
        yield


@dataclass(eq=False)
class Kernel:
    """The declaration of a CPU kernel, with the trial that it must pass before it is used.

    Attributes:
        name: The name of the kernel's module in `backend/cpu`.
        trial: A function that is given that module and a variant, such as the dtypes. It returns the kernel's results
            and the twin's, as two trees with matching arrays.
        tolerance: How far these results may differ, relative to the largest entry of each of the twin's arrays.
        beside_any_device: Whether the kernel works on NumPy arrays that are on the host in any case, so that it also
            serves a rank that computes on a GPU.
        usual_variants: The variants that most jobs need, which `vmcsr compile` compiles ahead.
    """

    name: str
    trial: Callable[..., tuple[PyTree, PyTree]]
    tolerance: float = 0.0
    beside_any_device: bool = False
    usual_variants: Sequence[tuple[Hashable, ...]] = ((),)
    _modules: dict[tuple[Hashable, ...], ModuleType | None] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        KERNELS[self.name] = self

    def proven(self, *variant: Hashable) -> ModuleType | None:
        """Return the kernel's module, or None if it has failed its trial.

        `variant` is passed on to the trial, which a process runs at most once for each variant.
        """
        if variant not in self._modules:
            with _PROVING:
                if variant not in self._modules:
                    self._modules[variant] = self._prove(variant)
        return self._modules[variant]

    def _prove(self, variant: tuple[Hashable, ...]) -> ModuleType | None:
        """Return the module if it passes its trial, or has passed it before. On failure, warn and return None."""
        try:
            module = importlib.import_module(f"vmcsr.backend.cpu.{self.name}")
            build = importlib.import_module("vmcsr.backend.cpu.cache").trial_name()
            facts = build, jax.__version__, jaxlib.__version__, self.name, variant
            folder = cache_folder("kernels")
            passed = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]  # the name of the file that records a pass
            if not folder:
                self._run_trial(module, variant)
            elif not (folder / passed).exists():
                with _after_the_first(folder / f"{passed}.lock"):
                    if not (folder / passed).exists():
                        self._run_trial(module, variant)
                        with contextlib.suppress(OSError):
                            (folder / passed).touch()
        except Exception as error:
            warnings.warn(
                f"The CPU kernel {self.name!r} failed its trial ({in_one_line(error)}), so slower code takes its "
                "place. Results are not affected. "
                "Install the versions that vmcsr was tested with, or set VMCSR_KERNELS=0.",
                VmcsrWarning,
                stacklevel=2,
            )
            return None
        return module

    def _run_trial(self, module: ModuleType, variant: tuple[Hashable, ...]) -> None:
        """Run the trial, and raise an error unless the kernel agrees with its twin."""
        with jax.core.eval_context(), jax.enable_x64(True):  # the caller may be tracing
            results = jax.device_get(self.trial(module, *variant))
        if hasattr(module, "xla") and module.xla.has_refused():
            raise RuntimeError("XLA's C interface has changed")
        for found, expected in zip(*map(jax.tree.leaves, results), strict=True):
            tolerance = self.tolerance * np.max(np.abs(expected), initial=0)
            if np.shape(found) != np.shape(expected) or not np.all(np.abs(found - expected) <= tolerance):
                raise ArithmeticError("it disagrees with its twin")
