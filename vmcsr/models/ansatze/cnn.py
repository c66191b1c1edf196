from typing import Annotated, Any, ClassVar, Self

from vmcsr import models
from vmcsr.models.ansatze.base import Ansatz, Depth, RealDtype, Width
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import Sector
from vmcsr.schema import key


class CNNAnsatz(Ansatz, frozen=True, kw_only=True):
    """A periodic convolutional network."""

    channels: Annotated[Width, key("The width of every layer.")] = 16
    depth: Annotated[Depth, key("The number of convolutions.")] = 3
    kernel_size: Annotated[Width, key("The cells that each spans along an axis.")] = 3
    residual: Annotated[bool, key("Add each layer's input to its output.")] = True
    complex_output: Annotated[bool, key("Give ψ a phase.")] = True
    dtype: RealDtype = "float64"

    for_signs: ClassVar = "complex_output = true"

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        super().completed(hamiltonian)
        self.lattice_of(hamiltonian, periodic=True)
        return self

    def sector(self, hamiltonian: Hamiltonian) -> Sector:
        return Sector(hamiltonian, "translation", built_in=True)

    def is_positive(self) -> bool:
        return not self.complex_output

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> Any:
        lattice = self.lattice_of(hamiltonian)
        return models.CNN(lattice.size, lattice.sites_per_cell, **self.arguments())
