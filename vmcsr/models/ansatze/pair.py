"""The keys of the pair-product ansatz, and the module and first pair amplitudes that they give."""

import itertools
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from vmcsr import models
from vmcsr.errors import InputError
from vmcsr.models.ansatze.base import Work
from vmcsr.models.ansatze.growth import Arrays, more_hidden_units
from vmcsr.models.ansatze.pair_work import pair_work
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.models.ansatze.total_spin import (
    TotalSpin,
    counts_of,
    is_above_the_least,
    require_total_spin,
    spin_flip_parity,
)
from vmcsr.models.pair.form import Form, form_of
from vmcsr.models.pair.free_form import free_form
from vmcsr.models.pair.growth import grown
from vmcsr.models.pair.majorana import kitaev_bonds, majorana_pairs
from vmcsr.models.pair.mean_field import boundary_signs, free_pairs, lowest_fluxes, with_triplets
from vmcsr.physics.fermion_starts import INTERACTING, Stripes, completed_stripes, start_of
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hamiltonians.summed import Summed
from vmcsr.physics.lattices import MAX_SITES, Bond, Lattice, marshall_sublattice
from vmcsr.physics.sectors import Sector
from vmcsr.physics.sites import Spins
from vmcsr.physics.symmetry import signs_of_permutations
from vmcsr.schema import PER_AXIS, key, show

if TYPE_CHECKING:
    import flax.linen as nn

_ALPHA_IN_REAL_TIME = 2

Cell = Annotated[tuple[Annotated[int, Meta(ge=1, le=MAX_SITES)], ...], PER_AXIS]


class PairAnsatz(Projectable, frozen=True, kw_only=True):
    """This state of spins ½ or fermions is made of pairs, which bring their own signs, and Jastrow and RBM factors."""

    pairs: Annotated[
        Literal["singlet", "antiparallel", "any"] | None,
        key("Which spins pair up. With any, ψ is a Pfaffian. Unset, it is antiparallel if total_sz is fixed."),
    ] = None
    cell: Annotated[Cell | None, key("The unit cells along each axis after which the parameters repeat.")] = None
    antiperiodic: Annotated[
        Annotated[tuple[bool, ...], PER_AXIS] | None,
        key("Whether f of spins with a cell changes sign across each boundary. Unset, the mean field decides."),
    ] = None
    jastrow: Annotated[
        Literal["none", "gutzwiller", "full"] | None,
        key("Which pairs of modes have a Jastrow factor. Unset, it is full where pairs and total_spin allow one."),
    ] = None
    alpha: Annotated[
        Annotated[float, Meta(ge=0, le=1024)] | None,
        key("The RBM's hidden units per site. Unset, it is 1, or 0 for spins with a total_spin."),
    ] = None
    total_spin: TotalSpin = None
    start: Annotated[
        Literal["mean_field", "hartree_fock", "stripes", "d_wave", "majorana", "random"],
        key("The first pair amplitudes f. With pairs = any, all values but majorana give random ones."),
    ] = "mean_field"
    stripes: Stripes = None

    starts_with_signs: ClassVar = True

    @property
    def starts_from_mean_field(self) -> bool:
        """True if the pair amplitudes f start as those of free fermions."""
        return self.start == "majorana" if self.pairs == "any" else self.start != "random"

    @property
    def may_start_exact(self) -> bool:
        """True if the state starts from Kitaev's solution."""
        return self.start == "majorana"

    @property
    def imposed_spin(self) -> float | None:
        """The value of the key `total_spin`."""
        return self.total_spin

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        """Return the ansatz with its pairs, Jastrow factor, dtype and boundaries chosen for `hamiltonian`."""
        self.check_projection(hamiltonian)
        if self.total_spin is not None:
            require_total_spin(hamiltonian, self.total_spin)
        has_no_factors = self.total_spin is not None and not hamiltonian.is_fermionic
        alpha = float(not has_no_factors) if self.alpha is None else self.alpha
        if not isinstance(hamiltonian, Summed) and self.pairs in (None, "any"):
            return replace(self, pairs="any", alpha=alpha, dtype=self.dtype or "complex128")
        self._require_two_states(hamiltonian)
        counts = counts_of(hamiltonian)
        pairs = self.pairs or ("antiparallel" if counts else "any")
        if isinstance(hamiltonian, Summed):
            has_complex_terms = not hamiltonian.terms.is_real()
        else:
            has_complex_terms = np.iscomplexobj(hamiltonian.hopping())
        is_complex = pairs == "any" or has_complex_terms or _rule_of(hamiltonian) is None
        done = replace(
            self,
            pairs=pairs,
            alpha=alpha,
            jastrow=self.jastrow or ("none" if pairs == "any" or has_no_factors else "full"),
            stripes=completed_stripes(hamiltonian, self.start, self.stripes),
            dtype=self.dtype or ("complex128" if is_complex else "float64"),
        )
        done._check(hamiltonian, counts)
        if self.total_spin is not None:
            done = done._in_sector_of(hamiltonian, self.total_spin)
        if self.cell and self.antiperiodic is None and not hamiltonian.is_fermionic:
            antiperiodic, _ = done._spinons(hamiltonian)
            return replace(done, antiperiodic=antiperiodic)
        return done

    def _in_sector_of(self, hamiltonian: Hamiltonian, spin: float) -> Self:
        """Return the ansatz with the defaults of its other quantum numbers that go with the total `spin`."""
        if self.pairs == "any" or (self.pairs == "singlet" and spin):
            raise InputError(f'ansatz.total_spin = {spin:g} needs pairs = "antiparallel". Set that, or remove pairs')
        if not hamiltonian.is_fermionic and (self.alpha or self.jastrow != "none"):
            raise InputError(
                'ansatz.total_spin: the Jastrow and RBM factors of spins would break it. Set jastrow = "none" and '
                "alpha = 0, or remove those keys"
            )
        parity = spin_flip_parity(hamiltonian, spin)
        if parity and self.spin_flip == -parity:
            raise InputError(f"ansatz.total_spin = {spin:g} has spin_flip = {parity} here. Set that, or remove it")
        if self.symmetry == "none" or not is_above_the_least(hamiltonian, spin):
            return self
        # The default sector is that of the ground state, and the lowest state with a higher spin mostly has another.
        spin_flip = parity if self.spin_flip == "auto" and self.symmetry == "full" else self.spin_flip
        sector_choice = self.sector_choice if self.names_a_spatial_sector else "search"
        return replace(self, spin_flip=spin_flip, sector_choice=sector_choice)

    def is_positive(self) -> bool:
        """Return False, since a determinant has signs even if its parameters are real."""
        return False

    def suits_120(self) -> bool:
        """Return whether the sign rule of three sublattices can be used, which only the Pfaffian allows."""
        return self.pairs == "any" and super().suits_120()

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> "nn.Module":
        """Return the `PairProduct` for `hamiltonian`, projected on `sector`."""
        self._require_two_states(hamiltonian)
        dtype = np.dtype(self.dtype)
        if self.pairs == "any":
            self._check_pfaffian(hamiltonian)
            model = models.PairProduct(self.alpha or 0, dtype.type, start=self._start_of_a_pfaffian(hamiltonian))
            return self.projected(model, hamiltonian, sector, site_bytes=32 * hamiltonian.n_sites)
        self.require_to_hold(hamiltonian, sector)
        gutzwiller = start_of(hamiltonian, self.start, self.stripes).gutzwiller if self.start in INTERACTING else 1.0
        model = models.PairProduct(
            param_dtype=dtype.type, start=self._start(hamiltonian), gutzwiller=gutzwiller, **self._fields(hamiltonian)
        )
        repeats = len(self.translations(hamiltonian))
        return self.projected(model, hamiltonian, sector, site_bytes=8 * hamiltonian.n_sites / repeats)

    def parameters_from(self, earlier: Self, saved: Arrays, fresh: Arrays, hamiltonian: Hamiltonian) -> Arrays:
        """Return the arrays `saved` of an `earlier` pair state of `hamiltonian`, in the shapes of the `fresh` ones."""
        if "any" in (self.pairs, earlier.pairs):
            self.require_growth(earlier, "alpha", kept=("pairs",))
            return more_hidden_units(saved, fresh, "params/Dense_0/kernel", "params/Dense_0/bias")
        by_name = ({path.removeprefix("params/"): a for path, a in arrays.items()} for arrays in (saved, fresh))
        found = grown(earlier._form(hamiltonian), self._form(hamiltonian), *by_name)
        return {f"params/{name}": array for name, array in found.items()}

    def for_real_time(self, hamiltonian: Hamiltonian, *, may_grow: bool) -> Self:
        """Return the complex pair state of `hamiltonian`. If it `may_grow`, it gets free pairs and both factors."""
        evolving = super().for_real_time(hamiltonian, may_grow=may_grow)
        if not may_grow or (self.total_spin is not None and not hamiltonian.is_fermionic):
            return evolving
        evolving = replace(evolving, alpha=max(self.alpha or 0, _ALPHA_IN_REAL_TIME))
        return evolving if self.pairs == "any" else replace(evolving, pairs="antiparallel", jastrow="full")

    def can_hold(self, hamiltonian: Hamiltonian, sector: Sector) -> bool:
        """Return whether this `sector` of `hamiltonian` agrees with the symmetries that ψ has by its form."""
        if self.symmetry == "none" or self.pairs == "any":
            return True
        return sector.projection().reduced_by(self._form(hamiltonian).invariances()) is not None

    def work(self, hamiltonian: Hamiltonian, sector: Sector) -> Work:
        """Return the cost of the pair state on `hamiltonian`, with all the images that `sector` gives it."""
        images, is_complex, n_sites = len(sector.projection()), "complex" in str(self.dtype), hamiltonian.n_sites
        if self.pairs == "any":
            return pair_work(free_form(n_sites, int((self.alpha or 0) * n_sites)), images, is_complex=is_complex)
        form = self._form(hamiltonian)
        return pair_work(form, max(images // len(form.invariances()), 1), is_complex=is_complex)

    def require_to_hold(self, hamiltonian: Hamiltonian, sector: Sector) -> None:
        """Refuse a `sector` of `hamiltonian` that contradicts a symmetry which ψ has by its form."""
        if not self.can_hold(hamiltonian, sector):
            raise InputError(
                "the projection leaves nothing: ansatz.cell and antiperiodic fix the wave vector up to that of the "
                'cell, and pairs = "singlet" fixes the spin_flip. Choose another sector, or remove those keys'
            )

    def translations(self, hamiltonian: Hamiltonian) -> np.ndarray:
        """Return the shifts of the sites of `hamiltonian` under which the parameters repeat, (G, n_sites)."""
        lattice = hamiltonian.lattice
        if not (self.cell and lattice):
            return np.arange(hamiltonian.n_sites)[None]
        return lattice.translations(lattice.per_axis("ansatz.cell", self.cell))

    def _require_two_states(self, hamiltonian: Hamiltonian) -> None:
        if hamiltonian.sites != Spins(0.5) and not hamiltonian.is_fermionic:
            raise self.refusal('needs spins ½ or fermions: set it to "rbm"')

    def _check_pfaffian(self, hamiltonian: Hamiltonian) -> None:
        if hamiltonian.is_fermionic:
            raise self.refusal('needs the numbers of fermions of a built-in model, and pairs = "antiparallel"')
        if self.cell or self.antiperiodic or self.jastrow not in (None, "none"):
            raise InputError('ansatz.pairs = "any" takes no cell, antiperiodic or jastrow. Remove them')

    def _check(self, hamiltonian: Hamiltonian, counts: tuple[int, ...]) -> None:
        """Refuse keys that do not suit each other, or a system with these `counts` of each spin."""
        if self.start == "majorana" and not (self.pairs == "any" and has_kitaev_bonds(hamiltonian)):
            raise InputError(
                'ansatz.start = "majorana" needs pairs = "any", and Kitaev\'s three bonds at every site as the main '
                "couplings. Remove it"
            )
        if self.pairs == "any":
            self._check_pfaffian(hamiltonian)
            return
        if not counts:
            raise InputError(f'ansatz.pairs = "{self.pairs}" needs a fixed system.total_sz. Set it to "any"')
        is_balanced = len(counts) == 2 and counts[0] == counts[1]
        if (self.cell or self.pairs == "singlet") and not is_balanced:
            raise InputError('ansatz.cell and pairs = "singlet" need as many up as down spins. Remove them')
        if self.jastrow == "gutzwiller" and not (hamiltonian.is_fermionic and len(counts) == 2):
            raise InputError('ansatz.jastrow = "gutzwiller" needs fermions with spin. Set it to "full" or "none"')
        if self.antiperiodic is not None and (not self.cell or hamiltonian.is_fermionic):
            raise InputError("ansatz.antiperiodic needs spins and ansatz.cell. Remove it")
        if self.cell:
            self._check_cell(hamiltonian, self.cell)

    def _check_cell(self, hamiltonian: Hamiltonian, cell: tuple[int, ...]) -> None:
        """Refuse a `cell` that does not tile the lattice, or with which the couplings or signs do not repeat."""
        lattice = hamiltonian.lattice
        if lattice is None:
            raise InputError("ansatz.cell needs system.lattice. Remove it")
        lattice.per_axis("ansatz.antiperiodic", self.antiperiodic or (False,))
        if lattice.size and np.any(np.mod(lattice.size, lattice.per_axis("ansatz.cell", cell))):
            raise InputError(f"ansatz.cell = {show(cell)}: expected divisors of the size {show(lattice.size)}")
        shifts, rule = self.translations(hamiltonian), _rule_of(hamiltonian)
        rule_repeats = rule is not None and np.all(abs(rule[shifts] @ rule) == len(rule))  # up to an overall sign
        if not (rule_repeats and _couplings_repeat(hamiltonian, shifts)):
            raise InputError(f"ansatz.cell = {show(cell)}: the system does not repeat so. Enlarge or remove it")

    def _fields(self, hamiltonian: Hamiltonian) -> dict[str, Any]:
        """Return the arguments of `PairProduct` that decide which parameters it has."""
        fields: dict[str, Any] = {
            "counts": counts_of(hamiltonian),
            "fermions": hamiltonian.is_fermionic,
            "alpha": self.alpha,
            "total_spin": self.total_spin,
            "jastrow": self.jastrow,
            "singlet": self.pairs == "singlet",
        }
        lattice, shifts = hamiltonian.lattice, self.translations(hamiltonian)
        if self.cell:
            fields["translations"] = shifts
        if self.antiperiodic and lattice:
            fields["boundary_signs"] = boundary_signs(lattice, shifts, lattice.per_axis("", self.antiperiodic))
        if not hamiltonian.is_fermionic:
            fields["sign_rule"] = _rule_of(hamiltonian)
        return fields

    def _form(self, hamiltonian: Hamiltonian) -> Form:
        blocks = len(counts_of(hamiltonian)) if hamiltonian.is_fermionic else 1
        return form_of(blocks * hamiltonian.n_sites, **self._fields(hamiltonian))

    def _start(self, hamiltonian: Hamiltonian) -> np.ndarray | None:
        """Return the first pair amplitudes f, with rows of a norm near 1, or None if they are to be random."""
        if self.start == "random":
            return None
        hopping = hamiltonian.hopping() if hamiltonian.is_fermionic else self._spinons(hamiltonian)[1]
        hopping = hopping if "complex" in str(self.dtype) else hopping.real
        shifts = self.translations(hamiltonian)
        if self.start in INTERACTING:
            pairs = start_of(hamiltonian, self.start, self.stripes).pairs(shifts, is_real=np.isrealobj(hopping))
        else:
            pairs = free_pairs(hopping, counts_of(hamiltonian))
        if is_above_the_least(hamiltonian, self.total_spin):
            pairs = with_triplets(pairs, abs(hopping - np.diag(hopping.diagonal())), shifts)
        return pairs * (len(pairs) ** 0.5 / np.linalg.norm(pairs))

    def _start_of_a_pfaffian(self, hamiltonian: Hamiltonian) -> np.ndarray | None:
        """Return the pair amplitudes of Kitaev's solution if the keys ask for them, and else None."""
        if self.start != "majorana" or not isinstance(hamiltonian, Summed):
            return None
        bonds = kitaev_bonds(hamiltonian.terms.rotated(hamiltonian.gauge()))
        return bonds and majorana_pairs(bonds)

    def _spinons(self, hamiltonian: Hamiltonian) -> tuple[tuple[bool, ...], np.ndarray]:
        """Return the antiperiodic axes and the hopping, (n_sites, n_sites), of the best mean field of spinons.

        Boundaries that leave ψ itself periodic are preferred. Among those, the lowest energy decides.
        """
        exchange, counts = _exchange_of(hamiltonian), counts_of(hamiltonian)
        lattice, n_sites = hamiltonian.lattice, hamiltonian.n_sites
        if lattice is None:
            _, hopping = lowest_fluxes(exchange, counts, np.arange(n_sites)[None], np.ones((1, n_sites)))
            return (), hopping
        own_shifts = self.translations(hamiltonian)
        # The fluxes repeat after two cells, or after the whole of an odd cell, if the couplings do.
        cell = lattice.per_axis("", self.cell or (2,))
        shifts = lattice.translations([length if length % 2 else 2 for length in cell])
        if not _couplings_repeat(hamiltonian, shifts):
            shifts = own_shifts
        found = []
        for antiperiodic in self._boundaries(lattice):
            energy, hopping = lowest_fluxes(exchange, counts, shifts, boundary_signs(lattice, shifts, antiperiodic))
            crossings = boundary_signs(lattice, own_shifts, antiperiodic).prod(axis=1)
            changes_sign = bool(np.any(signs_of_permutations(own_shifts) * crossings < 0))
            found.append((changes_sign, energy, antiperiodic, hopping))
        _, _, antiperiodic, hopping = min(found, key=lambda each: each[:2])
        return antiperiodic, hopping

    def _boundaries(self, lattice: Lattice) -> list[tuple[bool, ...]]:
        """Return the choices of antiperiodic axes to try: the job's own, or all that `lattice` allows."""
        if self.antiperiodic:
            return [lattice.per_axis("", self.antiperiodic)]
        return list(itertools.product(*([False, True] if wraps else [False] for wraps in lattice.periodic)))


def has_kitaev_bonds(hamiltonian: Hamiltonian) -> bool:
    """Return whether the main couplings of `hamiltonian` have Kitaev's form, so that start = "majorana" suits it."""
    return isinstance(hamiltonian, Summed) and kitaev_bonds(hamiltonian.terms.rotated(hamiltonian.gauge())) is not None


def _rule_of(hamiltonian: Hamiltonian) -> np.ndarray | None:
    """Return the factor ±1 of a down spin on each site in the ansatz's basis, or None if any factor is complex."""
    if not (isinstance(hamiltonian, Summed) or hamiltonian.is_fermionic):
        return _rule_within(hamiltonian.hopping().real)
    angles = hamiltonian.gauge()
    return np.rint(np.cos(angles)) if np.allclose(np.sin(angles), 0) else None


def _rule_within(exchange: np.ndarray) -> np.ndarray:
    """Return the sign rule that a user has built into an operator with these elements of `exchange`, or else ones.

    It is the rule whose removal makes the strongest exchanges antiferromagnetic.
    """
    upper = np.triu(exchange, 1)
    strongest = np.argwhere(abs(upper) > 0.99 * abs(upper).max()).tolist()
    sites = marshall_sublattice(len(upper), [Bond(i, j, -upper[i, j]) for i, j in strongest])
    return np.ones(len(upper)) if sites is None else 1.0 - 2 * sites


def _exchange_of(hamiltonian: Hamiltonian) -> np.ndarray:
    """Return the size of the terms that exchange the spins of each two sites, (n_sites, n_sites)."""
    if not isinstance(hamiltonian, Summed):
        return abs(hamiltonian.hopping()) * (1 - np.eye(hamiltonian.n_sites))
    sizes = np.zeros((hamiltonian.n_sites,) * 2)
    for part in hamiltonian.terms.off_diagonal():
        if np.count_nonzero(part.charges) == 2:
            np.add.at(sizes, tuple(part.modes[:, part.charges != 0].T), abs(part.factors))
    return sizes + sizes.T


def _couplings_repeat(hamiltonian: Hamiltonian, shifts: np.ndarray) -> bool:
    """Return whether each of the `shifts` (G, n_sites) keeps the hopping of fermions, or the exchange of spins."""
    couplings = hamiltonian.hopping() if hamiltonian.is_fermionic else _exchange_of(hamiltonian)
    first, second = np.nonzero(couplings)  # A permutation that keeps these entries keeps the zeros too.
    return all(np.allclose(couplings[shift[first], shift[second]], couplings[first, second]) for shift in shifts)
