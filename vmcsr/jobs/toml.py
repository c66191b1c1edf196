"""Parse TOML, forgiving the slips that have only one reading."""

import json
import re
import tomllib
from typing import Any

from vmcsr.errors import InputError

MAX_NESTING = 8

_QUOTES = str.maketrans({"\u201c": '"', "\u201d": '"', "\u201e": '"', "\u2018": "'", "\u2019": "'"})
_ASSIGNMENT = re.compile(r"\s*([\w][\w .-]*)=(.*)")
_WORD = re.compile(r"\"[^\"]*\"|'[^']*'|#.*|[^\s,\[\]{}=#\"']+")


def parse_toml(text: str, source: str) -> dict[str, Any]:
    """Valid TOML is read as it stands. Otherwise spaces in keys and values without quotes are let pass."""
    too_deep = InputError(f"{source} is nested more deeply than the limit of {MAX_NESTING} levels")
    try:
        try:
            document = tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            lines = [_repair(line) for line in text.translate(_QUOTES).split("\n")]
            document = tomllib.loads("\n".join(lines))
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{source} is not valid TOML: {_explain(error, text)}") from None
    if _deeper_than(document, MAX_NESTING):
        raise too_deep
    return document


def _is_valid(line: str) -> bool:
    try:
        tomllib.loads(line)
    except tomllib.TOMLDecodeError:
        return False
    return True


def _repair(line: str) -> str:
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
        return f"{key} = " + value.replace("\\", "/")  # a Windows path
    bare = value.partition("#")[0].strip()
    return f"{key} = {json.dumps(bare, ensure_ascii=False)}" if bare else line


def _quote_word(match: re.Match[str]) -> str:
    word = match[0]
    return word if word[0] in "\"'#" else json.dumps(word, ensure_ascii=False)


def _explain(error: ValueError, text: str) -> str:
    message = re.sub(r", column \d+", "", str(error))
    message = message.replace("Cannot overwrite a value", "a key is given twice")
    if place := re.search(r"at line (\d+)", message):
        message += ": " + text.split("\n")[int(place[1]) - 1].strip()[:80]
    return message


def _deeper_than(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(child, levels - 1) for child in children)
