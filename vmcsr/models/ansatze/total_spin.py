"""The key ansatz.total_spin: which values a system allows, and what they mean for the other quantum numbers."""

from typing import Annotated

from msgspec import Meta

from vmcsr.errors import InputError
from vmcsr.models.pair.skew import possible_spins
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.lattices import MAX_SITES
from vmcsr.physics.sites import Spins
from vmcsr.schema import key

TotalSpin = Annotated[
    Annotated[float, Meta(ge=0, le=MAX_SITES)] | None,
    key("The total spin S that a pair state of spins ½ or electrons is projected on.", examples=[0]),
]


def counts_of(hamiltonian: Hamiltonian) -> tuple[int, ...]:
    """Return the number of particles of each spin in `hamiltonian`, as `PairProduct` takes them, or () if free."""
    if hamiltonian.is_fermionic:
        return hamiltonian.fermion_counts()
    down = hamiltonian.total_level()
    return () if down is None else (hamiltonian.n_sites - down, down)


def require_total_spin(hamiltonian: Hamiltonian, spin: float) -> None:
    """Raise InputError unless a pair state of `hamiltonian` can be projected on the total `spin`."""
    is_of_spins = hamiltonian.sites == Spins(0.5) or len(hamiltonian.fermion_counts()) == 2
    if not (is_of_spins and hamiltonian.has_spin_rotation()):
        raise InputError(
            "ansatz.total_spin needs a built-in model of spins ½ or electrons, whose terms all keep the total spin, "
            "but for a uniform field on spins. Remove it"
        )
    counts = counts_of(hamiltonian)
    if not counts:
        raise InputError("ansatz.total_spin needs a fixed system.total_sz. Set that, or remove this key")
    spins = possible_spins(counts, hamiltonian.n_sites)
    if spin not in spins:
        raise InputError(
            f"ansatz.total_spin = {spin:g}: expected one from {spins[0]:g} to {spins[-1]:g} in steps of 1, since the "
            f"system has a magnetisation of {spins[0]:g}"
        )


def is_above_the_least(hamiltonian: Hamiltonian, spin: float | None) -> bool:
    """Return whether the total `spin` is given, and larger than the magnetisation of `hamiltonian` demands."""
    return spin is not None and spin > possible_spins(counts_of(hamiltonian), hamiltonian.n_sites)[0]


def spin_flip_parity(hamiltonian: Hamiltonian, spin: float) -> int:
    """Return the parity under the spin flip that the total `spin` has in `hamiltonian`, or 0 if there is no flip."""
    first, second = counts_of(hamiltonian)
    return (-1) ** (first + round(spin)) if first == second and hamiltonian.has_spin_flip() else 0
