"""The Ising model in a transverse field."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from vmcsr.errors import InputError
from vmcsr.physics.hamiltonians.spins import SpinModel
from vmcsr.physics.hamiltonians.summed import Couplings
from vmcsr.physics.lattices import Bond, Lattice, marshall_sublattice
from vmcsr.physics.placing import PlacedTerm, Places
from vmcsr.schema import Number, key

_MOST_SITES_FOR_ALL_PAIRS = 1024


class Ising(SpinModel, frozen=True, kw_only=True):
    """H = −J Σ σᶻσᶻ − J2 Σ' σᶻσᶻ − h Σ σˣ − hz Σ σᶻ"""

    J: Annotated[Number, key("The coupling of neighbours.")] = 1.0
    h: Annotated[Number, key("The transverse field.")]
    hz: Annotated[Number, key("The longitudinal field.")] = 0.0
    J2: Annotated[Number, key("The coupling of second neighbours.")] = 0.0
    decay: Annotated[
        Annotated[float, Meta(ge=0, le=100)] | None, key("All pairs get J / r^decay, with r = 1 for neighbours.")
    ] = None

    def couplings(self) -> Couplings:
        """Return the two couplings and the two fields, under the job keys J, J2, h and hz."""
        if self.decay is None:
            first = self.on_bonds("z z", -self.J, "J")
        else:
            first = [PlacedTerm(("z", "z"), -self.J, self._all_pairs())]
        second = self.on_bonds("z z", -self.J2, "J2", 2)
        return {"J": first, "J2": second, "h": self.on_sites("x", -self.h), "hz": self.on_sites("z", -self.hz)}

    def _all_pairs(self) -> Places:
        """Return all pairs of sites, weighted by 1 / r^decay for the distance r between their nearest images."""
        lattice = self.graph
        if not isinstance(lattice, Lattice) or self.n_sites > _MOST_SITES_FOR_ALL_PAIRS:
            raise InputError(
                f"system.decay needs a lattice of at most {_MOST_SITES_FOR_ALL_PAIRS} sites, and no bond list"
            )
        pairs = np.column_stack(np.triu_indices(self.n_sites, 1))
        r = np.linalg.norm(lattice.nearest_images(*pairs.T)[0], axis=1) / lattice.cell.shell(1).length
        return Places(pairs, r ** -float(self.decay or 0), np.zeros(pairs.shape), "pairs of sites")

    def classical_energy(self) -> float | None:
        """Return the lowest energy if H has only terms σᶻσᶻ and they are not frustrated, and else None."""
        part, *others = self.terms.products
        if others or part.words != ("z", "z"):
            return None
        bonds = list(map(Bond, *part.modes.T.tolist(), part.factors.real.tolist()))
        return None if marshall_sublattice(self.n_sites, bonds) is None else -float(abs(part.factors).sum())
