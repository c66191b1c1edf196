"""What a Hamiltonian gives. Only `operator` is needed: the other methods claim nothing until they are overridden.

A job is read and checked without JAX, so methods import NetKet themselves.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from vmcsr.errors import InputError
from vmcsr.physics.lattices import Bond, Graph, Lattice
from vmcsr.schema import Keys

NO_CUTOFF = 1e-300  # NetKet drops elements below 1e-10, whatever the unit of energy is. With 0 it would keep zeros.


class Hamiltonian(Keys, frozen=True, kw_only=True):
    """A subclass's fields are its keys under [system], and the first line of its docstring is its formula."""

    graph: Graph  # a lattice or a bond list; None for the user's own operator

    default_ansatz: ClassVar[str] = "rbm"
    has_fermions: ClassVar[bool] = False
    observables: ClassVar[dict[str, tuple[str, ...]]] = {}  # those that apply, each with the parts that do

    @property
    def n_sites(self) -> int:
        return self.graph.n_sites

    @property
    def lattice(self) -> Lattice | None:
        return self.graph if isinstance(self.graph, Lattice) else None

    def completed(self, *, sampled_directly: bool = False) -> Self:
        """With the defaults that depend on other keys. Raises InputError if the keys do not go together."""
        return self

    def hilbert(self) -> Any:
        import netket as nk

        return nk.hilbert.Spin(0.5, self.n_sites, total_sz=self.fixed_sz())

    def operator(self, *, physical: bool = False) -> Any:
        """A NetKet operator, in the basis of `rotated_sites`; with `physical`, before any spin is rotated."""
        raise NotImplementedError

    def move_rule(self) -> Any:
        """NetKet's rule for the chains. With None, the moves are read from the operator."""

    def sigma_z(self, x: np.ndarray) -> np.ndarray:
        """(..., n_sites), from configurations."""
        return x

    def hopping(self) -> np.ndarray:
        """For fermions: the matrix of the terms c†c, (n_sites, n_sites)."""
        raise NotImplementedError

    # Signs

    def marshall_sites(self) -> np.ndarray | None:
        """The mask of the spins that the sign rule rotates by π about z; None where there is no such rule."""
        return None

    def rotated_sites(self) -> np.ndarray:
        """The mask of those that are rotated in the basis of `operator`, where ψ lacks (−1)^(spins down on them)."""
        return np.zeros(self.n_sites, bool)

    def obeys_marshall(self) -> bool:
        """Whether the sign rule leaves no positive element off the diagonal, and so gives the ground state's signs."""
        return False

    def has_signs(self) -> bool | None:
        """Whether `operator` has a positive or complex element off the diagonal. With None, elements are sampled."""
        return None

    # Symmetries beyond those of the lattice, and the default sector

    def fixed_sz(self) -> float | None:
        """The total magnetisation, in spin-½ units, if the space fixes it."""
        return None

    def has_spin_flip(self) -> bool:
        """Whether σ → −σ is a symmetry within the space."""
        return False

    def ground_state_parity(self) -> int:
        """Under σ → −σ, in the physical basis; 0 if it may be either."""
        return 0

    def may_break_lattice_parity(self) -> bool:
        """Whether the ground state may be odd under a reflection or a shift by one cell, and no rule says which."""
        return False

    # Energies that are known without a run

    def hot_energy(self) -> float | None:
        """At infinite temperature, with independent sites as in VarBench. With None it is sampled."""
        return None

    def classical_energy(self) -> float | None:
        """The lowest energy, where H is diagonal and all its terms can be lowest at once."""
        return None

    def parallel_spins(self) -> tuple[float, bool] | None:
        """Their energy, and whether it is certainly the lowest, if only a default keeps them out of the space."""
        return None


def require_couplings(key: str, bonds: Sequence[Bond]) -> None:
    if not any(bond.coupling for bond in bonds):
        raise InputError(f"system.{key}: every coupling is 0, so there is nothing to minimise")


def pairs_to_swap(bonds: Sequence[Bond], n_sites: int) -> list[tuple[int, int]]:
    """The bonds, and links between the pieces of a bond list, each of which would else keep its magnetisation."""
    from vmcsr.sampling.moves.reach import components

    pairs = sorted({(i, j) for i, j, _ in bonds})
    _, firsts = np.unique(components(pairs, n_sites), return_index=True)
    return pairs + [(int(firsts[0]), int(first)) for first in firsts[1:]]
