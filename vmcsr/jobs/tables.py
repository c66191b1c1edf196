"""From a parsed TOML document and `--set` options to tables of canonical keys and values."""

import json
import math
from collections.abc import Sequence
from typing import Any

from vmcsr.errors import InputError
from vmcsr.jobs import keys
from vmcsr.jobs.job import Table
from vmcsr.jobs.text import MAX_LINE_LENGTH
from vmcsr.jobs.toml import Document, parse_toml
from vmcsr.jobs.values import Expected, WrittenFloat, fold, suggest


def read_tables(document: dict[str, Any], overrides: Sequence[str]) -> dict[str, Table]:
    """Every table, with every key that applies. A key that cannot take effect is refused."""
    given = _name_tables(document)
    lines = dict(document.lines) if isinstance(document, Document) else {}
    for override in overrides:
        lines.pop(_override(given, override), None)
    if fold(str(given["system"].get("model"))) == "hubbard" and "python" not in given["ansatz"]:
        given["ansatz"].setdefault("kind", "backflow")
    applicable = {"system": _system_keys(given["system"]), "ansatz": _ansatz_keys(given["ansatz"])}
    tables = {}
    for name, table in given.items():
        known, context = applicable.get(name, (keys.ALL_KEYS[name], ""))
        for key in table.keys() - known.keys():
            raise InputError(f"{name}.{key} does not apply with {context}, whose keys are {', '.join(known)}")
        tables[name] = {key: _value(name, table, key, known, lines.get((name, fold(key)))) for key in known}
    return tables


def show(value: Any) -> str:
    """A value much as a job file would have it, cut short."""
    if isinstance(value, WrittenFloat) and math.isfinite(value):
        return value.text[:60]
    text = "unset" if value is None else json.dumps(value, default=str, ensure_ascii=False)
    return text if len(text) <= 60 else text[:57] + "..."


def _name_tables(document: dict[str, Any]) -> dict[str, Table]:
    given: dict[str, Table] = {name: {} for name in keys.ALL_KEYS}
    for written, table in document.items():
        if not isinstance(table, dict):
            homes = _homes(written)
            advice = f"move it under {homes}" if homes else "write [system], and its keys below that"
            raise InputError(f"{written[:60]} stands outside any table, or is not one: {advice}")
        name = _table_name(written)
        for key, value in table.items():
            if (canonical := _key_name(name, key)) in given[name]:
                raise InputError(f"{name}.{canonical} is given twice, once as {key!r}: remove one")
            given[name][canonical] = value
    return given


def _table_name(written: str) -> str:
    if fold(written) in keys.ALL_KEYS:
        return fold(written)
    nearest = suggest(written, keys.ALL_KEYS)
    advice = f"Did you mean [{nearest}]?" if nearest else f"The tables are {', '.join(keys.ALL_KEYS)}"
    raise InputError(f"unknown table [{written[:60]}]. {advice}")


def _homes(written: str) -> str:
    return " or ".join(f"[{name}]" for name, known in keys.ALL_KEYS.items() if fold(written) in map(fold, known))


def _key_name(table: str, written: str) -> str:
    known = keys.ALL_KEYS[table]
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


def _override(given: dict[str, Table], override: str) -> tuple[str, str]:
    """Returns the table and the folded key that it has set."""
    path, _, text = override.partition("=")
    parts = path.split(".")
    if not text.strip() or len(parts) not in (2, 3) or "\n" in text or len(text) > MAX_LINE_LENGTH:
        raise InputError(f"--set {override[:60]}: expected table.key=value, as in --set system.J2=0.5")
    table = _table_name(parts[0])
    key = _key_name(table, parts[1])
    value = parse_toml(f"{key} = {text}", f"--set {override[:60]}")[key]
    if len(parts) == 3:  # one end of a schedule
        old = given[table].get(key)
        ends = {fold(end): entry for end, entry in old.items()} if isinstance(old, dict) else {}
        value = {**ends, fold(parts[2]): value}
    given[table][key] = value
    return table, fold(key)


def _system_keys(system: Table) -> tuple[keys.Keys, str]:
    if "python" in system:
        return keys.PYTHON, "system.python"
    if not system:
        raise InputError('the job needs a [system] table with model, lattice and size; "vmcsr init" writes an example')
    model = _value("system", system, "model", keys.MODEL)
    if "bonds" in system:
        return keys.MODEL | keys.BOND_LIST | keys.MODELS[model], f"the {model} model on a bond list"
    return keys.MODEL | keys.LATTICE | keys.MODELS[model], f"the {model} model"


def _ansatz_keys(ansatz: Table) -> tuple[keys.Keys, str]:
    if "python" in ansatz:
        return keys.PYTHON | keys.INIT, "ansatz.python"
    kind = _value("ansatz", ansatz, "kind", keys.KIND)
    return keys.KIND | keys.KINDS[kind] | keys.INIT, f"the {kind} ansatz"


def _value(name: str, table: Table, key: str, known: keys.Keys, line: int | None = None) -> Any:
    read, default = known[key]
    if key not in table and default is not keys.REQUIRED:
        return default
    try:
        return read(table.get(key, ""))
    except Expected as expected:
        found = f"= {show(table[key])}" if key in table else "is missing"
        place = f"line {line}: " if line else ""
        raise InputError(f"{place}{name}.{key} {found}: expected {expected}") from None
