"""Stochastic reconfiguration: from samples and local energies to the natural-gradient direction."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.errors import NonFiniteError
from vmcsr.optim.state import Hints, State
from vmcsr.parallel import announce, get_communicator
from vmcsr.solve import SolveInfo, geometric_tensor
from vmcsr.solve.dispatch import Request, warn_about
from vmcsr.solve.options import check_solver_options, check_tensor_options, checked_number
from vmcsr.solve.tensor import force_columns, from_columns, solve_columns, system_of, to_columns

Schedule = float | Callable[[Any], Any]

# After single precision has failed, it is left out for this many steps.
_STEPS_IN_DOUBLE = 20


class NaturalGradient:
    """The direction d of stochastic reconfiguration, with SPRING momentum μ:

        (X†X + D) d = F + μ D d_previous,    D = diag_shift·I + diag_scale·diag(X†X),    F = X†e

    Hand d to any optax optimizer. `diag_shift`, `diag_scale` and `momentum` take a number or a function of
    the step. The other arguments are those of `geometric_tensor` and `GeometricTensor.solve`.
    """

    def __init__(
        self,
        apply_fun: Callable,
        *,
        diag_shift: Schedule = 1e-3,
        diag_scale: Schedule = 0.0,
        momentum: Schedule = 0.0,
        method: str = "auto",
        mode: str = "auto",
        solver: str = "auto",
        tol: float = 1e-5,
        maxiter: int | None = None,
        chunk_size: int | None = None,
        memory_gb: float | None = None,
        comm: Any = None,
    ) -> None:
        check_tensor_options(method, mode, chunk_size, memory_gb)
        check_solver_options(solver, tol, maxiter)
        self._apply_fun = apply_fun
        self._schedules = {"diag_shift": diag_shift, "diag_scale": diag_scale, "momentum": momentum}
        self._scheduled(0, {})
        self._comm = get_communicator(comm)
        self._tensor_options = {
            "method": method,
            "mode": mode,
            "chunk_size": chunk_size,
            "memory_gb": memory_gb,
        }
        self._solver_options = (solver, tol, maxiter)
        self._said: set[str] = set()

    def init(self, params: Any) -> State:
        """The state before the first step: an opaque pytree."""
        return State(np.int32(0), jax.tree.map(jnp.zeros_like, params), Hints())

    def update(
        self,
        state: State,
        params: Any,
        samples: Any,
        local_energies: Any,
        *,
        weights: Any = None,
        model_state: Any = None,
        diag_shift: float | None = None,
        momentum: float | None = None,
    ) -> tuple[Any, State, SolveInfo]:
        """The direction, the next state, and how the solve went. Collective; call it outside `jit`.

        samples (..., n_sites), local_energies (...) and weights (...) are this rank's.
        diag_shift, momentum: values for this step alone.
        Raises NonFiniteError on all ranks if a local energy or the direction is NaN or infinite.
        """
        step = int(state.step)
        shift, scale, mu = self._scheduled(step, {"diag_shift": diag_shift, "momentum": momentum})
        tensor = geometric_tensor(
            self._apply_fun,
            params,
            samples,
            model_state=model_state,
            weights=weights,
            diag_shift=shift,
            diag_scale=scale,
            comm=self._comm,
            **self._tensor_options,  # type: ignore[arg-type]
        )
        system = system_of(tensor)
        plan = system.jacobian.plan
        previous = to_columns(plan, state.previous)
        b = _with_momentum(force_columns(tensor, local_energies), mu, system.regulariser, previous)
        request = Request(
            *self._solver_options,
            cg_iterations=int(state.hints.cg_iterations),
            try_single_precision=step >= int(state.hints.double_until),
            warm_start=previous,
        )
        x, info = solve_columns(tensor, b, None, request)
        direction = from_columns(plan, x)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(direction)):
            raise NonFiniteError("The direction is NaN or infinite, so no update was made. Raise diag_shift.")
        self._report(info)
        return direction, State(np.int32(step + 1), direction, _next_hints(state.hints, step, info)), info

    def _scheduled(self, step: int, overrides: dict[str, float | None]) -> list[float]:
        values = []
        for name, schedule in self._schedules.items():
            value = overrides.get(name)
            if value is None:
                value = schedule(step) if callable(schedule) else schedule
            values.append(checked_number(name, value, below=1 if name == "momentum" else np.inf))
        return values

    def _report(self, info: SolveInfo) -> None:
        warn_about(info, self._comm, self._said)
        choice = f"method {info.method}, mode {info.mode}, solver {info.solver}"
        is_auto = "auto" in (self._solver_options[0], *self._tensor_options.values())
        if is_auto and choice not in self._said:
            self._said.add(choice)
            announce(f"using {choice}")


def _next_hints(hints: Hints, step: int, info: SolveInfo) -> Hints:
    if info.solver == "cg" and not info.fallbacks:
        # A running mean, so that one odd step does not change the solver.
        seen = int(hints.cg_iterations)
        return hints._replace(
            cg_iterations=np.int32((2 * seen + info.iterations) // 3 if seen else info.iterations)
        )
    return hints._replace(double_until=np.int32(step + 1 + _STEPS_IN_DOUBLE)) if info.fallbacks else hints


@jax.jit
def _with_momentum(force: jax.Array, mu: float, regulariser: jax.Array, previous: jax.Array) -> jax.Array:
    return force + mu * regulariser * previous
