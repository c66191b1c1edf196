"""The files of a run folder, and whether a job may go on in it. Reading them needs no JAX."""

import ast
import io
import json
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vmcsr.errors import InputError
from vmcsr.schema import as_json, show
from vmcsr.storage.checkpoints import write_durably
from vmcsr.storage.lock import followed, is_foreign_lock
from vmcsr.storage.migrate import FORMAT, upgraded_findings, upgraded_job
from vmcsr.storage.records import Record, stage_records, tables_of
from vmcsr.storage.results import merged
from vmcsr.storage.versions import package_versions

# What a checkpoint's parameters and chains belong to. Other keys may change between restarts.
_FIXED_TABLES = ("system", "ansatz")
_FIXED_KEYS = ("sampling.chains", "sampling.seed")


class _Entry:
    """The path of a file or a folder that every run folder has under the same name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, folder: "RunFolder", _: type) -> Path:
        return folder.path / self.name


class RunFolder:
    """The folder at `path`, which holds a run or is to hold one."""

    job_file = _Entry("job.json")
    versions_file = _Entry("versions.json")
    log_file = _Entry("log.jsonl")
    result_file = _Entry("result.json")
    parameters_file = _Entry("parameters.npz")
    outdated_file = _Entry("result.outdated")  # It exists while those two are of an earlier end of the run.
    stages_file = _Entry("stages.json")
    search_file = _Entry("search.json")
    chosen_file = _Entry("chosen.toml")
    checkpoints = _Entry("checkpoints")
    lower_states = _Entry("orthogonal_to")
    gfmc = _Entry("gfmc")  # It holds the checkpoints of Green-function Monte Carlo.
    quench = _Entry("quench")  # It holds the checkpoints and the log of the evolution in time.

    def __init__(self, path: Path) -> None:
        self._given_path = path

    @property
    def path(self) -> Path:
        """Where the folder is now. The job that holds its lock follows it if it is renamed."""
        return followed(self._given_path)

    @property
    def quench_log_file(self) -> Path:
        """The file that has a line for each step in time."""
        return self.quench / "log.jsonl"

    def checkpoints_of(self, stage: int) -> Path:
        """Return the folder for the checkpoints of the `stage` with this number."""
        return self.checkpoints / f"stage-{stage}" if stage else self.checkpoints

    def newest_stage(self, pattern: str = "**/step-*") -> int | None:
        """Return the number of the last stage that has a checkpoint, or None if there is none.

        The files that count match the glob `pattern`. By default they include those of a search for the sector.
        """
        files = [*self.checkpoints.glob(pattern), *self.checkpoints.glob(f"stage-*/{pattern}")]
        places = (re.fullmatch(r"stage-(\d+)", file.relative_to(self.checkpoints).parts[0]) for file in files)
        return max((int(place[1]) if place else 0 for place in places), default=None)

    @classmethod
    def numbered(cls, parent: Path) -> "RunFolder":
        """Create the next free folder 001, 002, ... under `parent`. Jobs that start together get one each."""
        _require_no_file_in_the_way(parent)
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
        """Return the record in job.json, in today's format.

        It has the tables of the job, and under "files" the contents of the files that they name.
        """
        if not self.job_file.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {self.job_file.name}")
        record = _read_json(self.job_file)
        try:
            if isinstance(record["files"], dict):
                return upgraded_job(record)
        except (LookupError, TypeError, ValueError, AttributeError):
            pass
        raise InputError(f"{self.job_file} was not written by vmcsr, or has been edited")

    def _read_findings(self, path: Path) -> dict[str, Any]:
        """Return the content of result.json, stages.json or search.json, in today's format."""
        record = _read_json(path)
        return record if record["format"] == FORMAT else upgraded_findings(record, self.read_job())

    def read_stage(self) -> dict[str, Any]:
        """Return the record of the stage that the result is of, or in an unfinished run the newest checkpoint."""
        records = stage_records(self.read_job())
        if len(records) == 1:
            return records[0]
        number = None if self.read_result() else self.newest_stage("step-*.ckpt")
        if number is None:
            result = self.read_result(outdated=True)
            number = last_stage(result)["stage"] if result else None
        return next((record for record in records if record.get("stage", 0) == number), records[0])

    def read_stages(self) -> list[dict[str, Any]]:
        """Return an entry for each stage that is over, from stages.json."""
        return self._read_findings(self.stages_file)["stages"] if self.stages_file.exists() else []

    def write_stages(self, entries: list[dict[str, Any]]) -> None:
        """Write stages.json, with these `entries` for the stages that are over."""
        write_durably(self.stages_file, to_json({"format": FORMAT, "stages": entries}, indent=1))

    def read_search(self) -> dict[str, Any]:
        """Return the "trials" of the searches so far, and the run's "core_minutes" after them."""
        if not self.search_file.exists():
            return {"core_minutes": 0.0, "trials": []}
        return self._read_findings(self.search_file)

    def write_search(self, trials: list[dict[str, Any]], core_minutes: float) -> None:
        """Write search.json, with the `trials` so far and the run's `core_minutes` after them."""
        write_durably(self.search_file, to_json({"format": FORMAT, "core_minutes": core_minutes, "trials": trials}, 1))

    def write_job(self, record: dict[str, Any]) -> None:
        """Write the `record` of a plan to job.json, and the versions of the packages to versions.json."""
        write_durably(self.job_file, to_json({"format": FORMAT, **record}, indent=1))
        write_durably(self.versions_file, to_json({"format": FORMAT, **package_versions()}, indent=1))

    def read_result(self, *, outdated: bool = False) -> dict[str, Any] | None:
        """Return the content of result.json, or None if the run is not finished.

        With `outdated`, a run that is being extended gives the result of its earlier end.
        """
        counts = self.result_file.exists() and (outdated or not self.outdated_file.exists())
        return self._read_findings(self.result_file) if counts else None

    def read_parameters(self) -> dict[str, np.ndarray]:
        """Return the final parameters from parameters.npz, by their paths."""
        if not self.parameters_file.exists():
            raise InputError(f"{self.path} has no checkpoint yet, and no {self.parameters_file.name}")
        try:
            with np.load(self.parameters_file) as arrays:
                return {name: arrays[name] for name in arrays if "/" in name}  # the others describe the file
        except (ValueError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{self.parameters_file} is damaged: name another run") from None

    def result_of_state(self, stage: int, steps: int, parameters: dict[str, Any]) -> dict[str, Any] | None:
        """Return the stored result if it is of these `parameters`, in this `stage`, after so many `steps` in all.

        It counts even if it is marked as outdated, since the extension may have been killed before it saved a step.
        """
        result = self.read_result(outdated=True)
        is_same = result and (last_stage(result)["stage"], result["steps"]) == (stage, steps)
        return result if is_same and self._ends_on(parameters) else None

    def write_result(self, result: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        """Write the `result` and the final `parameters`, and return the whole result.

        If the folder has a result of the same state, the measurements that only that one has are kept.
        """
        earlier = self.result_of_state(last_stage(result)["stage"], result["steps"], parameters)
        if earlier:
            result = merged(earlier, result)
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, format=FORMAT, **parameters)
        write_durably(self.parameters_file, buffer.getvalue())
        write_durably(self.result_file, to_json(result, indent=1))
        self.outdated_file.unlink(missing_ok=True)
        return result

    def add_to_result(self, entries: dict[str, Any]) -> dict[str, Any]:
        """Add the `entries`, which are of the final state of a finished run, and return the whole result."""
        earlier = self._read_findings(self.result_file)
        result = merged(earlier, earlier | {"measured": {}} | entries)
        write_durably(self.result_file, to_json(result, indent=1))
        return result

    def _ends_on(self, parameters: dict[str, Any]) -> bool:
        """Return whether parameters.npz holds these parameters. If it is lost, the step of the result has to tell."""
        try:
            saved = self.read_parameters()
        except InputError:
            return True
        return all(np.array_equal(saved.get(name, ()), array) for name, array in parameters.items())

    def mark_outdated(self, step: int) -> None:
        """Note that the result and the parameters are those of `step`, and that the run goes on beyond it."""
        text = (
            f"result.json and parameters.npz are those of step {step}. The run goes on, and replaces them at its end.\n"
        )
        write_durably(self.outdated_file, text.encode())

    def holds_state(self) -> bool:
        """Return whether the folder has a job and a checkpoint, so that there is a run to go on with."""
        return self.job_file.exists() and self.newest_stage() is not None

    def read_log(self) -> Iterator[tuple[dict[str, Any], int]]:
        """Yield each line of the log, and the offset at which it ends. A line that a kill cut short is left out."""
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

    def require_free_or_own(self) -> None:
        """Refuse a path that is no folder, and a folder without a run in which a run would overwrite something."""
        _require_no_file_in_the_way(self.path)
        if self.job_file.exists():
            self.read_job()
            return
        names = [entry.name for entry in vars(RunFolder).values() if isinstance(entry, _Entry)]
        in_the_way = [name for name in names if (self.path / name).exists()]
        if is_foreign_lock(self.path / "lock"):
            in_the_way.append("lock")
        if in_the_way:
            raise InputError(f"{self.path} is not a run folder, but has a {in_the_way[0]}: choose another --out")

    def admit(self, job: dict[str, Any]) -> list[str]:
        """Refuse the record `job` unless it can go on from what is here. Return the settings that it changes."""
        if not self.job_file.exists():
            return []
        old = self.read_job()
        if not (any(self.read_log()) or self.result_file.exists() or self.holds_state()):
            return []  # it never took a step
        begun = self.newest_stage()
        before, now = ({each.get("stage", 0): each for each in stage_records(record)} for record in (old, job))
        begun = min(before) if begun is None else begun
        fatal, changes = [_about_stages(before, now, begun)], {}
        for number in sorted(number for number in before.keys() & now if number <= begun):
            changes = _differences(before[number], now[number])
            place = f"in stage {number}, " if max(*before, *now) > 0 else ""
            fatal += [
                place + text for key, text in changes.items() if key.startswith(_FIXED_TABLES) or key in _FIXED_KEYS
            ]
            if number < begun and "optimizer.steps" in changes:
                later = f"for more steps, set stage.{max(now)}.optimizer.steps or add a stage"
                fatal.append(f"{place}which is over, {changes['optimizer.steps']} ({later})")
        causes = "; ".join(filter(None, fatal))
        if causes:
            raise InputError(f"{self.path} holds another job: {causes}. Undo that to go on, or choose another --out")
        return list(changes.values())


def _require_no_file_in_the_way(folder: Path) -> None:
    for place in (folder, *folder.parents):
        if os.path.lexists(place) and not place.is_dir():
            raise InputError(f"{place} is no folder, so it cannot hold a run: choose another --out")


def _about_stages(before: dict[int, Record], now: dict[int, Record], begun: int) -> str:
    """Return why the stages that a run has begun are not those of a job, or "" if they are."""
    if min(before) < min(now):
        steps = before[0]["optimizer"]["steps"]
        return f"the tables at the top were a stage of their own, as they are with optimizer.steps = {steps} there"
    if min(before) > min(now):
        return f"the tables at the top had no steps of their own (for more steps, set stage.{begun}.optimizer.steps)"
    return "" if begun in now else f"it has reached stage {begun}, which this job lacks"


def last_stage(result: dict[str, Any]) -> dict[str, Any]:
    """Return the number of the "stage" that `result` is of, and the "steps" of that stage alone."""
    return result.get("stages", [{"stage": 0, "steps": result["steps"]}])[-1]


def to_json(record: dict[str, Any], indent: int | None = None) -> bytes:
    """Return `record` as strict JSON, with null for a number that is not finite. Without `indent` it is one line."""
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
    """Return a description of each key that differs between the records of two stages, by "table.key".

    Files are compared by content, so that they may move. A key that only one of the records has is skipped.
    """
    changes = {}
    for name, table in tables_of(new).items():
        before = old.get(name, {})
        for key, value in table.items():
            is_file = key in ("python", "bonds", "init")
            selects = key in ("python", "bonds", "model", "lattice", "kind") and name in _FIXED_TABLES
            if (selects and key not in before) or (not is_file and before.get(key, value) != value):
                changes[f"{name}.{key}"] = _change(f"{name}.{key}", before.get(key), value)
    for name, content in new["files"].items():
        before = old["files"].get(name)
        if not content or not before:
            continue
        if name == "bonds":
            unlike = set(map(tuple, before)) ^ set(map(tuple, content))
            if unlike:
                i, j, _ = min(unlike)
                changes["system.bonds"] = f"system.bonds differs at the bond of sites {i} and {j} (counted from 0)"
        elif _meaning(before) != _meaning(content):
            changes[f"{name}.python"] = f"the code of {name}.python has changed (job.json has the old text)"
    return changes


def _change(path: str, old: Any, new: Any) -> str:
    """Describe how a key has changed. In a list of tables, such as the terms of H, it names the keys that differ."""
    are_lists = isinstance(old, list) and isinstance(new, list) and len(old) == len(new)
    if not (are_lists and all(isinstance(entry, dict) for entry in old + new)):
        return f"{path} was {show(old)} and is now {show(new)}"
    return "; ".join(
        _change(f"{path}.{place}.{key}", before.get(key), value)
        for place, (before, after) in enumerate(zip(old, new, strict=True))
        for key, value in after.items()
        if before.get(key) != value
    )


def _meaning(code: dict[str, str]) -> tuple[str, str]:
    """Return what counts of the user's `code`, which is not its comments, its layout or the name of its file."""
    return code["function"], ast.dump(ast.parse(code["text"]))
