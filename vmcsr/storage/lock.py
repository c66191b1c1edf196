"""One live job in a folder, also where the file system's locks do not reach from host to host.

Rank 0 holds the operating system's lock on the file `lock`, which ends with the process, however that ends. It also
keeps a pulse there: its host, its process number, and a count that a thread raises. A job that finds a pulse watches
whether it moves. A holder that was suspended for that long, and then finds another's pulse, has lost the folder.

A held folder is also kept open, so that the job finds it again if someone renames it: see `followed`.
"""

import errno
import fcntl
import itertools
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from vmcsr.errors import InputError
from vmcsr.parallel import Communicator

BEAT_SECONDS = 4.0
_MISSED_BEATS = 4  # after which a holder counts as dead
_LONG_DEAD = 600  # seconds: more than the clocks of two hosts differ

_PULSE = re.compile(rb"\S+ \d+ [0-9a-f]{8} \d*\s*")  # the host, the process, a random name and the count

_held: dict[Path, "_Pulse"] = {}  # by the name that the folder had when it was locked
_handles: dict[Path, int] = {}  # an open file descriptor of each of those folders


@contextmanager
def locked(folder: str | os.PathLike, comm: Communicator) -> Iterator[None]:
    """Create `folder` and keep other jobs out of it while the block runs. A process may nest such blocks.

    All ranks of `comm` must call it, and all raise `InputError` if a live job holds the folder.
    """
    with ExitStack() as stack:
        with comm.together():
            path = Path(folder).resolve()
            if comm.rank == 0 and path not in _held:
                stack.enter_context(_lock(path))
        yield


def followed(path: Path) -> Path:
    """Return where `path` is now. That is `path` itself, unless it lies in a held folder that has been renamed since.

    The new name comes from Linux's /proc. If another host did the renaming, this one may not know the name, and reaches
    the folder through its open handle.
    """
    if not _handles:
        return path
    resolved = path.resolve()
    for folder, handle in list(_handles.items()):
        if resolved.is_relative_to(folder) and not _is_same_folder(folder, handle):
            link = Path(f"/proc/self/fd/{handle}")
            new_name = link.resolve()
            return (new_name if _is_same_folder(new_name, handle) else link) / resolved.relative_to(folder)
    return path


def _is_same_folder(path: Path, handle: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(handle))
    except OSError:
        return False


def require_still_held(*, look: bool) -> None:
    """Raise if another job has taken a folder of this process, or the folder is gone.

    With `look`, the file system is asked now. Otherwise the answer is that of the pulse's last beat.
    """
    for folder, pulse in _held.items():
        if look:
            pulse.look()
        if pulse.is_lost:
            raise InputError(
                f"Another job has taken over {folder}, whose file system has no locks between hosts, so this one ends "
                "without saving. Start one job for each folder."
            )
        if pulse.has_vanished:
            raise OSError(
                f"{folder} was deleted, or moved to another file system, while this job ran, so the job cannot save. "
                "If it was moved, go on from its last checkpoint by naming its new place."
            )


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    place = followed(folder)
    place.mkdir(parents=True, exist_ok=True)
    path = place / "lock"
    with open(path, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_taken = False
        except OSError as error:  # Any other error means that the file system has no locks.
            is_taken = error.errno in (errno.EAGAIN, errno.EACCES)
        if is_taken or _has_a_pulse(path):
            holder = "".join(f" on {os.fsdecode(host)}" for host in _read(path).split()[:1])
            raise InputError(
                f"{folder} is in use by a job that still runs{holder}. Stop that job, or use another folder."
            )
        _handles[folder] = os.open(place, os.O_RDONLY)
        _held[folder] = _Pulse(folder / "lock")
        try:
            yield
        finally:
            _held.pop(folder).end()
            os.close(_handles.pop(folder))


def is_foreign_lock(path: Path) -> bool:
    """Return whether `path` exists and is neither empty nor a pulse, so that it is not a lock file of vmcsr's."""
    content = _read(path)
    return path.is_dir() or (bool(content) and _PULSE.fullmatch(content) is None)


def _read(path: Path) -> bytes:
    """Return the bytes of a file, or none if it cannot be read.

    Opening the file anew makes a network file system look for changes.
    """
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _has_a_pulse(path: Path) -> bool:
    """Return whether a live job writes to the lock file at `path`. Finding out may take several beats."""
    first = _read(path)
    words = first.split()
    if len(words) < 2 or time.time() - path.stat().st_mtime > _LONG_DEAD:
        return False
    if words[0] == socket.gethostname().encode() and not _read(Path("/proc", os.fsdecode(words[1]), "cmdline")):
        return False
    deadline = time.monotonic() + _MISSED_BEATS * BEAT_SECONDS
    now = _read(path)
    while now == first and time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 20)
        now = _read(path)
    return now not in (first, b"")


class _Pulse:
    """The thread that keeps rewriting the lock file at `path`, and notices if the folder is taken or has vanished."""

    def __init__(self, path: Path) -> None:
        self._first_path = path
        self.is_lost = self.has_vanished = self._is_written = False
        self._name = f"{socket.gethostname()} {os.getpid()} {secrets.token_hex(4)} ".encode()
        self._count = itertools.count()
        self._ended = threading.Event()
        self._beat()
        self._thread = threading.Thread(target=self._go_on, name="vmcsr lock", daemon=True)
        self._thread.start()

    @property
    def path(self) -> Path:
        """The place of the lock file now, also if its folder has been renamed."""
        return followed(self._first_path)

    def look(self) -> None:
        """Bring `is_lost` and `has_vanished` up to date."""
        with suppress(OSError):
            self.is_lost |= self._is_written and not self.path.read_bytes().startswith(self._name)
        # A folder that has been deleted can still be reached through its handle, but no link leads to it.
        try:
            self.has_vanished = os.fstat(_handles[self._first_path.parent]).st_nlink == 0
        except OSError as error:
            self.has_vanished = error.errno in (errno.ESTALE, errno.ENOENT)

    def end(self) -> None:
        """Stop the thread, and empty the lock file unless another job has taken it."""
        self._ended.set()
        self._thread.join()
        self.look()
        if not self.is_lost:
            with suppress(OSError):
                os.truncate(self.path, 0)

    def _go_on(self) -> None:
        while not self._ended.wait(BEAT_SECONDS) and not self.is_lost:
            self._beat()

    def _beat(self) -> None:
        self.look()
        if not self.is_lost:
            # In place, so that a reader never finds it empty. A full disk is for the job's own files to report.
            with suppress(OSError):
                with open(self.path, "r+b") as file:
                    file.write(b"%s%d\n" % (self._name, next(self._count)))
                    file.truncate()
                self._is_written = True
