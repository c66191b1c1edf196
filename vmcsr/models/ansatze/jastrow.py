"""The keys of kind = "jastrow", a product of factors for pairs of sites."""

from dataclasses import replace
from typing import TYPE_CHECKING

from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import Sector
from vmcsr.physics.symmetry import Symmetry

if TYPE_CHECKING:
    import flax.linen as nn


class JastrowAnsatz(Projectable, frozen=True, kw_only=True):
    """A factor for each pair of sites."""

    def sector(self, hamiltonian: Hamiltonian) -> Sector:
        """Return the sector of `hamiltonian`, in which ψ is even under σ → −σ by its form."""
        return replace(super().sector(hamiltonian), built_in=self.symmetry == "none", is_even=True)

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> "nn.Module":
        """Return NetKet's Jastrow state for `hamiltonian`, projected on `sector`."""
        import netket as nk

        return self.projected(nk.models.Jastrow(**self.arguments()), hamiltonian, sector, 32)

    def projection(self, hamiltonian: Hamiltonian, sector: Sector, site_bytes: float) -> Symmetry:
        """Return the symmetry that projects on `sector`, without the flip of spins, under which ψ is even as it is.

        `hamiltonian` and `site_bytes` are as for `Projectable.projection`.
        """
        projection = super().projection(hamiltonian, sector, site_bytes)
        return projection if hamiltonian.is_fermionic else Symmetry.of(*projection.arguments()[:2])
