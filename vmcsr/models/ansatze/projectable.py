"""The keys that project an ansatz on a sector."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from msgspec import Meta, field

from vmcsr import models
from vmcsr.errors import InputError
from vmcsr.models.ansatze.base import Ansatz, require_memory
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.lattices import MAX_SITES
from vmcsr.physics.sectors import Sector
from vmcsr.physics.symmetry import Symmetry
from vmcsr.schema import PER_AXIS, key, keys_of, show

if TYPE_CHECKING:
    import flax.linen as nn

WaveVector = Annotated[tuple[Annotated[int, Meta(ge=-MAX_SITES, le=MAX_SITES)], ...], PER_AXIS]
Parity = Annotated[Literal["auto"] | Annotated[int, Meta(ge=-1, le=1)], Meta(title='1, -1, 0 or "auto"')]
IrrepName = Annotated[str, Meta(min_length=1, max_length=8, title='a name such as "A1", "B2" or "E", or "none"')]

_SMALLEST_BATCH = 8  # of configurations that a model is given at once


class Projectable(Ansatz, frozen=True, kw_only=True):
    """An ansatz that can be projected on a wave vector, an irrep of the point group and a spin-flip parity."""

    symmetry: Annotated[Literal["none", "translation", "full"], key("The symmetries that ψ is projected on.")] = "none"
    wave_vector: Annotated[WaveVector | None, key("The momentum along each axis, in units of 2π / size.")] = None
    spin_flip: Annotated[Parity, key("The parity under σ → −σ; 0 for no projection.")] = "auto"
    irrep: Annotated[
        IrrepName | None,
        key("The representation of the point symmetries that keep the wave vector.", examples=["none"]),
    ] = None
    sector_choice: Annotated[
        Literal["default", "search"],
        key("How the quantum numbers that no key gives are chosen. With search, each sector gets a short run."),
    ] = field(name="sector", default="default")

    @property
    def names_a_spatial_sector(self) -> bool:
        """True if the keys give a wave vector or an irrep."""
        return self.wave_vector is not None or self.irrep not in (None, "none")

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        """Check that the ansatz and its projection suit `hamiltonian`, and return the ansatz."""
        super().completed(hamiltonian)
        self.check_projection(hamiltonian)
        return self

    def check_projection(self, hamiltonian: Hamiltonian) -> None:
        """Raise InputError if the keys of the projection do not suit each other or `hamiltonian`."""
        if self.irrep not in (None, "none") and self.symmetry != "full":
            raise InputError('ansatz.irrep needs ansatz.symmetry = "full"')
        if self.symmetry != "none":
            self._check_sector(hamiltonian)
        elif self.wave_vector or self.spin_flip in (-1, 1):
            raise InputError('ansatz.wave_vector and ansatz.spin_flip need ansatz.symmetry = "translation" or "full"')
        elif self.sector_choice == "search":
            raise InputError('ansatz.sector = "search" needs ansatz.symmetry = "translation" or "full"')

    def _check_sector(self, hamiltonian: Hamiltonian) -> None:
        lattice = hamiltonian.lattice
        if lattice is None:
            if not hamiltonian.permutations:
                raise self.refusal("needs system.lattice, or system.permutations")
            if self.symmetry == "translation" or self.wave_vector:
                raise self.refusal(
                    'has no translations without system.lattice: set symmetry = "full", and no wave_vector'
                )
            return
        periodic, k = lattice.periodic, self.wave_vector
        if k and len(k) != len(periodic):
            raise InputError(f"ansatz.wave_vector = {show(k)}: expected {len(periodic)} entries, one for each axis")
        if k and any(entry and not wraps for entry, wraps in zip(k, periodic, strict=True)):
            raise InputError(f"ansatz.wave_vector = {show(k)}: expected 0 along an open axis")
        if self.symmetry == "translation" and not any(periodic):
            raise self.refusal('needs a periodic axis; "full" works without one')

    def suits_120(self) -> bool:
        """Return whether ψ is not projected, since the 120° rule would take symmetries away."""
        return self.symmetry == "none"

    def sector(self, hamiltonian: Hamiltonian) -> Sector:
        """Return the sector of `hamiltonian` that the keys name."""
        return Sector(hamiltonian, self.symmetry, self.wave_vector, self.spin_flip, self.irrep)

    # For subclasses

    def invariant_sector(self, hamiltonian: Hamiltonian, patch: Sequence[int] = (1,)) -> Sector:
        """Return the sector of `hamiltonian` for a module that is invariant under shifts by `patch` cells.

        Such a module says so by its method `invariances`.
        """
        sector = replace(Projectable.sector(self, hamiltonian), built_in=True, patch=patch)
        if self.symmetry == "none":
            return replace(sector, symmetry="translation")
        return replace(sector, is_also_projected=True)

    def arguments(self, *others: str) -> dict[str, Any]:
        """Return the keys, but for these `others` and those of the projection, as arguments of a flax module."""
        return super().arguments(*keys_of(Projectable), *others)

    def projected(self, model: "nn.Module", hamiltonian: Hamiltonian, sector: Sector, site_bytes: float) -> "nn.Module":
        """Return `model` projected on `sector`, or as it is with symmetry = "none".

        `hamiltonian` and `site_bytes` are as for `projection`.
        """
        if self.symmetry == "none":
            return model
        symmetry = self.projection(hamiltonian, sector, site_bytes)
        return models.Projected(model, *symmetry.arguments(), symmetry.fermions)

    def projection(self, hamiltonian: Hamiltonian, sector: Sector, site_bytes: float) -> Symmetry:
        """Return the symmetry that projects on `sector` of `hamiltonian`. It is refused if empty, or too large.

        `site_bytes` is the memory that a forward pass takes for each site and each symmetry.
        """
        if hamiltonian.sites is None:
            raise InputError('symmetry needs a Hilbert space of spins, bosons or fermions. Set it to "none"')
        lattice = hamiltonian.lattice
        if lattice:
            # Each symmetry takes a permutation, and in a forward pass an image of σ and its work.
            order = len(lattice.shifts()) * (len(lattice.point_group()) if sector.has_point_group else 1)
            require_memory(
                order * lattice.n_sites * (32 + _SMALLEST_BATCH * site_bytes),
                f'symmetry = "{self.symmetry}", with {order:,} symmetries of {lattice.n_sites:,} sites,',
                'choose fewer symmetries, or kind = "cnn"',
            )
        if sector.is_empty():
            cause = "that this ansatz, with its own wave vector, can have" if sector.built_in else "of the system"
            raise InputError(
                f"this sector holds no state {cause}: choose another wave_vector, irrep, spin_flip or symmetry"
            )
        return sector.projection()
