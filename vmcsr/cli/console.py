"""What the commands print: once per job, not once per rank."""

import contextlib
import errno
import gc
import io
import os
import sys
import threading
import warnings
from collections.abc import Iterator

from vmcsr.errors import VmcsrWarning
from vmcsr.parallel import Communicator, get_communicator, launched, take_share_of_host

_SECONDS_TO_WAIT_FOR_RANKS = 10
_REMEDIES = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some quota",
    errno.EFBIG: "Raise the limit on file size",
    errno.EACCES: "Mend the permissions",
    errno.EPERM: "Mend the permissions",
    errno.EROFS: "Make the folder writable",
}

_joined: list[Communicator] = []


def join_ranks() -> Communicator:
    """Start MPI and take this rank's cores. From then on, ranks fail together."""
    take_share_of_host()
    _joined.append(get_communicator())
    return _joined[-1]


def say(text: str) -> None:
    """Print `text` once for the whole job, on rank 0."""
    launch = launched()
    if launch is None or launch.rank == 0:
        print(text, flush=True)


def fail(error: Exception, status: int) -> int:
    """Print the error once, and return `status`. If other ranks have not failed too, end them."""
    text = f"vmcsr: error: {_describe_error(error)}"
    if not _joined or _joined[-1].size == 1:
        launch = launched()
        if launch is None or launch.local_rank == 0:  # hosts can differ in what they see
            print(text, file=sys.stderr, flush=True)
        return status

    comm = _joined[-1]

    def end_all() -> None:
        print(f"{text} (on rank {comm.rank})", file=sys.stderr, flush=True)
        os._exit(status)  # the launcher ends the rest when a rank leaves MPI unfinished

    timer = threading.Timer(_SECONDS_TO_WAIT_FOR_RANKS, end_all)
    timer.daemon = True
    timer.start()
    answers = comm.host_gather(text)
    timer.cancel()
    if not all(isinstance(answer, str) and answer.startswith("vmcsr: error: ") for answer in answers):
        print(f"{text} (on rank {comm.rank})", file=sys.stderr, flush=True)
        comm.abort(status)
    if comm.rank == 0:
        print(text, file=sys.stderr, flush=True)
    return status


def _describe_error(error: Exception) -> str:
    if not isinstance(error, OSError) or error.errno not in _REMEDIES:
        return str(error)
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror}. {_REMEDIES[error.errno]}, then repeat the command with the same --out."


def use_plain_warnings() -> None:
    """Print our warnings without the line of code that raised them, since they are about the job."""
    default = warnings.formatwarning

    def plain(
        message: Warning | str, category: type[Warning], filename: str, lineno: int, line: str | None = None
    ) -> str:
        if issubclass(category, VmcsrWarning):
            return f"vmcsr: warning: {message}\n"
        return default(message, category, filename, lineno, line)

    warnings.formatwarning = plain


def print_any_character() -> None:
    """Let a character that the terminal lacks, or a byte of a folder's name, appear as an escape instead of failing."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def printable(name: object) -> str:
    """Return a name, such as a folder's, with an escape for each byte of it that is not UTF-8."""
    return os.fsencode(str(name)).decode(errors="backslashreplace")


def launcher() -> str:
    """Return the words that started these ranks, as far as they can be known, or "" for a single process."""
    launch = launched()
    if launch is None or launch.size == 1:
        return ""
    if launch.name == "srun":
        plugin = ""
        if "PMIX_RANK" in os.environ:
            plugin = "--mpi=pmix "
        elif "PMI_FD" in os.environ:
            plugin = "--mpi=pmi2 "
        return f"srun --kill-on-bad-exit=0 --wait=15 {plugin}-n {launch.size} "
    return f"mpirun -n {launch.size} "


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector off the modules that are loaded here, now and at exit. That saves about a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
