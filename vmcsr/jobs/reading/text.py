"""Read a text file that a person, Windows or a spreadsheet saved."""

import math
import re
from pathlib import Path

import charset_normalizer

from vmcsr.errors import InputError

MAX_LINE_LENGTH = 4096

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_LOOKALIKES = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u200b": None, "\ufeff": None, "\x1a": None})
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f]")


def read_text(path: Path, what: str, max_bytes: int) -> str:
    """Return the text of the file at `path`, with LF line ends and plain spaces.

    `what` names the file in errors, such as "bond list". A file of more than `max_bytes`, one that is not plain text,
    and one with an overlong line are refused with an `InputError`.
    """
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
    """Return `data` as text, in the first of the encodings that fits all its bytes, as Latin-1 always does.

    A sample of one byte leaves statistics out of it: in a short table of numbers they mistake UTF-8 for a code page.
    """
    return str(
        charset_normalizer.from_bytes(
            data, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
        ).best()
    )
