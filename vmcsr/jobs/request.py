"""A request: what a job file and the options of the command ask for, before any default is derived. It needs no JAX."""

import ast
import contextlib
import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from vmcsr.errors import InputError
from vmcsr.jobs.auto.choice import Choice
from vmcsr.jobs.keys import about_stage
from vmcsr.jobs.plan import Stage
from vmcsr.jobs.reading.bonds import read_bonds
from vmcsr.jobs.reading.tables import Lines, Written, as_written, key_name, merged, read_tables
from vmcsr.jobs.reading.text import read_text
from vmcsr.jobs.reading.toml import parse_toml
from vmcsr.jobs.reading.values import fold
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.lattices import MAX_SITES, BondList, Graph
from vmcsr.schema import show
from vmcsr.storage.records import hamiltonian_in

MAX_BYTES = 256 * 1024

# A later stage would begin another run by changing these.
_KEPT = (("ansatz", "kind"), ("ansatz", "init"), ("optimizer", "orthogonal_to"))
_SIZE_OF_A_DRAW = {"samples", "chains"}  # A job that sets one of these keys has the usual default for the other.


def read_request(path: Path, overrides: Sequence[str] = ()) -> "Request":
    """Return the request in the job file at `path`, changed by `overrides` of the form "table.key=value"."""
    return parse(read_text(path, "job file", MAX_BYTES), path, overrides)


def parse(text: str, path: Path = Path("job.toml"), overrides: Sequence[str] = ()) -> "Request":
    """Return the request in `text`, changed by `overrides` of the form "table.key=value".

    `path` names the file in messages, and other files are looked for beside it. A key or a value that is wrong in the
    first stage raises InputError here. `resolve` finds the other mistakes.
    """
    document = parse_toml(text, str(path))
    with about_file(path):
        top, stages, lines = as_written(document, overrides)
        request = Request(path, top, stages, lines)
        _ = request.first
    return request


@contextlib.contextmanager
def about_file(path: Path) -> Iterator[None]:
    """Add the `path` of the job file to an InputError that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@dataclass(frozen=True)
class Request:
    """The tables of a job file as they are written.

    Attributes:
        path: the job file.
        top: the tables at the top.
        changes: what each [[stage]] changes.
        lines: the line of each key in `top`.
        system: the Hamiltonian as it is written, if that has been read already.
    """

    path: Path
    top: Written
    changes: list[Written]
    lines: Lines
    system: Hamiltonian | None = None

    @cached_property
    def first(self) -> Stage:
        """The first stage as it is written, whose open keys are still None or "auto"."""
        number, own = next(iter(self._own_keys().items()))
        with about_stage(number):
            return self._read(merged(self.top, own), own, number, self.system)

    @property
    def total_steps(self) -> int | None:
        """The value of optimizer.steps if the job sets it and has no [[stage]], and else None."""
        return self.first.optimizer.steps if "steps" in self.top["optimizer"] and not self.changes else None

    def sets(self, table: str, key: str) -> bool:
        """Return whether the job itself sets this `key` of a `table`, at the top or in any stage."""
        return any(fold(key) in written[table] for written in (self.top, *self.changes))

    def ansatz_keys_of_stages(self) -> set[str]:
        """Return the keys of [ansatz] that any [[stage]] sets."""
        return {key_name("ansatz", key) for stage in self.changes for key in stage["ansatz"]} - {"kind"}

    def without(self, keys: Sequence[tuple[str, str]]) -> "Request":
        """Return the request without these `keys` at the top, which are pairs of a table and a key."""
        return replace(self, top=merged(self.top, {table: {fold(key): None} for table, key in keys}))

    def stages(self) -> list[tuple[Stage, Written]]:
        """Return each stage as it is written, with all the keys that it or an earlier stage sets."""
        (_, own), *later = self._own_keys().items()
        written = merged(self.top, own)
        stages = [(self.first, written)]
        # The keys of a later stage must not change the kind that the first has by default.
        kind = {key: value for key, value in self.first.asked["ansatz"].items() if key == "kind"}
        written = merged(written, {"ansatz": kind})
        for number, own in later:
            if any(stage.optimizer.steps for stage, _ in stages):  # Heat is not inherited by a trained state.
                written = merged(written, {"optimizer": {"heat": None}})
            written = merged(written, own)
            with about_stage(number):
                stages.append((self._later(written, own, number), written))
        return stages

    def with_choice(self, choice: Choice) -> "Request":
        """Return the same request with the `choice` of kind = "auto" written out."""
        own_keys = self._own_keys()
        init = merged(self.top, own_keys[min(own_keys)])["ansatz"].get("init") if choice.ansatz["init"] else None
        top = self.top | {"ansatz": {fold(key): value for key, value in choice.ansatz.items()} | {"init": init}}
        if choice.total_sz is not None:
            top = merged(top, {"system": {fold("total_sz"): choice.total_sz}})
        if choice.permutations:
            top = merged(top, {"system": {"permutations": list(map(list, choice.permutations))}})
        if self.changes and not choice.stages:
            first = self.changes[0] if 0 in own_keys else self.changes[0] | {"ansatz": {}}
            return replace(self, top=top, changes=[first, *self.changes[1:]], system=self.first.hamiltonian)
        # Stages of the job's own can have been added to a run that had none. They follow those that were chosen.
        steps = self.first.optimizer.steps if self.top["optimizer"].get("steps") is not None else None
        first, *later = map(self._unless_given, choice.within(steps))
        return replace(self, top=merged(top, first), changes=[*later, *self.changes], system=self.first.hamiltonian)

    def _own_keys(self) -> dict[int, Written]:
        """Return what each stage sets, by its number. The top is stage 0 if it has steps, or if nothing follows."""
        is_only_a_base = self.changes and self.top["optimizer"].get("steps", 0) in (0, "0")
        return dict(enumerate(self.changes, 1) if is_only_a_base else enumerate([{}, *self.changes]))

    def _unless_given(self, keys: dict[str, Any]) -> Written:
        """Return those of the keys that "auto" has chosen for a stage which the job leaves to it."""
        changes: Written = {}
        for path, value in keys.items():
            name, key = map(fold, path.split("."))
            is_given = key in self.top[name] or (key in _SIZE_OF_A_DRAW and self.top[name].keys() & _SIZE_OF_A_DRAW)
            if name == "ansatz" or key == "steps" or not is_given:
                changes.setdefault(name, {})[key] = value
        return changes

    def _later(self, written: Written, own: Written, number: int) -> Stage:
        hamiltonian = self.first.hamiltonian
        chooses = {key: value for key, value in own.get("ansatz", {}).items() if key in ("kind", "python")}
        if chooses:  # Another kind is refused before the other keys are found not to apply to it.
            _require_kept(self.first, self._read(written | {"ansatz": chooses}, own, number, hamiltonian), _KEPT[:1])
        stage = self._read(written, own, number, hamiltonian)
        _require_kept(self.first, stage, _KEPT)
        return stage

    def _read(self, written: Written, own: Written, number: int, hamiltonian: Hamiltonian | None) -> Stage:
        """Return the stage with the `written` keys, of which it sets `own` itself. [system] is read only once."""
        folder = self.path.parent
        lines = {at: line for at, line in self.lines.items() if at[1] not in own.get(at[0], ())}
        tables = read_tables(written, lines, but_system=hamiltonian is not None)
        system = tables.get("system", {})
        files: dict[str, Any] = {"bonds": read_bonds(folder / system["bonds"]) if "bonds" in system else None}
        for name, table in tables.items():
            if table.get("python"):
                files[name] = read_code(name, table["python"], folder)
        if "python" in tables.get("quench", {}).get("system", {}):
            files["quench"] = read_code("quench.system", tables["quench"]["system"]["python"]["start"], folder)
        for table, key in ((tables["ansatz"], "init"), (tables["measure"], "fidelity")):
            table[key] = table[key] and str((folder / table[key]).absolute())
        optimizer = tables["optimizer"]
        optimizer["orthogonal_to"] = [str((folder / run).absolute()) for run in optimizer["orthogonal_to"]]
        record = {**tables, "files": files, "stage": number}
        if hamiltonian is None:
            hamiltonian = hamiltonian_in(record)
            _check_sites(hamiltonian.graph, system)
        stage = Stage.from_record(record, hamiltonian)
        return replace(stage, asked=stage.tables())


def _require_kept(first: Stage, stage: Stage, keys: Sequence[tuple[str, str]]) -> None:
    for name, key in keys:
        new, old = stage.asked[name].get(key), first.asked[name].get(key)
        if new != old:
            raise InputError(
                f"{name}.{key} = {show(new)}, but the stage before has {show(old)}. It holds for all stages: set it "
                "at the top, or make this a job of its own"
            )


def _check_sites(graph: Graph | None, system: dict[str, Any]) -> None:
    if graph and not 2 <= graph.n_sites <= MAX_SITES:
        key = next(key for key in ("size", "cluster", "bonds") if system.get(key))
        raise InputError(f"system.{key} = {show(system[key])}: expected 2 to {MAX_SITES} sites, not {graph.n_sites}")
    if isinstance(graph, BondList):
        named = 1 + max(bond.j for bond in graph.rows)
        if named > graph.n_sites:
            raise InputError(
                f"system.bonds names {named} sites, and the lattice has {graph.n_sites}: change system.size"
            )


def read_code(name: str, place: str, folder: Path) -> dict[str, str]:
    """Return the "path", "function" and "text" of the code at `place`, which is "file:function" within `folder`.

    `name` is the table whose key `python` gives that place.
    """
    file, _, function = place.rpartition(":")
    path = (folder / file).absolute()
    try:
        text = importlib.util.decode_source(path.read_bytes())
        ast.parse(text, str(path))
    except OSError as error:
        raise InputError(f"{name}.python: cannot read {path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{name}.python: {path} is not valid Python: {error}") from None
    return {"path": str(path), "function": function, "text": text}
