"""The mean fields that a state of fermions can start from, by their names in ansatz.start. They need NumPy alone.

Each is given in two forms: as the orbitals of one determinant over all modes, and as the amplitudes of a pair product.
"""

import functools
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import scipy.linalg
from msgspec import Meta

from vmcsr.errors import InputError
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hamiltonians.fermions import FermionModel
from vmcsr.physics.hartree_fock import MeanField, free_orbitals, has_mean_field, mean_field_of
from vmcsr.physics.lattices import MAX_SITES, Lattice, neel_signs
from vmcsr.schema import key

Stripes = Annotated[
    Annotated[int, Meta(ge=1, le=MAX_SITES)] | None,
    key("The number of stripes across the longest axis. Unset, each has one hole for each site of its length."),
]

INTERACTING = ("hartree_fock", "stripes", "d_wave")  # the starts that are for electrons, and are no Fermi sea

_D_WAVE_GAP = 0.1  # on a bond, in units of the largest hopping
_PHASES = 16  # The number of fermions of one spin hardly ever differs from its mean by so many.
_ON_SITE_SHARE = 0.02  # of that gap. It decides whether a level on a node of the gap is filled.
_LARGEST_AMPLITUDE = 20.0  # of a pair in a level that is all but full, beside 1 at the Fermi energy


class Start:
    """The mean field of `hamiltonian` that has this `name` in ansatz.start, with so many `stripes` if it has any."""

    def __init__(self, hamiltonian: Hamiltonian, name: str, stripes: int | None) -> None:
        self._hamiltonian, self._name, self._counts = hamiltonian, name, hamiltonian.fermion_counts()
        self._field: MeanField | None = None
        self._overlaps: dict[bytes, complex] = {}
        if name != "mean_field":
            self._field = mean_field_of(hamiltonian, name)._replace(zeeman=hamiltonian.zeeman_energies())
        if self._field and stripes:
            assert hamiltonian.lattice is not None
            self._field = self._field._replace(envelope=_envelope(hamiltonian.lattice, stripes))

    @property
    def has_pairs(self) -> bool:
        """True for a BCS state."""
        attracts = self._name == "hartree_fock" and self._hamiltonian.on_site_repulsion() < 0
        return self._name == "d_wave" or (attracts and self._counts[0] == self._counts[1])

    @functools.cached_property
    def is_magnetic(self) -> bool:
        """True if the magnetisation varies from site to site."""
        return self._field is not None and not self.has_pairs and self._field.is_magnetic()

    @property
    def is_a_closed_shell(self) -> bool:
        """True if the state is the one Fermi sea of the free fermions, which has every symmetry of H."""
        return not (self.has_pairs or self.is_magnetic) and self._closed_shell_levels is not None

    @property
    def gutzwiller(self) -> float:
        """The factor of each doubly occupied site that goes with this mean field. It is 1 but for electrons."""
        return mean_field_of(self._hamiltonian).gutzwiller if has_mean_field(self._hamiltonian) else 1.0

    @functools.cached_property
    def orbitals(self) -> np.ndarray:
        """The orbitals, (modes, modes in use). For BCS pairs, the modes of the second spin are in use when empty.

        Where H has no preferred axis, a magnetic order is turned into the xy plane. Fixing the number of fermions of
        each spin then projects it on all directions in that plane, and a Jastrow factor gives it its spin waves.
        """
        if self._field and self.has_pairs:
            return self._bogoliubov(self._field)
        levels: Sequence[np.ndarray | None] | np.ndarray = [self._closed_shell_levels] * len(self._counts)
        if not self.is_a_closed_shell:
            free = [free_orbitals(self._hamiltonian.hopping())] * len(self._counts)
            levels = self._field.orbitals() if self._field else free
        filled = [np.asarray(each)[:, :count] for each, count in zip(levels, self._counts, strict=True)]
        if self.is_magnetic and self._counts[0] == self._counts[1] and self._hamiltonian.has_spin_rotation():
            return np.block([[filled[0], filled[1]], [filled[0], -filled[1]]]) / 2**0.5
        return scipy.linalg.block_diag(*filled)

    def pairs(self, shifts: np.ndarray, *, is_real: bool) -> np.ndarray:
        """Return the amplitudes f of a pair product, which repeat under the `shifts` as far as the mean field does.

        For a state that `is_real`, the imaginary part of the hopping is left out.
        """
        assert self._field is not None
        if self._name != "d_wave":
            hopping = self._field.hopping.real if is_real else self._field.hopping
            return self._field._replace(hopping=hopping).pairs(shifts)
        # With particles u and holes v, f is u v⁻¹. A level that is full has v = 0, and gets a large finite amplitude.
        particles, holes = np.split(self.orbitals, 2)
        left, sizes, right = np.linalg.svd(particles @ np.linalg.pinv(holes))
        return left * np.minimum(sizes, _LARGEST_AMPLITUDE) @ right

    @property
    def is_unique(self) -> bool:
        """True unless the state is one of many that fill an open shell equally well."""
        return self.has_pairs or self.is_magnetic or self.is_a_closed_shell

    def overlap_with_image(self, permutation: np.ndarray) -> complex:
        """Return ⟨Φ|g|Φ⟩ for the determinant Φ of the `orbitals` at the job's numbers of fermions, up to a factor.

        g is the `permutation` of the modes in use. A mean over phases between the two spins picks out those numbers.
        """
        name = permutation.tobytes()
        if name not in self._overlaps:
            first, n_sites = self.orbitals.conj().T, self._hamiltonian.n_sites
            of_spins = [first[:, modes] @ self.orbitals[permutation[modes]] for modes in np.s_[:n_sites, n_sites:]]
            phases = np.exp(2j * np.pi * np.arange(_PHASES) / _PHASES)
            determinants = np.linalg.det(phases[:, None, None] * of_spins[0] + of_spins[1])
            self._overlaps[name] = complex(np.mean(determinants * phases ** -self._counts[0]))
        return self._overlaps[name]

    @property
    def _closed_shell_levels(self) -> np.ndarray | None:
        hamiltonian = self._hamiltonian
        if not isinstance(hamiltonian, FermionModel) or np.ptp(hamiltonian.zeeman_energies()):
            return None
        return hamiltonian.closed_shell_levels()

    def _bogoliubov(self, field: MeanField) -> np.ndarray:
        """Return the filled levels of the BCS Hamiltonian, with the chemical potential that gives the job's density."""
        hopping, n_sites = field.hopping, len(field.hopping)
        if self._name == "d_wave":
            assert self._hamiltonian.lattice is not None
            form_factors = _d_wave(self._hamiltonian.lattice, hopping) + _ON_SITE_SHARE * np.eye(n_sites)
            gap = _D_WAVE_GAP * abs(hopping - np.diag(hopping.diagonal())).max() * form_factors
        else:
            gap = field.bcs_gap()[0] * np.eye(n_sites)

        def filled(potential: float) -> np.ndarray:
            band = hopping - potential * np.eye(n_sites)
            return np.linalg.eigh(np.block([[band, gap], [gap.conj().T, -band.conj()]]))[1][:, :n_sites]

        reach = 2 * np.linalg.norm(hopping, np.inf)
        low, high = -reach, reach
        for _ in range(16):
            middle = (low + high) / 2
            has_too_few = np.sum(abs(filled(middle)[:n_sites]) ** 2) < self._counts[0]
            low, high = (middle, high) if has_too_few else (low, middle)
        return filled((low + high) / 2)


@functools.lru_cache(maxsize=8)
def start_of(hamiltonian: Hamiltonian, name: str, stripes: int | None) -> Start:
    """Return the `Start` of `hamiltonian` with this `name` and so many `stripes`. Its orbitals are found only once."""
    return Start(hamiltonian, name, stripes)


def completed_stripes(hamiltonian: Hamiltonian, name: str, stripes: int | None) -> int | None:
    """Check that the start with this `name` suits `hamiltonian`, and return the number of its `stripes`, if any."""
    if stripes and name != "stripes":
        raise InputError('ansatz.stripes needs ansatz.start = "stripes". Set that, or remove this key')
    if name not in INTERACTING:
        return None
    mean_field_of(hamiltonian, name)
    lattice, (first, second) = hamiltonian.lattice, hamiltonian.fermion_counts()
    if name == "d_wave" and (first != second or not has_d_wave(hamiltonian)):
        raise InputError(
            'ansatz.start = "d_wave" needs as many electrons of each spin, on a lattice of two or three dimensions '
            'whose hopping is real. Set it to "hartree_fock"'
        )
    if name != "stripes":
        return None
    if lattice is None or lattice.size is None or hamiltonian.on_site_repulsion() <= 0:
        raise InputError(
            'ansatz.start = "stripes" needs electrons that repel each other, on a lattice with a system.size. Set it '
            'to "hartree_fock"'
        )
    length = lattice.size[lattice.longest_axis()]
    if stripes and stripes > length / 2:
        raise InputError(f"ansatz.stripes = {stripes}: expected at most {length // 2}, half of the longest axis")
    return stripes or stripes_for(hamiltonian, holes_on_a_site=1.0)


def starts_to_try(hamiltonian: Hamiltonian) -> list[tuple[str, int | None]]:
    """Return the name and the stripes of each mean field that may suit `hamiltonian`, with the usual one first.

    Electrons that repel each other away from half filling may form an antiferromagnet, filled or half-filled stripes, a
    d-wave superconductor, or a Fermi liquid. Mean fields that have lost their order count as the last of these.
    """
    if not has_mean_field(hamiltonian):
        return [("mean_field", None)]
    lattice, counts = hamiltonian.lattice, hamiltonian.fermion_counts()
    usual: list[tuple[str, int | None]] = [("hartree_fock", None)]
    if lattice is None or lattice.dimension == 1 or hamiltonian.on_site_repulsion() <= 0:
        return usual
    is_half_filled, is_magnetic = sum(counts) == lattice.n_sites, start_of(hamiltonian, *usual[0]).is_magnetic
    if is_half_filled and is_magnetic and neel_signs(lattice) is not None:
        return usual
    others: list[tuple[str, int | None]] = []
    if lattice.size and not is_half_filled:
        numbers = dict.fromkeys(stripes_for(hamiltonian, holes) for holes in (1.0, 0.5))
        others += [("stripes", count) for count in numbers if start_of(hamiltonian, "stripes", count).is_magnetic]
    if is_magnetic:
        others.append(("mean_field", None))
    if counts[0] == counts[1] and has_d_wave(hamiltonian):
        others.append(("d_wave", None))
    return usual + others


def has_d_wave(hamiltonian: Hamiltonian) -> bool:
    """Return whether the electrons of `hamiltonian` can have pairs with the symmetry of x² − y²."""
    lattice = hamiltonian.lattice
    return lattice is not None and lattice.dimension > 1 and not hamiltonian.has_complex_orbitals()


def stripes_for(hamiltonian: Hamiltonian, holes_on_a_site: float) -> int:
    """Return the number of stripes that fits `hamiltonian`, if each has so many holes for each site of its length.

    Each stripe reverses the staggered magnetisation, so round a periodic axis their number has the parity of its cells.
    """
    lattice = hamiltonian.lattice
    assert lattice is not None and lattice.size is not None
    axis = lattice.longest_axis()
    length = lattice.size[axis]
    wanted = abs(1 - sum(hamiltonian.fermion_counts()) / lattice.n_sites) * length / holes_on_a_site
    possible = [count for count in range(1, length // 2 + 1) if not (lattice.periodic[axis] and (count + length) % 2)]
    return min(possible, key=lambda count: abs(count - wanted), default=1)


def _envelope(lattice: Lattice, stripes: int) -> np.ndarray:
    """Return the factor of the staggered magnetisation at each site, which changes its sign at so many `stripes`."""
    assert lattice.size is not None
    axis = lattice.longest_axis()
    return np.cos(np.pi * stripes * (lattice.cell_of_sites()[:, axis] + 0.5) / lattice.size[axis])


def _d_wave(lattice: Lattice, hopping: np.ndarray) -> np.ndarray:
    """Return cos 2φ on the first bonds of `lattice`, where φ is their angle to x, with the signs of the `hopping`."""
    first, second = np.array(lattice.pairs(1)).T
    squares = lattice.nearest_images(first, second)[0] ** 2
    upper = np.zeros(hopping.shape)
    upper[first, second] = (squares[:, 0] - squares[:, 1]) / squares.sum(axis=1) * np.sign(hopping[first, second].real)
    return upper + upper.T
