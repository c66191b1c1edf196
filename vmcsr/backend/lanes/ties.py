"""Refuse a function whose value would hang on the last digit of a number that lanes and XLA round differently.

Configurations are discrete, so a number that is computed from one alone often lies exactly on a step: floor(2 ** x)
is 8 or 7, as the power is rounded. A number that also depends on the parameters lies on a step only by chance, and
is left to the comparisons with XLA.
"""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np

from vmcsr.backend.lanes.graph import Unsupported
from vmcsr.backend.program import Operation, Program

# The rules of these operations are right to a few roundings, even where the true result is a whole number.
_APPROXIMATE = {
    *("exp", "exp2", "expm1", "log", "log1p", "pow", "rsqrt", "logistic", "erf", "erfc", "fft", "lu"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2", "asinh", "atanh"),
}
_APPROXIMATE_IF_COMPLEX = {"div", "abs", "sign", "sqrt", "integer_pow"}
_STEPS = {"floor", "ceil", "round", "rem", "argmax", "argmin", "top_k"}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}


def require_no_rounded_ties(program: Program, constants: Mapping[int, np.ndarray], dtype: np.dtype) -> None:
    """Raise `Unsupported` if a step, such as floor or ==, reads a rounded function of the configuration alone.

    `program` is flat, `constants` are its values that depend on no argument, and lanes compute in the real `dtype`.
    """
    of_sample_alone = program.reached_from(program.arguments[-1:]) - program.reached_from(program.arguments[:-1])
    causes: dict[int, str] = {}  # for each rounded value, what first rounded it
    for op in program.operations:
        if not of_sample_alone.intersection(op.outputs):
            continue
        for value in _read_by_a_step(op, program, constants):
            if value in causes:
                raise Unsupported(f"{op.name} of {causes[value]}, so that its result would hang on the last digit")
        if op.name == "rem" and _cause_of_rounding(op, program, constants, dtype):
            raise Unsupported(f"rem by a number that {dtype} holds otherwise than the model's own precision")
        inherited = [causes[value] for value in op.inputs if value in causes]
        cause = inherited[0] if inherited else _cause_of_rounding(op, program, constants, dtype)
        if cause:
            causes |= {value: cause for value in op.outputs if program.types[value].dtype.kind in "fc"}


def _read_by_a_step(op: Operation, program: Program, constants: Mapping[int, np.ndarray]) -> tuple[int, ...]:
    """Return the inputs in which the result of `op` jumps."""
    if op.name in _STEPS:
        return op.inputs
    if op.name == "sort" and len(op.inputs) > 1:
        return op.inputs[: op.params["num_keys"]]
    if op.name == "convert_element_type" and op.params["new_dtype"].kind in "iu":
        return op.inputs
    if op.name == "pow":  # A negative base has a power only if the exponent is whole.
        base, exponent = op.inputs
        is_positive = base in constants and (constants[base].real > 0).all()
        return () if is_positive or program.types[base].dtype.kind == "c" else (exponent,)
    if op.name in _COMPARISONS and len(set(op.inputs)) == 2:
        # Tests for a sign or an overflow are everywhere, and the rules keep signs, zeros and infinities.
        limits = [constants[value] for value in op.inputs if value in constants]
        return () if limits and ((limits[0] == 0) | np.isinf(limits[0])).all() else op.inputs
    return ()


def _cause_of_rounding(op: Operation, program: Program, constants: Mapping[int, np.ndarray], dtype: np.dtype) -> str:
    """Return why lanes may round the result of `op` otherwise than XLA, for the same inputs; "" if they do not."""
    takes_complex = program.types[op.inputs[0]].dtype.kind == "c"
    if op.name in _APPROXIMATE or (takes_complex and op.name in _APPROXIMATE_IF_COMPLEX):
        return f"a result of {op.name}"
    own = program.types[op.outputs[0]].dtype
    if own.kind not in "fc":
        return ""
    # XLA multiplies by the inverse of a constant divisor, and fuses a product with the sum that follows it.
    if op.name == "div" and op.inputs[1] in constants and (abs(np.frexp(constants[op.inputs[1]])[0]) != 0.5).any():
        return "a quotient"
    has_long_constant = any(value in constants and not _has_few_digits(constants[value]) for value in op.inputs)
    if has_long_constant and (op.name == "mul" or jnp.finfo(own).dtype != dtype):
        return f"a result of {op.name} in {own}"
    return ""


def _has_few_digits(numbers: np.ndarray) -> bool:
    """Say whether all `numbers` are like 3 and 0.25, which keep arithmetic exact in either precision, unlike 0.1."""
    parts = np.array([numbers.real, numbers.imag], float)
    digits = np.frexp(parts[np.isfinite(parts)])[0] * 2**16
    return bool((digits == np.rint(digits)).all())
