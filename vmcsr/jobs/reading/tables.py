"""From a parsed TOML document and `--set` options to tables of canonical keys and values."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec.structs import FieldInfo

from vmcsr.errors import InputError
from vmcsr.jobs.job import KindKey, ModelKey, all_keys, classes_of
from vmcsr.jobs.reading.text import MAX_LINE_LENGTH
from vmcsr.jobs.reading.toml import Document, parse_toml
from vmcsr.jobs.reading.values import Expected, WrittenFloat, expected_of, fold, read_value, suggest
from vmcsr.schema import as_json, keys_of, show

Written = dict[str, dict[str, Any]]  # the values as they stand in the file, by table and by folded key


def read_tables(document: Document, overrides: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Every table, with every key that applies. A key that cannot take effect is refused."""
    given, lines = _name_tables(document), dict(document.lines)
    for override in overrides:
        lines.pop(_override(given, override), None)

    def value(name: str, key: FieldInfo) -> Any:
        return _value(name, given[name], key, lines.get((name, fold(key.encode_name))))

    system, ansatz = given["system"], given["ansatz"]
    if not system:
        raise InputError('the job needs a [system] table with model, lattice and size; "vmcsr init" writes an example')
    # These two decide which other keys apply.
    if "python" not in system:
        system["model"] = value("system", keys_of(ModelKey)["model"])
    if "python" not in ansatz:
        ansatz["kind"] = value("ansatz", keys_of(KindKey)["kind"]) or classes_of("system", system)[-1].default_ansatz
    tables = {}
    for name, table in given.items():
        known = {key: field for kind in classes_of(name, table) for key, field in keys_of(kind).items()}
        for key in table.keys() - map(fold, known):
            raise InputError(
                f"{name}.{_key_name(name, key)} does not apply with {_subject(name, table)}, "
                f"whose keys are {', '.join(known)}"
            )
        tables[name] = {key: value(name, field) for key, field in known.items()}
    return tables


def _subject(name: str, table: dict[str, Any]) -> str:
    if "python" in table:
        return f"{name}.python"
    if name == "ansatz":
        return f"the {table['kind']} ansatz"
    return f"the {table['model']} model" + " on a bond list" * ("bonds" in table)


def _value(name: str, table: dict[str, Any], key: FieldInfo, line: int | None) -> Any:
    if (value := table.get(fold(key.encode_name))) is None:
        if key.required:
            raise InputError(f"{name}.{key.encode_name} is missing: expected {expected_of(key)}")
        return as_json(key.default)
    try:
        return read_value(value, key)
    except Expected as expected:
        text = value.text[:60] if isinstance(value, WrittenFloat) and math.isfinite(value) else show(value)
        place = f"line {line}: " if line else ""
        raise InputError(f"{place}{name}.{key.encode_name} = {text}: expected {expected}") from None


def _name_tables(document: dict[str, Any]) -> Written:
    given: Written = {name: {} for name in all_keys()}
    for written, table in document.items():
        if not isinstance(table, dict):
            homes = _homes(written)
            advice = f"move it under {homes}" if homes else "write [system], and its keys below that"
            raise InputError(f"{written[:60]} stands outside any table, or is not one: {advice}")
        name = _table_name(written)
        for key, value in table.items():
            if fold(canonical := _key_name(name, key)) in given[name]:
                raise InputError(f"{name}.{canonical} is given twice, once as {key!r}: remove one")
            given[name][fold(key)] = value
    return given


def _table_name(written: str) -> str:
    if fold(written) in (names := all_keys()):
        return fold(written)
    nearest = suggest(written, names)
    advice = f"Did you mean [{nearest}]?" if nearest else f"The tables are {', '.join(names)}"
    raise InputError(f"unknown table [{written[:60]}]. {advice}")


def _homes(written: str) -> str:
    return " or ".join(f"[{name}]" for name, known in all_keys().items() if fold(written) in map(fold, known))


def _key_name(table: str, written: str) -> str:
    known = all_keys()[table]
    for key in known:
        if fold(key) == fold(written):
            return key
    if homes := _homes(written):
        advice = f"It belongs under {homes}"
    elif nearest := suggest(written, known):
        advice = f"Did you mean {nearest}?"
    else:
        advice = f"The keys of [{table}] are {', '.join(known)}"
    raise InputError(f"unknown key {table}.{written[:60]}. {advice}")


def _override(given: Written, override: str) -> tuple[str, str]:
    """Returns the table and the folded key that it has set."""
    path, _, text = override.partition("=")
    parts = path.split(".")
    if not text.strip() or len(parts) not in (2, 3) or "\n" in text or len(text) > MAX_LINE_LENGTH:
        raise InputError(f"--set {override[:60]}: expected table.key=value, as in --set system.J2=0.5")
    table = _table_name(parts[0])
    key = _key_name(table, parts[1])
    value = parse_toml(f"{key} = {text}", f"--set {override[:60]}")[key]
    if len(parts) == 3:  # one end of a schedule
        old = given[table].get(fold(key))
        ends = {fold(end): entry for end, entry in old.items()} if isinstance(old, dict) else {}
        value = {**ends, fold(parts[2]): value}
    given[table][fold(key)] = value
    return table, fold(key)
