"""Checkpoint files: written atomically and durably, and checked when read.

A file is a header line, `vmcsr-checkpoint FORMAT SHA256`, and then MessagePack in flax's dialect: nested
dictionaries of arrays, numbers and strings. Nothing in it is executed.
"""

import hashlib
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from vmcsr.errors import InputError, VmcsrWarning
from vmcsr.storage.lock import followed, require_still_held
from vmcsr.storage.migrate import FORMAT, upgraded_checkpoint

Checkpoint = dict[str, Any]  # the content of a file

_MAGIC = b"vmcsr-checkpoint"
_NAME = re.compile(r"step-(\d+)\.ckpt")


def write_durably(path: Path, data: bytes) -> None:
    """Write a file so that, after a crash at any moment, `path` is as it was or holds all of `data`."""
    require_still_held(look=True)
    partial = path.name + ".partial"
    folder = os.open(followed(path.parent), os.O_RDONLY)  # Through this handle, it may be renamed meanwhile.
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o666, dir_fd=folder)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        # Some network file systems cannot sync a folder; their rename is durable by itself.
        with suppress(OSError):
            os.fsync(folder)
    except OSError as error:
        with suppress(OSError):
            os.unlink(partial, dir_fd=folder)
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(folder)


def write_checkpoint(folder: Path, step: int, content: Checkpoint) -> None:
    """Add the checkpoint of `step` with this `content` to `folder`. Only the last sound one before it is kept too."""
    from flax.serialization import msgpack_serialize  # not above: `vmcsr report` does without JAX

    body = msgpack_serialize(content)
    header = b"%s %d %s\n" % (_MAGIC, FORMAT, hashlib.sha256(body).hexdigest().encode())
    path = folder / f"step-{step:09d}.ckpt"
    try:
        write_durably(path, header + body)
    except OSError as error:
        if error.errno is None:  # It has its own message.
            raise
        raise OSError(
            error.errno,
            f"Could not write the checkpoint {path}: {error.strerror}. Earlier checkpoints are untouched. "
            "Free some space or fix the permissions, then run the same command again.",
        ) from error
    with suppress(FileNotFoundError):  # If the folder is renamed just now, the next checkpoint clears it.
        _remove_older(followed(folder), path.name, step)


def _remove_older(folder: Path, newest: str, step: int) -> None:
    saved = _checkpoints(folder)
    sound = (file for number, file in saved if number < step and _sound_body(file) is not None)
    keep = [folder / newest, next(sound, None)]
    for file in [*(file for _, file in saved), *folder.glob("step-*.ckpt.partial")]:
        if file not in keep:
            file.unlink(missing_ok=True)


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """Return the content of the newest sound checkpoint in `folder`, in today's format, or None if it has none."""
    from flax.serialization import msgpack_restore

    damaged = []
    for _, path in _checkpoints(followed(folder)):
        try:
            body = _sound_body(path)
        except FileNotFoundError:
            # A live job has just replaced it by a newer one.
            if not path.is_symlink():
                return read_checkpoint(folder)
            body = None
        if body is None:
            damaged.append(path.name)
            continue
        if damaged:
            message = f"{', '.join(damaged)} in {folder} is damaged; going on from {path.name} instead."
            warnings.warn(message, VmcsrWarning, stacklevel=2)
        return upgraded_checkpoint(msgpack_restore(body[1]), body[0])
    if damaged:
        raise InputError(
            f"Every checkpoint in {folder} is damaged ({', '.join(damaged)}). "
            "Put back a copy, or use another folder to start afresh."
        )
    return None


def _checkpoints(folder: Path) -> list[tuple[int, Path]]:
    """Return the step and the path of each checkpoint, from the newest."""
    matches = ((_NAME.fullmatch(path.name), path) for path in folder.glob("step-*.ckpt"))
    return sorted(((int(match[1]), path) for match, path in matches if match), reverse=True)


def _sound_body(path: Path) -> tuple[int, bytes] | None:
    """Return the format of a file and what follows its header, or None if it is damaged."""
    header, _, body = path.read_bytes().partition(b"\n")
    words = header.split()
    if len(words) < 2 or words[0] != _MAGIC or not words[1].isdigit():
        return None
    if int(words[1]) > FORMAT:
        raise InputError(f"{path} has format {int(words[1])}; this vmcsr reads up to {FORMAT}. Upgrade it.")
    return (int(words[1]), body) if words[2:] == [hashlib.sha256(body).hexdigest().encode()] else None
