"""What each rule knows about its operation: the parameters, their values, and the kinds of number.

An operation is refused unless all that it carries is declared here. So a parameter that a later JAX adds keeps a
model out of lanes, and never changes its value unseen. An operation without an entry may have no parameter at all.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.lax import GatherScatterMode

from vmcsr.backend.lanes.graph import Unsupported
from vmcsr.backend.program import Operation, Program

# A test says whether the rule knows this value of a parameter, which may be any object that JAX puts there.
Test = Callable[[Any], bool]


def _any_value(_: object) -> bool:
    """Accept every value, because the rule reads this parameter, or because it cannot change a result on one CPU."""
    return True


def _is_unset(value: object) -> bool:
    return value is None


def _is_empty(value: object) -> bool:
    return not value


def _one_of(*known: object) -> Test:
    return lambda value: value in known


def _named(*known: str) -> Test:
    """Return the test that accepts the members of an enumeration that have the `known` names."""
    return lambda value: getattr(value, "name", None) in known


def _has_fields(*known: str) -> Test:
    """Return the test that accepts a named tuple with exactly the `known` fields.

    Dimension numbers are named tuples, to which JAX has added fields before.
    """
    return lambda value: set(value._fields) == set(known)


def _is_plain_precision(value: object) -> bool:
    """Accept a `Precision`, which a CPU ignores. A `DotAlgorithm` asks for other roundings, and is not known."""
    each = value if isinstance(value, tuple) else [value]
    return all(precision is None or isinstance(precision, jax.lax.Precision) for precision in each)


def _all_values_of(*names: str) -> dict[str, Test]:
    return dict.fromkeys(names, _any_value)


_PRODUCT = {"precision": _is_plain_precision, "preferred_element_type": _any_value}
_INDEXING = {
    **_all_values_of("unique_indices", "indices_are_sorted"),  # They are promises, of which a CPU makes no use.
    "mode": _one_of(GatherScatterMode.CLIP, GatherScatterMode.FILL_OR_DROP, GatherScatterMode.PROMISE_IN_BOUNDS),
}
_SCATTER = {
    **_INDEXING,
    "update_consts": _is_empty,
    "dimension_numbers": _has_fields(
        "update_window_dims",
        "inserted_window_dims",
        "scatter_dims_to_operand_dims",
        "operand_batching_dims",
        "scatter_indices_batching_dims",
    ),
}
_WINDOW = _all_values_of("window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation")
_WITH_ACCURACY = (
    *("exp", "exp2", "expm1", "log", "log1p", "sqrt", "rsqrt", "logistic"),
    *("sin", "cos", "tan", "tanh", "erf", "erfc"),
)

# These only say on which devices a result lies, and any operation may have them.
_PLACEMENT = _all_values_of("sharding", "out_sharding")

# For each operation, the parameters that it may have, and the test of each one's value.
PARAMETERS: dict[str, dict[str, Test]] = {
    # Moves
    "broadcast_in_dim": _all_values_of("shape", "broadcast_dimensions"),
    "reshape": _all_values_of("new_sizes", "dimensions"),
    "squeeze": _all_values_of("dimensions"),
    "transpose": _all_values_of("permutation"),
    "rev": _all_values_of("dimensions"),
    "slice": _all_values_of("start_indices", "limit_indices", "strides"),
    "concatenate": _all_values_of("dimension"),
    "pad": _all_values_of("padding_config"),
    "split": _all_values_of("sizes", "axis"),
    "stack": _all_values_of("axis"),
    "unstack": _all_values_of("axis"),
    "tile": _all_values_of("reps"),
    "name": _all_values_of("name"),
    "pvary": _all_values_of("axes"),
    "sharding_constraint": _all_values_of("layout", "context_mesh", "unconstrained_dims"),
    "layout_constraint": _all_values_of("layout"),
    "reshard": _all_values_of("dst_sharding", "concrete_mesh", "reduction_order"),
    "mesh_cast": _all_values_of("dst_sharding"),
    # Elementwise operations
    **{name: {"accuracy": _is_unset} for name in _WITH_ACCURACY},
    "mul": {"out_dtype": _is_unset},
    "integer_pow": _all_values_of("y"),
    "round": {"rounding_method": _named("AWAY_FROM_ZERO", "TO_NEAREST_EVEN")},
    "conj": _all_values_of("input_dtype"),
    "convert_element_type": _all_values_of("new_dtype", "weak_type"),
    "bitcast_convert_type": {"new_dtype": _one_of(np.int32, np.int64, np.uint32, np.uint64)},
    # Operations along axes
    **{f"reduce_{name}": _all_values_of("axes") for name in ("sum", "prod", "max", "min", "and", "or")},
    **{f"cum{name}": _all_values_of("axis", "reverse") for name in ("sum", "prod", "max", "min")},
    **{f"reduce_window_{name}": _WINDOW for name in ("sum", "max", "min")},
    "argmax": _all_values_of("axes", "index_dtype"),
    "argmin": _all_values_of("axes", "index_dtype"),
    "sort": _all_values_of("dimension", "num_keys", "is_stable"),
    "top_k": {**_all_values_of("k", "axis"), "is_stable": _one_of(True)},
    # Indexing
    "dynamic_slice": _all_values_of("slice_sizes"),
    "gather": {
        **_INDEXING,
        **_all_values_of("slice_sizes", "fill_value"),
        "dimension_numbers": _has_fields(
            "offset_dims",
            "collapsed_slice_dims",
            "start_index_map",
            "operand_batching_dims",
            "start_indices_batching_dims",
        ),
    },
    # `x.at[i].apply(f)` is a plain scatter that carries f as its `update_jaxpr`. The others carry their own operation.
    "scatter": {**_SCATTER, "update_jaxpr": _is_unset},
    **{f"scatter-{name}": {**_SCATTER, "update_jaxpr": _any_value} for name in ("add", "mul", "max", "min")},
    # Linear algebra
    "dot_general": {**_PRODUCT, "dimension_numbers": _any_value},
    "conv_general_dilated": {
        **_PRODUCT,
        **_all_values_of("window_strides", "padding", "lhs_dilation", "rhs_dilation", "feature_group_count"),
        "dimension_numbers": _has_fields("lhs_spec", "rhs_spec", "out_spec"),
        "batch_group_count": _one_of(1),
    },
    "fft": {"fft_type": _named("FFT", "IFFT", "RFFT", "IRFFT"), "fft_lengths": _any_value},
    # What `unroll.py` opens. Derivatives have been taken by then, so custom ones no longer matter.
    "custom_jvp_call": _all_values_of("call_jaxpr", "jvp_jaxpr_fun", "num_consts", "symbolic_zeros"),
    "custom_vjp_call": _all_values_of(
        "call_jaxpr", "fwd_jaxpr_thunk", "num_consts", "bwd", "out_trees", "symbolic_zeros"
    ),
    "call_hi_primitive": _all_values_of("_prim"),
    "cond": _all_values_of("branches", "branches_platforms"),
    "scan": _all_values_of("jaxpr", "length", "reverse", "unroll", "num_consts", "num_carry", "ft_in", "ft_out"),
}

# The rules of these operations take no complex numbers.
_REAL_ONLY = {
    *("lt", "le", "gt", "ge", "max", "min", "clamp", "rem", "atan2", "atan", "asin", "acos", "asinh", "atanh"),
    *("reduce_max", "reduce_min", "cummax", "cummin", "reduce_window_max", "reduce_window_min"),
    *("scatter-max", "scatter-min", "argmax", "argmin", "top_k"),
}


def require_known_parameters(op: Operation) -> None:
    """Raise `Unsupported` if `op` has a parameter, or a value of one, that its rule does not declare."""
    declared = _PLACEMENT | PARAMETERS.get(op.name, {})
    for name, value in op.params.items():
        if name not in declared:
            raise Unsupported(f"{op.name} with the unknown parameter {name}")
        if not declared[name](value):
            shown = "a function of its own" if name == "update_jaxpr" else " ".join(str(value).split())[:60]
            raise Unsupported(f"{op.name} with {name} = {shown}")


def require_known_types(op: Operation, program: Program) -> None:
    """Raise `Unsupported` if `op`, in `program`, takes or gives a kind of number that its rule is not written for."""
    dtypes = [program.types[value].dtype for value in (*op.inputs, *op.outputs)]
    for dtype in dtypes:
        # Random keys and the narrow types of machine learning have no kind among these.
        is_known = getattr(dtype, "kind", "") in ("b", "i", "u", "f", "c")
        if not is_known or (dtype.kind == "c" and op.name in _REAL_ONLY):
            raise Unsupported(f"{op.name} of {dtype}")
    if op.name == "bitcast_convert_type" and (dtypes[0].kind != "f" or dtypes[0].itemsize != dtypes[1].itemsize):
        raise Unsupported(f"{op.name} of {dtypes[0]} into {dtypes[1]}")
    is_product = op.name in ("dot_general", "conv_general_dilated")
    if is_product and any(not np.can_cast(dtype, dtypes[-1], "same_kind") for dtype in dtypes):
        raise Unsupported(f"{op.name} of {dtypes[0]} and {dtypes[1]} into {dtypes[-1]}")
