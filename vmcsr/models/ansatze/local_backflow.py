"""The keys of kind = "local_backflow", and the neighbourhood that each site sees."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np

from vmcsr.models.ansatze.base import RealDtype, Widths, Work, require_memory
from vmcsr.models.ansatze.growth import Arrays, larger_perceptron
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hamiltonians.fermions import FermionModel
from vmcsr.physics.hartree_fock import free_orbitals, mean_field_of
from vmcsr.physics.lattices import Lattice
from vmcsr.physics.sectors import Sector
from vmcsr.schema import key

if TYPE_CHECKING:
    import flax.linen as nn

# These are the seconds of one pass in SIMD lanes: for a product in the network or in a determinant, and for mixing one
# orbital of a neighbour into an entry of the matrices.
_SECONDS_FOR_A_PRODUCT = 3.3e-11
_SECONDS_FOR_MIXING = 3.3e-10
_ROW_OVER_PASS = 15


class LocalBackflowAnsatz(Projectable, frozen=True, kw_only=True):
    """This state of lattice fermions has backflow by a small network that all sites share, and a Jastrow factor."""

    features: Widths = (32, 16)
    shells: Annotated[int, key("The orders of neighbours that a site sees, and mixes orbitals with.", ge=1, le=8)] = 3
    start: Annotated[
        Literal["mean_field", "hartree_fock"],
        key("The first orbitals: those of free fermions, or with hartree_fock those of interacting electrons."),
    ] = "mean_field"
    dtype: RealDtype = "float64"

    is_for_fermions: ClassVar = True

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        """Check that `hamiltonian` is a built-in model of fermions on a lattice, and return the ansatz."""
        super().completed(hamiltonian)
        if hamiltonian.lattice is None or hamiltonian.needs_netket:
            raise self.refusal('needs a built-in model on system.lattice: set it to "backflow"')
        if self.start == "hartree_fock":
            mean_field_of(hamiltonian)
        return self

    def is_positive(self) -> bool:
        """Return False, since a determinant has signs."""
        return False

    def parameters_from(self, earlier: Self, saved: Arrays, fresh: Arrays, hamiltonian: Hamiltonian) -> Arrays:
        """Return the arrays `saved` of an `earlier` state of `hamiltonian`, with a network as large as in `fresh`."""
        self.require_growth(earlier, kept=("shells",))
        return larger_perceptron(saved, fresh, earlier.features, self.features)

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> "nn.Module":
        """Return the determinants for `hamiltonian`, projected on `sector`. Only an open shell learns its orbitals."""
        from vmcsr.models.constant import Constant
        from vmcsr.models.local_backflow import LocalBackflow

        assert isinstance(hamiltonian, FermionModel) and hamiltonian.lattice is not None
        n_sites, fermions = hamiltonian.n_sites, tuple(hamiltonian.hilbert().n_fermions_per_spin)
        require_memory(160 * n_sites**2, f"finding the orbitals of {n_sites:,} sites", "make the system smaller")
        closed = self.closed_shells(hamiltonian)
        field = mean_field_of(hamiltonian) if self.start == "hartree_fock" else None
        levels = closed
        if levels is None:
            levels = field.orbitals() if field else free_orbitals(hamiltonian.hopping())
        orbitals = levels[..., : max(fermions)] * (n_sites / max(fermions)) ** 0.5
        neighbours, factors = neighbourhoods(hamiltonian.lattice, self.shells, hamiltonian.twist)
        lengths = np.linalg.norm(hamiltonian.lattice.displacements(), axis=-1).round(6)
        model = LocalBackflow(
            fermions,
            Constant.of(orbitals + 0j if hamiltonian.has_complex_orbitals() else orbitals),
            closed is None,
            Constant.of(neighbours),
            Constant.of(factors),
            Constant.of(np.searchsorted(np.unique(lengths), lengths)),
            gutzwiller=field.gutzwiller if field else 1.0,
            **self.arguments("shells", "start"),
        )
        return self.projected(model, hamiltonian, sector, 32 * (max(fermions) + max(self.features)))

    def closed_shells(self, hamiltonian: Hamiltonian) -> np.ndarray | None:
        """Return the free orbitals of `hamiltonian` if ψ keeps them as they are, and with them every translation.

        The result is None if a shell is open, or if the start is a magnetic mean field. Then ψ learns its orbitals.
        """
        assert isinstance(hamiltonian, FermionModel)
        closed = hamiltonian.closed_shell_levels()
        if closed is not None and self.start == "hartree_fock" and mean_field_of(hamiltonian).is_magnetic():
            return None
        return closed

    def work(self, hamiltonian: Hamiltonian, sector: Sector) -> Work:
        """Return the cost of the determinants on `hamiltonian`, with all the images that `sector` gives them."""
        assert isinstance(hamiltonian, FermionModel) and hamiltonian.lattice is not None
        counts, n_sites = np.array(list(hamiltonian.fixed_levels().values())), hamiltonian.n_sites
        places = neighbourhoods(hamiltonian.lattice, self.shells, ())[0].shape[1]
        widths = np.array([len(counts) * places, *self.features, places])
        weights = widths[:-1] @ widths[1:]
        complexity = 4 if hamiltonian.has_complex_orbitals() else 1
        products = n_sites * weights + complexity * np.sum(counts**3)
        mixings = complexity * n_sites * places * counts.sum()
        seconds = (_SECONDS_FOR_A_PRODUCT * products + _SECONDS_FOR_MIXING * mixings) * len(sector.projection())
        return Work(seconds, _ROW_OVER_PASS * seconds, int(weights + n_sites * counts.sum()))


def neighbourhoods(lattice: Lattice, shells: int, twist: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return `LocalBackflow`'s neighbours and factors, (sites, places), for so many `shells` of `lattice`.

    The factors have the phases of the `twist`. The places that a site lacks tell its sublattice and its edges.
    """
    sites, crossings, vectors = map(np.concatenate, zip(*map(lattice.links, range(1, shells + 1)), strict=True))
    sites, turns = np.vstack([sites, sites[:, ::-1]]), crossings @ np.resize(twist or 0.0, lattice.dimension)
    places = 1 + np.unique(np.vstack([vectors, -vectors]).round(6) + 0.0, axis=0, return_inverse=True)[1].ravel()
    neighbours = np.repeat(np.arange(lattice.n_sites)[:, None], places.max() + 1, axis=1)
    factors = np.zeros(neighbours.shape, complex)
    factors[:, 0] = 1
    neighbours[sites[:, 0], places] = sites[:, 1]
    factors[sites[:, 0], places] = np.exp(2j * np.pi * np.append(-turns, turns))
    return neighbours, np.real_if_close(factors)
