"""Run an unmodified model with its convolutions rewritten as matrix products.

On a CPU, XLA convolves double-precision and complex arrays several times more slowly than it multiplies the
same numbers as matrices. The model is traced, and each plain convolution in the trace is replaced.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.backend.program import Operation, Program

_SLOW_DTYPES = (np.float64, np.complex64, np.complex128)
_MAX_TAPS = 64  # Each tap is a slice in the compiled code, and a copy of the input in memory.


def with_matmul_convolutions(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Return ``function(x)``, equal up to rounding. Convolutions in loops and branches are kept."""
    if not Device.here().is_cpu:
        return function(x)
    program = Program(function, x)

    def step(op: Operation, *inputs: Any) -> list[Any]:
        return [_convolve(inputs[0], inputs[1], op.params)] if _is_rewritable(program, op) else op(*inputs)

    return program.run([x], step)[program.outputs[0]]


def _is_rewritable(program: Program, op: Operation) -> bool:
    if op.name != "conv_general_dilated":
        return False
    options, (inputs, kernel, result) = op.params, (program.types[value] for value in (*op.inputs, *op.outputs))
    taps = np.prod([kernel.shape[axis] for axis in options["dimension_numbers"].rhs_spec[2:]])
    return (
        options["feature_group_count"] == options["batch_group_count"] == 1
        and set(options["lhs_dilation"]) == {1}
        and inputs.dtype == kernel.dtype == result.dtype
        and inputs.dtype in _SLOW_DTYPES
        and taps <= _MAX_TAPS
        and min(result.size, kernel.size) > 0
    )


def _convolve(inputs: Any, kernel: Any, options: dict[str, Any]) -> jax.Array:
    """Lay the shifted copies of the input side by side, and multiply by the kernel as one matrix."""
    layout, strides, dilation = (options[key] for key in ("dimension_numbers", "window_strides", "rhs_dilation"))
    inputs = jnp.transpose(inputs, (layout.lhs_spec[0], *layout.lhs_spec[2:], layout.lhs_spec[1]))
    kernel = jnp.transpose(kernel, (*layout.rhs_spec[2:], layout.rhs_spec[1], layout.rhs_spec[0]))
    padding = [(0, 0, 0), *((low, high, 0) for low, high in options["padding"]), (0, 0, 0)]
    inputs = jax.lax.pad(inputs, jnp.zeros((), inputs.dtype), padding)
    window = kernel.shape[:-2]

    def shifted(tap: tuple[int, ...]) -> jax.Array:
        for_axis = functools.partial(zip, tap, window, strides, dilation, inputs.shape[1:-1], strict=True)
        cuts = [slice(t * gap, size - (w - 1 - t) * gap, stride) for t, w, stride, gap, size in for_axis()]
        return inputs[(slice(None), *cuts)]

    patches = jnp.concatenate([shifted(tap) for tap in itertools.product(*map(range, window))], axis=-1)
    result = jnp.matmul(patches, kernel.reshape(-1, kernel.shape[-1]), precision=options["precision"])
    return jnp.transpose(result, np.argsort([layout.out_spec[0], *layout.out_spec[2:], layout.out_spec[1]]).tolist())
