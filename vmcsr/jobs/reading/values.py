"""What a value in a job file may mean, however it is spelt. msgspec then checks that against the key's type."""

import contextlib
import difflib
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec
from msgspec import inspect
from msgspec.structs import FieldInfo

from vmcsr.schema import as_json, describe, show

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_OTHER_SPELLINGS = {"magnetization": "magnetisation"}
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([ed][+-]?\d+)?", re.ASCII)
_FRACTION = re.compile(r" *([+-]?\d{1,9}) */ *([1-9]\d{0,8}) *", re.ASCII)
_THOUSANDS = re.compile(r"[+\u2212-]?[1-9]\d{0,2}([.,' ]\d{3})+", re.ASCII)


class Expected(Exception):
    """The error that a value does not fit its key. Its `text` completes the sentence "expected ...".

    If the value is a list of tables, `entry` is the place of the faulty one, counted from 0.
    """

    def __init__(self, text: str, entry: int | None = None) -> None:
        super().__init__(text)
        self.entry = entry


class _InTable(Expected):
    """One of the keys of a value that is a table is wrong. The text is a sentence that says which, and how."""


class WrittenFloat(float):
    """A float that remembers its digits in `text`: 1.000 may have been meant as a thousand, and 1.0 cannot."""

    def __init__(self, text: str) -> None:
        self.text = text


def fold(name: str) -> str:
    """Return `name` in the form in which names are compared: without case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def suggest(name: str, known: Iterable[str]) -> str | None:
    """Return the name among the `known` ones that is nearest to `name`, or None if none is near."""
    folded = {fold(candidate): candidate for candidate in known}
    matches = difflib.get_close_matches(fold(name), folded, n=1, cutoff=0.6)
    return folded[matches[0]] if matches else None


def parse_number(text: str) -> float | None:
    """Return the finite decimal number that `text` spells, or None if it spells none.

    The decimal mark may be a point or a comma, and the exponent may follow an E or Fortran's D.
    """
    text = text.strip().lower().replace("\u2212", "-")
    if not _NUMBER.fullmatch(text):
        return None
    value = float(text.replace(",", ".").replace("d", "e"))
    return value if math.isfinite(value) else None


def as_thousands(value: object) -> int | None:
    """Return the whole number that `value` is if its marks group thousands, as in 1,024, 1.000 or 10 000.

    The result is None for a value that is not written like that.
    """
    text = value.text if isinstance(value, WrittenFloat) else value
    if not isinstance(text, str) or len(text) > 40 or not _THOUSANDS.fullmatch(text.strip()):
        return None
    return int(re.sub(r"[.,' ]", "", text.replace("\u2212", "-")))


def expected_of(key: FieldInfo) -> str:
    """Return the words for the values that `key` takes, which complete the sentence "expected ..."."""
    return describe(inspect.type_info(key.type)).removesuffix(", or None").replace("'", '"')


def read_value(value: object, key: FieldInfo) -> Any:
    """Return the first reading of `value` that is in the range of `key`, in the form in which job.json holds it.

    If there is no such reading, raise `Expected`.
    """
    try:
        for reading in _readings(value, inspect.type_info(key.type)):
            with contextlib.suppress(msgspec.ValidationError):
                return as_json(msgspec.convert(reading, key.type))
    except _InTable as detail:
        raise Expected(f"{expected_of(key)}. {detail}", detail.entry) from None
    raise Expected(expected_of(key))


def _readings(value: object, kind: inspect.Type) -> Iterator[object]:
    """Yield each thing that `value` may mean for a key of the type `kind`. Its range is not checked here."""
    match kind:
        case inspect.Metadata(extra={"names": names}):
            yield from () if isinstance(value, dict) else _names(value, names())
        case inspect.Metadata(extra={"path": True}) if isinstance(value, str):
            yield _path(value)
        case inspect.Metadata():
            yield from _readings(value, kind.type)
        case inspect.UnionType():
            for member in kind.types:
                yield from _readings(value, member)
        case inspect.LiteralType():
            yield from _names(value, kind.values)
        case inspect.BoolType():
            word = str(value).strip().casefold()
            if word in _BOOLEANS:
                yield _BOOLEANS[word]
        case inspect.IntType() | inspect.FloatType():
            yield from _numbers(value, kind)
        case inspect.StrType():
            yield " ".join(value) if isinstance(value, list) and all(isinstance(x, str) for x in value) else value
        case inspect.VarTupleType() if isinstance(value, list) or _may_stand_alone(value, kind.item_type):
            entries = list(_first_readings(_entries(value, kind.item_type), kind.item_type))
            yield list(dict.fromkeys(entries)) if _is_name(kind.item_type) else entries
        case inspect.StructType() if isinstance(value, dict):
            yield _table(value, msgspec.structs.fields(kind.cls))


def _path(text: str) -> str:
    """Return the path in `text`, which may end in a colon and a function's name. A file: URL can spell any name."""
    path = re.sub(r"\s*:\s*(?=\w+$)", ":", text.strip())
    if path.startswith("file:///"):
        return os.fsdecode(unquote_to_bytes(path.removeprefix("file://")))
    return os.path.expanduser(path.replace("\\", "/"))


def _may_stand_alone(value: object, kind: inspect.Type) -> bool:
    """Return whether `value`, which is no list, may stand for a list of entries of the type `kind`."""
    members = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    if isinstance(value, dict):
        return any(_is(member, inspect.StructType) for member in members)
    return not any(_is(member, inspect.VarTupleType) for member in members)


def _first_readings(entries: list[object], kind: inspect.Type) -> Iterator[object]:
    """Yield the first reading of each of a list's `entries`, or None for an entry that has none."""
    for place, entry in enumerate(entries):
        try:
            yield next(_readings(entry, kind), None)
        except _InTable as detail:
            raise _InTable(str(detail), place) from None


def _table(value: dict[str, Any], fields: Sequence[FieldInfo]) -> dict[str, Any]:
    """Return the table `value` with its keys spelt as in `fields`, and with each of its entries read."""
    known = {fold(field.name): field for field in fields}
    found = {}
    for name, entry in value.items():
        field = known.get(fold(name))
        if field is None:
            raise _InTable(f"It has no key {name[:60]}, only {', '.join(field.name for field in fields)}")
        if field.name in found:
            raise _InTable(f"{field.name} is given twice")
        try:
            found[field.name] = read_value(entry, field)
        except Expected as expected:
            raise _InTable(f"For {field.name} = {show(entry)}, give {expected}") from None
    for field in fields:
        if field.required and field.name not in found:
            raise _InTable(f"{field.name} is missing")
    return found


def _names(value: object, names: Iterable[object]) -> Iterator[object]:
    """Yield those of the `names` that `value` spells. A near miss raises `Expected`, with a suggestion."""
    written = fold(str(value))
    known = {str(name): name for name in names}
    matches = [name for text, name in known.items() if fold(text) == _OTHER_SPELLINGS.get(written, written)]
    if not matches and len(known) > 1:
        nearest = suggest(written, known)
        if nearest:
            raise Expected(f"one of {', '.join(known)}. Did you mean {nearest}?")
    yield from matches


def _numbers(value: object, kind: inspect.IntType | inspect.FloatType) -> Iterator[float]:
    """Yield the number that `value` spells, if any. One whose mark may group thousands raises `Expected`."""
    whole = as_thousands(value)
    if _fits(whole, kind):
        raise Expected(
            f"a whole number in digits alone, since this could mark decimals or thousands. If it is {whole}, write that"
        )
    if whole and isinstance(value, str) and "," in value:
        raise Expected(
            f"{describe(kind)}, without a comma, which could mark decimals or thousands. "
            f"Write {whole}, or use a decimal point"
        )
    number = parse_number(value) if isinstance(value, str) else value
    fraction = _FRACTION.fullmatch(str(value)) if isinstance(kind, inspect.FloatType) else None
    if fraction:
        number = int(fraction[1]) / int(fraction[2])
    if isinstance(number, int | float) and not isinstance(number, bool) and abs(number) < 1e300:
        yield int(number) if isinstance(kind, inspect.IntType) and number % 1 == 0 else float(number)


def _entries(value: object, kind: inspect.Type) -> list[object]:
    """Return the entries of a list that is written as one entry, a TOML array, or text such as "6x6" or "64, 64"."""
    if isinstance(value, str) and _is_name(kind):
        value = re.split(r"[,;]", value)
    elif isinstance(value, str) and _is(kind, inspect.IntType, inspect.FloatType, inspect.BoolType):
        for part in re.split(r"[xX×*;]|,\s", value.strip(" []()")):
            if "." not in part and _fits(as_thousands(part), kind):
                raise _list_or_thousands(part.strip())
        if isinstance(kind, inspect.FloatType) and re.fullmatch(r"\s*[+-]?\d+,\d+\s*", value):
            raise Expected(f"a list in brackets, with decimal points: {value} could be one number or two")
        value = re.split(r"\s*[xX×*,;]\s*|\s+", value.strip(" []()"))
    entries = value if isinstance(value, list) else [value]
    for before, entry in itertools.pairwise(entries):  # no entry of a list is written 024
        if re.fullmatch(r"0\d\d", str(entry)) and as_thousands(f"{before},{entry}"):
            raise _list_or_thousands(f"{before},{entry}")
    return [entry for entry in entries if entry != ""] if _is_name(kind) else entries


def _is_name(kind: inspect.Type) -> bool:
    return isinstance(kind, inspect.Metadata) and "names" in (kind.extra or {})


def _is(kind: inspect.Type, *sorts: type) -> bool:
    return _is(kind.type, *sorts) if isinstance(kind, inspect.Metadata) else isinstance(kind, sorts)


def _fits(whole: int | None, kind: inspect.Type) -> bool:
    """Return whether a key of the type `kind` could have meant the number `whole`."""
    if whole is None or not isinstance(kind, inspect.IntType):
        return False
    return (kind.ge is None or whole >= kind.ge) and (kind.le is None or whole <= kind.le)


def _list_or_thousands(text: str) -> Expected:
    entries = [int(entry) for entry in re.findall(r"-?\d+", text)]
    return Expected(f"{as_thousands(text)} or {entries}, since {text} could be one number with thousands or a list")
