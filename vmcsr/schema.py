"""The range of an argument or a job key, written as a type. msgspec checks it, and `describe` puts it into words."""

import functools
import json
import sys
from collections.abc import Iterable, Mapping
from inspect import get_annotations
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, inspect
from msgspec.structs import FieldInfo

from vmcsr.errors import InputError

LARGEST = sys.float_info.max

Count = Annotated[int, Meta(ge=1)]
Counts = Annotated[tuple[Count, ...], Meta(min_length=1)]
NotNegative = Annotated[float, Meta(ge=0, le=LARGEST)]
Positive = Annotated[float, Meta(gt=0, le=LARGEST)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Fraction = Annotated[float, Meta(gt=0, lt=1)]

# For job keys. A title says what is expected, in place of the words that `describe` would find.
Number = Annotated[float, Meta(ge=-1e12, le=1e12)]
Switch = Annotated[Literal["auto"] | bool, Meta(title='"auto", true or false')]
FileName = Annotated[str, Meta(min_length=1, title="a path in quotes", extra={"path": True})]
FunctionName = Annotated[
    str,
    Meta(pattern=r".:[^\W\d]\w*$", title='a file and a function in it, such as "my.py:build"', extra={"path": True}),
]
PER_AXIS = Meta(min_length=1, max_length=3)


class Keys(msgspec.Struct, frozen=True, dict=True):
    """An object whose fields are keys of a job file: those that are annotated with `key`."""


K = TypeVar("K", bound=Keys)


def key(description: str, **limits: Any) -> Meta:
    """Return the annotation that makes a field a job key, with its `description` for the manual.

    `limits` are arguments of msgspec's `Meta`, such as ge=1. `vmcsr init` shows examples[0] in place of the default.
    """
    return Meta(description=description, **limits)


def name_from(table: Iterable[str], *others: str) -> Meta:
    """Return the annotation that limits a string to the `others`, and the names that `table` has when a job is read."""
    return Meta(extra={"names": lambda: [*others, *table]})


def name_in(table: Mapping[str, type], value: Keys) -> str:
    """Return the name under which `table` has the class of `value`, or else the name of that class itself."""
    return next((name for name, kind in table.items() if kind is type(value)), type(value).__name__)


@functools.cache
def keys_of(kind: type[Keys]) -> dict[str, FieldInfo]:
    """Return the keys of the class `kind`, by their names in a job file. Its own come before those that it inherits."""
    order = [name for base in kind.__mro__ for name in get_annotations(base)]
    fields = sorted(msgspec.structs.fields(kind), key=lambda field: order.index(field.name))
    return {field.encode_name: field for field in fields if hasattr(field.type, "__metadata__")}


def from_record(kind: type[K], record: Mapping[str, Any], **others: object) -> K:
    """Return an object of the class `kind` with the keys in `record`. Keys that `kind` does not have are passed over.

    `others` are its fields that are no job keys.
    """
    given = [(field, record[name]) for name, field in keys_of(kind).items() if name in record]
    return kind(**{field.name: msgspec.convert(value, field.type) for field, value in given}, **others)


def replace_keeping(value: K, cached: Iterable[str], **changes: object) -> K:
    """Return a copy of `value` with `changes`, which keeps those `cached` properties that are computed already."""
    copy = msgspec.structs.replace(value, **changes)
    computed = vars(value)
    vars(copy).update({name: computed[name] for name in cached if name in computed})
    return copy


def to_record(value: Keys) -> dict[str, Any]:
    """Return the job keys of `value` as JSON values, by their names in a job file."""
    return {name: as_json(getattr(value, field.name)) for name, field in keys_of(type(value)).items()}


def as_json(value: object) -> Any:
    """Return `value` as JSON would give it back.

    It has lists for tuples, dictionaries for structs, floats for NumPy's, and None for a float that is not finite.
    Unlike msgspec, `json` also takes a path whose name is not UTF-8.
    """
    return json.loads(json.dumps(msgspec.to_builtins(value, enc_hook=float)), parse_constant=lambda _: None)


def show(value: object) -> str:
    """Return `value` much as a job file would have it, cut short for a message."""
    text = "unset" if value is None else json.dumps(value, default=str, ensure_ascii=False)
    return text if len(text) <= 60 else text[:57] + "..."


def checked(name: str, value: object, kind: Any) -> Any:
    """Return `value` as a plain value of the type `kind`, or raise InputError about the argument `name`.

    Numbers may be NumPy's or JAX's.
    """
    try:
        return msgspec.convert(_plain(value), kind)
    except msgspec.ValidationError:
        raise InputError(f"{name} is {value!r}. It must be {describe(inspect.type_info(kind))}.") from None


def _plain(value: object) -> object:
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else value


def describe(kind: inspect.Type) -> str:
    """Return the words for the type `kind` that complete the sentence "it must be ..."."""
    match kind:
        case inspect.Metadata(extra_json_schema={"title": title}):
            return title
        case inspect.Metadata(extra={"names": names}):
            return "one of " + ", ".join(names())
        case inspect.Metadata():
            return describe(kind.type)
        case inspect.UnionType():
            return ", or ".join(map(describe, kind.types))
        case inspect.IntType(ge=int(), le=int()):
            return f"a whole number from {kind.ge} to {kind.le}"
        case inspect.IntType() | inspect.FloatType():
            ends = {">": kind.gt, ">=": kind.ge, "<": kind.lt, "<=": kind.le}
            limits = [f"{sign} {end:.10g}" for sign, end in ends.items() if end not in (None, LARGEST)]
            sort = "whole " if isinstance(kind, inspect.IntType) else "finite " if len(limits) < 2 else ""
            return f"a {sort}number {' and '.join(limits)}".strip()
        case inspect.LiteralType():
            values = ", ".join(map(repr, kind.values))
            return f"one of {values}" if len(kind.values) > 1 else values
        case inspect.VarTupleType():
            most = f"to {kind.max_length}" if kind.max_length else "or more"
            return f"a list of {kind.min_length or 0} {most} entries, each {describe(kind.item_type)}"
        case inspect.BoolType():
            return "true or false"
    return "text" if isinstance(kind, inspect.StrType) else "None"
