"""What spins and bosons share: a rotation of some sites by π may make the ground state positive."""

from functools import cached_property
from typing import Annotated, Self

import numpy as np

from vmcsr.errors import InputError
from vmcsr.physics.hamiltonians.summed import Summed
from vmcsr.physics.lattices import Bond, marshall_sublattice
from vmcsr.schema import Switch, key


class Signed(Summed, frozen=True, kw_only=True):
    """A model of spins or bosons, whose ansatz may work in a basis that a sign rule has rotated."""

    sign_rule: Annotated[Switch, key("Marshall's rule or the 120° one, where the bonds allow it.")] = "auto"

    def completed(self, *, sampled_directly: bool = False) -> Self:
        """Check the keys and return the model. With sign_rule = true, the bonds must allow a sign rule.

        `sampled_directly`, which says that the ansatz needs no Markov chains, makes no difference here.
        """
        super().completed()
        if self.sign_rule is True and self.marshall_sites() is None and not self.sign_angles().any():
            raise InputError(
                "system.sign_rule = true needs bipartite nearest-neighbour bonds, or an antiferromagnet on three "
                "sublattices, and these are frustrated (the length of a periodic axis can do that too). "
                'Set it to "auto" or false'
            )
        return self

    def sign_angles(self) -> np.ndarray:
        """Return the angle by which the sign rule rotates each site, (n_sites,).

        It is π on the `marshall_sites` and 0 on the others. Without such sites, or with sign_rule = false, all are 0.
        """
        sites = self.marshall_sites()
        return super().sign_angles() if self.sign_rule is False or sites is None else np.pi * sites

    def marshall_sites(self) -> np.ndarray | None:
        """Return the mask of the sites that Marshall's rule rotates by π, (n_sites,), or None if H is frustrated.

        The mask does not depend on whether the job uses the rule.
        """
        return self._for_all_terms

    @cached_property
    def _for_all_terms(self) -> np.ndarray | None:
        """The mask of the sites whose rotation makes the real part of each flip and exchange negative, or None."""
        bonds: list[Bond] = []
        for part in self.spread_terms.off_diagonal():
            if len(part.words) <= 2 and np.all(abs(part.charges) == 1):
                # A flip is a bond to one more site, before the others, which is never rotated.
                ends = np.pad(part.modes + 1, ((0, 0), (2 - len(part.words), 0)))
                bonds += map(Bond, *ends.T.tolist(), part.factors.real.tolist())
        sites = marshall_sublattice(self.n_sites + 1, bonds)
        return None if sites is None else sites[1:]

    def obeys_marshall(self) -> bool:
        """Return whether Marshall's rule is known to leave no positive or complex element off the diagonal.

        The rule then gives the signs of the ground state.
        """
        sites = self.marshall_sites()
        return sites is not None and self.spread_terms.rotated(np.pi * sites).has_signs() is False
