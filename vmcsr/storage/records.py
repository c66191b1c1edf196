"""The Hamiltonian and the ansatz in the record of a stage, as job.json holds it. Reading them needs no JAX.

A record has a dictionary for each table, and two more. "files" has the contents of the files that the tables name.
"defaults" has what is no key of a job file: the `flags` of the Hamiltonian, and what the run has learnt.
"""

from typing import Any

from msgspec import structs

from vmcsr.models.ansatze import ANSATZE
from vmcsr.models.ansatze.base import Ansatz
from vmcsr.models.ansatze.own import OwnAnsatz
from vmcsr.physics.hamiltonians import HAMILTONIANS
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hamiltonians.own import OwnHamiltonian
from vmcsr.physics.lattices import Bond, BondList, Lattice
from vmcsr.physics.usercode import UserCode
from vmcsr.schema import K, Keys, from_record, name_in, to_record

Record = dict[str, Any]


def stage_records(job: Record) -> list[Record]:
    """Return the record of each stage in `job`, a job.json, which is the last stage's record with the others."""
    last = {name: part for name, part in job.items() if name != "earlier_stages"}
    return [*job.get("earlier_stages", []), last]


def tables_of(record: Record) -> dict[str, Record]:
    """Return the tables of the job file that `record` holds."""
    return {name: part for name, part in record.items() if isinstance(part, dict) and name not in ("files", "defaults")}


def flags(value: Keys | None) -> dict[str, bool]:
    """Return those true-or-false fields of `value` that are no job keys, since a plan derives them."""
    fields = structs.fields(value) if value else ()
    return {field.name: getattr(value, field.name) for field in fields if field.type is bool}


def system_table(hamiltonian: Hamiltonian) -> Record:
    """Return the table [system] that describes `hamiltonian`, with every key that applies."""
    table = {} if isinstance(hamiltonian, OwnHamiltonian) else {"model": name_in(HAMILTONIANS, hamiltonian)}
    for graph in filter(None, (hamiltonian.lattice, hamiltonian.graph)):
        table |= to_record(graph)
    return table | to_record(hamiltonian)


def ansatz_table(ansatz: Ansatz) -> Record:
    """Return the table [ansatz] that describes `ansatz`, with every key that applies."""
    kind = {} if isinstance(ansatz, OwnAnsatz) else {"kind": name_in(ANSATZE, ansatz)}
    return kind | to_record(ansatz)


def lattice_in(record: Record) -> Lattice | None:
    """Return the lattice of the stage that `record` describes, if it has one."""
    if "lattice" not in record["system"]:
        return None
    return from_record(Lattice, record["system"], **record.get("defaults", {}).get("lattice", {}))


def hamiltonian_in(record: Record) -> Hamiltonian:
    """Return the Hamiltonian of the stage that `record` describes."""
    system = record["system"]
    graph: Lattice | BondList | None = lattice_in(record)
    if "bonds" in system:
        rows = tuple(Bond(*row) for row in record["files"]["bonds"])
        graph = from_record(BondList, system, rows=rows, lattice=graph)
    kind = OwnHamiltonian if "python" in system else HAMILTONIANS[system["model"]]
    return table_in(record, "system", kind, graph=graph, **record.get("defaults", {}).get("system", {}))


def ansatz_in(record: Record) -> Ansatz:
    """Return the ansatz of the stage that `record` describes."""
    return table_in(record, "ansatz", OwnAnsatz if "python" in record["ansatz"] else ANSATZE[record["ansatz"]["kind"]])


def table_in(record: Record, name: str, kind: type[K], **others: object) -> K:
    """Return the table `name` of `record` as an object of this `kind`. `others` are its fields that are no job keys."""
    if name in record["files"]:
        others["code"] = UserCode(**record["files"][name])
    return from_record(kind, record[name], **others)
