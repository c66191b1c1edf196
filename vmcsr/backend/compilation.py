"""Spend less time on compiling: keep compiled code on disk, and do not optimise code that runs only a few times."""

import contextlib
import hashlib
import os
import platform
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from vmcsr.parallel.resources import cache_folder

MAX_BYTES = 2 * 2**30

_FAILURE = r"Error (?:reading|writing) persistent compilation cache entry for '([\w.<>-]+)'"


def quickly_compiled(function: Callable, static_argnums: tuple[int, ...] = ()) -> jax.stages.Wrapped:
    """Compile `function` like `jax.jit` with these `static_argnums`, but without optimisation, in a third of the time.

    It is for code that runs too seldom for optimisation to pay. The result cannot be called inside another `jit`.
    """
    options = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
    if jax.__version_info__ < (0, 11):  # Later versions no longer have the older code generator, which is quicker.
        options["xla_cpu_use_fusion_emitters"] = False
    return jax.jit(function, static_argnums=static_argnums, compiler_options=options)


def keep_compiled_code(*, prune: bool) -> None:
    """Turn on JAX's cache of compiled code, and with `prune` remove its oldest entries beyond `MAX_BYTES`.

    JAX's own settings take precedence.
    """
    if not jax.config.values["jax_enable_compilation_cache"]:
        return
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = cache_folder("jax", _processor_tag())
        if folder is None:
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        compilation_cache.reset_cache()  # A script may have compiled something already.
        if prune:
            _drop_oldest(folder)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    _heal_on_failure(Path(jax.config.values["jax_compilation_cache_dir"]))


def _processor_tag() -> str:
    """Return a name for this processor's instructions.

    Unlike nodes share a home folder, and one must not run code that was compiled for another.
    """
    features = platform.processor()
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        features = next((line for line in lines if line.startswith(("flags", "Features"))), features)
    return f"{platform.machine()}-{hashlib.sha256(features.encode()).hexdigest()[:12]}"


def _heal_on_failure(folder: Path) -> None:
    """Remove an entry of the cache in `folder` whenever JAX warns that it cannot use it.

    JAX writes entries in place and never replaces one, so a kill or a second writer can tear it for good.
    A torn entry fails to decompress; JAX then warns and compiles. Removing it lets JAX write it anew.
    """
    show = warnings.showwarning

    def heal(message: Warning | str, *details: Any, **named: Any) -> None:
        failure = re.match(_FAILURE, str(message))
        if failure is None:
            return show(message, *details, **named)
        for entry in folder.glob(f"{failure[1]}-*-cache"):
            with contextlib.suppress(OSError):
                entry.unlink()

    warnings.filterwarnings("always", message=_FAILURE)
    warnings.showwarning = heal


def _drop_oldest(folder: Path) -> None:
    with contextlib.suppress(OSError):  # another job may be doing the same
        entries = [(entry.stat(), entry) for entry in folder.glob("*-cache")]
        total = 0
        for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
            total += status.st_size
            if total > MAX_BYTES:
                entry.unlink()
