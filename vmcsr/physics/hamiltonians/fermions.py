"""What the models of fermions share. NetKet's modes are the sites with spin down, then those with spin up."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import numpy as np

from vmcsr.errors import InputError
from vmcsr.physics.hamiltonians.base import N_RANDOM_LEVELS
from vmcsr.physics.hamiltonians.summed import Summed
from vmcsr.physics.lattices import MAX_SITES, Bond, marshall_sublattice
from vmcsr.physics.symmetry import signs_of_permutations
from vmcsr.schema import Number, key

if TYPE_CHECKING:
    from netket.hilbert import DiscreteHilbert

Up = Annotated[int, key("Fermions with spin up.", ge=0, le=MAX_SITES)]
Down = Annotated[int, key("Fermions with spin down.", ge=0, le=MAX_SITES)]
Hopping = Annotated[Number, key("The hopping between neighbours.")]
Repulsion = Annotated[Number, key("The energy of a pair of neighbours.")]


class FermionModel(Summed, frozen=True, kw_only=True):
    """A model of fermions, with a fixed number of each spin."""

    default_ansatz: ClassVar = "backflow"
    has_fermions: ClassVar = True

    def completed(self, *, sampled_directly: bool = False) -> Self:
        """Check the numbers of fermions, and return the model. `sampled_directly` makes no difference."""
        counts = dict(reversed(self.fixed_levels().items()))
        for name, count in counts.items():
            if count > self.n_sites:
                raise InputError(f"system.{name} = {count}: expected 0 to {self.n_sites}, the number of sites")
        if not any(count % self.n_sites for count in counts.values()):
            names = " and ".join(f"system.{name}" for name in counts)
            raise InputError(f"{names}: no fermion can move, so there is nothing to minimise")
        return super().completed()

    def hopping(self) -> np.ndarray:
        """Return the Hamiltonian of one fermion alone in the last block of modes, (n_sites, n_sites)."""
        return self._one_body(self.sites.n_blocks - 1)

    def zeeman_energies(self) -> np.ndarray:
        """Return by how much one fermion with spin down lies above one with spin up, on each site."""
        return (self._one_body(0) - self.hopping()).diagonal().real

    def _one_body(self, block: int) -> np.ndarray:
        """Return the Hamiltonian of one fermion alone in this `block` of modes."""
        matrix, first = np.zeros((self.n_sites,) * 2, complex), self.n_sites * block
        for part in self.terms.products:
            if sorted(part.charges[part.charges != 0]) == [-1, 1]:
                ends = [int(part.charges.argmax()), int(part.charges.argmin())]
                empty = [self.sites.matrix(word)[0, 0] for k, word in enumerate(part.words) if k not in ends]
                factor = np.sign(ends[1] - ends[0]) * np.prod(empty)
            else:
                ends, factor = [0, 0], part.words == ("+-",)
            inside = np.all(part.modes[:, ends] // self.n_sites == block, axis=1)
            np.add.at(matrix, tuple(part.modes[inside][:, ends].T - first), factor * part.factors[inside])
        return matrix if matrix.imag.any() else matrix.real

    def fermion_counts(self) -> tuple[int, ...]:
        """Return the number of fermions of each spin, in the order of the blocks of modes."""
        return tuple(self.fixed_levels().values())

    def has_complex_orbitals(self) -> bool:
        """Return whether any term of H is complex."""
        return not self.terms.is_real()

    def closed_shell_levels(self) -> np.ndarray | None:
        """Return the levels of one fermion as columns, lowest first, or None if a degenerate shell is partly filled."""
        return self._shells[0] if self._has_closed_shells() else None

    def hilbert(self) -> "DiscreteHilbert":
        """Return NetKet's space of fermions, with the number of each spin fixed."""
        return _space_of(self.n_sites, tuple(self.fixed_levels().values()))

    def random_levels(self) -> Iterator[np.ndarray]:
        """Yield some thousand configurations, as the occupation of each mode. They are the same at every call."""
        rng = np.random.default_rng(0)
        counts = list(self.fixed_levels().values())
        for _ in range(N_RANDOM_LEVELS):
            if np.isfinite(self.on_site_repulsion()):
                blocks = [rng.permutation(self.n_sites) < count for count in counts]
            else:  # No site holds two fermions, so each spin takes its own stretch of one order of the sites.
                order = rng.permutation(self.n_sites)
                blocks = [(start <= order) & (order < end) for start, end in pairwise(np.cumsum([0, *counts]))]
            yield np.concatenate(blocks).astype(np.int8)

    # The default sector

    def has_spin_rotation(self) -> bool:
        """Return whether the fermions are electrons, and no added term tells one direction of their spin."""
        added = (term for name, terms in self.placed_terms.items() if name.startswith("term.") for term in terms)
        return self.sites.n_blocks == 2 and all(set(term.names) <= {"c+", "c", "n", "s"} for term in added)

    def ground_state_spin(self) -> float | None:
        """Return 0 where Lieb's theorems or closed shells make the ground state a singlet, and else None."""
        return 0.0 if self._is_balanced() and self.has_spin_rotation() and not self.has_guessed_sector() else None

    def has_spin_flip(self) -> bool:
        """Return whether both spins have as many fermions, and H treats them alike."""
        return self._is_balanced() and self.terms.is_kept_by_flip()

    def ground_state_parity(self) -> int:
        """Return the parity of a singlet under the swap of the spins, or 0 unless both have as many fermions."""
        return (-1) ** self.fixed_levels()["n_up"] if self._is_balanced() else 0

    def ground_state_characters(self, permutations: np.ndarray) -> np.ndarray:
        """Return the characters of a Mott antiferromagnet, or of free fermions, under the `permutations` (G, n_sites).

        An open shell of singlet pairs is taken as even.
        """
        sides = self._neel_sites
        if sides is not None:  # Π_i (c†_i↑ ± c†_i↓), by Marshall's rule and Lieb's theorem
            signs = signs_of_permutations(permutations)
            return signs * np.where(sides[permutations[:, 0]] == sides[0], 1, self.ground_state_parity())
        if self._is_balanced() and not self._has_closed_shells():
            return np.ones(len(permutations))
        each = [[np.linalg.det(filled[image].conj().T @ filled) for image in permutations] for filled in self._filled]
        return np.where(np.isclose(np.abs(each), 1).all(axis=0), np.prod(each, axis=0), 0)

    def has_guessed_sector(self) -> bool:
        """Return whether neither closed shells nor Lieb's theorems give the quantum numbers of the ground state."""
        if self._has_closed_shells() and np.isfinite(self.on_site_repulsion()):
            return False
        sides = self._neel_sites
        if sides is not None:
            is_bipartite = not np.triu(self.hopping(), 1)[sides[:, None] == sides].any()
            return not (is_bipartite and self.terms.is_real())
        return not (self._is_balanced() and self.on_site_repulsion() < 0 and self.terms.is_real())

    def _is_balanced(self) -> bool:
        counts = list(self.fixed_levels().values())
        return len(counts) == 2 and counts[0] == counts[1]

    @cached_property
    def _neel_sites(self) -> np.ndarray | None:
        """The mask of one of two equal sublattices, for a half-filled band of fermions that repel each other."""
        if not self._is_balanced() or sum(self.fixed_levels().values()) != self.n_sites:
            return None
        if self.on_site_repulsion() <= 0 or (self._has_closed_shells() and np.isfinite(self.on_site_repulsion())):
            return None
        sides = marshall_sublattice(self.n_sites, [Bond(i, j, 1.0) for i, j, _ in self.graph.bonds()])
        return sides if sides is not None and 2 * sides.sum() == self.n_sites else None

    @cached_property
    def _shells(self) -> tuple[np.ndarray, np.ndarray]:
        """The levels of one fermion as columns, lowest first, and for each the number of its degenerate shell."""
        energies, levels = np.linalg.eigh(self.hopping())
        return levels, np.cumsum(np.diff(energies, prepend=-np.inf) > 1e-9 * abs(energies).max())

    def _has_closed_shells(self) -> bool:
        shells = self._shells[1]
        return all(shells[n - 1] != shells[n] for n in self.fixed_levels().values() if 0 < n < self.n_sites)

    @cached_property
    def _filled(self) -> list[np.ndarray]:
        """The occupied levels of each spin. Those of an open shell are waves, as far as there are translations."""
        (levels, shells), hopping, lattice = self._shells, self.hopping(), self.lattice
        splitting = np.zeros(hopping.shape, complex)
        for axis, step in enumerate(map(lattice.translation, lattice.unit_shifts()) if lattice else ()):
            if np.allclose(hopping[np.ix_(step, step)], hopping):
                splitting += np.eye(self.n_sites)[step] * (1 + 0.37j) / np.pi**axis
        filled = []
        for count in filter(None, self.fixed_levels().values()):
            last = levels[:, shells == shells[count - 1]]
            waves = last @ np.linalg.eigh(last.conj().T @ (splitting + splitting.conj().T) @ last)[1]
            filled.append(np.hstack([levels[:, shells < shells[count - 1]], waves])[:, :count])
        return filled


@lru_cache(maxsize=16)
def _space_of(n_sites: int, counts: tuple[int, ...]) -> "DiscreteHilbert":
    """Return NetKet's space with these `counts` of each spin. It is kept, since a large one is slow to build."""
    import netket as nk

    if len(counts) == 1:
        return nk.hilbert.SpinOrbitalFermions(n_sites, n_fermions=counts[0])
    return nk.hilbert.SpinOrbitalFermions(n_sites, s=1 / 2, n_fermions_per_spin=counts)
