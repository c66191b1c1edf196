"""A group of symmetries with a character, and how it acts on configurations. Importing this does not import JAX."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import jax

Array = TypeVar("Array", np.ndarray, "jax.Array")

_NEGLIGIBLE = 1e-12  # Character tables are computed, so their zeros and real entries carry rounding.


@dataclasses.dataclass(frozen=True, eq=False)
class Symmetry:
    """The elements g of a group, each with a coefficient. It defines a sector, and the projection on that sector:

        ψ(x) = Σ_g coefficients[g] term_g(x),    term_g(x) = φ(signs[g] · x[permutations[g]]).

    The coefficients are the complex conjugates of the `characters`. Two symmetries are equal if their arrays are.

    Attributes:
        permutations: (G, n_modes), a permutation of the modes for each element.
        signs: (G,), which is −1 for the elements that also flip all spins, and else 1.
        coefficients: (G,), held as real numbers if all are real.
        fermions: whether x holds occupations. The signs are then 1, and each term has the factor `reordering_signs`,
            so that g acts on φ as the unitary c†_i → c†_j with j = permutations[g, i].
        spin_flip: ±1 if the second half of the elements are the first half followed by the spin flip, which has this
            parity. Otherwise it is 0.
    """

    permutations: np.ndarray
    signs: np.ndarray
    coefficients: np.ndarray
    fermions: bool = False
    spin_flip: int = 0

    def __post_init__(self) -> None:
        coefficients = without_rounding(self.coefficients)
        arrays: dict[str, np.ndarray] = {
            "permutations": np.array(self.permutations, np.int32),
            "signs": np.array(self.signs, np.int8),
            "coefficients": coefficients if coefficients.imag.any() else coefficients.real.copy(),
        }
        for name, array in arrays.items():
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    @classmethod
    def of(
        cls, permutations: ArrayLike, characters: ArrayLike, spin_flip: int = 0, fermions: bool = False
    ) -> "Symmetry":
        """Return the symmetry of the states with ψ(x[permutations[g]]) = characters[g] ψ(x).

        Elements whose character is 0 are left out. A `spin_flip` of ±1 adds ψ(−x) = spin_flip · ψ(x). For `fermions`
        that flip swaps the two halves of the modes.
        """
        counts = np.asarray(characters) != 0
        rows = np.asarray(permutations)[counts]
        coefficients = np.asarray(characters)[counts].conj()
        signs = np.ones(len(rows))
        if spin_flip:
            n_modes = rows.shape[1]
            rows = np.vstack([rows, (rows + n_modes // 2) % n_modes if fermions else rows])
            signs = np.append(signs, signs if fermions else -signs)
            coefficients = np.append(coefficients, spin_flip * coefficients)
        return cls(rows, signs, coefficients, fermions, spin_flip)

    @functools.cached_property
    def _contents(self) -> tuple[bytes, bytes, bytes, bool]:
        return self.permutations.tobytes(), self.signs.tobytes(), self.coefficients.tobytes(), bool(self.fermions)

    def __hash__(self) -> int:
        return hash(self._contents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symmetry) and self._contents == other._contents

    def __len__(self) -> int:
        return len(self.signs)

    @property
    def characters(self) -> np.ndarray:
        """The factor that each element gives to a state of the sector, (G,)."""
        return self.coefficients.conj()

    @property
    def is_positive(self) -> bool:
        """True if the projection of a positive φ is positive, since no term has a sign or a phase."""
        return not self.fermions and bool(np.all(self.coefficients == abs(self.coefficients)))

    def arguments(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Return the permutations, the characters and the spin flip from which `of` gives this symmetry.

        They are the arguments that `Projected`, `SymmetricRBM` and `GCNN` take.
        """
        count = len(self) // 2 if self.spin_flip else len(self)
        return self.permutations[:count], self.characters[:count], self.spin_flip

    def group(self) -> "Symmetry":
        """Return the same elements with coefficients of 1. All sectors of a group have this in common."""
        return Symmetry(self.permutations, self.signs, np.ones(len(self)), self.fermions)

    def images(self, x: Array) -> Array:
        """Return the arguments of φ in all terms, (..., G, n_modes), for configurations `x` (..., n_modes)."""
        return x[..., self.permutations] * self.signs[:, None]

    def reduced_by(self, invariances: "Symmetry") -> "Symmetry | None":
        """Return a shorter sum for the same ψ, given that φ has the `invariances` term_h = coefficients[h] φ.

        The result has one element for each coset of that group. It is None if the projection leaves nothing, which
        happens when φ has another character than this sector under a symmetry that both have.
        """
        return _reduced(self, invariances)

    def has_no_state(self, draws: Iterable[np.ndarray], top: int) -> bool:
        """Return whether the sector is empty, judged on random configurations.

        A configuration has amplitude in a sector unless a symmetry that leaves it as it is has a character other than
        1. Only in a space of a few configurations can that befall nearly all, so random ones settle the question. Each
        of the `draws` holds the level of every mode, from 0 to `top`.
        """
        seen = set()
        for levels in draws:
            if levels.tobytes() in seen:  # A sector is empty mostly in a small space, where nearly all draws repeat.
                continue
            seen.add(levels.tobytes())
            flipped = np.where(self.signs[:, None] > 0, levels, top - levels)
            keeps_it = np.all(levels[self.permutations] == flipped, axis=1)
            signs = [reordering_signs(levels, row) for row in self.permutations[keeps_it]] if self.fermions else 1
            if np.allclose(self.characters[keeps_it], signs):
                return False
        return True


def reordering_signs(x: Array, permutations: np.ndarray) -> Array:
    """Return −1 where x[permutation] changes the order of an odd number of pairs of fermions, and else 1.

    Args:
        x: occupations (..., n_modes), as an array of NumPy or of JAX.
        permutations: one permutation of the modes, (n_modes,), or several, (G, n_modes).

    Returns:
        The signs as floating numbers, with the shape (...) for one permutation and (..., G) for several.
    """
    xp = x.__array_namespace__()
    dtype = np.float64 if xp is np else np.float32
    places = np.argsort(permutations, axis=-1)
    is_swapped = xp.asarray(np.triu(places[..., :, None] > places[..., None, :]))
    occupied = (x > 0).astype(dtype)
    passed = xp.tensordot(occupied, is_swapped.astype(dtype), axes=(-1, -2))
    swaps = xp.sum(passed * (occupied if permutations.ndim == 1 else occupied[..., None, :]), axis=-1)
    return 1 - 2 * (swaps % 2)


def signs_of_permutations(permutations: np.ndarray) -> np.ndarray:
    """Return the sign of each of the `permutations` (G, n), which is that of reordering n fermions."""
    # The sign is (−1)^(n − cycles). Each round doubles the stretch of its cycle over which an entry knows the lowest.
    ahead = np.asarray(permutations)
    n = ahead.shape[1]
    lowest = np.broadcast_to(np.arange(n), ahead.shape)
    for _ in range((n - 1).bit_length()):
        lowest = np.minimum(lowest, np.take_along_axis(lowest, ahead, axis=1))
        ahead = np.take_along_axis(ahead, ahead, axis=1)
    cycles = np.count_nonzero(lowest == np.arange(n), axis=1)
    return 1.0 - 2 * ((n - cycles) % 2)


def without_rounding(values: ArrayLike) -> np.ndarray:
    """Return the characters `values` as complex numbers, with real or imaginary parts that are mere rounding at 0."""
    array = np.array(values, complex)
    for part in (array.real, array.imag):
        part[np.abs(part) < _NEGLIGIBLE * np.abs(array).max(initial=1)] = 0
    return array


@functools.lru_cache(maxsize=32)
def _reduced(symmetry: Symmetry, invariances: Symmetry) -> Symmetry | None:
    """Add up the coefficients of each coset gH. The element gh has the permutation p_g[p_h] and the term c_h term_g."""
    left: dict[tuple[bytes, int], complex] = {}
    for row, sign, coefficient in zip(symmetry.permutations, symmetry.signs, symmetry.coefficients, strict=True):
        left[row.tobytes(), sign] = left.get((row.tobytes(), sign), 0) + coefficient
    sums = np.zeros(len(symmetry), complex)
    for g, (row, sign) in enumerate(zip(symmetry.permutations, symmetry.signs, strict=True)):
        if (row.tobytes(), sign) in left:
            coset = zip(row[invariances.permutations], sign * invariances.signs, strict=True)
            sums[g] = np.dot([left.pop((p.tobytes(), s), 0) for p, s in coset], invariances.coefficients)
    kept = abs(sums) > 1e-9 * abs(symmetry.coefficients).max()
    if not kept.any():
        return None
    return Symmetry(symmetry.permutations[kept], symmetry.signs[kept], sums[kept], symmetry.fermions)
