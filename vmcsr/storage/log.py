"""Writing log.jsonl, which has a line for each step."""

import math
import os
import warnings
from array import array
from typing import Any

from vmcsr.errors import VmcsrWarning
from vmcsr.storage.run_folder import RunFolder, to_json


class StepLog:
    """The log of a run that goes on from step `first`. It drops the lines that the checkpoint does not back."""

    def __init__(self, folder: RunFolder, first: int) -> None:
        self._path, kept, end = folder.log_file, 0, 0
        self.energies = array("d")  # the finite ones of all steps so far
        for entry, offset in folder.read_log():
            if entry["step"] >= first:
                break
            kept, end = kept + 1, offset
            self._note(entry["energy"])
        if kept != first:
            message = f"{self._path} has {kept} lines for the {first} steps done: the others stay missing"
            warnings.warn(message, VmcsrWarning, stacklevel=2)
        with self._path.open("ab") as file:
            file.truncate(end)

    def append(self, entry: dict[str, Any]) -> None:
        self._write(to_json(entry), sync=False)
        self._note(entry["energy"])

    def sync(self) -> None:
        self._write(b"", sync=True)

    def _note(self, energy: float | None) -> None:
        if energy is not None and math.isfinite(energy):
            self.energies.append(energy)

    def _write(self, line: bytes, *, sync: bool) -> None:
        try:
            with self._path.open("ab") as file:
                file.write(line)
                if sync:
                    os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None
