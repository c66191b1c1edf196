"""Readers for single values of a job file.

A reader takes what was written and returns the value in its one canonical form, or raises `Expected`
with a description of what would have been right.
"""

import difflib
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Reader = Callable[[Any], Any]

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([ed][+-]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[+\u2212-]?[1-9]\d{0,2}([.,' ]\d{3})+", re.ASCII)


class Expected(Exception):
    """The text completes the sentence "expected ..."."""


class Ambiguous(Expected):
    """The value has two readings, and the text says how to write each."""


class WrittenFloat(float):
    """A float that remembers its digits: 1.000 may have been meant as a thousand, and 1.0 cannot."""

    def __init__(self, text: str) -> None:
        self.text = text


def fold(name: str) -> str:
    """The form in which names are compared: letter case, spaces, hyphens and underscores do not count."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def suggest(name: str, known: Iterable[str]) -> str | None:
    """The known name nearest to `name`, if any is near."""
    folded = {fold(candidate): candidate for candidate in known}
    matches = difflib.get_close_matches(fold(name), folded, n=1, cutoff=0.6)
    return folded[matches[0]] if matches else None


def parse_number(text: str) -> float | None:
    """A finite decimal number, with a point or a comma and an E or Fortran's D; else None."""
    text = text.strip().lower().replace("\u2212", "-")
    if not _NUMBER.fullmatch(text):
        return None
    value = float(text.replace(",", ".").replace("d", "e"))
    return value if math.isfinite(value) else None


def as_thousands(value: Any) -> int | None:
    """What a value written like 1,024, 1.000 or 10 000 is if its marks group thousands; None for any other."""
    text = value.text if isinstance(value, WrittenFloat) else value
    if not isinstance(text, str) or len(text) > 40 or not _THOUSANDS.fullmatch(text.strip()):
        return None
    return int(re.sub(r"[.,' ]", "", text.replace("\u2212", "-")))


def _finite(value: Any, expected: str) -> float:
    if isinstance(value, str):
        if (whole := as_thousands(value)) and "," in value:
            raise Ambiguous(
                f"{expected}, without a comma, which could mark decimals or thousands. "
                f"Write {whole}, or use a decimal point"
            )
        value = parse_number(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e300:
        raise Expected(expected)
    return value


def number(low: float = -1e12, high: float = 1e12, *, above: bool = False, below: bool = False) -> Reader:
    """A number from `low` to `high`; `above` and `below` leave out the ends."""
    expected = f"a number {'>' if above else '>='} {low:g} and {'<' if below else '<='} {high:g}"

    def read(value: Any) -> float:
        x = _finite(value, expected)
        if not low <= x <= high or (above and x == low) or (below and x == high):
            raise Expected(expected)
        return float(x)

    return read


def integer(low: int, high: int) -> Reader:
    expected = f"a whole number from {low} to {high}"

    def read(value: Any) -> int:
        if (whole := as_thousands(value)) and low <= whole <= high:
            raise Ambiguous(
                "a whole number in digits alone, since this could mark decimals or thousands. "
                f"If it is {whole}, write that"
            )
        x = _finite(value, expected)
        if x != int(x) or not low <= x <= high:
            raise Expected(expected)
        return int(x)

    return read


def boolean(value: Any) -> bool:
    word = str(value).strip().casefold()
    if word in ("true", "yes", "on", "1"):
        return True
    if word in ("false", "no", "off", "0"):
        return False
    raise Expected("true or false")


def either(*readers: Reader, expected: str) -> Reader:
    def read(value: Any) -> Any:
        for reader in readers:
            try:
                return reader(value)
            except Ambiguous:
                raise
            except Expected:
                continue
        raise Expected(expected)

    return read


def choice(*names: str) -> Reader:
    def read(value: Any) -> str:
        for name in names:
            if fold(name) == fold(str(value)):
                return name
        nearest = suggest(str(value), names)
        raise Expected(f"one of {', '.join(names)}" + (f". Did you mean {nearest}?" if nearest else ""))

    return read


def several(item: Reader, most: int) -> Reader:
    """A list, written as one item, as a TOML array, or as text such as "6x6" or "64, 64"."""

    def read(value: Any) -> list[Any]:
        if isinstance(value, str):
            for part in re.split(r"[xX×*;]|,\s", value.strip(" []()")):
                if "." not in part and (whole := as_thousands(part)) and _accepts(item, whole):
                    raise _list_or_thousands(part.strip(), whole)
            value = re.split(r"\s*[xX×*,;]\s*|\s+", value.strip(" []()"))
        items = value if isinstance(value, list) else [value]
        for before, entry in itertools.pairwise(items):  # no entry of a list is written 024
            if re.fullmatch(r"0\d\d", str(entry)) and (whole := as_thousands(f"{before},{entry}")):
                raise _list_or_thousands(f"{before},{entry}", whole)
        if not 1 <= len(items) <= most:
            raise Expected(f"a list of 1 to {most} entries")
        try:
            return [item(entry) for entry in items]
        except Expected as error:
            raise Expected(f"a list in which each entry is {error}") from None

    return read


def _accepts(reader: Reader, value: Any) -> bool:
    try:
        reader(value)
    except Expected:
        return False
    return True


def _list_or_thousands(text: str, whole: int) -> Ambiguous:
    entries = [int(entry) for entry in re.findall(r"-?\d+", text)]
    return Ambiguous(f"{whole} or {entries}, since {text} could be one number with thousands or a list")


def schedule(constant: Reader, *, adaptive: bool = False) -> Reader:
    """A value that `constant` accepts, a geometric schedule {start, end}, or if `adaptive` "auto"."""
    positive = number(0, above=True)

    def read(value: Any) -> str | float | dict[str, float]:
        if adaptive and isinstance(value, str) and fold(value) == "auto":
            return "auto"
        try:
            if not isinstance(value, Mapping):
                return constant(value)
            ends = {fold(key): entry for key, entry in value.items()}
            if len(value) != 2 or set(ends) != {"start", "end"}:
                raise Expected("a number")
            return {key: constant(positive(ends[key])) for key in ("start", "end")}
        except Expected as error:
            raise Expected(
                f"{error}, or a schedule {{ start = ..., end = ... }} of two above 0" + ', or "auto"' * adaptive
            ) from None

    return read


def names(known: dict[str, str]) -> Reader:
    """A list of the values of `known`, each written as one of its keys. It may be empty."""
    one = choice(*known)

    def read(value: Any) -> list[str]:
        items = re.split(r"[,;]", value) if isinstance(value, str) else value if isinstance(value, list) else [value]
        try:
            return list(dict.fromkeys(known[one(item)] for item in items if item != ""))
        except Expected as error:
            raise Expected(f"a list in which each entry is {error}") from None

    return read


def file_name(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise Expected('a file name in quotes, such as "bonds.csv"')
    return os.path.expanduser(value.strip().replace("\\", "/"))


def function_name(value: Any) -> str:
    path, _, function = str(value).rpartition(":")
    if not isinstance(value, str) or not path.strip() or not function.strip().isidentifier():
        raise Expected('a file and a function in it, such as "my_file.py:build"')
    return f"{file_name(path)}:{function.strip()}"


def duration(text: str) -> float:
    """Seconds in "90", "45m", "1.5h", "2d", "H:MM:SS" or "D-H:MM:SS"."""
    text = text.strip().lower()
    seconds = None
    if clock := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,6}):(\d\d):(\d\d)", text):
        parts = zip(clock.groups(), (86400, 3600, 60, 1), strict=True)
        seconds = float(sum(int(part or 0) * unit for part, unit in parts))
    elif (plain := re.fullmatch(r"([\d.e+-]+) *(s|m|min|h|d|)", text)) and (count := parse_number(plain[1])):
        seconds = count * {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}[plain[2]]
    if seconds is None or seconds <= 0:
        raise Expected("a time above 0, such as 90 (seconds), 45m, 1.5h, 11:50:00 or 2-00:00:00")
    return seconds
