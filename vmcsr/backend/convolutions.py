"""Run an unmodified model with its convolutions rewritten as matrix products.

On a CPU, XLA convolves double-precision and complex arrays several times more slowly than it multiplies the
same numbers as matrices. The model is traced, and each plain convolution in the trace is replaced.
"""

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
    """Return `function(x)`, equal up to rounding, with the convolutions that are slow on a CPU done as matrix products.

    `function` maps the one array `x` to one array. Convolutions in loops and branches are kept, and so are all of them
    on a device other than a CPU.
    """
    if not Device.here().is_cpu:
        return function(x)
    program = Program(function, x)

    def step(op: Operation, *inputs: jax.Array) -> list[jax.Array]:
        return [_convolve(inputs[0], inputs[1], op.params)] if _is_rewritable(program, op) else op(*inputs)

    return program.run([x], step)[program.outputs[0]]


def _is_rewritable(program: Program, op: Operation) -> bool:
    """Say whether `op` is a plain convolution, with few enough taps, in a dtype that XLA convolves slowly."""
    if op.name != "conv_general_dilated":
        return False
    options = op.params
    inputs, kernel, result = (program.types[value] for value in (*op.inputs, *op.outputs))
    taps = np.prod([kernel.shape[axis] for axis in options["dimension_numbers"].rhs_spec[2:]])
    return (
        options["feature_group_count"] == options["batch_group_count"] == 1
        and set(options["lhs_dilation"]) == {1}
        and inputs.dtype == kernel.dtype == result.dtype
        and inputs.dtype in _SLOW_DTYPES
        and taps <= _MAX_TAPS
        and min(result.size, kernel.size) > 0
    )


def _convolve(inputs: jax.Array, kernel: jax.Array, options: dict[str, Any]) -> jax.Array:
    """Lay the shifted copies of the input side by side, and multiply by the kernel as one matrix."""
    layout = options["dimension_numbers"]
    strides = options["window_strides"]
    dilation = options["rhs_dilation"]
    # The input becomes (batch, *space, in), and the kernel (*window, in, out).
    inputs = jnp.transpose(inputs, (layout.lhs_spec[0], *layout.lhs_spec[2:], layout.lhs_spec[1]))
    kernel = jnp.transpose(kernel, (*layout.rhs_spec[2:], layout.rhs_spec[1], layout.rhs_spec[0]))
    padding = [(0, 0, 0), *((low, high, 0) for low, high in options["padding"]), (0, 0, 0)]
    inputs = jax.lax.pad(inputs, jnp.zeros((), inputs.dtype), padding)
    window = kernel.shape[:-2]

    def shifted(tap: tuple[int, ...]) -> jax.Array:
        """Return the entries of the input that one tap of the kernel reads, (batch, *places, in)."""
        axes = zip(tap, window, strides, dilation, inputs.shape[1:-1], strict=True)
        cuts = [slice(at * gap, size - (width - 1 - at) * gap, stride) for at, width, stride, gap, size in axes]
        return inputs[(slice(None), *cuts)]

    patches = jnp.concatenate([shifted(tap) for tap in itertools.product(*map(range, window))], axis=-1)
    result = jnp.matmul(patches, kernel.reshape(-1, kernel.shape[-1]), precision=options["precision"])
    return jnp.transpose(result, np.argsort([layout.out_spec[0], *layout.out_spec[2:], layout.out_spec[1]]).tolist())
