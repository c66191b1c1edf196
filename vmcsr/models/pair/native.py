"""The `NativeModel` of a pair-product state, and the trials of its kernels."""

import dataclasses
import functools
from types import ModuleType
from typing import TYPE_CHECKING, cast

import jax
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.models.occupation_kernel import OccupationKernel, Tabulated
from vmcsr.models.pair.form import Matrices
from vmcsr.models.pair.free_form import AnyForm
from vmcsr.models.pair.tables import tabulate, ties_of
from vmcsr.physics.symmetry import Symmetry
from vmcsr.pytrees import ApplyFunction, PyTree
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.moves.exchange import Exchange

if TYPE_CHECKING:
    from vmcsr.models.pair.module import PairProduct


@dataclasses.dataclass(frozen=True, eq=False)
class NativePairs(OccupationKernel):
    """The kernel of a pair product of this `form` with these `matrices`, summed over `images`."""

    form: AnyForm
    images: Symmetry
    matrices: Matrices

    @property
    def n_modes(self) -> int:
        """The number of modes that the kernel reads."""
        return self.form.n_modes

    @functools.cached_property
    def tabulated(self) -> Tabulated | None:
        """The tables of this state, or None if its numbers are out of range."""
        return tabulate(self.cpu, self.form, self.images, self.matrices, self.dtype)

    def _work(self, *, for_sweeps: bool) -> PyTree:
        tables = self._tabulated.tables
        return self.cpu.work_for(tables, len(tables.pairs) if for_sweeps else 1)

    def _add_derivatives(self, occupied: np.ndarray, out: np.ndarray) -> None:
        (tables, unit, _), ties = self._tabulated, ties_of(self.cpu, self.form, self.images, self.dtype)
        factors = ties.factors.copy()
        factors[: ties.n_entries] /= unit
        work = self.cpu.work_for(tables, len(tables.pairs), whole=False)
        self.cpu.jacobian(tables, ties._replace(factors=factors), occupied, work, out)


def native_pairs(
    form: AnyForm, images: Symmetry, params: PyTree, states: tuple[float, ...], device: Device
) -> NativePairs | None:
    """Return the kernel for the `params` of `form`, summed over `images`, or None if it cannot run on `device`.

    `states` are the two values that a site takes.
    """
    dtype = np.result_type(np.float64, images.coefficients, params["pairs"].dtype)
    cpu = device.load(_KERNEL, dtype)
    if cpu is None:
        return None
    matrices = form.matrices(jax.tree.map(lambda leaf: np.asarray(leaf, dtype), params))
    native = NativePairs(_KERNEL, cpu, tuple(sorted(states)), dtype, form, images, matrices)
    return native if native.tabulated else None


def _try(cpu: ModuleType, dtype: np.dtype) -> tuple[PyTree, PyTree]:
    """Return the results of the kernel and of the module in JAX, for a determinant and a Pfaffian of six spins."""
    from vmcsr.models.pair.module import PairProduct

    wide = np.result_type(dtype, np.float64)
    models = PairProduct(0.5, wide, (3, 3), jastrow="full"), PairProduct(0.5, wide)
    found, expected = zip(*(_try_one(cpu, dtype, model) for model in models), strict=True)
    return found, expected


def _try_one(cpu: ModuleType, dtype: np.dtype, inner: "PairProduct") -> tuple[PyTree, PyTree]:
    """Return a ratio, a derivative and a path of the state `inner` with two images, from the kernel and from JAX."""
    from vmcsr.models.projected import Projected
    from vmcsr.sampling.full_pass import FullPass
    from vmcsr.sampling.metropolis import sweep_in_jax

    random, sites = np.random.default_rng(0), np.arange(6, dtype=np.int32)
    model, form = Projected(inner, [sites, np.roll(sites, 3)]), inner.form(6)
    x, numbers = np.array([[1, -1, 1, 1, -1, -1]], np.int8), random.random((1, 2, 6, 2))
    unit = 0.3 + 0.2j if dtype.kind == "c" else 0.3
    shapes = jax.eval_shape(inner.init, jax.random.key(0), x)["params"]
    params = jax.tree.map(lambda leaf: unit * random.normal(size=leaf.shape), shapes)
    native = NativePairs(_KERNEL, cpu, (-1, 1), dtype, form, model.symmetry(), form.matrices(params))
    swap = Connections(x[0], sites[:1], sites[None, :2], -x[:, :2], x[0])
    move = Exchange(np.column_stack([sites, np.roll(sites, 1)]), np.ones(6))
    rows = np.zeros((1, sum(leaf.size for leaf in jax.tree.leaves(params))), inner.param_dtype)
    native.derivatives(x, rows)
    found = native.of_moves(x, swap), rows.sum(), native.sweeper(move, 2.0)(x, numbers)  # type: ignore[misc]

    both, ones = np.vstack([x, swap.targets(x)]), jax.tree.map(np.ones_like, params)
    log_psi, slopes = jax.jit(lambda p: jax.jvp(lambda p: model.apply({"params": p}, both), (p,), (ones,)))(params)
    paths = sweep_in_jax(FullPass(cast(ApplyFunction, model.apply)), {"params": params}, move, 2.0, x, numbers)
    return found, (np.exp(np.diff(log_psi)), slopes[0], paths)


_DTYPES = map(np.dtype, (np.float64, np.float32, np.complex128, np.complex64))
_KERNEL = Kernel("pair_product", _try, 1e-3, usual_variants=[(dtype,) for dtype in _DTYPES])
