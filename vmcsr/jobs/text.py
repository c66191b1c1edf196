"""Read a text file that a person, Windows or a spreadsheet saved."""

import codecs
import re
from pathlib import Path

from vmcsr.errors import InputError

MAX_LINE_LENGTH = 4096

_LOOKALIKES = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u200b": None, "\ufeff": None, "\x1a": None})
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f]")


def read_text(path: Path, what: str, max_bytes: int) -> str:
    """Return the file's text with LF line ends and plain spaces. `what` names the file in errors."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except FileNotFoundError:
        raise InputError(f"the {what} {path} does not exist") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the {what} {path}: {getattr(error, 'strerror', error)}") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than {max_bytes // 1024:,} KiB, the limit for a {what}")

    text = re.sub(r"\r*\n|\r|\f", "\n", _decode(data)).translate(_LOOKALIKES)
    if _CONTROL.search(text):
        raise InputError(f"{path} is not plain text: save the {what} as UTF-8 text (or CSV)")
    for number, line in enumerate(text.split("\n"), start=1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(f"{path}, line {number}: longer than the limit of {MAX_LINE_LENGTH} characters")
    return text


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
