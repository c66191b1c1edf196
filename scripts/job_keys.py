"""Rewrite the tables of keys in docs/job-file.md from the fields that define them: python scripts/job_keys.py"""

import json
import re
from pathlib import Path

from vmcsr.jobs.keys import SETTINGS, KindKey, ModelKey
from vmcsr.jobs.quench.keys import QuenchKeys
from vmcsr.jobs.reading.values import expected_of
from vmcsr.models.ansatze import ANSATZE
from vmcsr.models.ansatze.own import OwnAnsatz
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.physics.hamiltonians import HAMILTONIANS
from vmcsr.physics.hamiltonians.own import OwnHamiltonian
from vmcsr.physics.hamiltonians.spins import SpinModel
from vmcsr.physics.lattices import BondList, Lattice
from vmcsr.schema import keys_of

PAGE = Path(__file__).resolve().parent.parent / "docs/job-file.md"
ALTERNATIVES = ("model", "lattice", "bonds", "python")  # A job needs only some of these, as the page explains.
COLUMNS = ["key", "default", "values", "meaning"]


def row(key):
    required = "" if key.encode_name in ALTERNATIVES else "required"
    default = required if key.required else "" if key.default is None else f"`{json.dumps(key.default)}`"
    # The page gives the outermost limits once.
    values = re.sub(r" >= -1e\+12| and <= 1e\+12|(?<=\d) to 1000000000", "", expected_of(key))
    values = values.replace("a schedule { start = ..., end = ... } of two above 0", "a schedule")
    return [f"`{key.encode_name}`", default, values, key.type.__metadata__[-1].description]


def table(header, rows):
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def of_classes(*kinds):
    return table(COLUMNS, {name: row(key) for kind in kinds for name, key in keys_of(kind).items()}.values())


def of_each(column, kinds, shared=()):
    """A row for each class, and below it those of its keys that are not `shared`."""
    rows = []
    for name, kind in kinds.items():
        rows.append([f"`{name}`", "", "", "", f"**{kind.__doc__.splitlines()[0]}**"])
        rows += [["", *cells] for cells in map(row, keys_of(kind).values()) if cells not in shared]
    return table([column, *COLUMNS], rows)


def current(text):
    """`text` with what stands between <!-- keys: NAME --> and <!-- end --> renewed."""
    tables = {
        "system": of_classes(ModelKey, Lattice, BondList, OwnHamiltonian, SpinModel),
        "models": of_each("`model`", HAMILTONIANS, shared=list(map(row, keys_of(SpinModel).values()))),
        "ansatz": of_classes(KindKey, Projectable, OwnAnsatz),
        "kinds": of_each("`kind`", ANSATZE, shared=list(map(row, keys_of(Projectable).values()))),
        **{name: of_classes(kind) for name, kind in SETTINGS.items()},
        "quench": of_classes(QuenchKeys),
    }
    for name, rows in tables.items():
        before, rest = text.split(start := f"<!-- keys: {name} -->\n")
        text = f"{before}{start}\n{rows}\n\n{rest[rest.index('<!-- end -->') :]}"
    return text


if __name__ == "__main__":
    PAGE.write_text(current(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
