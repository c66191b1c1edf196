"""log.jsonl and the progress bar, as a logger for the driver. Only rank 0 uses it."""

import os
import stat
import sys
import time
import warnings
from typing import Any

from tqdm import tqdm

from vmcsr.errors import VmcsrWarning
from vmcsr.jobs.console import with_error
from vmcsr.jobs.folder import RunFolder, to_json

_SECONDS_BETWEEN_LINES = 30


class StepLog:
    """Appends a line as each step ends. First it drops the lines that the checkpoint does not back."""

    def __init__(self, folder: RunFolder, driver: Any, steps: int, *, progress: bool) -> None:
        self._path, self._driver = folder.log_file, driver
        first, kept, end = driver.step_count, 0, 0
        for entry, offset in folder.read_log():
            if entry["step"] >= first:
                break
            kept, end = kept + 1, offset
        if kept != first:
            message = f"{self._path} has {kept} lines for the {first} steps done: the others stay missing"
            warnings.warn(message, VmcsrWarning, stacklevel=2)
        with self._path.open("ab") as file:
            file.truncate(end)
        self._progress = _Progress(first, steps) if progress and first < steps else None

    def __call__(self, step: int, data: dict[str, Any], state: Any) -> None:
        energy, info = data["Energy"], self._driver.info
        entry = {
            "step": int(step),
            "energy": float(energy.mean.real),
            "energy_error": float(energy.error_of_mean),
            "variance": float(energy.variance),
            "r_hat": float(energy.R_hat),
            "acceptance": float(data.get("acceptance", 1.0)),  # direct sampling rejects nothing
            "solver": info.solver,
            "method": info.method,
            **data["info"],
            "seconds": data["seconds"],
            **({"spectrum": data["spectrum"]} if "spectrum" in data else {}),
        }
        self._append(to_json(entry), sync=False)
        if self._progress:
            self._progress.advance(f"E = {with_error(entry['energy'], entry['energy_error'])}")

    def flush(self, state: Any = None) -> None:
        """Called before each checkpoint, which must never be ahead of the log."""
        self._append(b"", sync=True)

    def close(self) -> None:
        if self._progress:
            self._progress.close()

    def _append(self, line: bytes, *, sync: bool) -> None:
        try:
            with self._path.open("ab") as file:
                file.write(line)
                if sync:
                    os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None


class _Progress:
    """A bar where someone may be watching; in a batch job's file, a plain line now and then."""

    def __init__(self, first: int, steps: int) -> None:
        self._done, self._steps, self._next_line = first, steps, 0.0
        # A launcher pipes its ranks' output, so a terminal cannot be asked for.
        batch = "SLURM_JOB_ID" in os.environ and not sys.stderr.isatty()
        to_file = batch or stat.S_ISREG(os.fstat(2).st_mode)
        self._bar = None if to_file else tqdm(total=steps, initial=first, unit="step", mininterval=0.5)

    def advance(self, status: str) -> None:
        self._done += 1
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update()
        elif time.monotonic() >= self._next_line or self._done == self._steps:
            print(f"step {self._done}/{self._steps}: {status}", file=sys.stderr, flush=True)
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
