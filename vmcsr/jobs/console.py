"""What the commands print: once per job, not once per rank."""

import contextlib
import errno
import gc
import json
import math
import os
import re
import sys
import textwrap
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from vmcsr.errors import VmcsrWarning
from vmcsr.parallel import Communicator, get_communicator, launched, prepare_process

_SECONDS_TO_WAIT_FOR_RANKS = 10
_WIDTH = 100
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
    prepare_process()
    _joined.append(get_communicator())
    return _joined[-1]


def say(text: str) -> None:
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
    """Our warnings are about the job, so the line of code that raised one would be noise."""
    default = warnings.formatwarning

    def plain(message: Warning | str, category: type[Warning], *details: Any, **named: Any) -> str:
        if issubclass(category, VmcsrWarning):
            return f"vmcsr: warning: {message}\n"
        return default(message, category, *details, **named)

    warnings.formatwarning = plain


def launcher() -> str:
    """The words that started these ranks, as far as they can be known."""
    launch = launched()
    if launch is None or launch.size == 1:
        return ""
    if launch.name == "srun":
        return f"srun --wait=15 --mpi={'pmix' if 'PMIX_RANK' in os.environ else 'pmi2'} -n {launch.size} "
    return f"mpirun -n {launch.size} "


def with_error(value: float, error: float | None) -> str:
    """The value, to two significant digits of its error."""
    if not error or not math.isfinite(error):
        return f"{value:.8g}"
    size = max(abs(value), error)
    if math.isfinite(size) and not 1e-4 <= size < 1e12:
        exponent = math.floor(math.log10(size))
        return f"({with_error(value / 10.0**exponent, error / 10.0**exponent)})e{exponent:+03}"
    digits = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:.12f} ± {error:.1e}" if digits > 12 else f"{value:.{digits}f} ± {error:.{digits}f}"


def describe_sector(sector: dict[str, Any]) -> str:
    """The quantum numbers that are fixed, as a job file would name them."""
    unset = {"symmetry": "none", "spin_flip": 0}
    fixed = {key: value for key, value in sector.items() if value is not None and value != unset.get(key)}
    texts = {key: f"{value:g}" if isinstance(value, float) else json.dumps(value) for key, value in fixed.items()}
    return ", ".join(f"{key} = {text}" for key, text in texts.items()) or "the whole Hilbert space"


def describe_result(result: dict[str, Any]) -> str:
    rows = [("energy", with_error(result["energy"], result["energy_error"]))]
    if "sector" in result:
        rows.append(("sector", describe_sector(result["sector"])))
    spread = result.get("relative_error_error")
    for key, label, form in (
        ("exact_energy", "exact energy", "{:.10g}"),
        ("lower_energy", "lower energy", "{:.10g}, in another sector"),
        ("relative_error", "relative error", "{:.1e}" + ("" if spread is None else f" ± {spread:.1e}")),
        ("energy_per_site", "energy per site", "{:.7g}"),
        ("variance", "variance", "{:.3g}"),
        ("v_score", "V-score", "{:.2g}"),
        ("r_hat", "R-hat", "{:.3f}"),
    ):
        if result.get(key) is not None:
            rows.append((label, form.format(result[key])))
    for key, label in (("lanczos", "Lanczos step"), ("zero_variance", "zero variance")):
        if (entry := result.get(key)) and entry["energy"] is not None:
            note = " (extrapolated, not variational)" * (key == "zero_variance")
            rows.append((label, with_error(entry["energy"], entry["energy_error"]) + note))
    scalars = {f"m, {name}": entry for name, entry in result.get("magnetisation", {}).items()}
    for label, entry in (scalars | result.get("operators", {})).items():
        rows.append(
            (
                label + " ",
                with_error(entry["mean"] if entry["mean"] is not None else math.nan, entry["error"]),
            )
        )
    rows += [("warning", entry["message"]) for entry in result.get("warnings", [])]
    return "\n".join(labelled(label, text) for label, text in rows)


def labelled(label: str, text: str) -> str:
    """A row of a summary, with long text wrapped in its column."""
    # A key stays on one line with its value: textwrap does not break at a no-break space.
    glued = re.sub(r" = (\[.*?\])?", lambda match: match[0].replace(" ", "\N{NO-BREAK SPACE}"), text)
    lines = textwrap.fill(
        glued, _WIDTH, initial_indent=f"{label:<17}", subsequent_indent=" " * 17, break_on_hyphens=False
    )
    return lines.replace("\N{NO-BREAK SPACE}", " ")


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector off the modules that are loaded here, now and at exit. That saves about a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
