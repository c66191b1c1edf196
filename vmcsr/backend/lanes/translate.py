"""Read a traced function of fixed arguments and one configuration into a graph."""

import math
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.lanes import rules
from vmcsr.backend.lanes.complexes import Array, Complex, as_complex, constant, joined
from vmcsr.backend.lanes.graph import Graph, Unsupported
from vmcsr.backend.lanes.known import require_known_parameters, require_known_types
from vmcsr.backend.lanes.pooling import Pooling
from vmcsr.backend.lanes.real import ANY, TRUTH, Bounds, Real
from vmcsr.backend.lanes.ties import require_no_rounded_ties
from vmcsr.backend.program import Operation, Program


def precision_of(program: Program) -> tuple[np.dtype, np.dtype]:
    """Return the narrowest and the widest real type in which `program` works on its last argument, the configuration.

    Both are float32 if it uses no floats there.
    """
    dtypes = [getattr(program.types[value], "dtype", bool) for value in program.reached_from(program.arguments[-1:])]
    floats = [np.dtype(jnp.finfo(dtype).dtype) for dtype in dtypes if jnp.issubdtype(dtype, jnp.inexact)]
    floats = sorted(floats or [np.dtype(np.float32)], key=lambda dtype: dtype.itemsize)
    return floats[0], floats[-1]


class Translation:
    """The translation of a traced function into the nodes of a graph. Making one does all the work.

    Args:
        program: the function as a flat list of operations. Its last argument is the configuration.
        bounds: the least and the largest entry that a configuration may have.
        graph: an empty graph, which receives the nodes.

    Attributes:
        input: the node of the configuration.
        outputs: the ids of all results, one after another. The real parts of a result come before its imaginary parts.

    Raises:
        Unsupported: if lanes cannot compute the function as XLA does.
    """

    def __init__(self, program: Program, bounds: Bounds, graph: Graph) -> None:
        self.program = program
        self.graph = graph
        sample = program.arguments[-1]
        self._varying = program.reached_from([sample])  # the values that depend on the configuration
        self._given = program.reached_from(program.arguments)  # those that depend on any argument
        self._constants = self._compute_constants()
        shape = program.types[sample].shape
        self.input = graph.add("input", math.prod(shape), [])
        self._arrays: dict[int, Array] = {sample: Real.of_node(graph, self.input, shape, bounds)}
        self._pooling = Pooling(program, self._varying, self._array)
        for op in program.operations:
            if op.equation.effects:
                raise Unsupported(op.name)
            if self._varying.intersection(op.inputs):
                self._translate(op)
        require_no_rounded_ties(program, self._constants, graph.dtype)
        results = [self._array(value) for value in program.outputs]
        reals = [part for x in results for part in ([x.re, x.im] if isinstance(x, Complex) else [x])]
        self.outputs = graph.read(np.concatenate([x.ids.ravel() for x in reals]), as_vectors=True)

    def _compute_constants(self) -> dict[int, np.ndarray]:
        """Compute the constants that the configuration or a move of weights meets. One compilation gives them all."""
        program = self.program
        readers = [op for op in program.operations if self._given.intersection(op.inputs)]
        wanted = {k for op in readers if op.name in rules.MOVES or op.outputs[0] in self._varying for k in op.inputs}
        wanted = (wanted | set(program.outputs)) - self._given
        made = sorted(wanted - program.constants.keys())
        found = dict(zip(made, jax.jit(lambda: program.compute(made))() if made else [], strict=True))
        found |= program.constants
        return {value: np.asarray(found[value]) for value in wanted}

    def _array(self, value: int) -> Array:
        """Return the program's `value` in lanes. One that is the same in all lanes becomes a constant or weights."""
        if value not in self._arrays:
            kind = self.program.types[value]
            op = self.program.maker.get(value)
            if value in self._constants:
                self._arrays[value] = constant(self.graph, self._constants[value])
            elif op is not None and op.name in rules.MOVES:
                self._translate(op)
            elif op is not None and op.name == "convert_element_type" and self._is_promotion(op):
                self._arrays[value] = as_complex(self._array(op.inputs[0]))
            else:
                bounds = TRUTH if kind.dtype == bool else ANY
                re = Real(self.graph, self.graph.weights((value, jnp.real), kind.shape), bounds)
                if kind.dtype.kind == "c":
                    im = Real(self.graph, self.graph.weights((value, jnp.imag), kind.shape), bounds)
                    self._arrays[value] = Complex(re, im)
                else:
                    self._arrays[value] = re
        return self._arrays[value]

    def _is_promotion(self, op: Operation) -> bool:
        """Say whether `op` makes real weights complex, so that their imaginary part is known to be 0."""
        require_known_parameters(op)
        return [self.program.types[value].dtype.kind for value in (*op.inputs, *op.outputs)] == ["f", "c"]

    def _translate(self, op: Operation) -> None:
        """Apply the rule of `op` to its inputs, and keep its results."""
        types = [self.program.types[value] for value in op.outputs]
        rule = self._rule_for(op)
        if self._pooling.saves_work(op):
            self._arrays[op.outputs[0]] = self._checked(op, types[0], self._pooling.result(op))
            return
        indices = range(len(op.inputs))[rules.INDICES.get(op.name, slice(0))]
        # Fixed indices stay NumPy arrays. Which inputs and results a rule has is known only from its operation.
        inputs: list[Any] = [
            self._constants[value] if k in indices and value in self._constants else self._array(value)
            for k, value in enumerate(op.inputs)
        ]
        try:
            results: Any = rule(*inputs, **op.params) if rule else self._moved_by_jax(op, inputs)
        except (AttributeError, TypeError, StopIteration) as error:  # as for arithmetic on the bits of a float
            operands = " and ".join(dict.fromkeys(str(self.program.types[value].dtype) for value in op.inputs))
            raise Unsupported(f"{op.name} of {operands}") from error
        results = results if op.equation.primitive.multiple_results else [results]
        for value, kind, result in zip(op.outputs, types, results, strict=True):
            self._arrays[value] = self._checked(op, kind, result)

    def _rule_for(self, op: Operation) -> rules.Rule | None:
        """Return the rule that knows all about `op`, or None if it is a move that JAX is asked about."""
        special = {"b": rules.TRUTH_RULES, "i": rules.WHOLE_RULES, "u": rules.WHOLE_RULES}
        kind = getattr(self.program.types[op.inputs[0]].dtype, "kind", "")
        rule = special.get(kind, {}).get(op.name) or rules.RULES.get(op.name)
        if rule is None and op.name not in rules.RARE_MOVES:
            raise Unsupported(op.name)
        require_known_parameters(op)
        require_known_types(op, self.program)
        return rule

    def _moved_by_jax(self, op: Operation, inputs: list[Array]) -> Array | list[Array]:
        """Return the results of one of the `RARE_MOVES`, by letting JAX run `op` on the ids of its `inputs`."""

        def output(k: int) -> Array:
            return joined(lambda *ids: op(*(np.asarray(x, np.int32) for x in ids))[k], inputs)

        return list(map(output, range(len(op.outputs)))) if op.equation.primitive.multiple_results else output(0)

    def _checked(self, op: Operation, kind: "jax.core.ShapedArray", result: Array) -> Array:
        """Return the `result` of `op` in the shape and the kind of number that JAX gives it, which `kind` holds.

        Whole numbers are refused unless their bounds show that they are exact and do not wrap round.
        """
        if not isinstance(result, Real | Complex):  # the bits of a float, which only a shift reads
            return result
        if result.shape != kind.shape:
            result = result.moved(lambda ids: np.broadcast_to(ids, kind.shape))
        if kind.dtype.kind == "c":
            return as_complex(result)
        if kind.dtype.kind != "f" and op.outputs[0] in self._varying:
            exact = 2 ** (np.finfo(self.graph.dtype).nmant - 1)
            least, most = (0, 1) if kind.dtype == bool else (np.iinfo(kind.dtype).min, np.iinfo(kind.dtype).max)
            low, high = cast(Real, result).bounds
            if not max(least, -exact) <= low <= high <= min(most, exact):
                raise Unsupported(f"{op.name} with {kind.dtype} results that may be too large")
        return result
