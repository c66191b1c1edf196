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
from vmcsr.optim.step import Coefficients, Sampled, Step
from vmcsr.pytrees import PyTree
from vmcsr.solve import SolveInfo
from vmcsr.solve.iteration import relative_norm
from vmcsr.solve.options import TOL, Tolerance
from vmcsr.storage.leaves import is_finite
from vmcsr.vmc.problem import Problem
from vmcsr.vmc.settings import step_for


def build_step(
    problem: Problem,
    linear_solver: Callable[..., Any] | None,
    use_ntk: bool | None,
    tol: Tolerance | None,
    *,
    adaptive: list[str],
    building: dict[str, Any],
    solving: dict[str, Any],
) -> Step:
    """Return the solve for `problem`, given NetKet's arguments `linear_solver` and `use_ntk`, and our `tol`.

    Args:
        adaptive: the names of the settings that are "auto". A function of the user's cannot honour those.
        building: the options of `step_for` that bear on the tensor.
        solving: those that only our solvers take, and the "step_control".
    """
    named = "auto" if linear_solver is None else options.solver_name(linear_solver)
    cg = (linear_solver and options.cg_settings(linear_solver)) or {}
    tol = options.merge("tol", tol, None, linear_solver=cg.get("tol"))
    tol = TOL if tol is None else tol
    if linear_solver is not None and named is None:
        given = [name for name, value in solving.items() if value not in (None, "auto")]
        given += [f"an adaptive {name}" for name in adaptive]
        given += ['tol="auto"'] if tol == "auto" else []
        if given:
            raise InputError(f"Only vmcsr's solvers take {', '.join(given)}: leave that out, or linear_solver.")
        plain = step_for(problem, None, tol=tol, **building)
        return FunctionStep(plain.builder, plain.request, function=linear_solver)
    netkets = {"use_ntk": options.choose(use_ntk, "minsr", "cholesky")} if named == "auto" else {"linear_solver": named}
    ours: dict[str, Any] = solving | {
        "solver": options.merge("solver", solving["solver"], "auto", **netkets),
        "maxiter": options.merge("maxiter", solving["maxiter"], None, linear_solver=cg.get("maxiter")),
    }
    return step_for(problem, ours.pop("step_control"), tol=tol, **building, **ours)


@dataclass(kw_only=True)
class FunctionStep(Step):
    """The solve d = function(S + D, F + μ D d_previous) by a function of the user's, with S as a dense matrix."""

    function: Callable[..., Any]

    def take(
        self, state: StepState, data: Sampled, now: Coefficients, progress: float
    ) -> tuple[PyTree, StepState, SolveInfo]:
        """Solve as `Step.take` does, from `state` and `data`, with the coefficients `now`. `progress` plays no part."""
        tensor = self.builder.build(
            data.params, data.model_state, data.samples, data.weights, now.shift, now.scale, data.own_rows
        )
        force, previous = map(tensor.layout.flatten, (tensor.force(data.local_energies), state.previous))
        d, residual = _call(self.function, tensor.to_dense(), force, now.momentum * previous, now.shift, now.scale)
        if self.builder.comm.any(not is_finite(d)):
            raise NonFiniteError("linear_solver gave a direction that is not finite.")
        direction, converged = tensor.layout.unflatten(d), float(residual) <= float(self.request.tol)
        info = SolveInfo("linear_solver", 0, float(residual), converged, tensor.method, tensor.mode, now.shift)
        return direction, state._replace(step=state.step + 1, previous=direction), info


@partial(jax.jit, static_argnums=0)
def _call(
    function: Callable, matrix: jax.Array, force: jax.Array, carried: jax.Array, shift: float, scale: float
) -> tuple[jax.Array, jax.Array]:
    """Return d and its relative residual. `matrix` is S + D, and `carried` is μ d_previous."""
    b = force + (shift + scale / (1 + scale) * (jnp.diag(matrix).real - shift)) * carried
    result = function(matrix, b)
    d = result[0] if isinstance(result, tuple) else result
    return d, relative_norm(b - matrix @ d, b)
