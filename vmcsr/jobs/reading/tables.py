"""From a parsed TOML document and `--set` options to tables of canonical keys and values."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec.structs import FieldInfo

from vmcsr.errors import InputError
from vmcsr.jobs.keys import KindKey, ModelKey, about_stage, all_keys, classes_of
from vmcsr.jobs.quench.keys import QuenchKeys
from vmcsr.jobs.quench.reading import read_ramps
from vmcsr.jobs.reading.text import MAX_LINE_LENGTH
from vmcsr.jobs.reading.toml import Document, parse_option
from vmcsr.jobs.reading.values import Expected, WrittenFloat, expected_of, fold, read_value, suggest
from vmcsr.models.ansatze.auto import AutoAnsatz
from vmcsr.schema import as_json, keys_of, show

Written = dict[str, dict[str, Any]]  # the values as they stand in the file, by table and by folded key
Lines = dict[tuple[str, str], int]

MAX_STAGES = 100
PATH_KEYS = ("bonds", "python", "init", "fidelity", "orthogonal_to")


def read_tables(written: Written, lines: Lines, *, but_system: bool = False) -> dict[str, dict[str, Any]]:
    """Return every table, with every key that applies. A key that cannot take effect is refused.

    The table [quench] is left out if it has no key.

    Args:
        written: the values as they stand in the file.
        lines: the line of each key, for messages.
        but_system: leave out [system], which a later stage cannot change.
    """
    given = merged(written, {})

    def value(name: str, key: FieldInfo) -> Any:
        return _value(name, given[name], key, lines)

    system, ansatz = given["system"], given["ansatz"]
    if not system:
        raise InputError('the job needs a [system] table with model, lattice and size; "vmcsr init" writes an example')
    # These two decide which other keys apply.
    if "python" not in system:
        system["model"] = value("system", keys_of(ModelKey)["model"])
    if "python" not in ansatz:
        has_keys_of_a_kind = ansatz.keys() - map(fold, keys_of(AutoAnsatz))
        unset = classes_of("system", system)[-1].default_ansatz if has_keys_of_a_kind else "auto"
        ansatz["kind"] = value("ansatz", keys_of(KindKey)["kind"]) or unset
    quench = given.pop("quench")
    if but_system and not quench:
        del given["system"]
    tables = {}
    for name, table in given.items():
        known = {key: field for kind in classes_of(name, table) for key, field in keys_of(kind).items()}
        for key in table.keys() - map(fold, known):
            raise InputError(
                f"{name}.{key_name(name, key)} does not apply with {_subject(name, table)}, "
                f"whose keys are {', '.join(known)}"
            )
        tables[name] = {key: value(name, field) for key, field in known.items()}
    if quench:
        tables["quench"] = _read_quench(quench, tables["system"], lines)
    return {name: table for name, table in tables.items() if not (but_system and name == "system")}


def _read_quench(written: dict[str, Any], system: dict[str, Any], lines: Lines) -> dict[str, Any]:
    """Return the table [quench] from its `written` keys, given the table `system` as it has been read."""
    of_system = {key: field for kind in classes_of("system", system) for key, field in keys_of(kind).items()}
    table: dict[str, Any] = {"system": read_ramps(written.get("system"), system, of_system)}
    others = {key: field for key, field in keys_of(QuenchKeys).items() if key not in table}
    return table | {key: _value("quench", written, field, lines) for key, field in others.items()}


def as_written(document: Document, overrides: Sequence[str]) -> tuple[Written, list[Written], Lines]:
    """Return the tables at the top, those of each [[stage]], and the line of each key that the file sets at the top.

    `document` is the parsed job file, and `overrides` are the options --set, of the form "table.key=value".
    """
    top = _name_tables({name: table for name, table in document.items() if fold(name) != "stage"})
    stages: list[Written] = []
    lines = dict(document.lines)
    for entries in (table for name, table in document.items() if fold(name) == "stage"):
        if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
            raise InputError("write [[stage]], in double brackets, above the keys of each stage")
        for entry in entries[: MAX_STAGES + 1]:
            with about_stage(len(stages) + 1):
                stages.append(_name_tables(entry, in_stage=True))
    for override in overrides:
        if fold(override.partition(".")[0]) == "stage":
            _override_stage(stages, override)
        else:
            lines.pop(_override(top, override), None)
    if len(stages) > MAX_STAGES:
        raise InputError(f"the job has more than the limit of {MAX_STAGES} stages")
    for number, stage in enumerate(stages, 1):
        if stage["quench"]:
            raise InputError(f"stage {number}: [quench] follows the last stage. Move it to the top of the file")
        for key in stage["system"]:
            raise InputError(
                f"stage {number}: system.{key_name('system', key)} cannot change within a run. For another system, "
                "write another job, whose ansatz.init names this run"
            )
    return top, stages, lines


def merged(written: Written, changes: Written) -> Written:
    """Return a copy of the tables `written`, in which the keys of `changes` replace theirs."""
    return {name: table | changes.get(name, {}) for name, table in written.items()}


def _override_stage(stages: list[Written], override: str) -> None:
    """Apply an `override` of the form "stage.N.table.key=value". The number after the last adds a stage."""
    number, _, rest = override.partition(".")[2].partition(".")
    if number.strip() not in map(str, range(1, len(stages) + 2)):
        raise InputError(
            f"--set {override[:60]}: name a [[stage]] by its number, from 1, as in --set stage.1.optimizer.steps=500. "
            f"The job has {len(stages)}, and {len(stages) + 1} adds one"
        )
    if int(number) > len(stages):
        stages.append(_name_tables({}))
    with about_stage(int(number)):
        _override(stages[int(number) - 1], rest)


def _subject(name: str, table: dict[str, Any]) -> str:
    if "python" in table:
        return f"{name}.python"
    if name == "ansatz":
        return f"the {table['kind']} ansatz"
    model = f"the {table['model']} model"
    return f"{model} on a bond list" if "bonds" in table else model


def _value(name: str, table: dict[str, Any], key: FieldInfo, lines: Lines) -> Any:
    value = table.get(fold(key.encode_name))
    if value is None:
        if key.required:
            raise InputError(f"{name}.{key.encode_name} is missing: expected {expected_of(key)}")
        return as_json(key.default)
    try:
        return read_value(value, key)
    except Expected as expected:
        path, line = f"{name}.{key.encode_name}", lines.get((name, fold(key.encode_name)))
        if expected.entry is not None and isinstance(value, list):
            line = lines.get((path, str(expected.entry)), line)
            path, value = f"{path}.{expected.entry}", value[expected.entry]
        text = value.text[:60] if isinstance(value, WrittenFloat) and math.isfinite(value) else show(value)
        place = f"line {line}: " if line else ""
        raise InputError(f"{place}{path} = {text}: expected {expected}") from None


def _name_tables(document: dict[str, Any], *, in_stage: bool = False) -> Written:
    given: Written = {name: {} for name in all_keys()}
    for written, table in document.items():
        if fold(written) in ("term", "terms"):
            raise InputError(f"{written} stands alone: write [[system.term]] above each term")
        if isinstance(table, list) and suggest(written, ["stage"]):
            raise InputError(
                f"unknown table [[{written[:60]}]]. Did you mean [[stage]], which stands at the top level?"
            )
        if not isinstance(table, dict):
            homes = _homes(written)
            if in_stage:
                example = f"{homes.strip('[').partition(']')[0]}.{written}" if homes else "optimizer.steps"
                raise InputError(f"{written[:60]} needs the name of its table, as in {example} = ...")
            advice = (
                f"move it under {homes}"
                if homes and fold(written) != "system"
                else "write [system], and its keys below that"
            )
            raise InputError(f"{written[:60]} stands outside any table, or is not one: {advice}")
        name = _table_name(written)
        for key, value in table.items():
            canonical = key_name(name, key)
            if fold(canonical) in given[name]:
                raise InputError(f"{name}.{canonical} is given twice, once as {key!r}: remove one")
            given[name][fold(key)] = value
    return given


def _table_name(written: str) -> str:
    names = all_keys()
    if fold(written) in names:
        return fold(written)
    nearest = suggest(written, [*names, "stage"])
    if nearest == "stage":
        nearest = "[stage]"
    advice = f"Did you mean [{nearest}]?" if nearest else f"The tables are {', '.join(names)}"
    raise InputError(f"unknown table [{written[:60]}]. {advice}")


def _homes(written: str) -> str:
    return " or ".join(f"[{name}]" for name, known in all_keys().items() if fold(written) in map(fold, known))


def key_name(table: str, written: str) -> str:
    """Return the proper name of the key that is `written` in this `table`, or raise InputError with advice."""
    known = all_keys()[table]
    for key in known:
        if fold(key) == fold(written):
            return key
    homes = _homes(written)
    nearest = suggest(written, known)
    if homes:
        advice = f"It belongs under {homes}"
    elif nearest:
        advice = f"Did you mean {nearest}?"
    else:
        advice = f"The keys of [{table}] are {', '.join(known)}"
    raise InputError(f"unknown key {table}.{written[:60]}. {advice}")


def _override(given: Written, override: str) -> tuple[str, str]:
    """Apply `override` to the tables `given`, and return the table and the folded key that it has set."""
    path, _, text = override.partition("=")
    parts = path.split(".")
    if not text.strip() or not 2 <= len(parts) <= 6 or "\n" in text or len(text) > MAX_LINE_LENGTH:
        raise InputError(f"--set {override[:60]}: expected table.key=value, as in --set system.J2=0.5")
    table = _table_name(parts[0])
    key = key_name(table, parts[1])
    value = parse_option(text, f"--set {override[:60]}", is_path=key in PATH_KEYS or parts[-1] in PATH_KEYS)
    try:
        given[table][fold(key)] = _with_part(given[table].get(fold(key)), parts[2:], value, table == "quench")
    except LookupError:
        raise InputError(
            f"--set {override[:60]}: name one of the entries of {table}.{key} by its place, from 0, "
            "as in --set system.term.0.coupling=0.3"
        ) from None
    return table, fold(key)


def _with_part(old: object, path: Sequence[str], value: object, may_patch: bool) -> object:
    """Return `old` with `value` for the part at `path`, such as an end of a schedule or a key of one of the terms.

    With `may_patch`, a place in a list that is not there becomes a key, by which a quench names a term of [system].
    """
    if not path:
        return value
    if path[0].isdecimal() and (isinstance(old, list) or not may_patch):
        if not isinstance(old, list | dict):
            raise LookupError
        entries = list(old) if isinstance(old, list) else [old]  # A single table counts as a list of one.
        entries[int(path[0])] = _with_part(entries[int(path[0])], path[1:], value, may_patch)
        return entries
    if isinstance(old, list):
        raise LookupError
    keys = {fold(name): entry for name, entry in old.items()} if isinstance(old, dict) else {}
    return {**keys, fold(path[0]): _with_part(keys.get(fold(path[0])), path[1:], value, may_patch)}
