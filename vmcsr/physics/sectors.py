"""The symmetry sector that a state is held in, in NumPy alone.

Sectors are named in the physical basis. An ansatz lives in the basis of the sign rule, where ψ lacks the factor
(−1)^(spins down on the rotated sites). A symmetry that takes those sites to the others changes that factor.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hamiltonians.spins import flip_parity

_DRAWS = 2000


class Projection(NamedTuple):
    """ψ(σ[permutations[g]]) = characters[g] ψ(σ), and ψ(−σ) = spin_flip ψ(σ) unless that is 0."""

    permutations: np.ndarray
    characters: np.ndarray
    spin_flip: int


@dataclass(frozen=True)
class Sector:
    """That of a projected state, in which whatever is not chosen is as in Marshall's state, or a `built_in` one."""

    hamiltonian: Hamiltonian
    symmetry: str = "none"  # of the lattice; or "translation", or "full"
    chosen_wave_vector: Sequence[int] | None = None  # in units of 2π / size
    chosen_spin_flip: int | str = 0  # ±1, 0 for no projection, or "auto"
    built_in: bool = False  # The ansatz is not projected, but is invariant by its form, in the rotated basis:
    patch: Sequence[int] = (1,)  # under shifts by so many cells,
    is_even: bool = False  # or under σ → −σ.
    rule: int = 2  # for the defaults. By rule 1, that of the first release, a frustrated lattice has the parity +1.

    @property
    def is_restricted(self) -> bool:
        return self.symmetry != "none" or self.spin_flip != 0

    @property
    def is_chosen(self) -> bool:
        """Whether a quantum number is given, so that the lowest state here need not be the ground state."""
        return self.chosen_wave_vector is not None or self.chosen_spin_flip in (-1, 1)

    @property
    def is_chosen_in_full(self) -> bool:
        """Whether no quantum number is left to a default."""
        if not (self.is_chosen and (lattice := self.hamiltonian.lattice)):
            return False
        open_wave_vector = self.chosen_wave_vector is None and any(lattice.periodic)
        return not open_wave_vector and not (self.chosen_spin_flip == "auto" and self.spin_flip)

    @cached_property
    def omits_lattice_parities(self) -> bool:
        """Whether reflections and shifts by one cell are left out: to take all as even could exclude every singlet."""
        if self.rule == 1 or self.built_in or self.symmetry == "none" or self.chosen_spin_flip == 1:
            return False
        return not self.is_chosen_in_full and self.hamiltonian.may_break_lattice_parity()

    @property
    def has_point_group(self) -> bool:
        return self.symmetry == "full" and not self.omits_lattice_parities

    @property
    def strides(self) -> list[int] | None:
        """The cells along each axis by which the kept translations shift; None if that is 1 for all."""
        strides, lattice = list(self.patch), self.hamiltonian.lattice
        if lattice and self.omits_lattice_parities and self.chosen_wave_vector is None:
            strides = [2 - n % 2 if wraps else 1 for n, wraps in zip(lattice.size, lattice.periodic, strict=True)]
        return strides if max(strides) > 1 else None

    @cached_property
    def spin_flip(self) -> int:
        """The parity under σ → −σ, in the physical basis; 0 if there is none."""
        hamiltonian = self.hamiltonian
        if not hamiltonian.has_spin_flip():
            return 0
        if self.is_even:
            return flip_parity(hamiltonian.rotated_sites())
        if isinstance(self.chosen_spin_flip, int):
            return self.chosen_spin_flip
        if self.symmetry != "full":
            return 0
        return flip_parity(hamiltonian.marshall_sites()) if self.rule == 1 else hamiltonian.ground_state_parity()

    @property
    def wave_vector(self) -> list[int] | None:
        """In the physical basis, in units of 2π / size; None unless all translations are kept."""
        lattice = self.hamiltonian.lattice
        if self.symmetry == "none" or not lattice or not any(lattice.periodic) or self.strides:
            return None
        if self.chosen_wave_vector is not None:
            return np.mod(self.chosen_wave_vector, lattice.size).tolist()
        steps = np.array([lattice.translation(step) for step in np.diag(np.array(lattice.periodic, int)).tolist()])
        return np.where(self._characters(steps, self._signed_sites()) < 0, np.array(lattice.size) // 2, 0).tolist()

    def projection(self) -> Projection:
        """In the rotated basis."""
        lattice, rotated = self.hamiltonian.lattice, self.hamiltonian.rotated_sites()
        spin_flip = self.spin_flip * flip_parity(rotated)
        if lattice is None or self.symmetry == "none":
            return Projection(np.arange(len(rotated))[None], np.ones(1), spin_flip)
        permutations = lattice.space_group() if self.has_point_group else lattice.translations(self.strides)
        if self.chosen_wave_vector is None:  # The ansatz supplies those of the signs that the basis does not.
            return Projection(permutations, self._characters(permutations, rotated ^ self._signed_sites()), spin_flip)
        wave = np.exp(2j * np.pi * lattice.cell_of_sites() @ (np.array(self.chosen_wave_vector) / lattice.size))
        shifts = wave[permutations] / wave
        # Only the symmetries that keep the wave vector stay.
        kept = np.isclose(shifts, shifts[:, :1]).all(axis=1)
        characters = np.real_if_close(shifts[kept, 0], 1e6) * self._characters(permutations[kept], rotated)
        return Projection(permutations[kept], characters, spin_flip)

    def _signed_sites(self) -> np.ndarray:
        """By default the physical state transforms like (−1)^(spins down on these)."""
        marshall = self.hamiltonian.marshall_sites()
        return self.hamiltonian.rotated_sites() if self.built_in or marshall is None else marshall

    def _characters(self, permutations: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Those of the factor (−1)^(spins down on `sites`)."""
        n_down = round(len(sites) / 2 - (self.hamiltonian.fixed_sz() or 0))
        return np.where(np.any(sites[permutations] != sites, axis=1), (-1.0) ** n_down, 1.0)


def is_empty(projection: Projection, total_sz: float | None) -> bool:
    """A configuration has amplitude in a sector unless a symmetry that leaves it as it is has a character ≠ 1.

    Only in a space of a few configurations can that befall nearly all, so random ones settle the question.
    """
    permutations, characters, spin_flip = projection
    rng, n_sites = np.random.default_rng(0), permutations.shape[1]
    for _ in range(_DRAWS):
        n_up = rng.integers(n_sites + 1) if total_sz is None else n_sites / 2 + total_sz
        up = rng.permutation(n_sites) < n_up
        same = up[permutations] == up
        factors = characters[same.all(axis=1)]
        if spin_flip:
            factors = np.append(factors, spin_flip * characters[~same.any(axis=1)])
        if np.allclose(factors, 1):
            return False
    return True


def describe_sector(name: dict[str, Any]) -> str:
    """The quantum numbers that are fixed, from result.json's form of them, as a job file would give them."""
    unset = {"symmetry": "none", "spin_flip": 0}
    fixed = {key: value for key, value in name.items() if value is not None and value != unset.get(key)}
    texts = {key: f"{value:g}" if isinstance(value, float) else json.dumps(value) for key, value in fixed.items()}
    return ", ".join(f"{key} = {text}" for key, text in texts.items()) or "the whole Hilbert space"
