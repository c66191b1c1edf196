"""The two ways in which `VMC_SR` finds its direction: our solvers, or a function of the user's."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from vmcsr.errors import InputError, NonFiniteError
from vmcsr.netket import options
from vmcsr.netket.batch import Batch
from vmcsr.optim import NaturalGradient
from vmcsr.solve import SolveInfo, geometric_tensor
from vmcsr.storage.leaves import is_finite

_TOL = 1e-5


class Solver:
    """`NaturalGradient`, set up from NetKet's arguments and ours.

    `settings` hold one step's diag_shift, diag_scale and momentum. `tensor_options` say how S is built, and
    `extras` are the options of `NaturalGradient` that a function of the user's cannot honour.
    """

    def __init__(
        self,
        apply_fun: Any,
        settings: Mapping[str, Any],
        tensor_options: Mapping[str, Any],
        extras: Mapping[str, Any],
        *,
        linear_solver: Callable[..., Any] | None,
        use_ntk: bool | None,
        solver: str,
        tol: float | None,
        maxiter: int | None,
    ) -> None:
        self.apply_fun, self.tensor_options = apply_fun, tensor_options
        named = "auto" if linear_solver is None else options.solver_name(linear_solver)
        self.called = linear_solver if named is None else None
        ours = [
            name
            for name, value in {"solver": solver, "maxiter": maxiter, **extras}.items()
            if value not in (None, "auto")
        ]
        ours += [f"an adaptive {name}" for name, value in settings.items() if options.is_auto(value)]
        if self.called and ours:
            raise InputError(f"Only vmcsr's solvers take {', '.join(ours)}: leave that out, or linear_solver.")
        cg = (linear_solver and options.cg_settings(linear_solver)) or {}
        tol = options.merge("tol", tol, None, linear_solver=cg.get("tol"))
        self.tol = _TOL if tol is None else tol
        if named == "auto":
            solver = options.merge("solver", solver, "auto", use_ntk=options.choose(use_ntk, "minsr", "cholesky"))
        else:
            solver = options.merge("solver", solver, "auto", linear_solver=named)
        self.name = solver
        self.gradient = NaturalGradient(
            apply_fun,
            **settings,
            **extras,
            solver=solver,
            tol=self.tol,
            maxiter=options.merge("maxiter", maxiter, None, linear_solver=cg.get("maxiter")),
            **tensor_options,
        )

    def init(self, parameters: Any) -> Any:
        return self.gradient.init(parameters)

    def update(
        self, memory: Any, state: Any, batch: Batch, energies: Any, settings: dict[str, Any], progress: float
    ) -> tuple[Any, Any, SolveInfo]:
        """The direction, the next memory, and how the solve went. Collective."""
        if self.called is None:
            data = (state.parameters, batch.samples, energies, batch.weights, state.model_state)
            count = getattr(state, "n_samples", math.inf)
            return self.gradient._update(memory, *data, overrides=settings, progress=progress, n_samples=count)
        rows = {"weights": batch.weights, "model_state": state.model_state}
        shift, scale, momentum = (settings[name] for name in ("diag_shift", "diag_scale", "momentum"))
        rows |= {"diag_shift": shift, "diag_scale": scale, **self.tensor_options}
        tensor = geometric_tensor(self.apply_fun, state.parameters, batch.samples, **rows)
        force, previous = map(tensor.layout.flatten, (tensor.force(energies), memory.previous))
        x, residual = _call(self.called, tensor.to_dense(), force, momentum * previous, shift, scale)
        if self.tensor_options["comm"].any(not is_finite(x)):
            raise NonFiniteError("linear_solver gave a direction that is not finite.")
        direction = tensor.layout.unflatten(x)
        info = SolveInfo(
            solver="linear_solver",
            method=tensor.method,
            mode=tensor.mode,
            iterations=0,
            residual=float(residual),
            converged=bool(residual <= self.tol),
            diag_shift=shift,
        )
        return direction, memory._replace(step=memory.step + 1, previous=direction), info


@partial(jax.jit, static_argnums=0)
def _call(
    linear_solver: Callable[..., Any],
    matrix: jax.Array,
    force: jax.Array,
    carried: jax.Array,
    shift: float,
    scale: float,
) -> tuple[jax.Array, jax.Array]:
    """x = linear_solver(S + D, F + D·μ·d_previous), and its relative residual. `matrix` is S + D."""
    b = force + (shift + scale / (1 + scale) * (jnp.diag(matrix).real - shift)) * carried
    result = linear_solver(matrix, b)
    x = result[0] if isinstance(result, tuple) else result
    norm = jnp.linalg.norm(b)
    return x, jnp.linalg.norm(b - matrix @ x) / jnp.where(norm > 0, norm, 1)
