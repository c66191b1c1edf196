"""Find the submodules with fast ratios whose outputs a flax module adds up, such as a determinant and a Jastrow factor.

The module is traced with the output of each such submodule replaced by a new argument. A submodule counts as a part
only if the trace shows that it reads the configurations as they are, and that its output is merely added to log ψ.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.program import Operation, Program
from vmcsr.pytrees import Variables
from vmcsr.sampling.full_pass import FullPass
from vmcsr.sampling.ratios import Ratios
from vmcsr.sampling.summed_ratios import Part, SummedRatios

_ROWS = 3  # of the batch that is traced


class _Call(NamedTuple):
    """One call of a submodule with fast ratios. `number` counts all calls of submodules with that path."""

    part: Part
    number: int
    output: jax.ShapeDtypeStruct

    @property
    def name(self) -> tuple[tuple[str, ...], int]:
        return self.part.path, self.number


def ratios_of_parts(
    model: nn.Module, n_sites: int, ratios_of: Callable[[nn.Module], Ratios | None]
) -> SummedRatios | None:
    """Return the ratios of `model` on `n_sites` sites as a sum of parts, or None if it is no such sum.

    `ratios_of` gives the fast ratios of an unbound submodule, or None.
    """
    x = jax.ShapeDtypeStruct((_ROWS, n_sites), jnp.int8)
    with contextlib.suppress(Exception):  # Whatever is unusual about a model only means that it takes full passes.
        variables = _variables_if_promising(model, x, ratios_of)
        if variables is None:
            return None
        calls = [_with_its_factor(model, call, variables, x) for call in _calls(model, variables, x, ratios_of)]
        parts = [call for call in calls if call is not None]
        if parts and not _has_a_rest(model, parts, variables, x):
            return SummedRatios(tuple(call.part for call in parts))
        # Beside a full pass, a part is only worth having if its ratios are fast in JAX too.
        parts = [call for call in parts if call.part.ratios.max_sites]
        rest = FullPass(_Rest(model, frozenset(call.name for call in parts)))
        return SummedRatios(tuple(call.part for call in parts), rest) if parts else None
    return None


def _variables_if_promising(
    model: nn.Module, x: jax.ShapeDtypeStruct, ratios_of: Callable[[nn.Module], Ratios | None]
) -> Variables | None:
    """Return the shapes of the variables of `model`, or None if none of its submodules has fast ratios."""
    found = []

    def handle(module: nn.Module, number: int, argument: jax.Array, run: Callable[[], jax.Array]) -> jax.Array:
        found.append(ratios_of(_unbound(module)))
        return run()

    with _watching(handle):
        variables = jax.eval_shape(lambda x: model.init(jax.random.key(0), x), x)
    return variables if any(found) else None


def _unbound(module: nn.Module) -> nn.Module:
    return module.clone(parent=None, name=None)


def _watching(handle: Callable[[nn.Module, int, Any, Callable[[], Any]], Any]) -> contextlib.AbstractContextManager:
    """Return a context in which `handle(submodule, number, argument, run)` stands in for each call of a submodule.

    Only calls with a single argument are handled. `number` counts those of this submodule, and `run()` makes the call.
    """
    counts: dict[tuple[str, ...], int] = {}

    def intercept(method: Callable, arguments: tuple, keywords: dict, context: nn.module.InterceptorContext) -> Any:
        module = context.module
        if (
            context.method_name != "__call__"
            or module.scope is None
            or not module.path
            or len(arguments) != 1
            or keywords
        ):
            return method(*arguments, **keywords)
        counts[module.path] = counts.get(module.path, -1) + 1
        return handle(module, counts[module.path], arguments[0], lambda: method(*arguments))

    return nn.intercept_methods(intercept)


def _calls(
    model: nn.Module, variables: Variables, x: jax.ShapeDtypeStruct, ratios_of: Callable[[nn.Module], Ratios | None]
) -> list[_Call]:
    """Return the calls of submodules with fast ratios that see the model's own `variables` and give a log ψ."""
    calls: list[_Call] = []

    def trace(variables: Variables, x: jax.Array) -> None:
        def handle(module: nn.Module, number: int, _: object, run: Callable[[], jax.Array]) -> jax.Array:
            ratios = ratios_of(_unbound(module))
            earlier = len(calls)
            output = run()
            if ratios is not None and jnp.shape(output) == (_ROWS,):
                part = Part(ratios, module.path, 1.0)
                seen, given = jax.tree.leaves(module.variables), jax.tree.leaves(part.variables_in(variables))
                if list(map(id, seen)) == list(map(id, given)):
                    calls[earlier:] = [_Call(part, number, jax.ShapeDtypeStruct(output.shape, output.dtype))]
            return output

        with _watching(handle):
            model.apply(variables, x)

    jax.eval_shape(trace, variables, x)
    return calls


def _with_its_factor(model: nn.Module, call: _Call, variables: Variables, x: jax.ShapeDtypeStruct) -> _Call | None:
    """Return the `call` with the factor by which its output enters log ψ, or None unless it is a part of `model`."""

    def replaced(variables: Variables, output: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        arguments = []

        def handle(module: nn.Module, number: int, argument: jax.Array, run: Callable[[], jax.Array]) -> jax.Array:
            if (module.path, number) != call.name:
                return run()
            arguments.append(argument)
            return output

        with _watching(handle):
            return jnp.asarray(model.apply(variables, x)), arguments[0]

    program = Program(replaced, variables, call.output, x)
    (*_, value, configurations), (log_psi, argument) = program.arguments, program.outputs
    while argument in program.maker and _changes_nothing(program, program.maker[argument]):
        argument = program.maker[argument].inputs[0]
    factor: complex | None = 1.0
    while factor is not None and value != log_psi and len(program.users[value]) == 1:
        (op,) = program.users[value]
        factor, value = _factor_after(program, op, value, factor), op.outputs[0]
    # Fast ratios leave a multiple of 2πi open, which another factor than 1 would bring out.
    is_defined = factor == 1 or (factor is not None and call.output.dtype.kind == "f")
    if argument != configurations or value != log_psi or program.users[value] or not is_defined:
        return None
    return call._replace(part=call.part._replace(factor=factor))  # type: ignore[arg-type]


def _changes_nothing(program: Program, op: Operation) -> bool:
    """Say whether `op` gives the numbers of its first input, in the same order and at most in a wider type."""
    before, after = program.types[op.inputs[0]], program.types[op.outputs[0]]
    if op.name == "convert_element_type":
        return bool(np.can_cast(before.dtype, after.dtype))
    keeps_order = op.name in ("squeeze", "copy") or (op.name == "reshape" and op.params["dimensions"] is None)
    return keeps_order and before.shape[:1] == after.shape[:1]


def _factor_after(program: Program, op: Operation, value: int, factor: complex) -> complex | None:
    """Return a part's factor in the result of `op`, given its `factor` in the input `value`, or None if it has none."""
    if _changes_nothing(program, op):
        return factor
    if program.types[op.outputs[0]].shape != program.types[value].shape:
        return None
    if op.name in ("add", "sub", "neg"):
        return factor if op.name == "add" or (op.name == "sub" and op.inputs[0] == value) else -factor
    others = [program.constants.get(other) for other in op.inputs if other != value]
    if op.name == "mul" and others[0] is not None and np.ndim(others[0]) == 0:
        return factor * np.asarray(others[0]).item()
    return None


def _has_a_rest(model: nn.Module, parts: Collection[_Call], variables: Variables, x: jax.ShapeDtypeStruct) -> bool:
    """Say whether log ψ of `model` depends on the configuration in any way but through these `parts`."""
    program = Program(_Rest(model, frozenset(call.name for call in parts)), variables, x)
    return program.outputs[0] in program.reached_from(program.arguments[-1:])


@dataclasses.dataclass(frozen=True)
class _Rest:
    """The method `apply` of `model`, with 0 for the outputs of the calls that `left_out` names."""

    model: nn.Module
    left_out: frozenset[tuple[tuple[str, ...], int]]

    def __call__(self, variables: Variables, x: jax.Array) -> jax.Array:
        def handle(module: nn.Module, number: int, argument: jax.Array, run: Callable[[], jax.Array]) -> jax.Array:
            return jnp.zeros(len(argument)) if (module.path, number) in self.left_out else run()

        with _watching(handle):
            return jnp.asarray(self.model.apply(variables, x))
