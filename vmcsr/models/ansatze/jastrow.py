from typing import Any

from vmcsr.models.ansatze.base import Ansatz
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import Sector


class JastrowAnsatz(Ansatz, frozen=True, kw_only=True):
    """A factor for each pair of sites."""

    def sector(self, hamiltonian: Hamiltonian) -> Sector:
        return Sector(hamiltonian, built_in=True, is_even=True)

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> Any:
        import netket as nk

        return nk.models.Jastrow(**self.arguments())
