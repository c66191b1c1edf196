from typing import Annotated, Any, Literal, Self

from msgspec.structs import replace

from vmcsr import models
from vmcsr.models.ansatze.base import Ansatz, Width
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import Sector
from vmcsr.schema import PER_AXIS, key

Shape = Annotated[tuple[Width, ...], PER_AXIS]


class PlaquetteAnsatz(Ansatz, frozen=True, kw_only=True):
    """A product of tables over overlapping plaquettes."""

    shape: Annotated[Shape | None, key("Its cells along each axis. Unset, 4 on a chain and else 2.")] = None
    symmetry: Annotated[Literal["none", "translation"], key("With translation, all share one table.")] = "none"

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        super().completed(hamiltonian)
        lattice = self.lattice_of(hamiltonian, periodic=self.symmetry == "translation")
        shape = self.shape and lattice.per_axis("ansatz.shape", self.shape)
        return replace(self, shape=shape)

    def sector(self, hamiltonian: Hamiltonian) -> Sector:
        return Sector(hamiltonian, self.symmetry, built_in=True)

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> Any:
        lattice = self.lattice_of(hamiltonian)
        return models.Plaquette(lattice.size, lattice.sites_per_cell, **self.arguments())
