"""The keys of kind = "bond_backflow", and the orbitals that it starts from."""

import functools
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np
from msgspec.structs import replace

from vmcsr.errors import InputError
from vmcsr.models.ansatze.base import RealDtype, Work, require_memory
from vmcsr.models.ansatze.growth import Arrays
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.models.bond_backflow.layout import Layout, layout_of, signs_of_images
from vmcsr.models.constant import Constant
from vmcsr.physics.fermion_starts import Start, Stripes, completed_stripes, start_of
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hamiltonians.fermions import FermionModel
from vmcsr.physics.hartree_fock import has_mean_field
from vmcsr.physics.sectors import Sector
from vmcsr.schema import key

if TYPE_CHECKING:
    import flax.linen as nn

# These are the seconds of the kernel on one core with AVX2. A move changes some rows, each of which takes the network
# and a part of a small determinant. A sample also pays for building and updating its inverse.
_A_MOVE, _A_WEIGHT_OF_THE_NETWORK, _AN_ENTRY_OF_THE_MINOR, _A_PRODUCT = 1e-7, 4e-11, 5e-9, 4e-11
_A_DERIVATIVE = 1.5e-9
_COMPLEX_OVER_REAL = 2.5
_LEAST_WEIGHT = 1e-3  # of the mean field in a sector, for a search to try it


class BondBackflowAnsatz(Projectable, frozen=True, kw_only=True):
    """This state of lattice fermions is one determinant with backflow along the bonds, times a Jastrow factor."""

    channels: Annotated[int, key("The hidden units of each bond.", ge=1, le=256)] = 8
    shells: Annotated[int, key("The orders of neighbours that a site sees, and mixes orbitals with.", ge=1, le=8)] = 2
    start: Annotated[
        Literal["mean_field", "hartree_fock", "stripes", "d_wave"] | None,
        key("The first orbitals. Unset, they are hartree_fock for electrons, and else the Fermi sea, mean_field."),
    ] = None
    stripes: Stripes = None
    orbitals: Annotated[
        Literal["fixed", "free"] | None,
        key("Whether the orbitals are optimised. Unset, they are fixed only for a Fermi sea with closed shells."),
    ] = None
    dtype: RealDtype = "float64"

    is_for_fermions: ClassVar = True

    @property
    def starts_from_mean_field(self) -> bool:
        """True, since every start is a mean field."""
        return True

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        """Return the ansatz with its start chosen for `hamiltonian`, which must be a built-in model on a lattice."""
        super().completed(hamiltonian)
        if hamiltonian.lattice is None or not isinstance(hamiltonian, FermionModel):
            raise self.refusal('needs a built-in model on system.lattice: set it to "pair"')
        usual = "hartree_fock" if has_mean_field(hamiltonian) else "mean_field"
        start = self.start or ("stripes" if self.stripes else usual)
        done = replace(self, start=start, stripes=completed_stripes(hamiltonian, start, self.stripes))
        if done.start_for(hamiltonian).has_pairs and self.spin_flip in (-1, 1):
            raise InputError("ansatz.spin_flip: a bond_backflow state of BCS pairs has no such projection. Remove it")
        has_no_order = done.start_for(hamiltonian).is_a_closed_shell
        # An order has quantum numbers of its own, which the default sector knows nothing of.
        searches = self.symmetry != "none" and hamiltonian.has_guessed_sector() and not self.names_a_spatial_sector
        return replace(
            done,
            orbitals=self.orbitals or ("fixed" if has_no_order else "free"),
            sector_choice="search" if searches else self.sector_choice,
        )

    def start_for(self, hamiltonian: Hamiltonian) -> Start:
        """Return the mean field of `hamiltonian` that the keys name."""
        return start_of(hamiltonian, self.start or "mean_field", self.stripes)

    def is_positive(self) -> bool:
        """Return False, since a determinant has signs."""
        return False

    def sector(self, hamiltonian: Hamiltonian) -> Sector:
        """Return the sector of `hamiltonian`. BCS pairs treat the two spins differently, so they have no spin flip."""
        ansatz = replace(self, spin_flip=0) if self.start_for(hamiltonian).has_pairs else self
        return Projectable.sector(ansatz, hamiltonian)

    def can_hold(self, hamiltonian: Hamiltonian, sector: Sector) -> bool:
        """Return whether the mean field of `hamiltonian` has a part in `sector`. The steps do not lead far from it."""
        start, symmetry = self.start_for(hamiltonian), sector.projection()
        if not start.is_unique or (start.has_pairs and symmetry.spin_flip):
            return True
        overlaps = np.array([start.overlap_with_image(np.argsort(row)) for row in symmetry.permutations])
        terms = symmetry.coefficients * signs_of_images(self._layout(hamiltonian), symmetry.group()) * overlaps
        return bool(abs(terms.mean()) > _LEAST_WEIGHT * abs(overlaps).max())

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> "nn.Module":
        """Return the determinant for `hamiltonian`, projected on `sector`."""
        from vmcsr.models.bond_backflow.module import BondBackflow

        n_sites, start = hamiltonian.n_sites, self.start_for(hamiltonian)
        require_memory(400 * n_sites**2, f"finding the orbitals of {n_sites:,} sites", "make the system smaller")
        orbitals = start.orbitals * (len(start.orbitals) / start.orbitals.shape[1]) ** 0.5
        orbitals = orbitals.astype(complex if hamiltonian.has_complex_orbitals() else float)
        layout, is_free, dtype = self._layout(hamiltonian), self.orbitals == "free", np.dtype(self.dtype).type
        model = BondBackflow(layout, Constant.of(orbitals), is_free, self.channels, dtype, start.gutzwiller)
        return self.projected(model, hamiltonian, sector, site_bytes=4 * orbitals.shape[1])

    def parameters_from(self, earlier: Self, saved: Arrays, fresh: Arrays, hamiltonian: Hamiltonian) -> Arrays:
        """Return the arrays `saved` of an `earlier` state of `hamiltonian`, within the larger tables of `fresh`."""
        self.require_growth(earlier, "channels", "shells", kept=("start", "stripes"))
        old, new = earlier._layout(hamiltonian), self._layout(hamiltonian)
        if old.holes.any() != new.holes.any():
            raise InputError("ansatz.init: only one of the two runs has BCS pairs, as the sign of U differs. Remove it")
        sizes = saved["params/hidden"].shape[0], saved["params/jastrow"].size, saved["start/orbitals"].shape[1:]
        if sizes != (old.triples.max() + 1, fresh["params/jastrow"].size, fresh["start/orbitals"].shape[1:]):
            return saved  # It is a state of another system, which the caller will say.

        # The earlier neighbours of a mode are the first of the new ones. New hidden units and bonds begin unread.
        places, channels = old.neighbours.shape[1], slice(earlier.channels)
        hidden, linear, readout = fresh["params/hidden"].copy(), 0 * fresh["params/linear"], 0 * fresh["params/readout"]
        of_old_bonds = new.triples[:, :places][old.exists]
        hidden[of_old_bonds[of_old_bonds > 0], :, channels] = 0
        both_exist = old.exists[:, :, None] & old.exists[:, None]
        there, here = old.triples[both_exist], new.triples[:, :places, :places][both_exist]
        hidden[here, :, channels], linear[here] = saved["params/hidden"][there], saved["params/linear"][there]
        readout[new.bonds[:, :places][old.exists], channels] = saved["params/readout"][old.bonds[old.exists]]

        # What the orbitals have learnt becomes a part of their start, so they may be fixed or freed at any stage.
        orbitals = saved["start/orbitals"] + saved.get("params/orbitals", 0)
        orbitals = np.pad(orbitals, [(0, max(len(fresh["start/orbitals"]) - len(orbitals), 0)), (0, 0), (0, 0)])
        tables = {"params/hidden": hidden, "params/linear": linear, "params/readout": readout}
        return fresh | tables | {"params/jastrow": saved["params/jastrow"], "start/orbitals": orbitals}

    def work(self, hamiltonian: Hamiltonian, sector: Sector) -> Work:
        """Return the cost of the state in its kernel on `hamiltonian`, with all the images that `sector` gives it."""
        layout, projection = self._layout(hamiltonian), sector.projection()
        n_modes, n_used, places = layout.n_modes, sum(layout.counts_in_use), layout.neighbours.shape[1]
        rows = min(4 / 3 * places * n_used / layout.n_sites, n_used)
        is_complex = hamiltonian.has_complex_orbitals() or np.iscomplexobj(projection.coefficients)
        images = len(projection) * (_COMPLEX_OVER_REAL if is_complex else 1)
        weights = places**2 * (self.channels + 1)
        of_an_image = _AN_ENTRY_OF_THE_MINOR * rows**2 + _A_PRODUCT * n_used * (n_used + rows * n_modes / 8)
        ratio = _A_MOVE + _A_WEIGHT_OF_THE_NETWORK * rows * weights + images * of_an_image
        of_orbitals = n_modes * n_used * (self.orbitals == "free")
        row = (
            _A_DERIVATIVE * n_used * (weights + images * (places * n_used * (of_orbitals > 0) + n_modes * n_used / 20))
        )
        return Work(ratio, row, int(4 * (layout.triples.max() + 1) * (self.channels + 2) + of_orbitals))

    def _layout(self, hamiltonian: Hamiltonian) -> Layout:
        return _layout_of(hamiltonian, self.shells, self.start_for(hamiltonian).has_pairs)


@functools.lru_cache(maxsize=8)
def _layout_of(hamiltonian: Hamiltonian, shells: int, counts_holes: bool) -> Layout:
    return layout_of(hamiltonian, shells, counts_holes=counts_holes)
