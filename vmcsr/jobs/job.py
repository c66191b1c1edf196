"""A checked job, and what follows from it without building any array of JAX."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vmcsr.jobs.bonds import Bond
from vmcsr.jobs.lattice import Lattice, marshall_sublattice

Table = dict[str, Any]


class Source(NamedTuple):
    """A Python file of the user's, and the function to call in it."""

    path: str
    function: str
    text: str


@dataclass(frozen=True)
class Job:
    """The job file's tables with their defaults, and the contents of the files that they name."""

    tables: dict[str, Table]
    bond_list: list[Bond] | None = None
    sources: dict[str, Source] = field(default_factory=dict)  # by the table that names them
    # Which rule gives the default sector. By rule 1, that of the first release, a frustrated lattice has the
    # spin-flip parity +1. A run folder keeps the rule that it was started by.
    sector_rule: int = 2
    default_total_sz: bool = False  # whether the job file leaves system.total_sz out

    def __getitem__(self, table: str) -> Table:
        return self.tables[table]

    @cached_property
    def lattice(self) -> Lattice | None:
        system = self["system"]
        if "lattice" not in system:
            return None
        return Lattice(system["lattice"], tuple(system["size"]), tuple(system["periodic"]))

    @property
    def n_sites(self) -> int:
        """For a lattice or a bond list."""
        return self.lattice.n_sites if self.lattice else 1 + max(bond.j for bond in self.first_bonds)

    @property
    def moves(self) -> str:
        """sampling.moves, which the first release did not record."""
        return self["sampling"].get("moves", "auto")

    @cached_property
    def first_bonds(self) -> list[Bond]:
        """The bonds that J or t multiplies, with that in their couplings."""
        J = self["system"]["t" if self["system"]["model"] == "hubbard" else "J"]
        if self.lattice:
            return [Bond(i, j, J) for i, j in self.lattice.pairs(1)]
        return [Bond(i, j, J * coupling) for i, j, coupling in self.bond_list or []]

    @cached_property
    def bonds(self) -> list[Bond]:
        """All two-site terms. On a small periodic lattice a pair can be in both the J and the J2 sum."""
        J2 = self["system"].get("J2")
        second = [Bond(i, j, J2) for i, j in self.lattice.pairs(2)] if J2 and self.lattice else []
        return self.first_bonds + second

    @cached_property
    def sign_sites(self) -> np.ndarray | None:
        """The mask of sites that the sign rule would turn by π about z; None where there is no rule."""
        if self["system"]["model"] == "ising":
            return np.full(self.n_sites, self["system"]["h"] < 0)
        return None if self["system"]["model"] == "hubbard" else marshall_sublattice(self.n_sites, self.first_bonds)

    @cached_property
    def sublattice(self) -> np.ndarray | None:
        """The mask of one of the two sublattices; None if the first bonds are not bipartite."""
        return marshall_sublattice(self.n_sites, [Bond(i, j, abs(J)) for i, j, J in self.first_bonds])

    @cached_property
    def turned_sites(self) -> np.ndarray:
        """The mask of sites that are turned in the basis in which the job is solved."""
        if self["system"].get("sign_rule") is False or self.sign_sites is None:
            return np.zeros(self.n_sites, bool)
        return self.sign_sites

    def with_ansatz(self, **keys: Any) -> "Job":
        return replace(self, tables={**self.tables, "ansatz": self["ansatz"] | keys})

    def with_choices(self, earlier: "Job | None") -> "Job":
        """With what was chosen for `earlier`, whose state this job goes on with, where it leaves the choice open."""
        return self if earlier is None else replace(self.with_inputs(earlier), sector_rule=earlier.sector_rule)

    def with_inputs(self, earlier: "Job") -> "Job":
        """With an RBM that reads the sites as that of `earlier` does. The first release had no ansatz.one_hot."""
        if self["ansatz"].get("one_hot") != "auto":
            return self
        return self.with_ansatz(one_hot=earlier["ansatz"].get("one_hot", False))

    def to_record(self) -> dict[str, Any]:
        """As JSON can hold it."""
        sources = {table: source._asdict() for table, source in self.sources.items()}
        files = {"bonds": self.bond_list, **sources}
        return {**self.tables, "files": files, "defaults": {"sector_rule": self.sector_rule}}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Job":
        tables = {name: table for name, table in record.items() if name not in ("files", "format", "defaults")}
        files = dict(record["files"])
        bonds = files.pop("bonds")
        sources = {table: Source(**source) for table, source in files.items()}
        rule = record["defaults"]["sector_rule"] if "defaults" in record else 1
        return cls(tables, bonds and [Bond(*bond) for bond in bonds], sources, rule)
