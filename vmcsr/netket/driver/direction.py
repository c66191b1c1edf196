"""From the arguments of `VMC_SR` to its `Step`: on our solvers, or on a function of the user's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from vmcsr.errors import InputError, NonFiniteError
from vmcsr.netket import options
from vmcsr.optim.state import StepState
from vmcsr.optim.step import Sampled, Settings, Step
from vmcsr.solve import SolveInfo
from vmcsr.solve.build import TensorBuilder
from vmcsr.solve.iteration import relative_norm
from vmcsr.solve.options import Request
from vmcsr.storage.leaves import is_finite

_TOL = 1e-5


def build_step(
    builder: TensorBuilder,
    linear_solver: Any,
    use_ntk: bool | None,
    tol: float | None,
    adaptive: list[str],
    **ours: Any,
) -> Step:
    """`ours` are the options, and `adaptive` the settings on "auto", that a function of the user's cannot honour."""
    named = "auto" if linear_solver is None else options.solver_name(linear_solver)
    cg = (linear_solver and options.cg_settings(linear_solver)) or {}
    tol = options.merge("tol", tol, None, linear_solver=cg.get("tol"))
    tol = _TOL if tol is None else tol
    if named is None:
        given = [name for name, value in ours.items() if value not in (None, "auto")]
        if given := given + [f"an adaptive {name}" for name in adaptive]:
            raise InputError(f"Only vmcsr's solvers take {', '.join(given)}: leave that out, or linear_solver.")
        return FunctionStep(builder, Request("auto", tol, None), function=linear_solver)
    netkets = {"use_ntk": options.choose(use_ntk, "minsr", "cholesky")} if named == "auto" else {"linear_solver": named}
    solver = options.merge("solver", ours.pop("solver"), "auto", **netkets)
    maxiter = options.merge("maxiter", ours.pop("maxiter"), None, linear_solver=cg.get("maxiter"))
    return Step(builder, Request(solver, tol, maxiter, ours.pop("preconditioner"), ours.pop("snr")), **ours)


@dataclass(kw_only=True)
class FunctionStep(Step):
    """d = function(S + D, F + μ D d_previous), with S as a dense matrix."""

    function: Callable[..., Any]

    def take(self, state: StepState, data: Sampled, now: Settings, progress: float) -> tuple[Any, StepState, SolveInfo]:
        tensor = self.builder.build(data.params, data.model_state, data.samples, data.weights, now.shift, now.scale)
        force, previous = map(tensor.layout.flatten, (tensor.force(data.local_energies), state.previous))
        d, residual = _call(self.function, tensor.to_dense(), force, now.momentum * previous, now.shift, now.scale)
        if self.builder.comm.any(not is_finite(d)):
            raise NonFiniteError("linear_solver gave a direction that is not finite.")
        direction, converged = tensor.layout.unflatten(d), float(residual) <= self.request.tol
        info = SolveInfo("linear_solver", 0, float(residual), converged, tensor.method, tensor.mode, now.shift)
        return direction, state._replace(step=state.step + 1, previous=direction), info


@partial(jax.jit, static_argnums=0)
def _call(function: Callable, matrix: jax.Array, force: jax.Array, carried: Any, shift: float, scale: float) -> Any:
    """d and its relative residual. `matrix` is S + D, and `carried` is μ d_previous."""
    b = force + (shift + scale / (1 + scale) * (jnp.diag(matrix).real - shift)) * carried
    result = function(matrix, b)
    d = result[0] if isinstance(result, tuple) else result
    return d, relative_norm(b - matrix @ d, b)
