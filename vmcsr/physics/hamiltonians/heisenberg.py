"""The Heisenberg model, with second neighbours and an anisotropy."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec.structs import replace

from vmcsr.errors import InputError
from vmcsr.physics.hamiltonians.base import NO_CUTOFF, pairs_to_swap, require_couplings
from vmcsr.physics.hamiltonians.spins import XX_PLUS_YY, ZZ, SpinModel
from vmcsr.physics.lattices import Bond, marshall_sublattice
from vmcsr.schema import Number, key, show


class Heisenberg(SpinModel, frozen=True, kw_only=True):
    """H = J Σ σ·σ + J2 Σ' σ·σ"""

    J: Annotated[Number, key("The coupling of first neighbours.")] = 1.0
    J2: Annotated[Number, key("That of second neighbours.")] = 0.0
    delta: Annotated[Number, key("The factor of σᶻσᶻ.")] = 1.0
    total_sz: Annotated[
        Number | Literal["any"] | None, key('In spin-½ units. Unset, it is 0, or "any" for an rnn.', examples=[0])
    ] = None
    total_sz_is_default: bool = False

    observables: ClassVar = {"magnetisation": ("staggered",), "correlations": ("dot",), "structure_factor": ()}

    @cached_property
    def bonds(self) -> list[Bond]:
        """On a small periodic lattice a pair can be in both the J and the J2 sum."""
        second = self.lattice.pairs(2) if self.J2 and self.lattice else []
        return self.graph.bonds(self.J) + [Bond(i, j, self.J2) for i, j in second]

    def completed(self, *, sampled_directly: bool = False) -> Self:
        if self.J2 and not self.lattice:
            raise InputError("system.J2 needs a lattice: in a bond list, give those bonds their own couplings")
        if self.J2 and self.lattice and not self.lattice.pairs(2):
            raise InputError(f"system.J2: a lattice of size {show(self.lattice.size)} has no second neighbours")
        require_couplings("J", self.bonds)
        super().completed()
        if self.total_sz is None:
            filled = replace(self, total_sz="any" if sampled_directly else 0.0, total_sz_is_default=True)
            return filled.completed(sampled_directly=sampled_directly)
        if self.total_sz == "any" and not sampled_directly:
            raise InputError(
                'system.total_sz = "any" needs ansatz.kind = "rnn": Markov chains freeze as ψ settles in one sector'
            )
        half = self.n_sites / 2
        if self.total_sz != "any" and ((half + self.total_sz) % 1 or abs(self.total_sz) >= half):
            raise InputError(
                f"system.total_sz = {self.total_sz:g}: with {self.n_sites} sites, expected a value from "
                f"{1 - half:g} to {half - 1:g} in steps of 1, such as {half % 1:g}"
            )
        return self

    def operator(self, *, physical: bool = False) -> Any:
        import netket as nk

        rotated = np.zeros(self.n_sites, bool) if physical else self.rotated_sites()
        terms = [J * (self.delta * ZZ + (-1 if rotated[i] != rotated[j] else 1) * XX_PLUS_YY) for i, j, J in self.bonds]
        pairs = [[i, j] for i, j, _ in self.bonds]
        return nk.operator.LocalOperator(self.hilbert(), terms, pairs, mel_cutoff=NO_CUTOFF)

    def move_rule(self) -> Any:
        from netket.sampler.rules import ExchangeRule, LocalRule

        return LocalRule() if self.total_sz == "any" else ExchangeRule(clusters=pairs_to_swap(self.bonds, self.n_sites))

    def marshall_sites(self) -> np.ndarray | None:
        return marshall_sublattice(self.n_sites, self.graph.bonds(self.J))

    def obeys_marshall(self) -> bool:
        sites = self.marshall_sites()
        return sites is not None and not self._has_positive_exchange(sites)

    def has_signs(self) -> bool:
        return self._has_positive_exchange(self.rotated_sites())

    def _has_positive_exchange(self, rotated: np.ndarray) -> bool:
        return any((-J if rotated[i] != rotated[j] else J) > 0 for i, j, J in self.bonds)

    def fixed_sz(self) -> float | None:
        return None if self.total_sz == "any" else self.total_sz or 0.0

    def has_spin_flip(self) -> bool:
        return self.fixed_sz() == 0

    def ground_state_parity(self) -> int:
        """Marshall's where his rule holds, and else a singlet's, (−1)^(N/2)."""
        singlet = (-1) ** (self.n_sites // 2)
        # A frustrated ferromagnet is a singlet, or has the largest spin, whose parity is +1.
        return super().ground_state_parity() or (0 if self.J < 0 and singlet == -1 else singlet)

    def may_break_lattice_parity(self) -> bool:
        """With an odd number of pairs of spins and no sign rule, the lowest singlet is odd under one of them."""
        if not self.has_spin_flip() or self.n_sites % 4 != 2 or self.obeys_marshall():
            return False
        return self.marshall_sites() is None or self.J <= 0

    def hot_energy(self) -> float:
        return self._parallel_energy() * (2 * (self.fixed_sz() or 0) / self.n_sites) ** 2

    def parallel_spins(self) -> tuple[float, bool] | None:
        if not self.total_sz_is_default or self.total_sz == "any":
            return None
        # They are certainly lowest if they are the lowest state of every bond.
        return self._parallel_energy(), all(J * self.delta < -abs(J) for _, _, J in self.bonds if J)

    def _parallel_energy(self) -> float:
        return self.delta * sum(bond.coupling for bond in self.bonds)
