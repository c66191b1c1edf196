"""log ψ of one sample as a flat list of JAX operations, which can be read and run again with taps.

Tracing a single sample, and mapping over samples afterwards, means that no axis has to be identified as
the batch: whatever is found here holds per sample.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any

import jax
from jax.extend.core import Literal, jaxprs_in_params

from vmcsr.errors import InputError

# Calls whose body means just what it says. Loops, branches and custom derivatives stay closed.
_PLAIN_CALLS = {"jit", "pjit", "closed_call", "core_call", "checkpoint", "remat", "remat2"}


@dataclass(frozen=True, eq=False)
class Operation:
    """One jaxpr equation. Its inputs and outputs are numbers of values in the program."""

    equation: Any
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        return self.equation.params

    def __call__(self, *arguments: Any, **changes: Any) -> list[Any]:
        primitive = self.equation.primitive
        with self.equation.ctx.manager:
            result = primitive.bind(*arguments, **primitive.get_bind_params({**self.params, **changes}))
        return result if primitive.multiple_results else [result]


class Program:
    """Values 0, 1, ... are the leaves of the parameters, then those of the model state, then the sample."""

    def __init__(self, apply_fun: Callable, params: Any, model_state: Any, sample: Any) -> None:
        closed = jax.make_jaxpr(lambda p, state, x: apply_fun({"params": p, **state}, x[None]))(
            params, model_state, sample
        )
        outputs = closed.out_avals
        if len(outputs) != 1 or outputs[0].size != 1 or outputs[0].dtype.kind not in "fc":
            raise InputError(
                f"For a batch of one sample the model returns {outputs}. "
                "It must return log ψ: one real or complex number per sample."
            )
        self.output_dtype = outputs[0].dtype
        self.primitives = set(_primitive_names(closed.jaxpr))
        self.bytes_per_sample = _bytes_made(closed.jaxpr, {closed.jaxpr.invars[-1]})
        self.constants: dict[int, Any] = {}
        self.types: dict[int, Any] = dict(enumerate(closed.in_avals))
        self._numbers = count(len(closed.in_avals))
        self.operations: list[Operation] = []
        (self.output,) = self._inline(closed.jaxpr, closed.consts, list(self.types))
        self.operations = self._needed_for([self.output])

        self.users: dict[int, list[Operation]] = defaultdict(list)
        self.maker = {value: op for op in self.operations for value in op.outputs}
        self.from_sample = {len(closed.in_avals) - 1}
        self.from_arguments = set(range(len(closed.in_avals)))
        for op in self.operations:
            for value in op.inputs:
                self.users[value].append(op)
            for reached in (self.from_sample, self.from_arguments):
                if reached.intersection(op.inputs):
                    reached.update(op.outputs)

    def run(self, arguments: list[Any], taps: dict[int, Any]) -> dict[int, Any]:
        """Every value, with `taps[v]` added to value v as it is made."""
        return _evaluate(self.operations, {**self.constants, **dict(enumerate(arguments))}, taps)

    def constant(self, value: int) -> Any:
        """A value that depends on no argument."""
        return _evaluate(self._needed_for([value]), dict(self.constants), {})[value]

    def _inline(self, jaxpr: Any, consts: Iterable[Any], arguments: list[int]) -> list[int]:
        def new(atom: Any) -> int:
            number = next(self._numbers)
            self.types[number] = atom.aval
            return number

        def fixed(atom: Any, value: Any) -> int:
            number = new(atom)
            self.constants[number] = value
            return number

        def read(atom: Any) -> int:
            return fixed(atom, atom.val) if isinstance(atom, Literal) else names[atom]

        names = {var: fixed(var, const) for var, const in zip(jaxpr.constvars, consts, strict=True)}
        names.update(zip(jaxpr.invars, arguments, strict=True))
        for equation in jaxpr.eqns:
            inputs = [read(atom) for atom in equation.invars]
            if equation.primitive.name in _PLAIN_CALLS:
                body = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
                outputs = self._inline(getattr(body, "jaxpr", body), getattr(body, "consts", ()), inputs)
            else:
                outputs = [new(var) for var in equation.outvars]
                self.operations.append(Operation(equation, tuple(inputs), tuple(outputs)))
            names.update(zip(equation.outvars, outputs, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _needed_for(self, values: list[int]) -> list[Operation]:
        needed, kept = set(values), []
        for op in reversed(self.operations):
            if op.equation.effects or needed.intersection(op.outputs):
                needed.update(op.inputs)
                kept.append(op)
        return kept[::-1]


def _evaluate(operations: list[Operation], values: dict[int, Any], taps: dict[int, Any]) -> dict[int, Any]:
    for op in operations:
        for number, result in zip(op.outputs, op(*(values[k] for k in op.inputs)), strict=True):
            values[number] = result + taps[number] if number in taps else result
    return values


def _primitive_names(jaxpr: Any) -> Iterable[str]:
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for body in jaxprs_in_params(equation.params):
            yield from _primitive_names(body)


def _bytes_made(jaxpr: Any, reached: set[Any]) -> int:
    """The size of all that is computed from the variables `reached`: more than a backward pass keeps."""
    total = 0
    for equation in jaxpr.eqns:
        if not any(not isinstance(atom, Literal) and atom in reached for atom in equation.invars):
            continue
        reached.update(equation.outvars)
        arrays = [var.aval for var in equation.outvars if hasattr(var.aval, "dtype")]
        total += sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
        for body in jaxprs_in_params(equation.params):
            total += equation.params.get("length", 1) * _bytes_made(body, set(body.invars))
    return total
