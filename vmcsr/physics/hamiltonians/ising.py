"""The Ising model in a transverse field."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np

from vmcsr.physics.hamiltonians.base import NO_CUTOFF, require_couplings
from vmcsr.physics.hamiltonians.spins import ZZ, SpinModel, X
from vmcsr.physics.lattices import marshall_sublattice
from vmcsr.schema import Number, key


class Ising(SpinModel, frozen=True, kw_only=True):
    """H = −J Σ σᶻσᶻ − h Σ σˣ"""

    J: Annotated[Number, key("The coupling of neighbours.")] = 1.0
    h: Annotated[Number, key("The transverse field.")]

    observables: ClassVar = {"magnetisation": ("x",), "correlations": ("dot",), "structure_factor": ()}

    def completed(self, *, sampled_directly: bool = False) -> Self:
        if not self.h:
            require_couplings("J", self.graph.bonds(self.J))
        return super().completed()

    def operator(self, *, physical: bool = False) -> Any:
        import netket as nk

        h = -self.h if self.rotated_sites().any() and not physical else self.h
        bonds, sites = self.graph.bonds(self.J), [[i] for i in range(self.n_sites)]
        pairs, couplings = [[i, j] for i, j, _ in bonds], [bond.coupling for bond in bonds]
        if len(set(couplings)) == 1:
            return nk.operator.Ising(self.hilbert(), np.array(pairs), h=h, J=-couplings[0])  # NetKet's sign of J
        terms = [-J * ZZ for J in couplings] + [-h * X] * self.n_sites
        return nk.operator.LocalOperator(self.hilbert(), terms, pairs + sites, mel_cutoff=NO_CUTOFF)

    def move_rule(self) -> Any:
        import netket as nk

        return nk.sampler.rules.LocalRule()

    def marshall_sites(self) -> np.ndarray:
        return np.full(self.n_sites, self.h < 0)

    def obeys_marshall(self) -> bool:
        return True

    def has_signs(self) -> bool:
        return self.h < 0 and not self.rotated_sites().any()

    def has_spin_flip(self) -> bool:
        return True

    def hot_energy(self) -> float:
        return 0.0

    def classical_energy(self) -> float | None:
        bonds = self.graph.bonds(-self.J)
        if self.h or marshall_sublattice(self.n_sites, bonds) is None:
            return None
        return -sum(abs(bond.coupling) for bond in bonds)
