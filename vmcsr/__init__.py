"""Stochastic reconfiguration for variational Monte Carlo, on any number of MPI ranks.

Names are resolved on first use, so importing this package loads neither JAX, NetKet nor MPI.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from vmcsr.lazy import lazy_attributes

if sys.platform == "win32":
    raise ImportError("vmcsr needs the file locks and the signals of Linux. On Windows, install and run it in WSL 2.")

if TYPE_CHECKING:
    from vmcsr.backend.process import prepare_process
    from vmcsr.diagnostics import check_ansatz
    from vmcsr.errors import InputError, LaunchError, NonFiniteError, VmcsrWarning
    from vmcsr.jobs.loading import load
    from vmcsr.optim import NaturalGradient, StepControl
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

_attribute = lazy_attributes(
    __name__,
    **dict.fromkeys(("InputError", "LaunchError", "NonFiniteError", "VmcsrWarning"), "vmcsr.errors"),
    **dict.fromkeys(("GeometricTensor", "SolveInfo", "geometric_tensor"), "vmcsr.solve"),
    **dict.fromkeys(("NaturalGradient", "StepControl"), "vmcsr.optim"),
    check_ansatz="vmcsr.diagnostics",
    load="vmcsr.jobs.loading",
    prepare_process="vmcsr.backend.process",
)


def __getattr__(name: str) -> Any:
    return import_module("importlib.metadata").version("vmcsr") if name == "__version__" else _attribute(name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
