"""A traced function as a flat list of JAX operations, which can be read, and run again with changes."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, cast

import jax
from jax.extend.core import Literal, jaxprs_in_params
from jax.typing import ArrayLike

from vmcsr.pytrees import PyTree

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, JaxprEqn, Var

# Calls whose body means just what it says. Loops, branches and custom derivatives stay closed.
_PLAIN_CALLS = {"jit", "pjit", "closed_call", "core_call", "checkpoint", "remat", "remat2"}
_CUSTOM_DERIVATIVES = {"custom_jvp_call", "custom_vjp_call"}


@dataclass(frozen=True, eq=False)
class Operation:
    """One equation of a jaxpr, as a step of a `Program`.

    Attributes:
        equation: JAX's own record of the primitive and its parameters.
        inputs: The numbers, in the program, of the values that the operation reads.
        outputs: The numbers of the values that it makes.
    """

    equation: "JaxprEqn"
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def name(self) -> str:
        """The name of the JAX primitive, such as "dot_general"."""
        return self.equation.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        """The static parameters of the primitive, by name. They are not the parameters of a model."""
        return self.equation.params

    @property
    def has_body(self) -> bool:
        """The flag that says whether the operation holds a jaxpr of its own, as a loop or a branch does."""
        return any(True for _ in jaxprs_in_params(self.params))

    def __call__(self, *arguments: ArrayLike, **changes: object) -> list[Any]:
        """Apply the primitive to `arguments`, with `changes` to its `params`, and return the list of its outputs."""
        primitive = self.equation.primitive
        with self.equation.ctx.manager:
            result = primitive.bind(*arguments, **primitive.get_bind_params({**self.params, **changes}))
        return result if primitive.multiple_results else [result]


class Program:
    """A traced function as a flat list of operations on numbered values.

    The first values are the leaves of the arguments. Calls such as `jit` are opened, so that their operations join the
    list, while loops and branches stay closed. Operations that have no side effect and that no result needs are
    dropped.

    Args:
        function: The function to trace.
        *arguments: Its arguments, as trees of arrays whose shapes and dtypes alone count.
        forward_only: Whether the program is never differentiated, so that its custom derivatives are opened too.

    Attributes:
        arguments: The numbers of the leaves of the arguments.
        outputs: The numbers of the leaves of the result.
        output_tree: The structure of the result.
        operations: The operations, in an order in which they can run.
        constants: The values that are fixed, by their numbers.
        types: JAX's abstract value, with the shape and the dtype, for each number.
        maker: The operation that makes each value, for those that are computed.
        users: The operations that read each value.
    """

    def __init__(self, function: Callable, *arguments: PyTree, forward_only: bool = False) -> None:
        self._opened = _PLAIN_CALLS | _CUSTOM_DERIVATIVES if forward_only else _PLAIN_CALLS
        self._traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        self.output_tree: Any = jax.tree.structure(shapes)
        self.constants: dict[int, Any] = {}
        self.types: dict[int, Any] = dict(enumerate(self._traced.in_avals))
        self.arguments = list(self.types)
        self._numbers = count(len(self.arguments))
        self.operations: list[Operation] = []
        self.outputs = self._inline(self._traced.jaxpr, self._traced.consts, self.arguments)
        self.operations = self.needed_for(self.outputs)
        self.maker = {value: op for op in self.operations for value in op.outputs}
        self.users: dict[int, list[Operation]] = defaultdict(list)
        for op in self.operations:
            for value in op.inputs:
                self.users[value].append(op)

    @cached_property
    def primitives(self) -> set[str]:
        """The names of all operations, including those in loops and branches."""
        return set(_primitive_names(self._traced.jaxpr))

    def reached_from(self, values: Iterable[int]) -> set[int]:
        """Return the numbers `values`, together with the numbers of all values that depend on them."""
        reached = set(values)
        for op in self.operations:
            if reached.intersection(op.inputs):
                reached.update(op.outputs)
        return reached

    def bytes_made(self, argument: int, *, every_pass: bool) -> int:
        """Return the size in bytes of all the arrays that are computed from one leaf of the arguments.

        `argument` is the index of that leaf, such as −1 for the last. With `every_pass`, the body of a loop of known
        length counts once for each pass. Otherwise it counts once in all.
        """
        return _bytes_made(self._traced.jaxpr, {self._traced.jaxpr.invars[argument]}, every_pass)

    def run(self, arguments: Sequence[Any], step: Callable[..., list[Any]] = Operation.__call__) -> dict[int, Any]:
        """Run the whole program, and return every value by its number.

        `arguments` are the leaves of the function's arguments. `step(operation, *inputs)` returns the list of the
        outputs of each operation, so a caller can change what an operation does.
        """
        return _evaluate(self.operations, {**self.constants, **dict(enumerate(arguments))}, step)

    def compute(self, values: list[int], arguments: Sequence[Any] = ()) -> list[Any]:
        """Return the values with the numbers `values`, and run only the operations that they need.

        `arguments` are the first leaves of the function's arguments: at least as many as these values depend on.
        """
        known = _evaluate(self.needed_for(values), {**self.constants, **dict(enumerate(arguments))}, Operation.__call__)
        return [known[value] for value in values]

    def _inline(self, jaxpr: "Jaxpr", consts: Iterable[object], arguments: list[int]) -> list[int]:
        """Append the operations of `jaxpr` on the values numbered `arguments`, and return its results' numbers."""

        def new(atom: "Var | Literal") -> int:
            number = next(self._numbers)
            self.types[number] = atom.aval
            return number

        def fixed(atom: "Var | Literal", value: object) -> int:
            number = new(atom)
            self.constants[number] = value
            return number

        def read(atom: "Var | Literal") -> int:
            return fixed(atom, atom.val) if isinstance(atom, Literal) else names[atom]

        names = {var: fixed(var, const) for var, const in zip(jaxpr.constvars, consts, strict=True)}
        names.update(zip(jaxpr.invars, arguments, strict=True))
        for equation in jaxpr.eqns:
            inputs = [read(atom) for atom in equation.invars]
            if equation.primitive.name in self._opened:
                body = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
                outputs = self._inline(getattr(body, "jaxpr", body), getattr(body, "consts", ()), inputs)
            else:
                outputs = [new(var) for var in equation.outvars]
                self.operations.append(Operation(equation, tuple(inputs), tuple(outputs)))
            names.update(zip(equation.outvars, outputs, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def needed_for(self, values: list[int]) -> list[Operation]:
        """Return, in order, the operations that the values numbered `values` need, and all that have side effects."""
        needed = set(values)
        kept = []
        for op in reversed(self.operations):
            if op.equation.effects or needed.intersection(op.outputs):
                needed.update(op.inputs)
                kept.append(op)
        return kept[::-1]


def shapes_of(tree: PyTree) -> Hashable:
    """Return all that tracing sees of `tree`, as a key for a cache. `stand_ins` makes arguments of that key.

    The key holds the structure of the tree, the shape and the dtype of each leaf, and whether JAX allows 64 bits.
    """
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((kind.shape, kind.dtype) for kind in map(jax.typeof, leaves)), jax.enable_x64.value


def stand_ins(shapes: Hashable) -> PyTree:
    """Return a tree of `jax.ShapeDtypeStruct` to trace with, from the key `shapes` that `shapes_of` has made."""
    structure, kinds, _ = cast(tuple, shapes)
    return structure.unflatten(jax.ShapeDtypeStruct(*kind) for kind in kinds)


def _evaluate(operations: list[Operation], values: dict[int, Any], step: Callable[..., list[Any]]) -> dict[int, Any]:
    """Run `operations` by `step`, add their outputs to `values`, and return that dictionary."""
    for op in operations:
        values.update(zip(op.outputs, step(op, *(values[k] for k in op.inputs)), strict=True))
    return values


def _primitive_names(jaxpr: "Jaxpr") -> Iterable[str]:
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for body in jaxprs_in_params(equation.params):
            yield from _primitive_names(body)


def _bytes_made(jaxpr: "Jaxpr", reached: set["Var"], every_pass: bool) -> int:
    """Return the bytes that `jaxpr` computes from the variables in `reached`, and add what it computes to that set."""
    total = 0
    for equation in jaxpr.eqns:
        if not any(not isinstance(atom, Literal) and atom in reached for atom in equation.invars):
            continue
        reached.update(equation.outvars)
        arrays: list[Any] = [var.aval for var in equation.outvars if hasattr(var.aval, "dtype")]
        total += sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
        for body in jaxprs_in_params(equation.params):
            passes = equation.params.get("length", 1) if every_pass else 1
            total += passes * _bytes_made(body, set(body.invars), every_pass)
    return total
