"""The ansatz that a job gets if it names none."""

from typing import Any, ClassVar, Self, cast

from msgspec.structs import replace

from vmcsr.models.ansatze import ANSATZE
from vmcsr.models.ansatze.base import Ansatz
from vmcsr.models.ansatze.pair import PairAnsatz, counts_of
from vmcsr.models.ansatze.pair_stages import SMALL, pair_stages
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sites import Spins

_MOST_SITES_FOR_PAIRS = 400
_MOST_SITES_FOR_A_PFAFFIAN = 20  # An amplitude takes of the order of sites³ operations, and the solve sites⁴.


class AutoAnsatz(Ansatz, frozen=True, kw_only=True):
    """One of the others, chosen from the system."""

    chooses_another: ClassVar = True

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        """Return the ansatz, of another kind, that is chosen for `hamiltonian`. It takes over `init` and `dtype`."""
        chosen = _pairs_for(hamiltonian) or ANSATZE[hamiltonian.default_ansatz]()
        chosen = replace(chosen, init=self.init, dtype=self.dtype or chosen.dtype)
        chosen = chosen.completed(hamiltonian if chosen.suits_120() else hamiltonian.allowing_120(False))
        return cast(Self, chosen)  # `chooses_another` tells callers that the kind differs.

    def stages(self, hamiltonian: Hamiltonian) -> list[dict[str, Any]]:
        """Return the keys of each stage for `hamiltonian`. Only a pair state with determinants has stages."""
        chosen: Ansatz = self.completed(hamiltonian)
        if isinstance(chosen, PairAnsatz) and chosen.pairs != "any":
            return pair_stages(chosen, hamiltonian.allowing_120(False))
        return []


def _pairs_for(hamiltonian: Hamiltonian) -> PairAnsatz | None:
    """Return a pair state for fermions with spin and for spins ½ with signs, if it is affordable, and else None."""
    if hamiltonian.needs_netket or hamiltonian.n_sites > _MOST_SITES_FOR_PAIRS:
        return None
    counts = counts_of(hamiltonian)
    has_both_spins = len(counts) == 2 and min(counts) > 0
    if hamiltonian.is_fermionic:
        return PairAnsatz(alpha=2) if has_both_spins else None
    if hamiltonian.sites != Spins(0.5) or hamiltonian.has_signs() is False:
        return None
    if has_both_spins and not hamiltonian.has_estimated_sz():
        return PairAnsatz(dtype="complex128" if hamiltonian.n_sites <= SMALL else None)
    return PairAnsatz(pairs="any") if hamiltonian.n_sites <= _MOST_SITES_FOR_A_PFAFFIAN else None
