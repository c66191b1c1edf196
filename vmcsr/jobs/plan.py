"""A plan: what a job runs, with every value explicit. `resolve` makes it, job.json stores it, nothing changes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import structs

from vmcsr.jobs.auto.choice import Choice, Goal
from vmcsr.jobs.doubts import Doubt
from vmcsr.jobs.keys import SETTINGS
from vmcsr.jobs.measure_keys import MeasureKeys
from vmcsr.jobs.quench.keys import QuenchKeys
from vmcsr.jobs.settings import OptimizerKeys, OutputKeys, ResourcesKeys, SamplingKeys
from vmcsr.models.ansatze.base import Ansatz
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import QuantumNumbers, Sector
from vmcsr.schema import as_json, to_record
from vmcsr.storage import records
from vmcsr.storage.records import Record

if TYPE_CHECKING:
    from vmcsr.jobs.request import Request

# The quantum numbers that a state with each value of ansatz.symmetry has.
_NUMBERS = {"none": (), "translation": ("wave_vector",), "full": ("wave_vector", "irrep", "spin_flip")}


@dataclass(frozen=True)
class Stage:
    """One stretch of a run, with an object for each table of the job file.

    Attributes:
        quench: the evolution in time that follows the last stage, if the job has one.
        number: 0 for the tables at the top, 1 for the first [[stage]], and so on.
        asked: the tables as the job file gave them, before any default was derived. A restart compares with these.
        migrated: what `storage/migrate.py` has noted about the stage. It is only passed on.
        found: the quantum numbers that a search has found, where [ansatz] leaves them open. They are a state of the
            run, so the stages of a `Plan` have none. `in_sector` gives a copy that has them.
    """

    hamiltonian: Hamiltonian
    ansatz: Ansatz
    sampling: SamplingKeys
    optimizer: OptimizerKeys
    measure: MeasureKeys
    output: OutputKeys
    resources: ResourcesKeys
    quench: QuenchKeys | None = None
    number: int = 0
    asked: Mapping[str, Record] = field(default_factory=dict, compare=False, repr=False)
    migrated: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    found: QuantumNumbers = QuantumNumbers()  # noqa: RUF009 (it is immutable)

    def with_keys(self, table: str, **keys: object) -> "Stage":
        """Return a copy of this stage with other `keys` in one `table`."""
        changed: dict[str, Any] = {table: structs.replace(getattr(self, table), **keys)}
        return replace(self, **changed)

    @property
    def searches(self) -> bool:
        """True if the stage tries each sector that its keys leave open."""
        return isinstance(self.ansatz, Projectable) and self.ansatz.sector_choice == "search"

    @property
    def ansatz_in_sector(self) -> Ansatz:
        """The ansatz, with the quantum numbers that have been found as its keys."""
        return structs.replace(self.ansatz, **{name: value for name, value in self.found._asdict().items() if value})

    @cached_property
    def sector(self) -> Sector:
        """The symmetries that ψ keeps, and its quantum numbers."""
        return self.ansatz_in_sector.sector(self.hamiltonian)

    def left_open(self, numbers: QuantumNumbers) -> QuantumNumbers:
        """Return those of the `numbers` that mean something for the ansatz, and that it does not give itself."""
        names = _NUMBERS[self.ansatz.symmetry if isinstance(self.ansatz, Projectable) else "none"]
        is_open = [name for name in names if getattr(self.ansatz, name) in (None, "auto")]
        return QuantumNumbers(**{name: getattr(numbers, name) for name in is_open})

    def inherited(self, found: QuantumNumbers) -> QuantumNumbers:
        """Return what this stage keeps of the numbers `found` for the one before: nothing, if it asks for others."""
        fixed = found.as_keys()
        agrees = all(as_json(getattr(self.ansatz, name)) in (None, "auto", value) for name, value in fixed.items())
        return self.left_open(found) if agrees else QuantumNumbers()

    def in_sector(self, found: QuantumNumbers) -> "Stage":
        """Return this stage with the quantum numbers that have been `found` for it."""
        return self if found == self.found else replace(self, found=found)

    def tables(self) -> dict[str, Record]:
        """Return every key that applies, with its value, by table."""
        tables = {"system": records.system_table(self.hamiltonian), "ansatz": records.ansatz_table(self.ansatz)}
        tables |= {name: to_record(getattr(self, name)) for name in SETTINGS}
        return tables | ({"quench": to_record(self.quench)} if self.quench else {})

    def to_record(self) -> Record:
        """Return the stage as job.json holds it. `vmcsr.storage.records` describes that form."""
        hamiltonian = self.hamiltonian
        files = {"bonds": as_json(getattr(hamiltonian.graph, "rows", None))}
        parts = {"system": hamiltonian, "ansatz": self.ansatz, "measure": self.measure, "quench": self.quench}
        for name, part in parts.items():
            code = getattr(part, "code", None)
            if code:
                files[name] = code._asdict()
        tables = self.tables()
        defaults = {
            "system": records.flags(hamiltonian),
            "lattice": records.flags(hamiltonian.lattice),
            "asked": {name: _differences(self.asked.get(name, {}), table) for name, table in tables.items()},
            "migrated": dict(self.migrated),
            "found": self.found.as_keys(),
        }
        record = {**tables, "files": files, "defaults": {name: entry for name, entry in defaults.items() if entry}}
        return record | ({"stage": self.number} if self.number else {})

    @classmethod
    def from_record(cls, record: Record, hamiltonian: Hamiltonian | None = None) -> "Stage":
        """Return the stage that `record` describes. Its `hamiltonian` may be given, since all stages share one."""
        defaults = record.get("defaults", {})
        settings: dict[str, Any] = {name: records.table_in(record, name, kind) for name, kind in SETTINGS.items()}
        asked = defaults.get("asked", {})
        return cls(
            hamiltonian or records.hamiltonian_in(record),
            records.ansatz_in(record),
            **settings,
            quench=records.table_in(record, "quench", QuenchKeys) if "quench" in record else None,
            number=record.get("stage", 0),
            asked={name: table | asked.get(name, {}) for name, table in records.tables_of(record).items()},
            migrated=defaults.get("migrated", {}),
            found=QuantumNumbers.from_keys(defaults.get("found", {})),
        )


class Chosen(NamedTuple):
    """What kind = "auto" has chosen: a `summary` for the user, and the `job_file` that spells it out."""

    summary: str
    job_file: str


@dataclass(frozen=True)
class Plan:
    """All that a job will run. A run with a `goal` replaces its plan by a longer one whenever it adds a stage.

    Attributes:
        stages: one or more, in their order.
        choice: what kind = "auto" has chosen, if the job left the choice to it.
        chosen: the same for the user. Only a plan that comes from `resolve` has it.
        doubts: about how the job file was understood. They are not stored, since each restart has its own.
        goal: when the run ends, if it adds its own stages. Like the next, only a plan from `resolve` has it.
        request: what the plan was made from.
    """

    stages: tuple[Stage, ...]
    choice: Choice | None = field(default=None, compare=False)
    chosen: Chosen | None = field(default=None, compare=False, repr=False)
    doubts: tuple[Doubt, ...] = field(default=(), compare=False)
    goal: Goal | None = field(default=None, compare=False)
    request: "Request | None" = field(default=None, compare=False, repr=False)

    @property
    def hamiltonian(self) -> Hamiltonian:
        """The Hamiltonian, which all stages share."""
        return self.stages[0].hamiltonian

    @property
    def is_chosen(self) -> bool:
        """True if kind = "auto" has chosen the ansatz, and not the user."""
        return self.choice is not None

    @property
    def has_stages(self) -> bool:
        """True if the job has a [[stage]], or if "auto" has given it some or may still do so."""
        may_add_one = self.goal is not None and (self.goal.steps is None or self.goal.steps > self.steps)
        return self.stages[-1].number > 0 or may_add_one

    @property
    def steps(self) -> int:
        """The steps of all stages together."""
        return sum(stage.optimizer.steps for stage in self.stages)

    def describe_steps(self, done: int) -> str:
        """Return "`done` of so many steps", or without that number if the run decides it as it goes."""
        return f"{done} steps" if self.total_steps is None else f"{done} of {self.total_steps} steps"

    @property
    def total_steps(self) -> int | None:
        """The steps of the whole run, with those of the stages that it will add; or None if it decides as it goes."""
        return self.steps if self.goal is None else self.goal.steps

    def to_record(self, found: Mapping[int, QuantumNumbers] | None = None, doubts: Sequence[Doubt] = ()) -> Record:
        """Return the content of job.json: the record of the last stage, which holds those of the earlier ones.

        It also has what the run has learnt: the numbers `found` for each stage, and `doubts` about its start.
        """
        found = found or {}
        each = [stage.in_sector(found.get(stage.number, QuantumNumbers())).to_record() for stage in self.stages]
        if doubts:
            each[0]["defaults"]["doubts"] = list(doubts)
        if self.choice:
            each[0]["defaults"]["choice"] = self.choice._asdict()
        return each[-1] | ({"earlier_stages": each[:-1]} if len(each) > 1 else {})


def stages_from(each: Sequence[Record]) -> list[Stage]:
    """Return the stages that `each` of these records describes, with one Hamiltonian for all."""
    hamiltonian = records.hamiltonian_in(each[0])
    return [Stage.from_record(record, hamiltonian) for record in each]


def _differences(asked: Record, table: Record) -> Record:
    return {key: value for key, value in asked.items() if table.get(key) != value}
