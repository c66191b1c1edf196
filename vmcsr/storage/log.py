"""Writing log.jsonl, which has a line for each step."""

import math
import os
import time
import warnings
from array import array
from typing import Any

from vmcsr.errors import VmcsrWarning
from vmcsr.storage.lock import require_still_held
from vmcsr.storage.migrate import core_minutes_after
from vmcsr.storage.run_folder import RunFolder, to_json


class StepLog:
    """The log of a run that goes on from step `first`. It drops the lines that the checkpoint does not back.

    The command has held so many `cores` since `started`, by `time.monotonic`.
    """

    def __init__(self, folder: RunFolder, first: int, cores: int, started: float) -> None:
        self._folder, kept, end = folder, 0, 0
        self.energies = array("d")  # the finite ones of all steps so far
        self.unconverged: list[int] = []  # the steps whose solve missed its tolerance
        self.repeated: list[int] = []  # the steps that were taken again, since the run had diverged
        self._cores, self._started = cores, started
        self.earlier_minutes = 0.0  # the core-minutes of the commands before this one
        for entry, offset in folder.read_log():
            if entry["step"] >= first:
                break
            kept, end = kept + 1, offset
            self._note(entry)
            self.earlier_minutes = core_minutes_after(entry, self.earlier_minutes, cores)
        if kept != first:
            message = f"{folder.log_file} has {kept} lines for the {first} steps done: the others stay missing"
            warnings.warn(message, VmcsrWarning, stacklevel=2)
        with folder.log_file.open("ab") as file:
            file.truncate(end)

    def core_minutes(self) -> float:
        """Return the core-minutes that the run has spent so far, over all its commands."""
        return round(self.earlier_minutes + self._cores * (time.monotonic() - self._started) / 60, 6)

    def append(self, entry: dict[str, Any]) -> None:
        """Add the `entry` of one step to the log, with the core-minutes so far."""
        self._write(to_json(entry | {"core_minutes": self.core_minutes()}), sync=False)
        self._note(entry)

    def sync(self) -> None:
        """Wait until all lines are on the disk, so that a checkpoint is never ahead of the log."""
        self._write(b"", sync=True)

    def _note(self, entry: dict[str, Any]) -> None:
        energy = entry["energy"]
        if energy is not None and math.isfinite(energy):
            self.energies.append(energy)
        if not entry.get("converged", True):
            self.unconverged.append(entry["step"])
        if entry.get("retries"):
            self.repeated.append(entry["step"])

    def _write(self, line: bytes, *, sync: bool) -> None:
        path = self._folder.log_file
        try:
            with path.open("ab") as file:
                file.write(line)
                if sync:
                    os.fsync(file.fileno())
        except OSError as error:
            require_still_held(look=True)
            if self._folder.log_file != path:  # The folder was renamed at this very moment.
                return self._write(line, sync=sync)
            raise OSError(error.errno, error.strerror, str(path)) from None
