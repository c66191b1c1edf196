"""Parse TOML, forgiving the slips that have only one reading."""

import json
import re
import tomllib
from collections import Counter
from typing import Any

from vmcsr.errors import InputError
from vmcsr.jobs.reading.values import WrittenFloat, fold

MAX_NESTING = 8

_QUOTES = str.maketrans({"\u201c": '"', "\u201d": '"', "\u201e": '"', "\u2018": "'", "\u2019": "'"})
_ASSIGNMENT = re.compile(r"\s*([\w][\w .-]*)=(.*)")
# In a value without quotes, a # that is glued to a letter on each side belongs to a name such as runs/a#2.
_COMMENT = re.compile(r"(?<!\S)#.*|#(?!\S).*")
_WORD = re.compile(r"""\"[^"]*"|'[^']*'|#.*|[^\s,\[\]{}=#"']+(?:#[^\s,\[\]{}=#"']+)*""")
_STRING_OR_COMMENT = re.compile(r"""#.*|'[^'\n]*'|"(?:[^"\\\n]|\\.)*\"""")
_USEFUL_ESCAPE = re.compile(r'\\(?:[\\"]|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8})')


class Document(dict[str, Any]):
    """The tables of a TOML file, by name.

    Attributes:
        lines: The line number of each (table, key), with both names folded. For an array of tables it also has that of
            each (table, number), such as ("system.term", "0").
    """

    lines: dict[tuple[str, str], int]


def parse_toml(text: str, source: str) -> Document:
    """Return the tables in `text`. `source` names the file or the option in errors.

    Valid TOML is read as it stands, but for Windows paths. In other text, spaces in keys and values without quotes are
    let pass.
    """
    too_deep = InputError(f"{source} is nested more deeply than the limit of {MAX_NESTING} levels")
    try:
        try:
            document = _load(text)
        except tomllib.TOMLDecodeError:
            lines = [line if _is_valid(line) else _repair(line.translate(_QUOTES)) for line in text.split("\n")]
            document = _load("\n".join(lines))
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{source} is not valid TOML: {_explain(error, text)}") from None
    if _deeper_than(document, MAX_NESTING):
        raise too_deep
    document.lines = _lines_of_keys(text)
    return document


def parse_option(text: str, source: str, *, is_path: bool) -> Any:
    """Return the value that `text` gives in a `--set` option, which `source` names in errors.

    Unlike a file, an option has no comments, so a # never cuts it short. With `is_path`, a value without quotes or
    brackets is taken as it stands.
    """
    text = text.strip()
    is_bare = not text.startswith(("[", "{", '"', "'", *map(chr, _QUOTES)))
    if is_bare and (is_path or "#" in text):
        return text
    if not is_bare and any(word.startswith("#") for word in _WORD.findall(text)):
        raise InputError(f"{source}: a # would begin a comment here. Put the name that holds it in quotes")
    if text.startswith(("[", "{")) and "#" in text:
        text = _WORD.sub(_quote_word, text)
    return parse_toml(f"value = {text}", source)["value"]


def _load(text: str) -> Document:
    return Document(tomllib.loads(_STRING_OR_COMMENT.sub(_with_slashes, text), parse_float=WrittenFloat))


def _with_slashes(match: re.Match[str]) -> str:
    r"""Return the matched text, with slashes for its backslashes if it is a quoted Windows path.

    No value of a job holds a control character, so the \r of "data\ring.csv" belongs to a path.
    """
    is_path = match[0].startswith('"') and "\\" in _USEFUL_ESCAPE.sub("", match[0])
    return match[0].replace("\\", "/") if is_path else match[0]


def _lines_of_keys(text: str) -> dict[tuple[str, str], int]:
    table = ""
    lines = {}
    entries = Counter[str]()
    for number, line in enumerate(text.split("\n"), start=1):
        heading = re.match(r"\s*\[+([\w .]+)\]", line)
        assignment = _ASSIGNMENT.fullmatch(line)
        if heading:
            table = fold(heading[1])
            lines[table, str(entries[table])] = number
            entries[table] += 1
        elif assignment:
            lines[table, fold(assignment[1])] = number
    return lines


def _is_valid(line: str) -> bool:
    try:
        _load(line)
    except tomllib.TOMLDecodeError:
        return False
    return True


def _repair(line: str) -> str:
    """Return an assignment that is not valid TOML with its key and its bare words in quotes. Other lines stay."""
    match = _ASSIGNMENT.fullmatch(line)
    if match is None or _is_valid(line):
        return line
    key = ".".join(json.dumps(part.strip()) for part in match[1].split("."))
    value = match[2].strip()
    if _is_valid(f"x = {value}"):
        return f"{key} = {value}"
    if value.startswith(("[", "{")):
        return f"{key} = {_WORD.sub(_quote_word, value)}"
    if value.startswith(('"', "'")):
        return f"{key} = " + value.replace("\\", "/")  # a Windows path that ends in a backslash
    bare = _COMMENT.sub("", value).strip()
    return f"{key} = {json.dumps(bare, ensure_ascii=False)}" if bare else line


def _quote_word(match: re.Match[str]) -> str:
    word = match[0]
    return word if word[0] in "\"'#" else json.dumps(word, ensure_ascii=False)


def _explain(error: ValueError, text: str) -> str:
    message = re.sub(r", column \d+", "", str(error))
    message = message.replace("Cannot overwrite a value", "a key is given twice")
    place = re.search(r"at line (\d+)", message)
    if place:
        message += ": " + text.split("\n")[int(place[1]) - 1].strip()[:80]
    return message


def _deeper_than(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(child, levels - 1) for child in children)
