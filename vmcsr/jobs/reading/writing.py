"""A job as a file again, and what kind = "auto" has chosen in words."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import tomli_w

from vmcsr.jobs.plan import Stage
from vmcsr.jobs.reading.tables import PATH_KEYS, Written, key_name
from vmcsr.jobs.reading.values import fold, read_value
from vmcsr.jobs.request import Request
from vmcsr.jobs.settings import OptimizerKeys
from vmcsr.schema import as_json, keys_of

THEN = "; then "  # It stands between the stages in the description of a choice.

_HEADING = '# The job of this run, with what kind = "auto" chose. Its checksum tells vmcsr whether it was edited: '
_ARRAY = re.compile(r" \[\n.*?^\]", flags=re.MULTILINE | re.DOTALL)
_WIDTH = 100


def job_file_of(request: Request) -> str:
    """Return the text of a job file that means the same as `request`, in whatever folder it is put."""
    parts = [_ARRAY.sub(_packed, tomli_w.dumps(_tables(request.top, request.path.parent)))]
    for stage in request.changes:
        keys = _flat_keys(stage, request.path.parent)
        parts.append("[[stage]]\n" + "".join(f"{path} = {_inline(value)}\n" for path, value in keys.items()))
    body = "\n".join(parts)
    return f"{_HEADING}{_checksum(body.encode())}\n\n{body}"


def is_as_written(content: bytes) -> bool:
    """Return whether a file's `content` is what `job_file_of` gave, so that replacing it loses no edit."""
    heading, _, body = content.partition(b"\n\n")
    return heading == f"{_HEADING}{_checksum(body)}".encode()


def describe_choice(planned: list[Stage], request: Request, *, has_own_stages: bool) -> str:
    """Return the keys of the chosen ansatz that differ from their defaults, in the first of the `planned` stages.

    `request` has the choice written out. Its later stages are described too, unless the job `has_own_stages`.
    """
    first = planned[0]
    usual = {name: as_json(key.default) for name, key in keys_of(type(first.ansatz)).items()}
    keys = {name: value for name, value in first.tables()["ansatz"].items() if value != usual.get(name)}
    stages: list[Written] = [{"ansatz": keys | {"init": None}}]
    if len(planned) > 1 and not has_own_stages:
        stages = [stages[0] | {"optimizer": {"steps": first.optimizer.steps}}, *request.changes]
    texts = []
    for stage in stages:
        settings = _flat_keys(stage, request.path.parent).items()
        texts.append(", ".join(f"{path.partition('.')[2]} = {_inline(value)}" for path, value in settings))
    return THEN.join(texts)


def _packed(array: re.Match[str]) -> str:
    """Put an array on few lines. With tomli-w's line for each number, many terms would exceed a job file's limit."""
    lines = [""]
    for piece in map(str.strip, array[0].splitlines()):
        if piece.startswith("]"):
            lines[-1] = lines[-1].removesuffix(",") + piece
        elif len(lines[-1]) + len(piece) > _WIDTH:
            lines.append(f"  {piece}")
        else:
            lines[-1] += piece if lines[-1].endswith("[") else f" {piece}"
    return "\n".join(lines)


def _checksum(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()[:12]


def _tables(written: Written, folder: Path) -> Written:
    """Return the keys that are set, by their proper names, and with absolute paths."""
    tables: Written = {}
    for name, table in written.items():
        for folded, value in table.items():
            key = key_name(name, folded)
            if value is not None:
                tables.setdefault(name, {})[key] = _absolute(key, value, folder) if key in PATH_KEYS else value
    if "quench" in tables:
        changes = tables["quench"]["system"].items()
        with_paths = {key: _absolute(key, value, folder) if fold(key) == "python" else value for key, value in changes}
        tables["quench"]["system"] = with_paths
    return tables


def _flat_keys(written: Written, folder: Path) -> dict[str, Any]:
    """Return the keys that are set, by names such as "optimizer.steps"."""
    tables = _tables(written, folder)
    return {f"{name}.{key}": value for name, table in tables.items() for key, value in table.items()}


def _inline(value: object) -> str:
    """Return the value of a stage's key on one line. It is a number, a name, a list of those, or a schedule."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(name)} = {_inline(entry)}" for name, entry in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def _absolute(key: str, value: object, folder: Path) -> str | list[str]:
    paths = [
        _spelled((folder / path).absolute()) for path in read_value(value, keys_of(OptimizerKeys)["orthogonal_to"])
    ]
    return paths if key == "orthogonal_to" else paths[0]


def _spelled(path: Path) -> str:
    """Return the path as it is, or as a file: URL if it has characters that a job file cannot hold, or would tidy."""
    text = str(path)
    is_plain = text.isprintable() and not re.search(r"\\|\s$|\s:|:\s", text)
    return text if is_plain else path.as_uri()
