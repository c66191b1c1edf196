"""The files of a run folder, and whether a job may go on in it. Reading them needs no JAX."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vmcsr.errors import InputError
from vmcsr.jobs.job import Job
from vmcsr.jobs.tables import show
from vmcsr.jobs.usercode import same_code

FORMAT = 1

# What a checkpoint's parameters and chains belong to. Other keys may change between restarts.
_FIXED_TABLES = ("system", "ansatz")
_FIXED_KEYS = ("sampling.chains", "sampling.seed")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def job_file(self) -> Path:
        return self.path / "job.json"

    @property
    def versions_file(self) -> Path:
        return self.path / "versions.json"

    @property
    def log_file(self) -> Path:
        return self.path / "log.jsonl"

    @property
    def result_file(self) -> Path:
        return self.path / "result.json"

    @property
    def parameters_file(self) -> Path:
        return self.path / "parameters.npz"

    @property
    def outdated_file(self) -> Path:
        """It exists while the result and the final parameters are those of an earlier end of the run."""
        return self.path / "result.outdated"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @classmethod
    def numbered(cls, parent: Path) -> "RunFolder":
        """Create the next free folder 001, 002, ... under `parent`. Jobs that start together get one each."""
        parent.mkdir(exist_ok=True)
        number = max((int(entry.name) for entry in parent.iterdir() if entry.name.isdecimal()), default=0)
        while True:
            number += 1
            try:
                (parent / f"{number:03}").mkdir()
            except FileExistsError:
                continue
            return cls(parent / f"{number:03}")

    def read_job(self) -> Job:
        if not self.job_file.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {self.job_file.name}")
        record = _read_json(self.job_file)
        try:
            return Job.from_record(record)
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{self.job_file} was not written by vmcsr, or has been edited") from None

    def read_result(self, *, outdated: bool = False) -> dict[str, Any] | None:
        """None if the run is not finished; with `outdated`, only if it never was."""
        counts = self.result_file.exists() and (outdated or not self.outdated_file.exists())
        return _read_json(self.result_file) if counts else None

    def inherited(self) -> Job | None:
        """The job whose automatic choices the state in this folder depends on; None if there is no state yet."""
        return self.read_job() if self.job_file.exists() and any(self.checkpoints.glob("*[0-9]*")) else None

    def read_log(self) -> Iterator[tuple[dict[str, Any], int]]:
        """Each whole line, and the offset at which it ends. A line that a kill cut short is left out."""
        if not self.log_file.is_file():
            return
        end = 0
        with self.log_file.open("rb") as lines:
            for line in lines:
                end += len(line)
                try:
                    entry = json.loads(line)
                except ValueError:
                    continue
                if line.endswith(b"\n") and isinstance(entry, dict) and isinstance(entry.get("step"), int):
                    yield entry, end

    def admit(self, job: Job) -> list[str]:
        """Refuse `job` unless it can go on from what is here. Returns the settings that it changes."""
        outputs = (self.log_file, self.result_file, self.parameters_file, self.versions_file)
        if not self.job_file.exists():
            for path in filter(Path.exists, (*outputs, self.checkpoints)):
                raise InputError(f"{self.path} is not a run folder, but has a {path.name}: choose another --out")
            return []
        old = self.read_job()
        if not (any(self.read_log()) or self.result_file.exists() or any(self.checkpoints.glob("*[0-9]*"))):
            return []  # it never took a step
        changes = _differences(old, job)
        fatal = [text for key, text in changes.items() if key.startswith(_FIXED_TABLES) or key in _FIXED_KEYS]
        if fatal:
            raise InputError(
                f"{self.path} holds another job: {'; '.join(fatal)}. Undo that to go on, or choose another --out"
            )
        return list(changes.values())


def to_json(record: dict[str, Any], indent: int | None = None) -> bytes:
    """A line of strict JSON, in which null stands for a number that is not finite."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(entry) for key, entry in value.items()}
        if isinstance(value, list):
            return list(map(strict, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return (json.dumps(strict(record), indent=indent, allow_nan=False) + "\n").encode()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        newer = record["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} was not written by vmcsr, or is damaged") from None
    if newer:
        raise InputError(f"{path} has format {record['format']}, but this vmcsr reads up to {FORMAT}: upgrade it")
    return record


def _differences(old: Job, new: Job) -> dict[str, str]:
    """Files are compared by content, so that they may move. A key that only one version knows is skipped."""
    changes = {}
    for name, table in new.tables.items():
        before = old.tables.get(name, {})
        for key, value in table.items():
            is_file = key in ("python", "bonds", "init")
            selects = is_file or key in ("model", "lattice", "kind")
            if (key not in before and selects and key != "init" and name in _FIXED_TABLES) or (
                not is_file and before.get(key, value) != value
            ):
                changes[f"{name}.{key}"] = f"{name}.{key} was {show(before.get(key))} and is now {show(value)}"
    if old.bond_list and new.bond_list and old.bond_list != new.bond_list:
        i, j, _ = min(set(old.bond_list) ^ set(new.bond_list))
        changes["system.bonds"] = f"system.bonds differs at the bond of sites {i} and {j} (counted from 0)"
    for name in old.sources.keys() & new.sources.keys():
        if not same_code(old.sources[name], new.sources[name]):
            changes[f"{name}.python"] = f"the code of {name}.python has changed (job.json has the old text)"
    return changes
