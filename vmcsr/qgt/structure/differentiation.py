"""Bring any model that JAX can differentiate into the form that the Jacobian needs: one with a reverse mode.

JAX refuses while it traces, so each attempt here reads shapes alone, and all ranks come to the same end.
"""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp

from vmcsr.backend.kernels import in_one_line
from vmcsr.backend.program import shapes_of, stand_ins
from vmcsr.errors import InputError
from vmcsr.pytrees import ApplyFunction, PyTree, Variables
from vmcsr.qgt.structure.layout import Layout
from vmcsr.qgt.structure.sample_program import ArrayOrShape

DIRECTIONS_AT_ONCE = 32  # in parameter space, for a model that has only a forward mode


def map_rows(function: Callable[[jax.Array], PyTree], rows: jax.Array, at_once: int | None = None) -> PyTree:
    """Apply `function` to each of the `rows`, and stack its results along a new first axis.

    It is done by `jax.vmap`, or in a loop if an operation has no batching rule. That is so for most callbacks, and for
    the gradient of a grouped convolution. `at_once` limits the rows in a batch.
    """
    with contextlib.suppress(Exception):  # Any error that is not about batching comes again below.
        return jax.vmap(function)(rows) if at_once is None else jax.lax.map(function, rows, batch_size=at_once)
    return jax.lax.map(function, rows)


def with_reverse_mode(
    apply_fun: ApplyFunction, params: PyTree, model_state: Variables | None, samples: ArrayOrShape
) -> ApplyFunction:
    """Return `apply_fun` if JAX can differentiate it backwards; else the same function, with a rule that lets it.

    JAX can only go forwards through a `while` loop. The rule then takes one forward pass for each parameter.

    The model is tried with `params`, its other collections `model_state`, and a batch of `samples`, (n, n_sites). Only
    their shapes and dtypes count.

    Raises:
        InputError: if JAX can differentiate the model in neither way.
    """

    def gradient(function: ApplyFunction, params: PyTree, model_state: Variables, x: jax.Array) -> PyTree:
        log_psi, pull_back = jax.vjp(lambda p: function({"params": p, **model_state}, x), params)
        return pull_back(log_psi)

    arguments = stand_ins(shapes_of((params, model_state or {}, samples)))
    try:
        jax.eval_shape(lambda *values: gradient(apply_fun, *values), *arguments)
        return apply_fun
    except Exception as error:
        refusal = error
    by_forward_mode = _by_forward_mode(apply_fun)
    try:  # A `custom_vjp` refuses forward mode only when it is lowered.
        jax.jit(lambda *values: gradient(by_forward_mode, *values)).lower(*arguments)
    except Exception:
        raise InputError(
            f"JAX can differentiate the model neither backwards nor forwards ({in_one_line(refusal)}). Give the "
            "operation at fault a derivative with jax.custom_jvp, or keep the parameters out of it."
        ) from refusal
    return by_forward_mode


def _by_forward_mode(apply_fun: ApplyFunction) -> ApplyFunction:
    """Return `apply_fun` with a derivative that is a product with its whole Jacobian. JAX can transpose that."""

    def apply(variables: Variables, samples: jax.Array) -> jax.Array:
        layout = Layout.of(variables["params"])

        def plain(flat: jax.Array, model_state: Variables, x: jax.Array) -> jax.Array:
            return apply_fun({"params": layout.unflatten(flat), **model_state}, x)

        def derivative(primals: tuple[PyTree, ...], tangents: tuple[PyTree, ...]) -> tuple[jax.Array, jax.Array]:
            flat, model_state, x = primals

            def slope(k: jax.Array) -> jax.Array:
                direction = jax.nn.one_hot(k, layout.size, dtype=flat.dtype)
                return jax.jvp(lambda at: plain(at, model_state, x), (flat,), (direction,))[1]

            slopes = map_rows(slope, jnp.arange(layout.size), min(DIRECTIONS_AT_ONCE, layout.size))
            return plain(*primals), jnp.tensordot(tangents[0].astype(slopes.dtype), slopes, 1)

        log_psi = jax.custom_jvp(plain)
        log_psi.defjvp(derivative)
        model_state = {name: value for name, value in variables.items() if name != "params"}
        return log_psi(layout.flatten(variables["params"]), model_state, samples)

    return apply


def taking_one_sample(
    apply_fun: ApplyFunction, params: PyTree, model_state: Variables, sample: ArrayOrShape
) -> ApplyFunction:
    """Return `apply_fun` if it takes a batch of one; else a function that hands it such a sample twice.

    A `squeeze()` in the middle of a model drops the batch axis of a lone sample. If the model takes no batch of two
    either, its own error is raised.

    The model is tried with `params`, its other collections `model_state`, and one `sample`, (n_sites,). Only their
    shapes and dtypes count.
    """

    def doubling(variables: Variables, x: jax.Array) -> jax.Array:
        return apply_fun(variables, x) if len(x) > 1 else apply_fun(variables, jnp.concatenate([x, x]))[:1]

    def trace(function: ApplyFunction) -> ApplyFunction:
        jax.eval_shape(lambda p, state, x: function({"params": p, **state}, x[None]), params, model_state, sample)
        return function

    try:
        return trace(apply_fun)
    except Exception:
        with contextlib.suppress(Exception):
            return trace(doubling)
        raise
