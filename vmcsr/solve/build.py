"""From a model and samples to the quantum geometric tensor: choose mode, method and chunks, and build X."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax.typing import ArrayLike

from vmcsr.backend.device import Device
from vmcsr.backend.process import prepare_jax
from vmcsr.errors import InputError
from vmcsr.parallel import Communicator, Ranks, get_communicator
from vmcsr.parallel.communicator import require_equal
from vmcsr.parallel.leaves import checksum
from vmcsr.pytrees import PyTree, Variables
from vmcsr.qgt.batch import Batch, make_batch, on_host
from vmcsr.qgt.blocks import DenseBlock
from vmcsr.qgt.jacobian import Jacobian
from vmcsr.qgt.matrix_free import linearise_jacobian, way_of_products
from vmcsr.qgt.modes import choose_mode, fitting_modes
from vmcsr.qgt.own_rows import OwnRows
from vmcsr.qgt.stored import from_blocks, store_jacobian
from vmcsr.qgt.structure.layout import Layout
from vmcsr.qgt.structure.plan import Plan, TracedModel, trace_model
from vmcsr.schema import NotNegative, checked
from vmcsr.solve.options import Method, Mode
from vmcsr.solve.tensor import GeometricTensor

# Working memory of one chunk of the Jacobian pass on a CPU. Larger chunks leave the cache and are no faster.
_CHUNK_BYTES = 2**24


def geometric_tensor(
    apply_fun: Callable,
    params: PyTree,
    samples: ArrayLike,
    *,
    model_state: Variables | None = None,
    weights: ArrayLike | None = None,
    method: str = "auto",
    mode: str = "auto",
    center: bool = True,
    diag_shift: float = 0.0,
    diag_scale: float = 0.0,
    chunk_size: int | None = None,
    memory_gb: float | None = None,
    comm: Ranks = None,
) -> GeometricTensor:
    """Return S = X†X + diag_shift·I + diag_scale·diag(X†X), with X = √p (O − ⟨O⟩) and O = ∂ log ψ / ∂θ.

    All ranks must call it.

    Args:
        apply_fun: `apply_fun({"params": params, **model_state}, samples)` gives log ψ. Code is compiled per
            function, so pass the same one at every step.
        params: the parameters θ, which are the same on all ranks.
        samples: this rank's share, (..., n_sites). Ranks may hold different numbers, or none.
        model_state: the model's collections other than "params".
        weights: the p, one per sample, on any scale that all ranks share. By default all are equal.
        method: how X is held: "matrix_free", "dense", "factored" or "auto".
        mode: "real", "complex", "holomorphic" or "auto". One that would give a wrong S is refused.
        center: if false, ⟨O⟩ is not subtracted.
        diag_shift, diag_scale: the two regularisations in the formula.
        chunk_size: at most this many samples go through the model at a time.
        memory_gb: the budget per rank. `auto` keeps within it: by default 4, or half of what JAX may take of a
            GPU. If it is given, a method or solver that would exceed it is refused.
        comm: an mpi4py communicator. None means all ranks under a launcher, else this process alone.
    """
    ranks = get_communicator(comm)
    try:
        builder = TensorBuilder(apply_fun, method, mode, Device.here(memory_gb, chunk_size), ranks, bool(center))
    except InputError:
        with ranks.together():  # Ranks whose options are sound get this error in the first collective of `build`.
            raise
    return builder.build(params, model_state, samples, weights, diag_shift, diag_scale)


@dataclass
class TensorBuilder:
    """The options of `geometric_tensor` that stay from step to step.

    Attributes:
        apply_fun, method, mode, center: as for `geometric_tensor`.
        device: this rank's device, with the limits on memory and chunks.
        comm: the ranks that share the samples.
        keep_log_psi: whether the tensor also holds log ψ of the samples, which a model's own kernel does not give.
        last_mode: the mode of a run's last step, which only has to be confirmed.
    """

    apply_fun: Callable
    method: str
    mode: str
    device: Device
    comm: Communicator
    center: bool = True
    keep_log_psi: bool = True
    last_mode: str | None = None

    def __post_init__(self) -> None:
        prepare_jax()
        checked("method", self.method, Method)
        checked("mode", self.mode, Mode)

    def build(
        self,
        params: PyTree,
        model_state: Variables | None,
        samples: ArrayLike,
        weights: ArrayLike | None,
        shift: float,
        scale: float,
        own_rows: OwnRows | None = None,
    ) -> GeometricTensor:
        """Return the tensor at `params` and `model_state`, from this rank's `samples` and `weights`.

        `shift` and `scale` are its diag_shift and diag_scale. `own_rows` is the model's kernel for the Jacobian at
        these parameters, if it has one. All ranks must call it.
        """
        comm, device = self.comm, self.device
        model_state = {} if model_state is None else model_state
        batch = make_batch(samples, weights, comm)

        def inspect() -> tuple[tuple[TracedModel, tuple[float, float]], tuple]:
            shifts = checked("diag_shift", shift, NotNegative), checked("diag_scale", scale, NotNegative)
            model = _traced(self.apply_fun, params, model_state, batch.reference)
            fits = self.fitting_modes(model, params, model_state, batch, own_rows)
            asked = (self.method, self.mode, self.center, shifts, replace(device, capacity_gb=0))
            bits = checksum((params, model_state)) if comm.size > 1 else None
            return (model, shifts), (sorted(fits), asked, device.capacity_gb, bits)

        (model, (shift, scale)), shared = comm.gather_or_raise(inspect)
        fits, asked, capacities, checksums = map(list, zip(*shared, strict=True))
        require_equal("the options of the geometric tensor, the kind of device or VMCSR_KERNELS", asked)
        require_equal("the parameters or the model state", checksums)
        self.device = device = replace(device, capacity_gb=min(capacities))  # All ranks must choose alike.
        n = len(batch.samples)
        method, plan = self.choose_method(model, set(fits[0]).intersection(*fits), n, has_own_rows=own_rows is not None)

        data = (params, model_state, batch.samples, batch.weights.astype(plan.layout.real_dtype))
        common = {"plan": plan, "comm": comm, "device": device, "counts": batch.counts, "center": self.center}
        rows_at_once = min(n, row_chunk_size(plan, device))
        can_use_kernel = own_rows is not None and method != "matrix_free" and not self.keep_log_psi
        rows = own_rows.block(batch.samples, plan, device) if own_rows and can_use_kernel else None
        if method == "matrix_free" and not plan.layers:
            at_once = min(n, pass_chunk_size(plan, device))
            jacobian, log_psi = linearise_jacobian(*data, **common, chunk_size=at_once, row_chunk_size=rows_at_once)
        elif rows is not None:
            jacobian, log_psi = from_blocks((rows,), data[3], **common), None
        elif (lanes := plan.in_lanes(params, model_state, batch.samples, device)) is not None:
            # A rank may give its lanes up alone: `from_blocks` and `store_jacobian` make the same collectives.
            blocks, log_psi = lanes.evaluate(batch.samples, device.threads)
            jacobian = from_blocks(blocks, data[3], **common)
        else:
            jacobian, log_psi = store_jacobian(*data, **common, chunk_size=rows_at_once, keep_log_psi=self.keep_log_psi)
        scaled_diagonal = _scaled_diagonal(jacobian, scale) if scale else None
        return GeometricTensor(shift, jacobian, scaled_diagonal, log_psi, method, batch.shape)

    def fitting_modes(
        self, model: TracedModel, params: PyTree, model_state: Variables, batch: Batch, own_rows: OwnRows | None
    ) -> set[str]:
        """Return the modes that are right for `model` at `params` and `model_state`, on this rank's `batch`.

        Only a complex log ψ has to be probed, unless `own_rows` knows the answer. The mode "complex" always fits.
        """
        if model.program.output_dtype.kind != "c":
            return {"real", "complex"}
        if own_rows:
            return own_rows.modes(model.layout)
        last = self.last_mode
        if "complex" in (self.mode, last):
            return {"complex"}
        size = self.device.chunk_size or max(1, 16 * _CHUNK_BYTES // model.program.bytes_per_sample)
        fits = fitting_modes(model, params, model_state, batch, center=self.center, chunk_size=size, thorough=not last)
        return fits & {last, "complex"} if last else fits

    def choose_method(self, model: TracedModel, modes: set[str], n: int, *, has_own_rows: bool) -> tuple[str, Plan]:
        """Return the method and its plan for `model`, in the best of `modes`, for `n` samples per rank.

        Factors never cost more than rows, so `auto` stores them if they leave room for a solver. But a model that
        `has_own_rows` gives whole rows.
        """
        mode, asked, device = choose_mode(self.mode, modes, model.layout), self.method, self.device
        plan = model.plan(mode, factored=asked in ("auto", "factored") and not has_own_rows)
        if asked == "matrix_free":
            return asked, _plan_without_rows(model, mode, n, device)
        needed = n * plan.bytes_per_sample / 1e9
        if asked == "auto":
            if 1e9 * needed > 0.75 * device.solve_bytes:
                return "matrix_free", model.plan(mode, factored=False)
            return "factored" if plan.layers else "dense", plan
        if device.memory_gb is not None and needed > device.memory_gb:
            raise InputError(
                f"method={asked!r} needs {needed:.2g} GB per rank, and memory_gb is {device.memory_gb:g}. "
                "Raise memory_gb, add ranks, or use method='auto'."
            )
        return asked, plan


def _plan_without_rows(model: TracedModel, mode: str, n: int, device: Device) -> Plan:
    """Return the plan of the method `matrix_free` for `model` in this `mode`, with `n` samples on a rank's `device`.

    The method keeps the linearised model unless the samples go in chunks. If the inputs and gradients of the layers are
    no larger than that, and cover most parameters, they are kept in its place, since their products are much faster.
    """
    plain = model.plan(mode, factored=False)
    if pass_chunk_size(plain, device) < n:
        return plain
    factored = model.plan(mode, factored=True, avoids_rows=True)
    in_rows = sum(block.width for block in factored.shapes if isinstance(block, DenseBlock))
    is_small = factored.bytes_per_sample <= factored.parts * model.program.bytes_per_sample
    return factored if is_small and in_rows < factored.layout.size / 2 else plain


def _traced(apply_fun: Callable, params: PyTree, model_state: Variables, sample: np.ndarray) -> TracedModel:
    if not callable(apply_fun) or not isinstance(apply_fun, Hashable):
        raise InputError("apply_fun must be a hashable function, such as a flax module's `apply`.")
    if not isinstance(model_state, Mapping) or "params" in model_state:
        raise InputError("model_state must be a dict of the model's collections other than 'params'.")
    Layout.of(params)
    on_host(jax.tree.leaves(params)[0], "params")
    return trace_model(apply_fun, params, model_state, sample)


def pass_chunk_size(plan: Plan, device: Device) -> int:
    """Return the samples that the method `matrix_free` differentiates at once, by `plan` on `device`."""
    if way_of_products(plan) == "rows":
        return row_chunk_size(plan, device)
    return device.chunk_size or max(1, int(device.solve_bytes / 2 / max(plan.model.program.bytes_per_sample, 1)))


def row_chunk_size(plan: Plan, device: Device) -> int:
    """Return the samples whose rows of X are formed at once, by `plan` on `device`."""
    if device.chunk_size or (device.is_cpu and plan.differentiates_a_convolution):
        return device.chunk_size or 1
    per_sample = (1 + plan.parts) * plan.model.program.bytes_per_sample + 2 * plan.bytes_per_sample
    return max(1, int(min(device.chunk_bytes(_CHUNK_BYTES), device.solve_bytes / 8) / per_sample))


@jax.jit
def _scaled_diagonal(jacobian: Jacobian, scale: float) -> jax.Array:
    return scale * jacobian.diagonal()
