"""Read a job file and the files that it names, and check its keys against each other, all without JAX."""

import ast
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vmcsr.errors import InputError
from vmcsr.jobs.job import Job
from vmcsr.jobs.reading.bonds import read_bonds
from vmcsr.jobs.reading.tables import read_tables
from vmcsr.jobs.reading.text import read_text
from vmcsr.jobs.reading.toml import parse_toml
from vmcsr.physics.lattices import MAX_SITES
from vmcsr.schema import show

MAX_BYTES = 256 * 1024


def read_job(path: Path, overrides: Sequence[str] = ()) -> Job:
    """The job in `path`, changed by `overrides` of the form "table.key=value". Raises InputError."""
    document = parse_toml(read_text(path, "job file", MAX_BYTES), str(path))
    try:
        tables = read_tables(document, overrides)
        system, ansatz = tables["system"], tables["ansatz"]
        files: dict[str, Any] = {"bonds": read_bonds(path.parent / system["bonds"]) if "bonds" in system else None}
        for name, table in tables.items():
            if table.get("python"):
                files[name] = _read_code(name, table["python"], path.parent)
        if ansatz["init"]:
            ansatz["init"] = str((path.parent / ansatz["init"]).absolute())
        job = Job.from_record({**tables, "files": files, "defaults": {"sector_rule": Job.sector_rule}})
        if (graph := job.hamiltonian.graph) and not 2 <= graph.n_sites <= MAX_SITES:
            key = "size" if "size" in system else "bonds"
            raise InputError(
                f"system.{key} = {show(system[key])}: expected 2 to {MAX_SITES} sites, not {graph.n_sites}"
            )
        return job.completed()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_code(name: str, place: str, folder: Path) -> dict[str, str]:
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
