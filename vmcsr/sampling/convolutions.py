"""Run an unmodified model with its convolutions rewritten as matrix products.

On a CPU, XLA convolves double-precision and complex arrays several times more slowly than it multiplies the
same numbers as matrices. The model is traced, and each plain convolution in the trace is replaced.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, jaxpr_as_fun, jaxprs_in_params, primitives

from vmcsr.qgt.kernels import on_cpu

_SLOW_DTYPES = (np.float64, np.complex64, np.complex128)
_MAX_TAPS = 64  # Each tap is a slice in the compiled code, and a copy of the input in memory.


def with_matmul_convolutions(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Return ``function(x)``, equal up to rounding. Convolutions in loops and branches are kept."""
    if not on_cpu():
        return function(x)
    traced = jax.make_jaxpr(function)(x)
    if not _has_rewritable(traced.jaxpr):
        return jaxpr_as_fun(traced)(x)[0]
    return _evaluate(traced.jaxpr, traced.consts, [x])[0]


def _is_rewritable(equation: Any) -> bool:
    if equation.primitive is not primitives.conv_general_dilated_p:
        return False
    options, (inputs, kernel) = equation.params, (variable.aval for variable in equation.invars)
    result = equation.outvars[0].aval
    taps = np.prod([kernel.shape[axis] for axis in options["dimension_numbers"].rhs_spec[2:]])
    return (
        options["feature_group_count"] == options["batch_group_count"] == 1
        and set(options["lhs_dilation"]) == {1}
        and inputs.dtype == kernel.dtype == result.dtype
        and inputs.dtype in _SLOW_DTYPES
        and taps <= _MAX_TAPS
        and min(result.size, kernel.size) > 0
    )


def _has_rewritable(jaxpr: Jaxpr) -> bool:
    return any(
        _is_rewritable(equation) or any(map(_has_rewritable, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _evaluate(jaxpr: Jaxpr, constants: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else known[variable]

    for equation in jaxpr.eqns:
        inputs = [read(variable) for variable in equation.invars]
        if _is_rewritable(equation):
            outputs = [_convolve(inputs[0], inputs[1], equation.params)]
        elif equation.primitive is primitives.jit_p and _has_rewritable(equation.params["jaxpr"].jaxpr):
            outputs = _evaluate(equation.params["jaxpr"].jaxpr, equation.params["jaxpr"].consts, inputs)
        else:
            with equation.ctx.manager:
                result = equation.primitive.bind(*inputs, **equation.primitive.get_bind_params(equation.params))
            outputs = result if equation.primitive.multiple_results else [result]
        known.update(zip(equation.outvars, outputs, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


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
