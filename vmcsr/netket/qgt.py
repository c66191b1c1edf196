"""Our geometric tensor as a NetKet `LinearOperator`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from flax import struct
from jax.flatten_util import ravel_pytree
from netket.vqs import VariationalState

from vmcsr.errors import InputError
from vmcsr.netket import options
from vmcsr.netket.state.problems import communicator_of, problem_of, rows_of_basis, samples_of
from vmcsr.parallel import Ranks
from vmcsr.pytrees import PyTree
from vmcsr.solve import GeometricTensor
from vmcsr.vmc.reweighting import normalised
from vmcsr.vmc.samples import tensor_on


@struct.dataclass
class QGTOperator(nk.optimizer.LinearOperator):
    """The tensor S over the samples of all ranks, which must all call each method.

    Attributes:
        tensor: S itself.
        parameters: those of the state, which give the form of a vector.
        has_collectives: whether there are several ranks.
    """

    tensor: GeometricTensor = struct.field(default=None)
    parameters: PyTree = None
    has_collectives: bool = struct.field(pytree_node=False, default=False)

    @property
    def mode(self) -> str:
        """The mode of differentiation: "real", "complex" or "holomorphic"."""
        return self.tensor.mode

    @property
    def shifted(self) -> GeometricTensor:
        """The `vmcsr.GeometricTensor`, with whatever has been added to `diag_shift` since."""
        return self.tensor.replace(diag_shift=self.diag_shift)

    def __matmul__(self, vector: PyTree) -> PyTree:
        tree, restore = self._as_tree(vector)
        if not (self.has_collectives and isinstance(jax.tree.leaves(tree)[0], jax.core.Tracer)):
            return restore(self.shifted @ tree)
        # JAX's Krylov solvers transpose the operator, and a collective cannot be transposed. S is Hermitian,
        # so its transpose is known, and custom_linear_solve is how JAX is told of it.
        conjugate = partial(jax.tree.map, jnp.conj)
        product = jax.lax.custom_linear_solve(
            lambda v: v,
            tree,
            lambda _, v: self.shifted @ v,
            lambda _, v: conjugate(self.shifted @ conjugate(v)),
        )
        return restore(product)

    def to_dense(self) -> jax.Array:
        """Return S with its shift as a matrix. Unless the mode is holomorphic, complex parameters are split in two."""
        return self.shifted.to_dense()

    def solve(
        self, solve_fun: str | Callable, y: PyTree, *, x0: PyTree = None, **settings: Any
    ) -> tuple[PyTree, object]:
        """Solve S x = `y`, starting from `x0` if it is given, and return x and the solver's report.

        `solve_fun` is a solver of NetKet's or JAX's, or the name of one of ours, and is given the `settings`.
        """
        b, restore = self._as_tree(y)
        start = None if x0 is None else self._as_tree(x0)[0]
        cg = None if isinstance(solve_fun, str) else options.cg_settings(partial(solve_fun, **settings))
        if cg is not None:
            # A limit on iterations regularises, and so must be kept; otherwise any solver gives the same x.
            exact = cg.get("maxiter") is None and float(self.diag_shift) > 0
            solve_fun, settings = "auto" if exact else "cg", cg
        if isinstance(solve_fun, str):
            x, info = self.shifted.solve(b, solver=solve_fun, x0=start, **settings)
        else:
            x, info = _solve_flat(solve_fun, tuple(settings.items()), self, b, start)
        return restore(x), info

    def _as_tree(self, vector: PyTree) -> tuple[PyTree, Callable[[PyTree], PyTree]]:
        """Return `vector` shaped like the parameters, and the way back to the form that it came in."""
        structure: Any = jax.tree.structure(vector)
        if structure == jax.tree.structure(self.parameters):
            return vector, lambda tree: tree
        flat, unravel = ravel_pytree(self.parameters)
        layout, shape = self.tensor.layout, getattr(vector, "shape", None)
        if shape == flat.shape:
            is_real = [dtype.kind != "c" for dtype in layout.dtypes]
            vector = _real_where(np.repeat(is_real, [math.prod(each) for each in layout.shapes]), vector)
            return unravel(vector.astype(flat.dtype)), lambda tree: ravel_pytree(tree)[0]
        if shape != (layout.size,):
            sizes = " or ".join(map(str, sorted({flat.size, layout.size})))
            given = structure if shape is None else f"an array of shape {shape}"
            raise InputError(f"S acts on a pytree like the parameters, or on a vector of length {sizes}, not {given}.")
        return layout.unflatten(_real_where(np.ones(layout.size, bool), vector)), layout.flatten

    def __repr__(self) -> str:
        return f"QGT(mode={self.mode}, method={self.tensor.method}, diag_shift={self.diag_shift})"


def _real_where(is_real: np.ndarray, vector: jax.Array) -> jax.Array:
    """Return `vector`, or refuse it if it has an imaginary part in an entry for which `is_real` is true."""
    if not (jnp.iscomplexobj(vector) and is_real.any()):
        return vector
    lost = is_real & (vector.imag != 0)
    if isinstance(lost, jax.core.Tracer) and not is_real.all():
        # Real and complex parameters share this vector, and under `jit` its values are not known yet.
        return jnp.where(lost, jnp.nan, vector)
    if isinstance(lost, jax.core.Tracer) or lost.any():
        raise InputError(
            "The vector is complex in entries where S acts on real numbers. Apply S to its real and imaginary "
            "parts one at a time, or give the model complex parameters."
        )
    return vector.real if is_real.all() else vector


@partial(jax.jit, static_argnums=(0, 1))
def _solve_flat(
    solve_fun: Callable, settings: tuple, operator: QGTOperator, b: PyTree, x0: PyTree
) -> tuple[PyTree, object]:
    # Direct solvers use to_dense(), so the right-hand side must be in its order: complex leaves split.
    layout = operator.tensor.layout
    start = {} if x0 is None else {"x0": layout.flatten(x0)}
    x, info = solve_fun(operator, layout.flatten(b), **start, **dict(settings))
    return layout.unflatten(x), info


def QGT(
    vstate: VariationalState | None = None,
    *,
    diag_shift: float | None = 0.0,
    diag_scale: float | None = None,
    mode: object = None,
    holomorphic: bool | None = None,
    method: str = "auto",
    chunk_size: int | None = None,
    memory_gb: float | None = None,
    comm: Ranks = None,
) -> QGTOperator | Callable[..., QGTOperator]:
    """Return the quantum geometric tensor of `vstate`, for NetKet's `SR` and `TDVP`. All ranks must call it.

    Args:
        vstate: an `MCState` or a `FullSumState`. Without one, the result is this function with its options set.
        diag_shift, diag_scale, mode, method: as for `vmcsr.geometric_tensor`.
        holomorphic: NetKet's way to choose between the modes "holomorphic" and "complex".
        chunk_size, memory_gb: as for `vmcsr.geometric_tensor`, and by default those of the state.
        comm: the ranks that share a `FullSumState`. An `MCState` brings its own.
    """
    settings: dict[str, Any] = {"method": method, "mode": options.mode_from(mode, holomorphic)}
    if vstate is None:
        settings |= {"chunk_size": chunk_size, "memory_gb": memory_gb, "comm": comm}
        # NetKet's SR warns of a constructor that has shifts of its own.
        shifts: dict[str, Any] = {"diag_shift": diag_shift, "diag_scale": diag_scale}
        given = {name: shift for name, shift in shifts.items() if shift}
        return cast(Callable[..., QGTOperator], partial(QGT, **settings, **given))
    ranks = communicator_of(vstate, comm)
    with ranks.together():
        if isinstance(vstate, nk.vqs.FullSumState):
            rows, logarithms = rows_of_basis(vstate, ranks), None
            evaluator = problem_of(vstate, None, ranks).evaluator(vstate.variables, rows.samples.dtype)
        else:
            samples = samples_of(vstate, ranks)
            rows, logarithms, evaluator = samples.rows(), samples.log_weights(), samples.evaluator
    rows = rows.settled(None if logarithms is None else normalised(logarithms, ranks), ranks)
    shift = diag_shift or 0.0
    tensor = tensor_on(evaluator, rows, ranks, shift, diag_scale or 0.0, memory_gb, chunk_size, **settings)
    return QGTOperator(diag_shift=shift, tensor=tensor, parameters=vstate.parameters, has_collectives=ranks.size > 1)
