"""What the models of spins ½ share: Pauli matrices, and the sign rule."""

from typing import Annotated, Self

import numpy as np

from vmcsr.errors import InputError
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.schema import Switch, key

X = np.array([[0.0, 1.0], [1.0, 0.0]])
ZZ = np.diag([1.0, -1.0, -1.0, 1.0])
XX_PLUS_YY = np.fliplr(np.diag([0.0, 2.0, 2.0, 0.0]))


class SpinModel(Hamiltonian, frozen=True, kw_only=True):
    sign_rule: Annotated[Switch, key("Marshall's rule, where the first bonds allow it.")] = "auto"

    def completed(self, *, sampled_directly: bool = False) -> Self:
        if self.sign_rule is True and self.marshall_sites() is None:
            raise InputError(
                "system.sign_rule = true needs bipartite nearest-neighbour bonds, and these are frustrated "
                '(a periodic axis of odd length does that too). Set it to "auto" or false'
            )
        return self

    def rotated_sites(self) -> np.ndarray:
        sites = self.marshall_sites()
        return super().rotated_sites() if self.sign_rule is False or sites is None else sites

    def ground_state_parity(self) -> int:
        return flip_parity(self.marshall_sites()) if self.obeys_marshall() else 0


def flip_parity(sites: np.ndarray | None) -> int:
    """Of the factor (−1)^(spins down on `sites`), under σ → −σ."""
    return 1 if sites is None else (-1) ** int(sites.sum())
