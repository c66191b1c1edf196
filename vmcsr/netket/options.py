"""NetKet's options, translated to ours. Two that contradict each other are refused, never ranked."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import netket as nk

from vmcsr.errors import InputError
from vmcsr.optim.step import Schedule

T = TypeVar("T")

_solvers = nk.optimizer.solver
# These solve the shifted system exactly, so any of our solvers finds the same direction.
_EXACT = (_solvers.cholesky, _solvers.cholesky_with_fallback, _solvers.LU, _solvers.solve)
_TRUNCATING = (_solvers.pinv, _solvers.pinv_smooth, _solvers.svd)


def merge(name: str, ours: T, unset: T, **netkets: T | None) -> T:
    """Return the value of our option `name`, or raise InputError if it is asked to have two.

    `ours` is what the user gave for it, and is `unset` if they gave nothing. `netkets` has, by the name of each of
    NetKet's arguments, the value that this asks for, or None.
    """
    asked = {source: value for source, value in netkets.items() if value is not None}
    if ours != unset:
        asked[name] = ours
    if len(set(asked.values())) > 1:
        wishes = ", ".join(f"{source} asks for {value!r}" for source, value in asked.items())
        raise InputError(f"Conflicting choices of {name}: {wishes}. Give one of them only.")
    return next(iter(asked.values()), unset)


def choose(flag: bool | None, if_true: str, if_false: str) -> str | None:
    """Return `if_true` or `if_false` according to `flag`, or None if that is None."""
    return None if flag is None else if_true if flag else if_false


def mode_from(mode: object, holomorphic: bool | None = None) -> str:
    """Return our mode for NetKet's `mode` (a string, a `JacobianMode` or None) and `holomorphic`."""
    named = "auto" if mode is None else str(mode)
    if holomorphic is False and named == "real":
        return named
    return merge("mode", named, "auto", holomorphic=choose(holomorphic, "holomorphic", "complex"))


def solver_name(linear_solver: Callable[..., Any]) -> str | None:
    """Return the name of our solver that does the job of `linear_solver`, or None if that must be called as it is."""
    if linear_solver in _EXACT:
        return "auto"
    if linear_solver in _TRUNCATING:
        return "pinv"
    return "cg" if cg_settings(linear_solver) is not None else None


def cg_settings(solver: Callable[..., Any]) -> dict[str, Any] | None:
    """Return the `tol` and `maxiter` of `solver` if it is JAX's CG with at most these two set, and else None."""
    settings: dict[str, Any] = {}
    if isinstance(solver, functools.partial) and not solver.args:
        settings, solver = dict(solver.keywords), solver.func
    if solver is jax.scipy.sparse.linalg.cg and set(settings) <= {"tol", "maxiter"}:
        return settings
    return None


def value_at(setting: Schedule | None, step: int | None) -> float:
    """Return the value at this `step` of a `setting` of `SR`, which is a number, an optax schedule, or None for 0."""
    if callable(setting):
        if step is None:
            raise InputError("A schedule needs the step: call the preconditioner with `step`.")
        setting = setting(step)
    if isinstance(setting, str):
        raise InputError(f"Expected a number or a schedule, not {setting!r}. Only VMC_SR can adapt its shift.")
    return 0.0 if setting is None else float(setting)
