"""Checks of the arguments that the tensor and the optimizer share."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from vmcsr.errors import InputError

METHODS = ("auto", "matrix_free", "dense", "factored")
MODES = ("auto", "real", "complex", "holomorphic")
SOLVERS = ("auto", "cg", "minsr", "cholesky", "pinv")
PRECONDITIONERS = ("auto", "none", "nystrom")


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}. Choose one of: {', '.join(choices)}.")


def checked_number(name: str, value: Any, below: float = math.inf) -> float:
    """`value` as a float in [0, below)."""
    try:
        number = math.nan if isinstance(value, str | bool) else float(value)
    except TypeError:
        number = math.nan
    if not 0 <= number < below:
        limit = "finite" if below == math.inf else f"below {below:g}"
        raise InputError(f"{name} is {value!r}. It must be a number, at least 0 and {limit}.")
    return number


def check_count(name: str, value: Any, least: int = 1) -> None:
    if value is not None and (not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least):
        raise InputError(f"{name} is {value!r}. It must be None or a whole number, at least {least}.")


def check_tensor_options(method: str, mode: str) -> None:
    check_choice("method", method, METHODS)
    check_choice("mode", mode, MODES)


def check_solver_options(solver: str, tol: float, maxiter: int | None, preconditioner: str) -> None:
    check_choice("solver", solver, SOLVERS)
    check_choice("preconditioner", preconditioner, PRECONDITIONERS)
    checked_number("tol", tol, below=1)
    check_count("maxiter", maxiter, least=0)
