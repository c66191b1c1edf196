"""`vmcsr init`: a job file to start from, with the keys' own descriptions as its comments."""

import json
import shlex
from argparse import Namespace
from typing import Any

from msgspec.structs import FieldInfo

from vmcsr.cli import FINISHED
from vmcsr.cli.arguments import as_argument
from vmcsr.errors import InputError
from vmcsr.jobs.keys import all_keys, classes_of
from vmcsr.jobs.reading.values import expected_of
from vmcsr.physics.hamiltonians import HAMILTONIANS
from vmcsr.schema import keys_of

_HEAD = """\
# Run this with: vmcsr run job.toml    or on 4 ranks: mpirun -n 4 vmcsr run job.toml
# Energies are totals, with Pauli matrices. Every key outside [system] may be left out.
# A table [[system.term]] adds to H, with keys such as operators = "x x", on = 1 and coupling = 0.3.
# With kind = "auto", chosen.toml in the run folder is the job with its choices. Copy that to edit them.
# A table [[stage]] at the end goes on with other keys, such as ansatz.symmetry = "full" and optimizer.steps = 100.
# A table [quench] evolves the ground state in time, with keys such as system.delta = 0.5, time = 1.0 and every = 0.1.
"""
_EXAMPLE: dict[str, dict[str, Any]] = {
    "system": {"model": "heisenberg", "lattice": "chain", "size": 12, "periodic": True, "J": 1.0},
    "ansatz": {"kind": "auto"},
    "sampling": {"seed": 0},
}


def main(arguments: Namespace) -> int:
    """Write the job file that the `arguments` name, unless it exists, and return the exit status."""
    path = arguments.file
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(template())
    except FileExistsError:
        raise InputError(f"{path} exists already: name another file, as in vmcsr init other.toml") from None
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"the folder {path.parent} does not exist") from None
    print(f"Wrote {path}. Edit it, then: vmcsr run {shlex.quote(as_argument(path))}")
    return FINISHED


def template() -> str:
    """Return the text of a job file for a Heisenberg ring, with the other keys as comments."""
    text = _HEAD
    for name, kind in HAMILTONIANS.items():
        text += f"#   {name + ':':<14}{kind.__doc__.splitlines()[0]}\n#{'':17}keys: {', '.join(keys_of(kind))}\n"
    for name in all_keys():
        if name == "quench":
            continue
        given = _EXAMPLE.get(name, {})
        text += f"\n[{name}]\n"
        text += "".join(_line(key, given) for kind in classes_of(name, given) for key in keys_of(kind).values())
    return text


def _line(key: FieldInfo, given: dict[str, Any]) -> str:
    """Return the line for `key`. One that the example does not set is a comment, if there is a value to show."""
    name, about, expected = key.encode_name, key.type.__metadata__[-1], expected_of(key)
    value = given.get(name, about.examples[0] if about.examples else key.default)
    if value in (None, ()):
        return ""
    setting = f"{'' if name in given else '# '}{name} = {json.dumps(value)}"
    choices = f" {expected.capitalize()}." if expected.startswith("one of") else ""
    return f"{setting:<28} # {about.description}{choices}\n"
