"""The quantum geometric tensor S = X†X + diag_shift·I + diag_scale·diag(X†X), on pytrees."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.tree_util import Partial

from vmcsr.backend import lapack
from vmcsr.parallel.communicator import fingerprint, require_equal
from vmcsr.qgt.batch import centred_energies, on_host
from vmcsr.qgt.jacobian import Jacobian
from vmcsr.qgt.structure.layout import Layout
from vmcsr.qgt.structure.plan import Plan
from vmcsr.solve.dispatch import Request, Solve, SolveInfo, warn_about
from vmcsr.solve.options import check_solver_options, checked_number
from vmcsr.solve.system import System

lapack.install()  # before any model is differentiated


class GeometricTensor(struct.PyTreeNode):
    """What `geometric_tensor` returns. It is immutable, and a pytree.

    Every method is collective. Vectors are pytrees like the parameters, the same on all ranks.
    `S @ v`, `to_dense` and `diagonal` also work inside `jit`.
    """

    diag_shift: Any
    _jacobian: Jacobian
    _scaled_diagonal: jax.Array | None  # diag_scale·diag(X†X), in the Jacobian's column order
    _log_psi: jax.Array
    method: str = struct.field(pytree_node=False)
    _sample_shape: tuple[int, ...] = struct.field(pytree_node=False)

    @property
    def mode(self) -> str:
        return self._jacobian.plan.mode

    @property
    def layout(self) -> Layout:
        """Its `flatten` and `unflatten` convert between pytrees and the flat order of `to_dense`."""
        return self._jacobian.plan.layout

    @property
    def log_psi(self) -> jax.Array:
        """log ψ of this rank's samples, from the Jacobian's own forward pass. NaN where the weight is 0."""
        values = jnp.where(self._jacobian.weights > 0, self._log_psi, jnp.nan)
        return values[: math.prod(self._sample_shape)].reshape(self._sample_shape)

    def __matmul__(self, v: Any) -> Any:
        return _times(self, v)

    def to_dense(self) -> jax.Array:
        """S as a (P, P) matrix.

        The order is `ravel_pytree`'s. Unless the mode is holomorphic, S is real: all real parts come first,
        then the imaginary parts of the complex leaves.
        """
        return _to_dense(self)

    def diagonal(self) -> jax.Array:
        """The diagonal of `to_dense()`, without forming S."""
        return _diagonal(self)

    def force(self, local_energies: Any) -> Any:
        """F = X†e with e = 2 √p (E − ⟨E⟩), for this rank's local energies E: the gradient of the energy."""
        return from_columns(self._jacobian.plan, force_columns(self, local_energies))

    def solve(
        self,
        b: Any,
        *,
        solver: str = "auto",
        tol: float = 1e-5,
        maxiter: int | None = None,
        x0: Any = None,
        preconditioner: str | Callable[[Any], Any] = "auto",
    ) -> tuple[Any, SolveInfo]:
        """x with ‖b − Sx‖ ≤ tol ‖b‖, and how the solve went.

        solver: "cg", "minsr", "cholesky", "pinv", or "auto" for the fastest that fits in memory.
        maxiter, x0: for CG, and for the refinement of "minsr" and "cholesky".
        preconditioner: for CG: "none", "nystrom", or a JAX function of a pytree that is close to S⁻¹ and
            positive definite. A new function is compiled anew: give it changing arrays through
            `jax.tree_util.Partial`. "auto" takes none for a single solve.
        """
        plan, comm = self._jacobian.plan, self._jacobian.comm

        named = "auto" if callable(preconditioner) else preconditioner

        def prepare() -> tuple[Any, Any]:
            check_solver_options(solver, tol, maxiter, named)
            vectors = [None if v is None else to_columns(plan, v) for v in (b, x0)]
            on_host(vectors[0], "b")
            shift = checked_number("diag_shift", self.diag_shift)
            options = (solver, tol, maxiter, named, callable(preconditioner), shift)
            return vectors, (options, comm.size > 1 and fingerprint(vectors))

        (flat_b, flat_x0), shared = comm.gather_or_raise(prepare)
        require_equal("b, x0 or the options of solve", shared)
        hook: Any = preconditioner
        if callable(hook):
            hook = Partial(_on_pytrees, hook if isinstance(hook, Partial) else Partial(hook))
        x, info = solve_of(self, system_of(self), Request(solver, tol, maxiter, hook))(flat_b, flat_x0)
        warn_about(info, comm, set())
        return from_columns(plan, x), info


def system_of(tensor: GeometricTensor) -> System:
    shift = jnp.asarray(tensor.diag_shift, tensor.layout.real_dtype)
    return System(tensor._jacobian, shift if tensor._scaled_diagonal is None else shift + tensor._scaled_diagonal)


def force_columns(tensor: GeometricTensor, local_energies: Any) -> jax.Array:
    return adjoint_times(tensor._jacobian, energy_rows(tensor, local_energies))


def energy_rows(tensor: GeometricTensor, local_energies: Any, clip: float | None = None) -> np.ndarray:
    """e, with an entry for each of this rank's rows of X: (n, c). Collective."""
    jacobian = tensor._jacobian
    e = centred_energies(local_energies, jacobian.weights, tensor._sample_shape, jacobian.comm, clip)
    parts = [e] if tensor.mode == "holomorphic" else [e.real, e.imag][: jacobian.plan.parts]
    return np.stack(parts, axis=1).astype(tensor.layout.dtype)


def solve_of(tensor: GeometricTensor, system: System, request: Request) -> Solve:
    """`system` is the tensor's, perhaps with another regulariser."""
    return Solve(system, request, method=tensor.method, shift=float(tensor.diag_shift))


def to_columns(plan: Plan, tree: Any) -> jax.Array:
    """A pytree like the parameters, as a vector in the order of the Jacobian's columns."""
    flat = plan.layout.flatten(tree)
    return flat if plan.order is None else _take(flat, plan.order)


def from_columns(plan: Plan, vector: jax.Array) -> Any:
    return plan.layout.unflatten(_in_flat_order(plan, vector))


def _in_flat_order(plan: Plan, x: jax.Array) -> jax.Array:
    return x if plan.order is None else _take(x, plan.inverse_order)


@jax.jit
def _take(x: jax.Array, order: jax.Array) -> jax.Array:
    return x[order]


def _on_pytrees(function: Callable[[Any], Any], system: System, r: jax.Array) -> jax.Array:
    plan = system.jacobian.plan
    return to_columns(plan, function(from_columns(plan, r)))


@jax.jit
def _times(tensor: GeometricTensor, v: Any) -> Any:
    plan = tensor._jacobian.plan
    return from_columns(plan, system_of(tensor).times(to_columns(plan, v)))


@jax.jit
def _to_dense(tensor: GeometricTensor) -> jax.Array:
    plan = tensor._jacobian.plan
    return _in_flat_order(plan, _in_flat_order(plan, system_of(tensor).matrix()).T).T


@jax.jit
def _diagonal(tensor: GeometricTensor) -> jax.Array:
    return _in_flat_order(tensor._jacobian.plan, tensor._jacobian.diagonal() + system_of(tensor).regulariser)


@jax.jit
def adjoint_times(jacobian: Jacobian, w: jax.Array) -> jax.Array:
    """X†w over all ranks."""
    return jacobian.comm.sum(jacobian.adjoint_times(w))
