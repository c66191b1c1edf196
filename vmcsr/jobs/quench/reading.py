"""From quench.system as it is written to the values that each coupling has at the start and at the end."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import FieldInfo

from vmcsr.errors import InputError
from vmcsr.jobs.quench.keys import Ramps
from vmcsr.jobs.reading.values import Expected, fold, read_value, suggest
from vmcsr.schema import show

# These keys of [system] say what the sites are, what they hold, or how results are given.
_FIXED = {
    *("model", "lattice", "size", "periodic", "cluster", "bonds", "permutations", "short_axis"),
    *("spin", "total_sz", "n_up", "n_down", "particles", "n_max", "units", "sign_rule"),
}
_ENDS = ("start", "end")


def read_ramps(written: object, system: Mapping[str, Any], known: Mapping[str, FieldInfo]) -> Ramps:
    """Return the ramp of each key that is `written` under quench.system. A sudden change has two equal ends.

    `system` is the table [system] as it has been read, and `known` has the declaration of each of its keys.
    """
    couplings = [name for name in known if name not in _FIXED]
    if not (isinstance(written, dict) and written):
        raise InputError(
            f"quench.system is missing: give what changes, as in system.{couplings[0]} = ... under [quench]"
        )
    names = {fold(name): name for name in known}
    ramps: Ramps = {}
    for spelling, value in written.items():
        name = names.get(fold(spelling))
        if name is None:
            nearest = suggest(spelling, couplings)
            advice = (
                f"Did you mean {nearest}?" if nearest else f"The couplings of this system are {', '.join(couplings)}"
            )
            raise InputError(f"unknown key quench.system.{spelling[:60]}. {advice}")
        if name in ramps:
            raise InputError(f"quench.system.{name} is given twice: remove one")
        ramp = _read_ramp(name, _with_entries(name, system[name], value), known[name])
        if name not in _FIXED:
            ramps[name] = ramp
        elif list(ramp.values()) != [system[name]] * 2:
            raise InputError(
                f"quench.system.{name} cannot change in time, since the state has to stay in its space. Remove it. A "
                f"quench may change {', '.join(couplings)}"
            )
    return ramps


def _read_ramp(name: str, value: object, field: FieldInfo) -> dict[str, Any]:
    """Return the two ends of the `value` that is written for the key `name`, which `field` declares."""
    try:
        ramp = {end: read_value(_at(end, value, name), field) for end in _ENDS}
    except Expected as expected:
        raise InputError(
            f"quench.system.{name} = {show(value)}: expected {expected}. A table {{ start = ..., end = ... }} in "
            "place of a number is a ramp"
        ) from None
    if not _differ_only_in_numbers(*ramp.values()):
        raise InputError(f"quench.system.{name}: only numbers can be ramped, and as many at the start as at the end")
    return ramp


def _with_entries(name: str, before: object, value: object) -> object:
    """Return `value`, or if it names entries of the list `before` by their places, that list with those changed."""
    if not (isinstance(value, dict) and value and all(place.isdecimal() for place in value)):
        return value
    entries = list(before) if isinstance(before, list) else []
    for place, change in value.items():
        if int(place) >= len(entries):
            raise InputError(
                f"quench.system.{name}.{place}: system.{name} has {len(entries)} entries, which count from 0. Name one "
                "of those, or give the whole list"
            )
        old = entries[int(place)]
        if isinstance(old, dict) and isinstance(change, dict):
            changed = set(map(fold, change))
            entries[int(place)] = {key: entry for key, entry in old.items() if fold(key) not in changed} | change
        else:
            entries[int(place)] = change
    return entries


def _at(end: str, value: object, name: str) -> object:
    """Return `value` with each ramp in it replaced by that `end`. `name` is its key, for a message."""
    if isinstance(value, list):
        return [_at(end, entry, name) for entry in value]
    if not isinstance(value, dict):
        return value
    folded = {fold(key): entry for key, entry in value.items()}
    if not folded.keys() & _ENDS:
        return {key: _at(end, entry, name) for key, entry in value.items()}
    if sorted(map(fold, value)) != sorted(_ENDS):
        raise InputError(
            f"quench.system.{name}: a ramp has the two keys start and end, and this one has {', '.join(value)}"
        )
    return folded[end]


def _differ_only_in_numbers(start: object, end: object) -> bool:
    """Return whether the JSON values `start` and `end` are equal but for their real numbers."""
    if isinstance(start, list) and isinstance(end, list):
        return len(start) == len(end) and all(map(_differ_only_in_numbers, start, end))
    if isinstance(start, dict) and isinstance(end, dict):
        return start.keys() == end.keys() and all(_differ_only_in_numbers(start[key], end[key]) for key in start)
    return start == end or (isinstance(start, float) and isinstance(end, float))
