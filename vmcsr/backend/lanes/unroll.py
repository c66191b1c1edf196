"""Open the loops, branches and custom derivatives of a traced function, so that it is one flat list of operations."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun

from vmcsr.backend.lanes.graph import Unsupported
from vmcsr.backend.lanes.known import require_known_parameters
from vmcsr.backend.program import Operation, Program
from vmcsr.pytrees import PyTree

if TYPE_CHECKING:
    from jax.extend.core import ClosedJaxpr

_MOST_OPERATIONS = 20_000  # in all passes of a loop


def unrolled(function: Callable[..., PyTree], *arguments: PyTree) -> Program:
    """Trace `function`, and return it with all scans, branches and custom derivatives of the configuration opened.

    Only the shapes and dtypes of the `arguments` count, and the last is one configuration. What does not depend on the
    configuration stays as it is.

    Raises:
        Unsupported: if the function has a callback, a scan that is empty or too long, or a parameter that is not known.
    """
    program = Program(function, *arguments)
    for name in program.primitives:
        if "callback" in name:  # even in a branch, since all branches are computed
            raise Unsupported(name)
    varying = program.reached_from(program.arguments[-1:])
    if not any(op.name in _OPENERS and varying.intersection(op.inputs) for op in program.operations):
        return program

    def step(op: Operation, *inputs: jax.Array) -> list[jax.Array]:
        return _opened(op, *inputs) if varying.intersection(op.inputs) else op(*inputs)

    flat = Program(lambda *values: _run(program, jax.tree.leaves(values), step), *arguments)
    flat.output_tree = program.output_tree
    return flat


def _run(program: Program, inputs: Sequence[jax.Array], step: Callable[..., list[jax.Array]]) -> list[jax.Array]:
    """Return the outputs of `program` for these `inputs`, where `step` carries out each operation."""
    values = program.run(inputs, step)
    return [values[value] for value in program.outputs]


def _opened(op: Operation, *inputs: jax.Array) -> list[jax.Array]:
    """Apply `op` to `inputs`. If it has a body that can be opened, apply the operations of that body one by one."""
    if op.name not in _OPENERS:
        return op(*inputs)
    require_known_parameters(op)
    return _OPENERS[op.name](*inputs, **op.params)


def _program_of(body: "ClosedJaxpr") -> Program:
    return Program(jaxpr_as_fun(body), *(jax.ShapeDtypeStruct(kind.shape, kind.dtype) for kind in body.in_avals))


def _call(*inputs: jax.Array, call_jaxpr: "ClosedJaxpr", **_: object) -> list[jax.Array]:
    return _run(_program_of(call_jaxpr), inputs, _opened)


def _high_level(*inputs: jax.Array, _prim: Any) -> list[jax.Array]:
    """Open one of the functions that JAX 0.12 keeps whole, as objects that can spell themselves out."""
    return _run(Program(_prim.expand, *jax.tree.unflatten(_prim.in_tree, inputs)), inputs, _opened)


def _cond(index: jax.Array, *inputs: jax.Array, branches: Sequence["ClosedJaxpr"], **_: object) -> list[jax.Array]:
    """Compute all `branches` and select among their results by `index`, since each lane may take another branch."""
    results = [_run(_program_of(branch), inputs, _opened) for branch in branches]
    return [jax.lax.select_n(index, *cases) for cases in zip(*results, strict=True)]


def _scan(*inputs: jax.Array, jaxpr: "ClosedJaxpr", length: int, reverse: bool, **options: Any) -> list[jax.Array]:
    """Write out all `length` passes of a scan's body, `jaxpr`. Return the last carry, and then the stacked outputs."""
    body = _program_of(jaxpr)
    if "ft_in" in options:  # JAX 0.12
        n_fixed, n_carried, _ = map(len, options["ft_in"].unpack())
    else:
        n_fixed, n_carried = options["num_consts"], options["num_carry"]
    if length * len(body.operations) > _MOST_OPERATIONS or not length:
        raise Unsupported(f"a scan of {length} steps")
    fixed = inputs[:n_fixed]
    carried = inputs[n_fixed : n_fixed + n_carried]
    along = inputs[n_fixed + n_carried :]
    stacked = {}
    for k in reversed(range(length)) if reverse else range(length):
        results = _run(body, [*fixed, *carried, *(jax.lax.index_in_dim(x, k, keepdims=False) for x in along)], _opened)
        carried = tuple(results[:n_carried])
        stacked[k] = results[n_carried:]
    columns = zip(*(stacked[k] for k in range(length)), strict=True)
    return [*carried, *(jnp.stack(column) for column in columns)]


_OPENERS: dict[str, Callable[..., list[jax.Array]]] = {
    "custom_jvp_call": _call,
    "custom_vjp_call": _call,
    "call_hi_primitive": _high_level,
    "cond": _cond,
    "scan": _scan,
}
