"""What the models of spins share."""

from typing import Annotated, Literal

import numpy as np

from vmcsr.physics.hamiltonians.signed import Signed
from vmcsr.physics.sites import Spins
from vmcsr.schema import key

Units = Annotated[Literal["pauli", "spin"], key("With spin, S = σ / 2 takes the place of σ in H and in all results.")]


class SpinModel(Signed, frozen=True, kw_only=True):
    """A model with a spin on each site, which is a spin ½ unless a subclass says otherwise."""

    units: Units = "pauli"

    @property
    def sites(self) -> Spins:
        """Sites that each hold a spin ½."""
        return Spins()

    @property
    def spin_unit(self) -> float:
        """The factor of each σ in H and in results: ½ with units = "spin", and else 1."""
        return 0.5 if self.units == "spin" else 1.0

    def has_spin_flip(self) -> bool:
        """Return whether σ → −σ is a symmetry of H within the Hilbert space, and in the basis of `gauge` too."""
        twice = np.exp(2j * self.gauge())
        keeps_gauge = np.allclose(twice, 1 if self.fixed_sz() is None else twice[0])
        return not self.fixed_sz() and keeps_gauge and self.terms.is_kept_by_flip()

    def ground_state_parity(self) -> int:
        """Return the ground state's parity under σ → −σ in the physical basis.

        It is ±1 where Marshall's rule gives the signs of the ground state, and else 0, since it may then be either.
        """
        sites = self.marshall_sites()
        return self.sites.flip_parity(np.pi * sites) if sites is not None and self.obeys_marshall() else 0
