"""The keys of kind = "backflow"."""

from typing import TYPE_CHECKING, ClassVar, Self

from vmcsr import models
from vmcsr.models.ansatze.base import RealDtype, Widths, require_memory
from vmcsr.models.ansatze.growth import Arrays, larger_perceptron
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hartree_fock import free_orbitals
from vmcsr.physics.sectors import Sector

if TYPE_CHECKING:
    import flax.linen as nn


class BackflowAnsatz(Projectable, frozen=True, kw_only=True):
    """This state of fermions has a determinant for each spin, whose orbitals depend on the configuration."""

    features: Widths = (64,)
    dtype: RealDtype = "float64"

    is_for_fermions: ClassVar = True

    def is_positive(self) -> bool:
        """Return False, since a determinant has signs."""
        return False

    def parameters_from(self, earlier: Self, saved: Arrays, fresh: Arrays, hamiltonian: Hamiltonian) -> Arrays:
        """Return the arrays `saved` of an `earlier` state of `hamiltonian`, with a network as large as in `fresh`."""
        return larger_perceptron(saved, fresh, earlier.features, self.features)

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> "nn.Module":
        """Return the determinants for `hamiltonian`, which start from its free orbitals, projected on `sector`."""
        n_sites, fermions = hamiltonian.n_sites, hamiltonian.hilbert().n_fermions_per_spin
        require_memory(40 * n_sites**2, f"finding the orbitals of {n_sites:,} sites", "make the system smaller")
        orbitals = free_orbitals(hamiltonian.hopping())[:, : max(fermions)]
        model = models.Backflow(
            fermions, orbitals=orbitals + 0j if hamiltonian.has_complex_orbitals() else orbitals, **self.arguments()
        )
        return self.projected(model, hamiltonian, sector, 32 * max(fermions) + n_sites)
