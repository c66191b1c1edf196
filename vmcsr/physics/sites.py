"""What a site holds, and the names of the operators on it.

Every operator is a sum of words in three letters: "+" and "-" add and remove a particle, or raise and lower a spin, and
"z" is the value that the site has in a configuration. Fermions have a mode for each spin, with "+" and "-" alone.
"""

from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, ClassVar

import numpy as np

if TYPE_CHECKING:
    from netket.hilbert import AbstractHilbert

Letter = tuple[str, int]  # a letter, and the block of modes that it acts in
Local = dict[tuple[Letter, ...], complex]  # an operator on one site: words with their factors

DOWN, UP = 0, 1


@dataclass(frozen=True)
class Sites:
    """A kind of site: the levels of its modes, and the operators that act on them.

    Attributes:
        is_fermionic: whether operators on different modes anticommute.
        particles_per_level: the change in the number of particles from one level to the next. It is −1 for spins, whose
            level counts down from m = spin while "+" raises m.
    """

    is_fermionic: ClassVar[bool] = False
    particles_per_level: ClassVar[int] = 1

    @property
    def n_blocks(self) -> int:
        """The number of modes of a site. Mode b of site j has the index b · n_sites + j."""
        return 1

    def letters(self) -> dict[str, np.ndarray]:
        """Return the matrix of each letter on the levels of one mode, (levels, levels), in NetKet's order of levels."""
        raise NotImplementedError

    def operators(self, unit: float) -> dict[str, Local]:
        """Return the operators on one site, by their names in [[system.term]].

        `unit` is the factor of σ in x, y and z: 1 for Pauli matrices, and ½ for spin operators.
        """
        raise NotImplementedError

    def summed(self) -> dict[str, tuple[str, ...]]:
        """Return the names that come in pairs, with what each stands for in the sum over the pair's common index."""
        return {}

    def matrix(self, word: str) -> np.ndarray:
        """Return the product of the letters of `word` as a matrix on the levels of one mode."""
        return reduce(np.matmul, map(self.letters().__getitem__, word))


@dataclass(frozen=True)
class Spins(Sites):
    """Sites that each hold a spin of length `spin`. The level of a site is spin − m."""

    spin: float = 0.5

    particles_per_level: ClassVar = -1

    def letters(self) -> dict[str, np.ndarray]:
        """Return the matrices of S⁺, S⁻ and σᶻ = 2m, with the levels in order of falling m."""
        m = self.spin - np.arange(2 * self.spin + 1)
        return _ladder(np.diag(np.sqrt(self.spin * (self.spin + 1) - m[1:] * m[:-1]), 1)) | {"z": np.diag(2 * m)}

    def operators(self, unit: float) -> dict[str, Local]:
        """Return x, y and z, which are `unit` times σ = 2S, and the ladder operators + and -, which are S⁺ and S⁻."""
        return _spin_operators((("+", 0),), (("-", 0),), {(("z", 0),): unit}, unit)

    def summed(self) -> dict[str, tuple[str, ...]]:
        """Return the components of "s", so that "s s" is the scalar product of two spins."""
        return {"s": ("x", "y", "z")}

    def flip_parity(self, angles: np.ndarray) -> int:
        """Return the parity, ±1, of the factor exp(i Σ_j angles[j] (spin − m_j)) under m → −m.

        The `angles`, (n_sites,), must differ from each other by 0 or π.
        """
        return (-1) ** round(2 * self.spin * np.count_nonzero(np.cos(angles) < 0))


@dataclass(frozen=True)
class Bosons(Sites):
    """Sites that hold up to `n_max` bosons.

    If `is_cut_off`, the user has set that limit, and b† annihilates a full site. Otherwise `n_max` is the number of all
    particles, which no state exceeds, but which a product such as b b† may pass on its way.
    """

    n_max: int
    is_cut_off: bool = True

    def matrix(self, word: str) -> np.ndarray:
        """Return the product of the letters of `word` on the levels 0 to `n_max`.

        Unless `is_cut_off`, the product may pass through higher levels on its way.
        """
        if self.is_cut_off:
            return super().matrix(word)
        with_headroom = Bosons(self.n_max + word.count("+"))
        return with_headroom.matrix(word)[: self.n_max + 1, : self.n_max + 1]

    def letters(self) -> dict[str, np.ndarray]:
        """Return the matrices of b†, b and n, on the levels 0 to `n_max`."""
        n = np.arange(self.n_max + 1.0)
        return _ladder(np.diag(np.sqrt(n[1:]), -1)) | {"z": np.diag(n)}

    def operators(self, unit: float) -> dict[str, Local]:
        """Return the operators b+, b and n. Bosons have no σ, so `unit` has no effect."""
        return {name: {((letter, 0),): 1} for name, letter in (("b+", "+"), ("b", "-"), ("n", "z"))}


@dataclass(frozen=True)
class Fermions(Sites):
    """Sites that have a fermionic mode for each spin.

    Attributes:
        n_spins: 1 for spinless fermions, and 2 for electrons, whose modes with spin down come first.
        double_occupancy: whether two electrons may share a site. If not, c† and c include the projector on an empty
            mode of the other spin.
    """

    n_spins: int = 1
    double_occupancy: bool = True

    is_fermionic: ClassVar = True

    @property
    def n_blocks(self) -> int:
        """The number of modes of a site, which is one for each spin."""
        return self.n_spins

    def letters(self) -> dict[str, np.ndarray]:
        """Return the matrices of c† and c on an empty and a filled mode, without the signs from other modes."""
        return _ladder(np.eye(2, k=-1))

    def operators(self, unit: float) -> dict[str, Local]:
        """Return c+, c and n. Electrons have these for each spin, such as n_up, and also a total n and a spin.

        `unit` is the factor of σ in the components x, y and z of that spin.
        """
        found: dict[str, Local] = {}
        for block, suffix in enumerate(("_down", "_up") if self.n_spins == 2 else ("",)):
            create, destroy = ("+", block), ("-", block)
            other_is_empty = () if self.double_occupancy else (("-", 1 - block), ("+", 1 - block))
            found[f"c+{suffix}"] = {(create, *other_is_empty): 1}
            found[f"c{suffix}"] = {(destroy, *other_is_empty): 1}
            found[f"n{suffix}"] = {(create, destroy): 1}
        if self.n_spins == 1:
            return found
        (down,) = found["n_down"]  # the only word of that operator
        (up,) = found["n_up"]
        spin = _spin_operators((("+", UP), ("-", DOWN)), (("+", DOWN), ("-", UP)), {up: unit, down: -unit}, unit)
        found["n"] = {up: 1, down: 1}
        return found | spin

    def summed(self) -> dict[str, tuple[str, ...]]:
        """Return the components of "s", and the spins that "c+" and "c" sum over. Spinless sites have none."""
        spins = {"s": ("x", "y", "z"), "c+": ("c+_down", "c+_up"), "c": ("c_down", "c_up")}
        return dict(spins) if self.n_spins == 2 else {}


def sites_of(hilbert: "AbstractHilbert") -> Sites | None:
    """Return the kind of sites of NetKet's space `hilbert`.

    The result is None unless they hold spins, bosons, or fermions with at most two spin states.
    """
    import netket as nk

    if isinstance(hilbert, nk.hilbert.Spin):
        return Spins((hilbert.local_size - 1) / 2)
    if isinstance(hilbert, nk.hilbert.SpinOrbitalFermions):
        return Fermions(hilbert.n_spin_subsectors) if hilbert.n_spin_subsectors <= 2 else None
    return Bosons(hilbert.n_max) if isinstance(hilbert, nk.hilbert.Fock) else None


def _ladder(raising: np.ndarray) -> dict[str, np.ndarray]:
    return {"+": raising, "-": raising.T}


def _spin_operators(up: tuple[Letter, ...], down: tuple[Letter, ...], z: Local, unit: float) -> dict[str, Local]:
    """Return x, y, z, + and -, from the words `up` and `down` that raise and lower the spin, and the operator `z`.

    Only x and y are scaled by `unit` here, since σ⁺ = (σˣ + iσʸ) / 2 is also S⁺.
    """
    return {"x": {up: unit, down: unit}, "y": {up: -1j * unit, down: 1j * unit}, "z": z, "+": {up: 1}, "-": {down: 1}}
