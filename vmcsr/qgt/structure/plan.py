"""How one model's Jacobian is split into blocks, and the pass that fills them."""

import math
from collections.abc import Hashable
from functools import cached_property, lru_cache

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.arithmetic import to_precision
from vmcsr.backend.device import Device
from vmcsr.backend.lanes.real import ANY, Bounds
from vmcsr.backend.program import Operation, shapes_of, stand_ins
from vmcsr.pytrees import ApplyFunction, PyTree, Variables
from vmcsr.qgt.blocks import Block, DenseBlock, OuterBlock, SparseBlock, outer_rows
from vmcsr.qgt.structure.differentiation import DIRECTIONS_AT_ONCE, map_rows, taking_one_sample, with_reverse_mode
from vmcsr.qgt.structure.expanded import ExpandedProduct, find_expanded_products
from vmcsr.qgt.structure.lane_rows import LaneRows, ReadyRows
from vmcsr.qgt.structure.layers import Linear, Lookup, find_bias, find_layer
from vmcsr.qgt.structure.layout import Layout
from vmcsr.qgt.structure.sample_program import SampleProgram

# With fewer intermediate bytes for a sample, a model is a few matrix products, at which XLA is as fast.
_LEAST_BYTES_FOR_LANES = 2**16


class TracedModel:
    """A model with the shapes and dtypes of its arguments, traced once. It is hashed by identity.

    Attributes:
        apply_fun: the user's function, or one with the same values that takes a lone sample and has a reverse mode.
        arguments: the shapes and dtypes of the parameters, of the model state and of one sample.
        layout: the order of the parameters in a real vector.
        program: the operations that give log ψ of one sample.
    """

    def __init__(self, apply_fun: ApplyFunction, arguments: tuple[PyTree, Variables, jax.ShapeDtypeStruct]) -> None:
        self.arguments = arguments
        params, model_state, sample = arguments
        self.layout = Layout.of(params)
        apply_fun = taking_one_sample(apply_fun, *arguments)
        self.program = SampleProgram(apply_fun, *arguments)
        batch = jax.ShapeDtypeStruct((1, *sample.shape), sample.dtype)
        self.apply_fun = with_reverse_mode(apply_fun, params, model_state, batch)
        if self.apply_fun is not apply_fun:
            self.program = SampleProgram(self.apply_fun, *arguments)
            # Its backward pass is many forward passes at once, and keeps a complex slope for each parameter.
            self.program.bytes_per_sample = DIRECTIONS_AT_ONCE * self.program.bytes_per_sample + 16 * self.layout.size
        self._plans: dict[tuple[str, bool, bool], Plan] = {}

    @cached_property
    def expanded(self) -> dict[Operation, ExpandedProduct]:
        """The products of the program whose weights are the Fourier transform of an expanded kernel."""
        return find_expanded_products(self.program)

    def log_psi(self, params: PyTree, model_state: Variables, samples: jax.Array) -> jax.Array:
        """Return log ψ, (n,), of `samples`, (n, n_sites), at `params` and the other collections `model_state`."""
        return self.apply_fun({"params": params, **model_state}, samples).reshape(len(samples))

    def plan(self, mode: str, *, factored: bool, avoids_rows: bool = False) -> "Plan":
        """Return the model's `Plan` for this `mode`, with the options `factored` and `avoids_rows`, made only once."""
        key = mode, factored, avoids_rows
        if key not in self._plans:
            self._plans[key] = Plan(self, *key)
        return self._plans[key]


def trace_model(apply_fun: ApplyFunction, params: PyTree, model_state: Variables, sample: np.ndarray) -> TracedModel:
    """Trace `apply_fun` for the shapes and dtypes of `params`, `model_state` and one `sample`, (n_sites,).

    Recent results are cached, so that the same function and shapes give the same object, and compile only once.
    """
    return _trace_model(apply_fun, shapes_of((params, model_state, sample)))


@lru_cache(maxsize=64)
def _trace_model(apply_fun: ApplyFunction, shapes: Hashable) -> TracedModel:
    return TracedModel(apply_fun, stand_ins(shapes))


class Plan:
    """The choice of which leaves of the parameters go into which kind of block of O.

    The blocks come in this order: one for each of `outer`, one for each of `sparse`, and a dense one for all the rest.
    JAX's gradient G of a real f means df = Re(G dθ), so a split leaf has the columns Re G and −Im G.

    Args:
        model: the traced model.
        mode: "real", "complex" or "holomorphic".
        factored: whether to look for layers. Without it, all leaves go into one dense block.
        avoids_rows: whether a layer stays factored even where its rows would take less memory.

    Attributes:
        layout: the order of the parameters in a flat vector, which is complex in the holomorphic mode.
        parts: c, the number of rows for each sample: 2 (Re and Im) in the mode "complex", else 1.
        outer: the linear layers that are kept as factors, each in an `OuterBlock`.
        sparse: the tables that are kept as the entries that a sample reads, each in a `SparseBlock`.
        formed: the linear layers whose factors are multiplied out into the dense block.
        layers: the layers of all three kinds.
        other_leaves: the numbers of the leaves whose columns of the dense block come from autodiff.
        biases: under the leaf of a kernel in `outer`, the leaf of its bias and the place in it for each output. A bias
            is one more row of its layer's kernel, for an input of 1.
    """

    def __init__(self, model: TracedModel, mode: str, factored: bool, avoids_rows: bool) -> None:
        self.model = model
        self.mode = mode
        self.layout = model.layout.as_holomorphic() if mode == "holomorphic" else model.layout
        self._in_lanes: dict[tuple[Bounds, Device], LaneRows] = {}
        self._expanded = model.expanded  # Finding them computes, which cannot be done within a trace.
        self._one = jax.jit(self._of_one_sample)  # XLA's rows, the lanes and their comparison share its one trace.
        self.parts = 2 if mode == "complex" else 1
        leaves = range(len(self.layout.shapes))
        found = [find_layer(model.program, leaf) for leaf in leaves] if factored else []
        linear = [layer for layer in found if isinstance(layer, Linear)]
        in_one_group = [layer for layer in linear if len(layer.entries) == 1]
        self.outer = [layer for layer in in_one_group if avoids_rows or self._factors_are_smaller(layer)]
        self.formed = [layer for layer in linear if layer not in self.outer and not layer.is_plain]
        self.sparse = [layer for layer in found if isinstance(layer, Lookup) and self._is_sparse(layer)]
        self.layers: list[Linear | Lookup] = [*self.outer, *self.sparse, *self.formed]
        self.other_leaves = [leaf for leaf in leaves if all(layer.leaf != leaf for layer in self.layers)]
        self.biases: dict[int, tuple[int, np.ndarray]] = {}
        for layer in self.outer:
            for leaf in self.other_leaves:
                alike = self.layout.is_split(leaf) == self.layout.is_split(layer.leaf)
                entries = find_bias(model.program, leaf, layer) if alike else None
                if entries is not None:
                    self.biases[layer.leaf] = leaf, entries
                    self.other_leaves.remove(leaf)
                    break

    def _factors_are_smaller(self, layer: Linear) -> bool:
        """Say whether `layer`, which has one group, has one position or factors that are smaller than a row."""
        _, n_in, n_out = layer.entries.shape
        return layer.positions == 1 or layer.positions * (n_in + n_out) < n_in * n_out

    def _is_sparse(self, layer: Lookup) -> bool:
        """Say whether a sample reads at most half as many entries as the table of `layer` has."""
        types = self.model.program.types
        return 2 * types[layer.target].size <= types[layer.leaf].size

    @cached_property
    def order(self) -> np.ndarray | None:
        """The place of each column of the blocks in the layout's flat vector, (P,); None if both have one order."""

        def places(leaf: int, entries: np.ndarray | None = None) -> list[np.ndarray]:
            entries = np.arange(math.prod(self.layout.shapes[leaf])) if entries is None else entries
            return [start + entries for start in self.layout.starts(leaf)]

        dense = [places(leaf) for leaf in self.other_leaves]
        dense += [places(layer.leaf, layer.entries.ravel()) for layer in self.formed]
        columns = []
        for layer in self.outer:
            columns.append(np.concatenate(places(layer.leaf, layer.entries[0]), axis=1).ravel())
            if layer.leaf in self.biases:
                columns += places(*self.biases[layer.leaf])
        columns += [np.concatenate(places(layer.leaf)) for layer in self.sparse]
        columns += [pair[0] for pair in dense] + [pair[1] for pair in dense if len(pair) == 2]
        order = np.concatenate(columns).astype(np.int32)
        return None if (order == np.arange(len(order))).all() else order

    @cached_property
    def _inverse_order(self) -> np.ndarray | None:
        return None if self.order is None else np.argsort(self.order).astype(np.int32)

    def to_columns(self, tree: PyTree) -> jax.Array:
        """Return `tree`, a pytree like the parameters, as a vector (P,) in the order of the Jacobian's columns."""
        flat = self.layout.flatten(tree)
        return flat if self.order is None else _take(flat, self.order)

    def from_columns(self, vector: jax.Array) -> PyTree:
        """Return `vector`, (P,) in the order of the Jacobian's columns, as a pytree like the parameters."""
        return self.layout.unflatten(self.in_flat_order(vector))

    def in_flat_order(self, x: jax.Array) -> jax.Array:
        """Return `x`, (P, ...), with its first axis brought from the order of the columns into that of the layout."""
        return x if self.order is None else _take(x, self._inverse_order)

    @cached_property
    def shapes(self) -> tuple[Block, ...]:
        """The blocks of one sample, with shapes and dtypes in place of arrays."""
        params, model_state, sample = self.model.arguments
        samples = jax.ShapeDtypeStruct((1, *sample.shape), sample.dtype)
        return jax.eval_shape(self.evaluate, params, model_state, samples)[0]

    @cached_property
    def bytes_per_sample(self) -> int:
        """The memory that the blocks take for one sample, in bytes."""
        return sum(array.size * array.dtype.itemsize for array in jax.tree.leaves(self.shapes))

    @cached_property
    def reads_samples(self) -> bool:
        """True if no factored layer's input depends on the parameters, so that it is most likely the samples."""
        reached = self.model.program.reached_from(range(len(self.layout.shapes)))
        return not any(layer.source in reached for layer in self.outer)

    @cached_property
    def differentiates_a_convolution(self) -> bool:
        """True if autodiff may have to give per-sample kernel gradients, which XLA is very slow to batch."""
        program = self.model.program
        name = "conv_general_dilated"
        tapped = {layer.target for layer in self.layers}
        visible = [op for op in program.operations if op.name == name]
        untapped = [op for op in visible if op.outputs[0] not in tapped]
        return name in program.primitives and (
            not visible or any(op.inputs[1] in program.from_arguments for op in untapped)
        )

    def in_lanes(self, params: PyTree, model_state: Variables, samples: np.ndarray, device: Device) -> ReadyRows | None:
        """Return `evaluate` as a lane program, or None if the model is too small or has none that agrees with XLA.

        Args:
            params: the parameters at which the program will run.
            model_state: the model's other collections.
            samples: this rank's configurations, (n, n_sites). They give the program its bounds, and its comparisons
                with XLA draw from them.
            device: what this rank computes on.
        """
        if self.model.program.bytes_per_sample < _LEAST_BYTES_FOR_LANES:
            return None
        bounds = ANY
        if samples.dtype.kind in "iu":  # Wide bounds, so that later samples seldom need another program.
            largest = 1 << max(3, max(-int(samples.min()), int(samples.max())).bit_length())
            bounds = (-largest if samples.min() < 0 else 0, largest)
        key = bounds, device.bare
        if key not in self._in_lanes:
            self._in_lanes[key] = LaneRows(self._one, self.model.arguments, bounds, device)
        return self._in_lanes[key].at(params, model_state, samples)

    def evaluate(
        self, params: PyTree, model_state: Variables, samples: jax.Array
    ) -> tuple[tuple[Block, ...], jax.Array]:
        """Return the blocks of O and log ψ, (n,), for `samples`, (n, n_sites), at `params` and `model_state`.

        They come from one forward and c backward passes.
        """
        if samples.shape[0] == 1:
            return jax.tree.map(lambda x: x[None], self._one(params, model_state, samples[0]))
        return map_rows(lambda sample: self._one(params, model_state, sample), samples)

    def _of_one_sample(
        self, params: PyTree, model_state: Variables, sample: jax.Array
    ) -> tuple[tuple[Block, ...], jax.Array]:
        """Return the blocks and log ψ of one `sample`, (n_sites,). Their arrays have no axis for the samples."""
        program = self.model.program
        leaves = jax.tree.leaves(params)

        def forward(rest: dict[int, jax.Array], taps: dict[int, jax.Array]) -> tuple[jax.Array, dict[int, jax.Array]]:
            """Return log ψ and the input of each layer, as a function of the leaves left to autodiff and the taps."""
            current = [rest.get(k, leaf) for k, leaf in enumerate(leaves)]
            if not self.layers and not self._expanded:
                return self.model.log_psi(self.layout.structure.unflatten(current), model_state, sample[None])[0], {}
            values = program.run_with_taps([*current, *jax.tree.leaves(model_state), sample], taps, self._expanded)
            return values[program.output].reshape(()), {layer.source: values[layer.source] for layer in self.layers}

        # Adding 0 to a layer's output, and differentiating by that 0, gives ∂ log ψ / ∂output.
        output_types = {layer.target: program.types[layer.target] for layer in self.layers}
        taps = {target: jnp.zeros(kind.shape, kind.dtype) for target, kind in output_types.items()}
        log_psi, pull, inputs = jax.vjp(forward, {leaf: leaves[leaf] for leaf in self.other_leaves}, taps, has_aux=True)
        # Im log ψ = Re(−i log ψ).
        seeds = jnp.array([1, -1j if jnp.iscomplexobj(log_psi) else 0][: self.parts], log_psi.dtype)
        by_leaf, by_output = map_rows(pull, seeds)

        def precise(array: jax.Array) -> jax.Array:
            return to_precision(array, self.layout.real_dtype)

        def factors(layer: Linear) -> tuple[jax.Array, jax.Array]:
            a = precise(layer.inputs(inputs[layer.source]))
            g = precise(jax.vmap(layer.gradients)(by_output[layer.target]))
            return a, g

        blocks: list[Block] = [self._outer_block(layer.leaf, *factors(layer)) for layer in self.outer]
        for table in self.sparse:
            labels = table.find(inputs[table.source])
            blocks.append(self._sparse_block(table.leaf, labels, precise(by_output[table.target])))
        gradients = {leaf: precise(by_leaf[leaf]) for leaf in self.other_leaves}
        gradients |= {layer.leaf: outer_rows(*factors(layer)) for layer in self.formed}
        if gradients:
            pairs = [self._columns(leaf, G.reshape(self.parts, -1)) for leaf, G in gradients.items()]
            columns = [pair[0] for pair in pairs] + [pair[1] for pair in pairs if len(pair) == 2]
            blocks.append(DenseBlock(jnp.concatenate(columns, axis=1)))
        return tuple(blocks), log_psi

    def _columns(self, leaf: int, gradient: jax.Array) -> list[jax.Array]:
        """Return the columns of O from JAX's `gradient` by a leaf: two arrays if the leaf is split, else one."""
        if self.layout.holomorphic:
            return [gradient.astype(self.layout.dtype)]
        return [gradient.real, -gradient.imag] if self.layout.is_split(leaf) else [gradient.real]

    def _outer_block(self, leaf: int, a: jax.Array, g: jax.Array) -> OuterBlock:
        """Return one sample's block of a layer, from its inputs `a`, (1, T, in), and gradients `g`, (c, 1, T, out)."""
        a, g = a[0], g[:, 0]
        if leaf in self.biases:
            a = jnp.pad(a, ((0, 0), (0, 1)), constant_values=1)
        if jnp.iscomplexobj(a) and not self.layout.holomorphic:
            # a ⊗ g = Re a ⊗ g + Im a ⊗ ig: twice the positions, with real inputs.
            a, g = jnp.concatenate([a.real, a.imag]), jnp.concatenate([g, 1j * g], axis=1)
        return OuterBlock(a, jnp.concatenate(self._columns(leaf, g), axis=2))

    def _sparse_block(self, leaf: int, labels: jax.Array, g: jax.Array) -> SparseBlock:
        """Return one sample's block of a table, from the `labels` of the entries read and their gradients `g`."""
        size = math.prod(self.layout.shapes[leaf])
        columns = self._columns(leaf, jnp.where(labels > 0, g.reshape(self.parts, -1), 0))
        index = jnp.concatenate([jnp.maximum(labels - 1, 0) + k * size for k in range(len(columns))])
        return SparseBlock(index, jnp.concatenate(columns, axis=1), size * len(columns))


@jax.jit
def _take(x: jax.Array, order: jax.Array) -> jax.Array:
    return x[order]
