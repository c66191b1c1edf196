"""The Hubbard model. NetKet's modes are the sites with spin down, then those with spin up."""

import warnings
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from vmcsr.errors import InputError
from vmcsr.physics.hamiltonians.base import NO_CUTOFF, Hamiltonian, pairs_to_swap, require_couplings
from vmcsr.physics.lattices import MAX_SITES
from vmcsr.schema import Number, key


class Hubbard(Hamiltonian, frozen=True, kw_only=True):
    """H = −t Σ (c†c + h.c.) + U Σ n↑n↓"""

    t: Annotated[Number, key("The hopping between neighbours.")] = 1.0
    U: Annotated[Number, key("The energy of a doubly occupied site.")]
    n_up: Annotated[int, key("Fermions with spin up.", ge=0, le=MAX_SITES)]
    n_down: Annotated[int, key("Fermions with spin down.", ge=0, le=MAX_SITES)]

    default_ansatz: ClassVar = "backflow"
    has_fermions: ClassVar = True
    observables: ClassVar = {"magnetisation": ("staggered",), "correlations": (), "structure_factor": ()}

    def completed(self, *, sampled_directly: bool = False) -> Self:
        require_couplings("t", self.graph.bonds(self.t))
        for name, count in (("n_up", self.n_up), ("n_down", self.n_down)):
            if count > self.n_sites:
                raise InputError(f"system.{name} = {count}: expected 0 to {self.n_sites}, the number of sites")
        if not self.n_up % self.n_sites and not self.n_down % self.n_sites:
            raise InputError("system.n_up and system.n_down: no fermion can move, so there is nothing to minimise")
        return self

    def hilbert(self) -> Any:
        import netket as nk

        return nk.hilbert.SpinOrbitalFermions(self.n_sites, s=1 / 2, n_fermions_per_spin=(self.n_down, self.n_up))

    def operator(self, *, physical: bool = False) -> Any:
        import netket as nk

        n, bonds = self.n_sites, self.graph.bonds(self.t)
        hops = [(a + block, b + block, t) for i, j, t in bonds for a, b in ((i, j), (j, i)) for block in (0, n)]
        terms = [((a, 1), (b, 0)) for a, b, _ in hops] + [((i, 1), (i, 0), (i + n, 1), (i + n, 0)) for i in range(n)]
        weights = [-t for *_, t in hops] + [self.U] * n
        operator = nk.operator.FermionOperator2nd(self.hilbert(), terms, weights, cutoff=NO_CUTOFF, dtype=float)
        # On first use NetKet advises an operator with fewer zero elements. Our local energies skip those.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            _ = operator.max_conn_size
        return operator

    def move_rule(self) -> Any:
        import netket as nk

        n, pairs = self.n_sites, pairs_to_swap(self.graph.bonds(), self.n_sites)
        return nk.sampler.rules.ExchangeRule(clusters=pairs + [(i + n, j + n) for i, j in pairs])

    def sigma_z(self, x: np.ndarray) -> np.ndarray:
        """n↑ − n↓"""
        return x[..., self.n_sites :] - x[..., : self.n_sites]

    def hopping(self) -> np.ndarray:
        matrix = np.zeros((self.n_sites, self.n_sites))
        for i, j, t in self.graph.bonds(self.t):
            matrix[[i, j], [j, i]] -= t
        return matrix

    def hot_energy(self) -> float:
        return self.U * self.n_up * self.n_down / self.n_sites
