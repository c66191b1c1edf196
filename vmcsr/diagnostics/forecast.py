"""What the solve of a model will hold and use, worked out from shapes before any sample is drawn."""

from collections import Counter
from dataclasses import dataclass

import jax
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.parallel import SERIAL
from vmcsr.pytrees import ApplyFunction, PyTree, Variables
from vmcsr.qgt.batch import make_batch
from vmcsr.qgt.own_rows import OwnRows
from vmcsr.qgt.structure.layers import Linear, Lookup, find_layer
from vmcsr.qgt.structure.plan import TracedModel, trace_model
from vmcsr.solve.auto import choose_solver
from vmcsr.solve.build import TensorBuilder, pass_chunk_size, row_chunk_size
from vmcsr.solve.options import Request
from vmcsr.solve.sizes import Sizes
from vmcsr.solve.task import Task


@dataclass(frozen=True)
class Forecast:
    """What the first solve will use: its mode, method and solver, and its bytes per rank.

    `layers` has the kind and the number of parameters of each layer, by its name.
    """

    layers: dict[str, tuple[str, int]]
    mode: str
    method: str
    solver: str
    jacobian_bytes: float
    solver_bytes: float


def forecast(
    apply_fun: ApplyFunction,
    params: PyTree,
    model_state: Variables,
    probes: np.ndarray,
    counts: tuple[int, ...],
    request: Request,
    *,
    method: str,
    mode: str,
    shift: float,
    scaled: bool,
    device: Device,
    own_rows: OwnRows | None = None,
) -> Forecast:
    """Return the forecast for the first step of the model `apply_fun` with these `params` and `model_state`.

    Args:
        probes: a few configurations, (rows, n_sites).
        counts: the number of samples on each rank.
        request: the solver that is asked for, and its tolerance.
        method, mode: as for `vmcsr.geometric_tensor`.
        shift: the diag_shift.
        scaled: whether there is a diag_scale.
        device: the limits on memory and on the rows that the model is given at once.
        own_rows: the model's own kernel for the Jacobian, if it has one. That knows the mode, so nothing is evaluated.
    """
    model = trace_model(apply_fun, params, model_state, probes[0])
    builder = TensorBuilder(apply_fun, method, mode, device, SERIAL)
    modes = builder.fitting_modes(model, params, model_state, make_batch(probes, None, SERIAL), own_rows)
    method, plan = builder.choose_method(model, modes, max(counts), has_own_rows=own_rows is not None)
    solver = choose_solver(Task(request, Sizes(plan, counts, method, scaled, device), shift))
    per_sample = model.program.bytes_per_sample
    if not solver.sizes.stored:
        held, solving = min(max(counts), pass_chunk_size(plan, device)) * per_sample, solver.bytes()
    else:
        forming = min(max(counts), row_chunk_size(plan, device)) * (per_sample + plan.bytes_per_sample)
        held, solving = solver.sizes.jacobian_bytes, max(solver.bytes(), forming)
    return Forecast(_layers(model, params), plan.mode, method, solver.name, held, solving)


def _layers(model: TracedModel, params: PyTree) -> dict[str, tuple[str, int]]:
    """Return the kind and size of each layer. It has the leaves of one module, and the kind of the recognised one."""
    kinds: dict[str, str] = {}
    sizes: Counter[str] = Counter()
    for number, (path, leaf) in enumerate(jax.tree.leaves_with_path(params)):
        name = jax.tree_util.keystr(path[:-1] or path, simple=True, separator="/")
        sizes[name] += leaf.size
        layer = find_layer(model.program, number)
        if layer is not None:
            kinds[name] = _kind(model, layer)
    return {name: (kinds.get(name, "other"), size) for name, size in sizes.items()}


def _kind(model: TracedModel, layer: Linear | Lookup) -> str:
    if isinstance(layer, Lookup):
        return "lookup"
    if model.program.maker[layer.target].name == "conv_general_dilated":
        return "convolution"
    return "dense" if layer.positions == 1 else "shared dense"
