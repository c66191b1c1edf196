"""The quantum geometric tensor S = X†X + diag_shift·I + diag_scale·diag(X†X), on pytrees."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from vmcsr.backend import lapack
from vmcsr.errors import InputError
from vmcsr.parallel.communicator import require_equal
from vmcsr.parallel.leaves import checksum
from vmcsr.pytrees import PyTree
from vmcsr.qgt.batch import energy_deviations, on_host
from vmcsr.qgt.jacobian import Jacobian
from vmcsr.qgt.structure.layout import Layout
from vmcsr.schema import NotNegative, checked
from vmcsr.solve import auto
from vmcsr.solve.options import Request
from vmcsr.solve.sizes import sizes_of
from vmcsr.solve.system import System
from vmcsr.solve.task import SolveInfo, Task, warn_about

lapack.install()  # before any model is differentiated


class GeometricTensor(struct.PyTreeNode):
    """The quantum geometric tensor S as an operator, which `geometric_tensor` returns. It is an immutable pytree.

    All ranks must call every method. Vectors are pytrees like the parameters, the same on all ranks. `S @ v`,
    `to_dense` and `diagonal` also work inside `jit`.

    Attributes:
        diag_shift: The number that is added to the diagonal of X†X.
        method: The way in which X is held: "matrix_free", "dense" or "factored".
    """

    diag_shift: float | jax.Array
    _jacobian: Jacobian
    _scaled_diagonal: jax.Array | None  # diag_scale·diag(X†X), in the Jacobian's column order
    _log_psi: jax.Array
    method: str = struct.field(pytree_node=False)
    _sample_shape: tuple[int, ...] = struct.field(pytree_node=False)

    @property
    def mode(self) -> str:
        """The mode in which log ψ was differentiated: "real", "complex" or "holomorphic"."""
        return self._jacobian.plan.mode

    @property
    def layout(self) -> Layout:
        """The parameters' layout, whose `flatten` and `unflatten` convert to and from the flat order of `to_dense`."""
        return self._jacobian.plan.layout

    @property
    def log_psi(self) -> jax.Array:
        """The values of log ψ on this rank's samples, from the Jacobian's own forward pass.

        They have the shape of the samples without the last axis, and are NaN where the weight is 0.
        """
        values = jnp.where(self._jacobian.weights > 0, self._log_psi, jnp.nan)
        return values[: math.prod(self._sample_shape)].reshape(self._sample_shape)

    def __matmul__(self, v: PyTree) -> PyTree:
        """Return S v for a pytree `v` like the parameters."""
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(v))
        # A caller's compiled code may transpose the product, as JAX's iterative solvers do.
        return _times(self.replace(_jacobian=self._jacobian.in_plain_jax()) if is_traced else self, v)

    def to_dense(self) -> jax.Array:
        """Return S as a (P, P) matrix.

        The order is that of `ravel_pytree`. Unless the mode is holomorphic, S is real: all real parts come first, then
        the imaginary parts of the complex leaves.
        """
        return _to_dense(self)

    def diagonal(self) -> jax.Array:
        """Return the diagonal of `to_dense()`, (P,), without forming S."""
        return _diagonal(self)

    def force(self, local_energies: ArrayLike) -> PyTree:
        """Return the gradient of the energy, F = X†e with e = 2 √p (E − ⟨E⟩), as a pytree like the parameters.

        `local_energies` holds E for each of this rank's samples, and p are the samples' weights.
        """
        X = self._jacobian
        return X.plan.from_columns(X.force(X.energy_rows(deviations_of(self, local_energies))))

    def solve(
        self,
        b: PyTree,
        *,
        solver: str = "auto",
        tol: float = 1e-5,
        maxiter: int | None = None,
        x0: PyTree | None = None,
        preconditioner: str | Callable[[PyTree], PyTree] = "auto",
    ) -> tuple[PyTree, SolveInfo]:
        """Solve S x = b, so that ‖b − Sx‖ ≤ tol ‖b‖.

        Args:
            b: The right-hand side, a pytree like the parameters.
            solver: "cg", "minsr", "cholesky", "pinv", or "auto" for the fastest that fits in memory.
            tol: The relative residual to reach.
            maxiter: The most iterations of CG, or of the refinement of "minsr" and "cholesky".
            x0: A starting point for those iterations, a pytree like `b`.
            preconditioner: The preconditioner of CG: "none", "nystrom", or a JAX function of a pytree that is close to
                S⁻¹ and positive definite. A new function is compiled anew, so give it changing arrays through
                `jax.tree_util.Partial`. "auto" takes none for a single solve.

        Returns:
            The solution x, a pytree like `b`, and a record of how the solve went.
        """
        plan, comm = self._jacobian.plan, self._jacobian.comm
        named, given = ("auto", _on_columns(preconditioner)) if callable(preconditioner) else (preconditioner, None)

        def prepare() -> tuple[tuple, tuple]:
            request = Request(solver, tol, maxiter, named, given=given)
            if request.tol == "auto":
                raise InputError(
                    'tol="auto" follows the noise of the local energies, which this solve is not given. Give tol a '
                    "number, or take the step with vmcsr.netket.VMC_SR or vmcsr.NaturalGradient."
                )
            vectors = [None if v is None else plan.to_columns(v) for v in (b, x0)]
            on_host(vectors[0], "b")
            shift = checked("diag_shift", self.diag_shift, NotNegative)
            options = (solver, tol, maxiter, named, given is None, shift)
            return (request, shift, vectors), (options, comm.size > 1 and checksum(vectors))

        (request, shift, vectors), shared = comm.gather_or_raise(prepare)
        require_equal("b, x0 or the options of solve", shared)
        system = system_of(self)
        x, info = auto.solve(Task(request, sizes_of(system, self.method), shift), system, *vectors)
        warn_about(info, comm, set())
        return plan.from_columns(x), info


def system_of(tensor: GeometricTensor) -> System:
    """Return `tensor` as the solvers see it: X†X + D, on flat vectors in the order of X's columns."""
    shift = jnp.asarray(tensor.diag_shift, tensor.layout.real_dtype)
    return System(tensor._jacobian, shift if tensor._scaled_diagonal is None else shift + tensor._scaled_diagonal)


def deviations_of(tensor: GeometricTensor, local_energies: ArrayLike) -> np.ndarray:
    """Return E − ⟨E⟩ for this rank's `local_energies`, padded like the X of `tensor` to the shape (n,).

    All ranks must call it, since ⟨E⟩ is the mean over all of them.
    """
    return energy_deviations(local_energies, tensor._jacobian.weights, tensor._sample_shape, tensor._jacobian.comm)


def _on_columns(function: Callable[[PyTree], PyTree]) -> Callable:
    """Turn the user's preconditioner, a `function` of pytrees, into one that CG can call with its flat vectors."""
    return Partial(_through_pytrees, function if isinstance(function, Partial) else Partial(function))


def _through_pytrees(function: Callable[[PyTree], PyTree], system: System, r: jax.Array) -> jax.Array:
    plan = system.jacobian.plan
    return plan.to_columns(function(plan.from_columns(r)))


@jax.jit
def _times(tensor: GeometricTensor, v: PyTree) -> PyTree:
    plan, comm = tensor._jacobian.plan, tensor._jacobian.comm
    return plan.from_columns(comm.from_rank_zero(system_of(tensor).times(plan.to_columns(v))))


@jax.jit
def _to_dense(tensor: GeometricTensor) -> jax.Array:
    plan, comm = tensor._jacobian.plan, tensor._jacobian.comm
    return plan.in_flat_order(plan.in_flat_order(comm.from_rank_zero(system_of(tensor).matrix())).T).T


@jax.jit
def _diagonal(tensor: GeometricTensor) -> jax.Array:
    return tensor._jacobian.plan.in_flat_order(tensor._jacobian.diagonal() + system_of(tensor).regulariser)
