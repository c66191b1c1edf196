"""The files of a run folder, and whether a job may go on in it. Reading them needs no JAX."""

import ast
import io
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vmcsr.errors import InputError
from vmcsr.schema import as_json, show
from vmcsr.storage.checkpoints import write_durably
from vmcsr.storage.versions import package_versions

FORMAT = 1

# What a checkpoint's parameters and chains belong to. Other keys may change between restarts.
_FIXED_TABLES = ("system", "ansatz")
_FIXED_KEYS = ("sampling.chains", "sampling.seed")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.job_file = path / "job.json"
        self.versions_file = path / "versions.json"
        self.log_file = path / "log.jsonl"
        self.result_file = path / "result.json"
        self.parameters_file = path / "parameters.npz"
        self.outdated_file = path / "result.outdated"  # It exists while those two are of an earlier end of the run.
        self.checkpoints = path / "checkpoints"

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

    def read_job(self) -> dict[str, Any]:
        """Its record: the tables, and under "files" the contents of the files that they name."""
        if not self.job_file.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {self.job_file.name}")
        if not isinstance((record := _read_json(self.job_file)).get("files"), dict):
            raise InputError(f"{self.job_file} was not written by vmcsr, or has been edited")
        return record

    def write_job(self, record: dict[str, Any]) -> None:
        write_durably(self.job_file, to_json({"format": FORMAT, **record}, indent=1))
        write_durably(self.versions_file, to_json({"format": FORMAT, **package_versions()}, indent=1))

    def read_result(self, *, outdated: bool = False) -> dict[str, Any] | None:
        """None if the run is not finished; with `outdated`, only if it never was."""
        counts = self.result_file.exists() and (outdated or not self.outdated_file.exists())
        return _read_json(self.result_file) if counts else None

    def read_parameters(self) -> dict[str, np.ndarray]:
        """The final ones, by path."""
        if not self.parameters_file.exists():
            raise InputError(f"{self.path} has no checkpoint yet, and no {self.parameters_file.name}")
        try:
            with np.load(self.parameters_file) as arrays:
                return {name: arrays[name] for name in arrays if "/" in name}  # the others describe the file
        except (ValueError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{self.parameters_file} is damaged: name another run") from None

    def write_result(self, result: dict[str, Any], parameters: dict[str, Any]) -> None:
        np.savez(buffer := io.BytesIO(), allow_pickle=False, format=FORMAT, **parameters)
        write_durably(self.parameters_file, buffer.getvalue())
        write_durably(self.result_file, to_json(result, indent=1))
        self.outdated_file.unlink(missing_ok=True)

    def mark_outdated(self, step: int) -> None:
        text = (
            f"result.json and parameters.npz are those of step {step}. The run goes on, and replaces them at its end.\n"
        )
        write_durably(self.outdated_file, text.encode())

    def holds_state(self) -> bool:
        return self.job_file.exists() and any(self.checkpoints.glob("*[0-9]*"))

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

    def admit(self, job: dict[str, Any]) -> list[str]:
        """Refuse the record `job` unless it can go on from what is here. Returns the settings that it changes."""
        outputs = (self.log_file, self.result_file, self.parameters_file, self.versions_file)
        if not self.job_file.exists():
            for path in filter(Path.exists, (*outputs, self.checkpoints)):
                raise InputError(f"{self.path} is not a run folder, but has a {path.name}: choose another --out")
            return []
        old = self.read_job()
        if not (any(self.read_log()) or self.result_file.exists() or self.holds_state()):
            return []  # it never took a step
        changes = _differences(old, job)
        fatal = [text for key, text in changes.items() if key.startswith(_FIXED_TABLES) or key in _FIXED_KEYS]
        if fatal:
            raise InputError(
                f"{self.path} holds another job: {'; '.join(fatal)}. Undo that to go on, or choose another --out"
            )
        return list(changes.values())


def tables_of(job: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: table for name, table in job.items() if name not in ("files", "format", "defaults")}


def to_json(record: dict[str, Any], indent: int | None = None) -> bytes:
    """A line of strict JSON, in which null stands for a number that is not finite."""
    return (json.dumps(as_json(record), indent=indent) + "\n").encode()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        newer = record["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} was not written by vmcsr, or is damaged") from None
    if newer:
        raise InputError(f"{path} has format {record['format']}, but this vmcsr reads up to {FORMAT}: upgrade it")
    return record


def _differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, str]:
    """Files are compared by content, so that they may move. A key that only one version knows is skipped."""
    changes = {}
    for name, table in tables_of(new).items():
        before = old.get(name, {})
        for key, value in table.items():
            is_file = key in ("python", "bonds", "init")
            selects = key in ("python", "bonds", "model", "lattice", "kind") and name in _FIXED_TABLES
            if (selects and key not in before) or (not is_file and before.get(key, value) != value):
                changes[f"{name}.{key}"] = f"{name}.{key} was {show(before.get(key))} and is now {show(value)}"
    for name, content in new["files"].items():
        if not content or not (before := old["files"].get(name)):
            continue
        if name == "bonds" and (unlike := set(map(tuple, before)) ^ set(map(tuple, content))):
            i, j, _ = min(unlike)
            changes["system.bonds"] = f"system.bonds differs at the bond of sites {i} and {j} (counted from 0)"
        elif name != "bonds" and _meaning(before) != _meaning(content):
            changes[f"{name}.python"] = f"the code of {name}.python has changed (job.json has the old text)"
    return changes


def _meaning(code: dict[str, str]) -> tuple[str, str]:
    """Comments, layout and the file's name do not count."""
    return code["function"], ast.dump(ast.parse(code["text"]))
