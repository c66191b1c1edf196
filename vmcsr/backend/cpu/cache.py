"""Keep numba's machine code on disk. Whatever goes wrong with that only means compiling again.

numba's own cache looks at the kernel's file alone, not at the helpers and the lane widths that are compiled into it,
and two writers can make its index point at each other's code. Here each entry is one file, named after all that its
code depends on, and replaced whole. numba has no public way to change its cache: the private names are all here.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding
from numba.core import caching, ccallback, compiler, registry, serialize
from numba.core.compiler_lock import global_compiler_lock

if TYPE_CHECKING:
    from numba.core.codegen import CPUCodegen
    from numba.core.cpu import CPUContext

_BACKEND = Path(__file__).parents[1]  # Kernels import nothing from the layers above this folder.
_CHECKSUM_BYTES = 32


def hash_sources(folder: Path) -> str:
    """Return a digest of the names and the contents of all Python files below `folder`."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("[!.]*.py")):
        digest.update(hashlib.sha256(bytes(path.relative_to(folder)) + b"\0" + path.read_bytes()).digest())
    return digest.hexdigest()[:16]


_SOURCES = hash_sources(_BACKEND)


def build_name() -> str:
    """Return a text that holds all that decides which machine code the kernels become.

    That is the source of `backend/`, the processor, the versions of the tools, and numba's settings.
    """
    # Vector widths follow the host's processor, even where NUMBA_CPU_NAME names another to compile for.
    processor = binding.get_host_cpu_features().flatten(), binding.get_host_cpu_name()
    tools = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    settings = [getattr(numba.config, name) for name in ("OPT", "BOUNDSCHECK", "CPU_NAME", "CPU_FEATURES")]
    return repr((_SOURCES, processor, tools, settings))


@functools.cache
def trial_name() -> str:
    """Return all that a kernel's trial depends on: its machine code, and its twin, which may be in any layer."""
    return build_name() + hash_sources(_BACKEND.parent)


class _Cache(caching.FunctionCache):
    """The compiled versions of one function, each in a file of its own.

    The files lie in the folder that numba picks: NUMBA_CACHE_DIR, else beside the source, else the user's cache folder.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._function_name = f"{function.__module__}.{function.__qualname__}"

    def _entry(self, signature: object, codegen: "CPUCodegen") -> Path:
        """Return the path of the file for the argument types `signature` and the machine that `codegen` targets."""
        key = hashlib.sha256(repr((signature, codegen.magic_tuple(), build_name())).encode()).hexdigest()[:32]
        return Path(self.cache_path, f"{_SOURCES}-{self._function_name}-{key}.kernel")

    def load_overload(self, sig: object, target_context: "CPUContext") -> compiler.CompileResult | None:
        """Return the stored code for the argument types `sig`, or None if its file is missing or damaged."""
        target_context.refresh()
        try:
            stored = self._entry(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: object, data: Any) -> None:
        """Store the code `data` for the argument types `sig`, and delete the entries that other sources have left."""
        if data.library.has_dynamic_globals:  # addresses that hold in this process only
            return
        entry = self._entry(sig, data.codegen)
        draft = entry.with_suffix(f".{uuid.uuid4().hex}.kernel")
        with contextlib.suppress(OSError):
            if hash_sources(_BACKEND) != _SOURCES:  # edited or upgraded under a running process
                return
            entry.parent.mkdir(parents=True, exist_ok=True)
            for other in entry.parent.glob("*.kernel"):
                if not other.name.startswith(_SOURCES):
                    with contextlib.suppress(OSError):
                        other.unlink()
            payload = serialize.dumps(data._reduce())
            try:
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(entry)
            finally:
                draft.unlink(missing_ok=True)


def _cache_for(function: Callable[..., Any]) -> _Cache | caching.NullCache:
    try:
        return _Cache(function)
    except (OSError, RuntimeError):  # no folder is writable, as in a read-only container
        return caching.NullCache()


def prepare_numba() -> None:
    """Let numba import its tables of functions, which takes half a second before it can load any kernel."""
    with global_compiler_lock:
        registry.cpu_target.target_context.refresh()


def cached_njit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Return `numba.njit(**options)(function)`, with its machine code kept on disk.

    `function` must be at the top level of one of this package's modules.
    """
    compiled: Any = numba.njit(**options)(function)
    compiled._cache = _cache_for(function)
    return compiled


def cached_cfunc(function: Callable[[int], int], **options: Any) -> ccallback.CFunc:
    """Compile `function` into a C callback from int64 to int64, as `numba.cfunc` does, with its code kept on disk.

    `function` must be at the top level of one of this package's modules. `options` are numba's.
    """
    compiled: Any = ccallback.CFunc(function, ((numba.int64,), numba.int64), locals={}, options=options)
    compiled._cache = _cache_for(function)
    compiled.compile()
    return compiled
