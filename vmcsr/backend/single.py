"""Run an unmodified function in single precision, by XLA. Lane programs do that on a CPU."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from vmcsr.backend.program import Operation, Program
from vmcsr.pytrees import PyTree

_NARROW: dict[object, np.dtype] = {
    np.dtype(np.float64): np.dtype(np.float32),
    np.dtype(np.complex128): np.dtype(np.complex64),
}
_DTYPE_PARAMETERS = ("dtype", "new_dtype", "preferred_element_type")
# The meaning of these operations depends on the types that they were traced with, as does that of loops and branches.
_TYPED = ("bitcast", "callback", "ffi_call", "call_hi_primitive")


def narrowed(tree: PyTree) -> PyTree:
    """Return `tree` with its float64 leaves as float32, and its complex128 leaves as complex64."""
    return jax.tree.map(lambda x: _cast(x, _NARROW.get(jax.typeof(x).dtype)), tree)


def has_doubles(program: Program) -> bool:
    """Say whether the last argument of `program`, or any value that depends on it, is in double precision."""
    varying = program.reached_from(program.arguments[-1:])
    return any(getattr(program.types[value], "dtype", None) in _NARROW for value in varying)


def in_single(function: Callable[..., jax.Array], types: tuple[PyTree, ...], *arguments: PyTree) -> jax.Array:
    """Evaluate a function with single precision in the place of double.

    Loops, branches, callbacks and casts of bits keep the types that they were traced with.

    Args:
        function: The function, which returns one array.
        types: The arguments to trace it with, in their usual dtypes. Only their shapes and dtypes count.
        *arguments: The arguments to evaluate it on, which may have been `narrowed`.

    Returns:
        The function's result, in the dtype that it usually has.
    """
    program = Program(function, *types, forward_only=True)

    def step(op: Operation, *inputs: ArrayLike) -> list[jax.Array]:
        dtypes = [getattr(program.types[value], "dtype", None) for value in op.inputs]
        if op.has_body or any(name in op.name for name in _TYPED):
            return op(*(_cast(x, dtype if dtype in _NARROW else None) for x, dtype in zip(inputs, dtypes, strict=True)))
        changes = {name: _NARROW[op.params[name]] for name in _DTYPE_PARAMETERS if op.params.get(name) in _NARROW}
        return op(*(_cast(x, _NARROW.get(dtype)) for x, dtype in zip(inputs, dtypes, strict=True)), **changes)

    (output,) = program.outputs
    return _cast(program.run(jax.tree.leaves(arguments), step)[output], program.types[output].dtype)


def _cast(x: Any, dtype: np.dtype | None) -> Any:
    """Return `x` in `dtype`, or `x` itself, whatever it is, if that is None."""
    with np.errstate(over="ignore"):  # a constant such as the lowest number, in a mask
        return x if dtype is None else jax.lax.convert_element_type(x, dtype)
