"""A job: an object for each table of its file. job.json holds its record."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

from vmcsr.errors import InputError
from vmcsr.jobs.settings import MeasureKeys, OptimizerKeys, OutputKeys, ResourcesKeys, SamplingKeys
from vmcsr.models.ansatze import ANSATZE
from vmcsr.models.ansatze.base import Ansatz
from vmcsr.models.ansatze.own import OwnAnsatz
from vmcsr.physics.hamiltonians import HAMILTONIANS
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hamiltonians.own import OwnHamiltonian
from vmcsr.physics.lattices import Bond, BondList, Lattice
from vmcsr.physics.sectors import Sector
from vmcsr.physics.usercode import UserCode
from vmcsr.schema import Keys, as_json, from_record, key, keys_of, name_from, name_in, to_record
from vmcsr.storage.run_folder import RunFolder

SETTINGS: dict[str, type[Keys]] = {
    "sampling": SamplingKeys,
    "optimizer": OptimizerKeys,
    "measure": MeasureKeys,
    "output": OutputKeys,
    "resources": ResourcesKeys,
}


class ModelKey(Keys, frozen=True):
    model: Annotated[str, name_from(HAMILTONIANS), key("The Hamiltonian.")]


class KindKey(Keys, frozen=True):
    kind: Annotated[str | None, name_from(ANSATZE), key("Unset, rbm, or backflow for fermions.")] = None


def all_keys() -> dict[str, list[str]]:
    """Whatever each table can hold, for any model or kind."""
    classes = {
        "system": [ModelKey, Lattice, BondList, OwnHamiltonian, *HAMILTONIANS.values()],
        "ansatz": [KindKey, OwnAnsatz, *ANSATZE.values()],
        **{name: [kind] for name, kind in SETTINGS.items()},
    }
    return {name: list({key: None for kind in kinds for key in keys_of(kind)}) for name, kinds in classes.items()}


def classes_of(name: str, table: Mapping[str, Any]) -> list[Any]:
    """Those whose keys apply in this table. The last is the class of its object."""
    if name in SETTINGS:
        return [SETTINGS[name]]
    if name == "ansatz":
        return [OwnAnsatz] if "python" in table else [KindKey, ANSATZE[table["kind"]]]
    graph = BondList if "bonds" in table else Lattice
    return [OwnHamiltonian] if "python" in table else [ModelKey, graph, HAMILTONIANS[table["model"]]]


@dataclass(frozen=True)
class Job:
    hamiltonian: Hamiltonian
    ansatz: Ansatz
    sampling: SamplingKeys
    optimizer: OptimizerKeys
    measure: MeasureKeys
    output: OutputKeys
    resources: ResourcesKeys
    sector_rule: int = Sector.rule  # A run folder keeps the rule for default sectors that it was started by.

    @cached_property
    def sector(self) -> Sector:
        return replace(self.ansatz.sector(self.hamiltonian), rule=self.sector_rule)

    def completed(self) -> "Job":
        """With the defaults that depend on other keys. Raises InputError if the keys do not go together."""
        hamiltonian = self.hamiltonian.completed(sampled_directly=self.ansatz.is_sampled_directly)
        return replace(
            self,
            hamiltonian=hamiltonian,
            ansatz=self.ansatz.completed(hamiltonian),
            sampling=self.sampling.completed(),
            measure=self.measure.completed(hamiltonian, self.sampling.samples),
            optimizer=self.optimizer.completed(),
        )

    def like(self, earlier: "Job") -> "Job":
        """With what was chosen for `earlier`, whose state this job goes on with, where it leaves the choice open."""
        return replace(self, ansatz=self.ansatz.like(earlier.ansatz), sector_rule=earlier.sector_rule)

    def tables(self) -> dict[str, dict[str, Any]]:
        """Every key that applies, with its value."""
        graph = self.hamiltonian.graph
        model = {"model": name_in(HAMILTONIANS, self.hamiltonian), **to_record(graph)} if graph else {}
        kind = {} if isinstance(self.ansatz, OwnAnsatz) else {"kind": name_in(ANSATZE, self.ansatz)}
        tables = {"system": model | to_record(self.hamiltonian), "ansatz": kind | to_record(self.ansatz)}
        return tables | {name: to_record(getattr(self, name)) for name in SETTINGS}

    def to_record(self) -> dict[str, Any]:
        """The tables, and the contents of the files that they name."""
        files = {"bonds": as_json(getattr(self.hamiltonian.graph, "rows", None))}
        for name, part in (("system", self.hamiltonian), ("ansatz", self.ansatz), ("measure", self.measure)):
            if code := getattr(part, "code", None):
                files[name] = code._asdict()
        return {**self.tables(), "files": files, "defaults": {"sector_rule": self.sector_rule}}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Job":
        files, system = record["files"], record["system"]

        def build(name: str, **others: Any) -> Any:
            code = {"code": UserCode(**files[name])} if name in files else {}
            return from_record(classes_of(name, record[name])[-1], record[name], **code, **others)

        if "bonds" in system:
            graph: Any = from_record(BondList, system, rows=tuple(Bond(*row) for row in files["bonds"]))
        else:
            graph = from_record(Lattice, system) if "lattice" in system else None
        rule = record["defaults"]["sector_rule"] if "defaults" in record else 1
        return cls(
            build("system", graph=graph), **{name: build(name) for name in ("ansatz", *SETTINGS)}, sector_rule=rule
        )

    @classmethod
    def stored_in(cls, folder: RunFolder) -> "Job":
        record = folder.read_job()
        try:
            return cls.from_record(record)
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{folder.job_file} was not written by this vmcsr, or has been edited") from None
