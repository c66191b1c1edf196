"""The range of an argument or a job key, written as a type. msgspec checks it, and `describe` puts it into words."""

import sys
from typing import Annotated, Any

import msgspec
from msgspec import Meta, inspect

from vmcsr.errors import InputError

LARGEST = sys.float_info.max

Count = Annotated[int, Meta(ge=1)]
Counts = Annotated[tuple[Count, ...], Meta(min_length=1)]
NotNegative = Annotated[float, Meta(ge=0, le=LARGEST)]
Positive = Annotated[float, Meta(gt=0, le=LARGEST)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Fraction = Annotated[float, Meta(gt=0, lt=1)]


def checked(name: str, value: Any, kind: Any) -> Any:
    """The argument `name` as a plain value of the type `kind`. Numbers may be NumPy's or JAX's."""
    try:
        return msgspec.convert(_plain(value), kind)
    except msgspec.ValidationError:
        raise InputError(f"{name} is {value!r}. It must be {describe(inspect.type_info(kind))}.") from None


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return [_plain(entry) for entry in value]
    return value.tolist() if hasattr(value, "tolist") else value


def describe(kind: inspect.Type) -> str:
    """What completes the sentence "it must be ..."."""
    match kind:
        case inspect.Metadata():
            return describe(kind.type)
        case inspect.UnionType():
            return ", or ".join(map(describe, kind.types))
        case inspect.IntType() | inspect.FloatType():
            ends = {">": kind.gt, ">=": kind.ge, "<": kind.lt, "<=": kind.le}
            limits = " and ".join(f"{sign} {end:.10g}" for sign, end in ends.items() if end not in (None, LARGEST))
            return f"{'a whole number' if isinstance(kind, inspect.IntType) else 'a finite number'} {limits}".strip()
        case inspect.LiteralType():
            return "one of " * (len(kind.values) > 1) + ", ".join(map(repr, kind.values))
        case inspect.VarTupleType():
            return f"a list in which each entry is {describe(kind.item_type)}"
        case inspect.BoolType():
            return "true or false"
    return "None"
