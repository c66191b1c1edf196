"""The t-J model."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np

from vmcsr.errors import InputError
from vmcsr.physics.hamiltonians.fermions import Down, FermionModel, Hopping, Up
from vmcsr.physics.hamiltonians.summed import Couplings
from vmcsr.physics.sites import Fermions
from vmcsr.schema import Number, key

if TYPE_CHECKING:
    from netket.hilbert import DiscreteHilbert

    from vmcsr.sampling.moves.move import Fitted


class TJ(FermionModel, frozen=True, kw_only=True):
    """H = −t Σ (c†c + h.c.) + J Σ (S·S − n n / 4), with no site doubly occupied"""

    t: Hopping = 1.0
    J: Annotated[Number, key("The exchange.")] = 0.0
    n_up: Up
    n_down: Down
    units: Annotated[Literal["spin"], key("It always has S = σ / 2.")] = "spin"

    @property
    def sites(self) -> Fermions:
        """Fermions with spin, at most one on a site."""
        return Fermions(2, double_occupancy=False)

    @property
    def spin_unit(self) -> float:
        """The factor of each σ, which is ½ since the model is written with S = σ / 2."""
        return 0.5

    def fixed_levels(self) -> dict[str, int]:
        """Return the number of fermions of each spin, by its key."""
        return {"n_down": self.n_down, "n_up": self.n_up}

    def on_site_repulsion(self) -> float:
        """Return infinity, since no site may be doubly occupied."""
        return np.inf

    def couplings(self) -> Couplings:
        """Return the hops and the exchange terms, by their keys."""
        exchange = self.on_bonds("s s", self.J, "J") + self.on_bonds("n n", -self.J / 4, "J")
        return {"t": self.hops("c+ c", self.t, "t"), "J": exchange}

    def completed(self, *, sampled_directly: bool = False) -> Self:
        """Check that the fermions fit on the sites, and return the model. `sampled_directly` makes no difference."""
        count = self.n_up + self.n_down
        if count > self.n_sites:
            raise InputError(
                f"system.n_up and system.n_down add up to {count}: expected at most {self.n_sites}, the sites"
            )
        return super().completed()

    def hilbert(self) -> "DiscreteHilbert":
        """Return the space of these fermions without doubly occupied sites."""
        from vmcsr.physics.singly_occupied import SinglyOccupied

        return SinglyOccupied(self.n_sites, self.n_down, self.n_up)

    def moves(self) -> "Fitted":
        """Return swaps of the contents of two sites. A pair is picked blindly, so a sweep has twice the proposals."""
        from vmcsr.sampling.moves.move import Fitted
        from vmcsr.sampling.moves.swap_sites import SwapSites

        pairs = self.pairs_to_swap()
        return Fitted(SwapSites(np.hstack([pairs, pairs + self.n_sites]).astype(np.int32)), proposals_per_site=2)

    def hot_energy(self) -> None:
        """Return None, so that the energy at infinite temperature is sampled: a site's modes are not independent."""
