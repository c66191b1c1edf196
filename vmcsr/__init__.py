"""Stochastic reconfiguration for variational Monte Carlo, on any number of MPI ranks.

Names are resolved on first use, so importing this package loads neither JAX, NetKet nor MPI.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vmcsr.diagnostics import check_ansatz
    from vmcsr.errors import InputError, LaunchError, NonFiniteError, VmcsrWarning
    from vmcsr.jobs import load
    from vmcsr.optim import NaturalGradient, StepControl
    from vmcsr.parallel import prepare_process
    from vmcsr.solve import GeometricTensor, SolveInfo, geometric_tensor

__all__ = [
    "GeometricTensor",
    "InputError",
    "LaunchError",
    "NaturalGradient",
    "NonFiniteError",
    "SolveInfo",
    "StepControl",
    "VmcsrWarning",
    "check_ansatz",
    "geometric_tensor",
    "load",
    "prepare_process",
]

_HOMES = {
    "GeometricTensor": "solve",
    "InputError": "errors",
    "LaunchError": "errors",
    "NaturalGradient": "optim",
    "NonFiniteError": "errors",
    "SolveInfo": "solve",
    "StepControl": "optim",
    "VmcsrWarning": "errors",
    "check_ansatz": "diagnostics",
    "geometric_tensor": "solve",
    "load": "jobs",
    "prepare_process": "parallel",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("vmcsr")
    if name not in _HOMES:
        raise AttributeError(f"module 'vmcsr' has no attribute {name!r}")
    return getattr(import_module(f"vmcsr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
