"""The keys of kind = "tied_rbm", an RBM whose weights repeat with the symmetries of the lattice."""

import math
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from msgspec.structs import replace

from vmcsr.models.ansatze.base import Ansatz, Width, Work
from vmcsr.models.ansatze.growth import Arrays, faint, within
from vmcsr.models.ansatze.pair import Cell
from vmcsr.models.constant import Constant
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import Sector
from vmcsr.physics.sites import Spins
from vmcsr.schema import key

if TYPE_CHECKING:
    import flax.linen as nn

# By default there are so many hidden units for each site, and at least so many parameters. But a step in time grows
# with the cube of the parameters, so the default has no more than the last number, unless that leaves too few units.
_UNITS_PER_SITE, _LEAST_PARAMETERS, _MOST_PARAMETERS = 8, 128, 768


class TiedRBMAnsatz(Ansatz, frozen=True, kw_only=True):
    """This RBM of spins has a hidden unit for each of a few filters and each symmetry. It suits quenches."""

    filters: Annotated[
        Width | None, key("The sets of weights. Unset, they give about 8 hidden units for each site.")
    ] = None
    symmetry: Annotated[Literal["none", "translation", "full"], key("The symmetries that the weights repeat with.")] = (
        "full"
    )
    cell: Annotated[Cell | None, key("With translation: the unit cells along each axis after which they repeat.")] = (
        None
    )
    even: Annotated[bool, key("Whether ψ is even under σ → −σ, wherever the ground state is known to be.")] = True

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        """Check that `hamiltonian` is of spins, and return the ansatz with the number of its filters."""
        super().completed(hamiltonian)
        if not isinstance(hamiltonian.sites, Spins):
            raise self.refusal('needs spins: set it to "auto"')
        if self.cell and (self.symmetry != "translation" or hamiltonian.lattice is None):
            raise self.refusal('takes a cell only with symmetry = "translation" and system.lattice: remove ansatz.cell')
        if self.filters:
            return self
        n_sites, order = hamiltonian.n_sites, len(_group(self.sector(hamiltonian)))
        wanted = max(_UNITS_PER_SITE * n_sites / order, _LEAST_PARAMETERS / n_sites, 2)
        affordable = max(_MOST_PARAMETERS / n_sites, n_sites / order)
        return replace(self, filters=math.ceil(min(wanted, affordable)))

    def sector(self, hamiltonian: Hamiltonian) -> Sector:
        """Return the sector of `hamiltonian` in which the symmetries leave ψ as it is, in the basis of the ansatz."""
        lattice = hamiltonian.lattice
        symmetry = self.symmetry if lattice is not None or hamiltonian.permutations else "none"
        patch = lattice.per_axis("ansatz.cell", self.cell) if lattice and self.cell else (1,)
        is_even = self.even and hamiltonian.has_signs() is False and hamiltonian.has_spin_flip()
        return Sector(hamiltonian, symmetry, built_in=True, patch=patch, is_even=is_even)

    def parameters_from(self, earlier: Self, saved: Arrays, fresh: Arrays, hamiltonian: Hamiltonian) -> Arrays:
        """Return the arrays `saved` of an `earlier` state of `hamiltonian`, with faint new filters from `fresh`."""
        self.require_growth(earlier, "filters", kept=("symmetry", "cell", "even"))
        order = len(_group(self.sector(hamiltonian)))
        added = {name: 0 * array for name, array in fresh.items()}
        added["params/kernel"] = faint(fresh["params/kernel"]) / order**0.25
        return added | {name: within(array, added.get(name, array)) for name, array in saved.items()}

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> "nn.Module":
        """Return the RBM for `hamiltonian`, which has the symmetries of `sector`."""
        from vmcsr.models.rbm.tied import TiedRBM

        assert self.filters is not None
        return TiedRBM(Constant.of(_group(sector)), self.filters, bool(sector.spin_flip), np.dtype(self.dtype).type)

    def work(self, hamiltonian: Hamiltonian, sector: Sector) -> Work:
        """Return the cost of the RBM on `hamiltonian`, with a hidden unit for each filter and symmetry of `sector`."""
        assert self.filters is not None
        hidden = self.filters * len(_group(sector)) * (1 if self.is_positive() else 3)
        return Work(5e-10 * hidden, (1e-8 + 3e-10 * hamiltonian.n_sites) * hidden, self.filters * hamiltonian.n_sites)


def _group(sector: Sector) -> np.ndarray:
    """Return the permutations of the sites that `sector` has, (G, n_sites), without the spin flip."""
    return sector.projection().arguments()[0]
