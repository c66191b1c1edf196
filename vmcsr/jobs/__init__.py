"""Job files, run folders and the commands that work on them. Importing this does not import JAX."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vmcsr.jobs.loading import load

__all__ = ["load"]


def __getattr__(name: str) -> Any:
    if name != "load":
        raise AttributeError(f"module 'vmcsr.jobs' has no attribute {name!r}")
    from vmcsr.jobs.loading import load  # NumPy with it, which `vmcsr --help` can do without

    return load
