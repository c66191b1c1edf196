"""Checks of an ansatz's settings, made when it is constructed."""

from collections.abc import Iterable
from numbers import Integral

from vmcsr.errors import InputError


def require_count(name: str, value: object) -> int:
    """`value` as an int, if it is a whole number of at least 1."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def require_counts(name: str, values: object) -> tuple[int, ...]:
    """`values` as a tuple, which keeps the module hashable, if it lists whole numbers of at least 1."""
    entries = tuple(values) if isinstance(values, Iterable) else ()
    if not entries:
        raise InputError(f"{name} must list at least one whole number, such as (4, 4), not {values!r}.")
    return tuple(require_count(f"each entry of {name}", entry) for entry in entries)
