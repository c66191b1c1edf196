"""Find the layers of a traced model: leaves whose gradient is known from an operation's input and output.

A leaf qualifies if it is only moved about (reshaped, transposed, cast, copied by a fixed index) and then
feeds exactly one matrix product, convolution or table lookup. Any other leaf is left to autodiff.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.program import Operation
from vmcsr.backend.windows import convolution_patches
from vmcsr.qgt.structure.sample_program import SampleProgram

_MOVES = {"reshape", "transpose", "squeeze", "broadcast_in_dim", "rev", "gather"}
_CASTS = {"convert_element_type", "copy", "sharding_constraint", "reshard"}


@dataclass(frozen=True, eq=False)
class Linear:
    """A layer whose gradient is Σ_t a[b, t, i] g[b, t, o], for groups b and positions t, in one sample.

    Attributes:
        leaf: the number of the leaf of the parameters that holds the layer's kernel.
        source: the number of the program's value x, the layer's input.
        target: the number of the program's value z, the layer's output.
        inputs: the function that turns x into a, (groups, positions, in).
        gradients: the function that turns ∂ log ψ / ∂z into g, (groups, positions, out).
        entries: where each entry of the layer's gradient lies in the flattened leaf, (groups, in, out).
        positions: at how many positions the kernel is applied.
        is_plain: whether autodiff would form the layer's rows just as fast.
    """

    leaf: int
    source: int
    target: int
    inputs: Callable[[jax.Array], jax.Array]
    gradients: Callable[[jax.Array], jax.Array]
    entries: np.ndarray
    positions: int
    is_plain: bool


@dataclass(frozen=True, eq=False)
class Lookup:
    """A layer that reads entries of a table, at indices that depend on the sample.

    Attributes:
        leaf: the number of the leaf of the parameters that holds the table.
        source: the number of the program's value that holds the indices.
        target: the number of the program's value that holds what is read.
        find: the function that maps the indices to the entry of the flattened leaf behind each output, as a flat array.
            Entries count from 1, and 0 means none.
    """

    leaf: int
    source: int
    target: int
    find: Callable[[jax.Array], jax.Array]


def find_layer(program: SampleProgram, leaf: int) -> Linear | Lookup | None:
    """Return the layer of `program` whose weights are leaf number `leaf`, or None unless that is certain."""
    use = _only_use(program, leaf)
    if use is None or use.op.name not in _READERS:
        return None
    return _READERS[use.op.name](program, leaf, use.op, use.side, use.entries)


def find_bias(program: SampleProgram, leaf: int, layer: Linear) -> np.ndarray | None:
    """Return the place in the flattened leaf of each output's bias, (out,), or None if the leaf is no such bias.

    The leaf has the number `leaf` in `program`. It is the bias of `layer` if its only use is to be added to the layer's
    output, in the same way at every position, and if nothing else reads that output.
    """
    users = program.users[layer.target]
    shape = program.types[layer.target].shape
    if layer.target == program.output or [op.name for op in users] != ["add"]:
        return None
    use = _only_use(program, leaf)
    if use is None or use.op is not users[0] or program.types[use.op.outputs[0]].shape != shape:
        return None
    first, *others = np.asarray(layer.gradients(jnp.broadcast_to(use.entries, shape)))[0]
    is_bias = all((other == first).all() for other in others) and _each_once(first, program.types[leaf].size)
    return first if is_bias else None


class _Use(NamedTuple):
    """The leaf is input `side` of `op`. `entries` are the places of that input's elements in the leaf."""

    op: Operation
    side: int
    entries: np.ndarray


def _only_use(program: SampleProgram, leaf: int) -> _Use | None:
    """Return where a leaf first meets the sample, if up to there it is used once and only moved about; else None."""
    value = leaf
    moves: list[Operation] = []
    while value != program.output and len(program.users[value]) == 1:
        (op,) = program.users[value]
        others = [k for k in op.inputs if k != value]
        if program.from_sample.intersection(others):
            entries = moved_labels(program, leaf, moves)
            return None if entries is None else _Use(op, op.inputs.index(value), entries)
        if op.inputs[0] != value or not is_move(program, op):
            return None
        moves.append(op)
        value = op.outputs[0]
    return None


def is_move(program: SampleProgram, op: Operation) -> bool:
    """Say whether `op` only casts the floats of its first input, or copies them to places that no argument decides."""
    pads_nothing = op.name == "pad" and not np.any(op.params["padding_config"])  # as `jax.numpy.fft` does
    if not (op.name in _MOVES | _CASTS or pads_nothing) or program.from_arguments.intersection(op.inputs[1:]):
        return False
    return program.types[op.inputs[0]].dtype.kind + program.types[op.outputs[0]].dtype.kind in ("ff", "fc", "cc")


def moved_labels(program: SampleProgram, value: int, moves: list[Operation]) -> np.ndarray | None:
    """Return the place in the flattened `value` of each element that the `moves` give, or None if one has none."""
    shape = program.types[value].shape
    labels = np.arange(1, math.prod(shape) + 1, dtype=np.int32).reshape(shape)
    for op in moves:
        if op.name in _MOVES:
            fill = {"fill_value": 0} if op.name == "gather" else {}
            (labels,) = op(labels, *program.compute(list(op.inputs[1:])), **fill)
    labels = np.asarray(labels)
    return labels - 1 if labels.size and labels.min() > 0 else None


def _product(program: SampleProgram, leaf: int, op: Operation, side: int, entries: np.ndarray) -> Linear | None:
    """Return the layer of the matrix product `op`, whose input number `side` holds these `entries` of the leaf."""
    summed, grouped = op.params["dimension_numbers"]
    source = op.inputs[1 - side]
    x_shape = program.types[source].shape
    x_free = [k for k in range(len(x_shape)) if k not in (*summed[1 - side], *grouped[1 - side])]
    w_free = [k for k in range(entries.ndim) if k not in (*summed[side], *grouped[side])]
    n_groups = math.prod(entries.shape[k] for k in grouped[side])
    n_in = math.prod(entries.shape[k] for k in summed[side])
    n_out = math.prod(entries.shape[k] for k in w_free)
    n_positions = math.prod(x_shape[k] for k in x_free)
    entries = entries.transpose(*grouped[side], *summed[side], *w_free).reshape(n_groups, n_in, n_out)

    def inputs(x: jax.Array) -> jax.Array:
        return x.transpose(*grouped[1 - side], *x_free, *summed[1 - side]).reshape(n_groups, n_positions, n_in)

    def gradients(z: jax.Array) -> jax.Array:
        if side == 1:
            return z.reshape(n_groups, n_positions, n_out)
        return z.reshape(n_groups, n_out, n_positions).swapaxes(1, 2)

    source = _before_cast(program, source)
    size = program.types[leaf].size
    layer = Linear(leaf, source, op.outputs[0], inputs, gradients, entries, n_positions, is_plain=True)
    return layer if _each_once(entries, size) else _symmetrised(layer, size)


def _symmetrised(layer: Linear, size: int) -> Linear | None:
    """Rewrite a `layer` whose kernel's columns are permuted copies of a few filters, as in NetKet's DenseSymm.

    That is the filters alone, applied at as many positions to the permuted input. `size` is the number of entries of
    the leaf. The result is None if the kernel has no such form.
    """
    if len(layer.entries) != 1:
        return None
    order = layer.entries[0].argsort(axis=0).T  # (out, in)
    filters = np.sort(layer.entries[0], axis=0).T
    n_filters = len(np.unique(filters[:, 0]))
    if len(filters) % n_filters:
        return None
    columns = filters[:, 0].argsort(kind="stable").reshape(n_filters, -1)  # (filter, copy)
    order, filters = order[columns], filters[columns]
    entries = filters[:, 0].T[None]
    if (filters != filters[:, :1]).any() or (order != order[:1]).any() or not _each_once(entries, size):
        return None
    positions = layer.positions * columns.shape[1]

    def inputs(x: jax.Array) -> jax.Array:
        return layer.inputs(x)[..., order[0]].reshape(1, positions, -1)

    def gradients(z: jax.Array) -> jax.Array:
        return layer.gradients(z)[..., columns.T].reshape(1, positions, -1)

    return Linear(layer.leaf, layer.source, layer.target, inputs, gradients, entries, positions, is_plain=False)


def _convolution(program: SampleProgram, leaf: int, op: Operation, side: int, entries: np.ndarray) -> Linear | None:
    """Return the layer of the convolution `op`, or None unless its kernel holds each entry of the leaf once."""
    if side != 1 or op.params["batch_group_count"] != 1 or not _each_once(entries, program.types[leaf].size):
        return None
    x_axes, w_axes, z_axes = op.params["dimension_numbers"]
    n_groups = op.params["feature_group_count"]
    kernel = entries.transpose(w_axes)  # (out, in of a group, *window)
    shape = program.types[op.inputs[0]].shape
    patches = convolution_patches(shape, x_axes, kernel.shape, n_groups, op.params)[0].astype(np.int32)
    entries = kernel.reshape(n_groups, len(kernel) // n_groups, -1).swapaxes(1, 2)

    def inputs(x: jax.Array) -> jax.Array:
        return jnp.pad(x.ravel(), (1, 0))[patches]

    def gradients(z: jax.Array) -> jax.Array:
        z = z.transpose(z_axes[0], *z_axes[2:], z_axes[1])
        return z.reshape(-1, n_groups, entries.shape[2]).swapaxes(0, 1)

    source = _before_cast(program, op.inputs[0])
    return Linear(leaf, source, op.outputs[0], inputs, gradients, entries, patches.shape[1], is_plain=False)


def _lookup(program: SampleProgram, leaf: int, op: Operation, side: int, entries: np.ndarray) -> Lookup | None:
    """Return the layer of the gather `op`, or None unless the leaf is the table that it reads."""
    if side != 0:
        return None
    labels = (entries + 1).astype(np.int32)
    return Lookup(leaf, op.inputs[1], op.outputs[0], lambda index: op(labels, index, fill_value=0)[0].ravel())


def _each_once(entries: np.ndarray, size: int) -> bool:
    """Say whether `entries` holds each place of a leaf of this `size` exactly once."""
    return entries.size == size and bool(np.bincount(entries.ravel(), minlength=size).all())


def _before_cast(program: SampleProgram, value: int) -> int:
    """Return the value that `value` was made complex from, or `value` itself if it comes from no such cast.

    flax makes a real input complex for a complex kernel. Kept real, it costs half as much.
    """
    op = program.maker.get(value)
    if op is None or op.name != "convert_element_type" or program.types[value].dtype.kind != "c":
        return value
    return op.inputs[0]


_READERS: dict[str, Callable[..., Linear | Lookup | None]] = {
    "dot_general": _product,
    "conv_general_dilated": _convolution,
    "gather": _lookup,
}
