"""The keys of kind = "auto". `vmcsr.jobs.auto` makes the choice, and these keys constrain it."""

from typing import Annotated, Literal

from msgspec import field
from msgspec.structs import replace

from vmcsr.models.ansatze.base import Ansatz
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.models.ansatze.total_spin import TotalSpin
from vmcsr.physics.fermion_starts import Stripes
from vmcsr.schema import key, keys_of


class AutoAnsatz(Projectable, frozen=True, kw_only=True):
    """vmcsr chooses one of the other kinds from the system, and lets it grow until the energy is accurate."""

    symmetry: Annotated[
        Literal["none", "translation", "full"] | None,
        key("The symmetries that ψ is to be projected on. Unset, it gets as many as the budget allows."),
    ] = None  # type: ignore[assignment]
    sector_choice: Annotated[
        Literal["default", "search"] | None,
        key("Unset, the sector is searched for unless it is known, or the job names one of its quantum numbers."),
    ] = field(name="sector", default=None)  # type: ignore[assignment]
    total_spin: TotalSpin = None
    start: Annotated[
        Literal["mean_field", "hartree_fock", "stripes", "d_wave"] | None,
        key("The mean field that fermions start from. Unset, each that may suit the system gets a short run."),
    ] = None
    stripes: Stripes = None

    @property
    def names_a_sector(self) -> bool:
        """True if the keys give a quantum number, so that the job may ask for another state than the ground state.

        The total spin does not count, since it leaves the search for the other numbers as it is.
        """
        return self.names_a_spatial_sector or self.spin_flip in (-1, 1)

    def suits_120(self) -> bool:
        """Return whether the job asks for no projection, from which the 120° rule would take symmetries away."""
        return self.least_symmetry() in (None, "none") and self.total_spin is None

    def least_symmetry(self) -> Literal["none", "translation", "full"] | None:
        """Return the value of `symmetry`, or if that is unset, the least one that the other keys need."""
        if self.symmetry or not (self.names_a_sector or self.sector_choice == "search"):
            return self.symmetry
        is_only_a_wave_vector = self.wave_vector is not None and self.irrep in (None, "none")
        return "translation" if is_only_a_wave_vector else "full"

    def constraining(self, ansatz: Ansatz) -> Ansatz:
        """Return `ansatz` with each of these keys that the job gives, as far as it has such a key."""
        unset, its_keys = AutoAnsatz(), keys_of(type(ansatz))
        names = [field.name for name, field in keys_of(AutoAnsatz).items() if name in its_keys]
        given = {name: getattr(self, name) for name in names if getattr(self, name) != getattr(unset, name)}
        if "stripes" in given:
            given.setdefault("start", "stripes")
        if getattr(ansatz, "symmetry", None) == "none" and self.least_symmetry():
            given["symmetry"] = self.least_symmetry()
        return replace(ansatz, **given)
