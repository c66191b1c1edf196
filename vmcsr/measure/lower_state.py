"""Whether a lower state lies outside a sector that was left to the defaults, and where it is."""

from vmcsr.measure.exact import Diagonalised, Level
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.physics.candidates import Candidates
from vmcsr.physics.sectors import QuantumNumbers, Sector
from vmcsr.sampling.elements import has_signs
from vmcsr.schema import show


def doubt_about_sector(sector: Sector, diagonalised: Diagonalised | None) -> str | None:
    """Return why a lower state may lie outside `sector`, and what to try, or None if there is no such doubt.

    If H has not been `diagonalised`, the answer is only what follows from a rule.
    """
    parallel = sector.hamiltonian.parallel_spins()
    if parallel:
        energy, is_lowest = parallel
        if diagonalised.is_below(energy, diagonalised.ground.energy) if diagonalised else is_lowest:
            return (
                f"the state with all spins parallel, of energy {energy:.7g}, is lower than any with the default "
                f"total_sz = {sector.hamiltonian.fixed_sz():g}. Set system.total_sz to the sector that you want"
            )
    if sector.hamiltonian.has_estimated_sz():
        return (
            f"total_sz = {sector.hamiltonian.fixed_sz():g} is the magnetisation of classical spins in this field. The "
            "ground state may have another: set system.total_sz to it and its neighbours, and compare the energies"
        )
    if not sector.is_restricted or sector.is_chosen_in_full:
        return None
    return _by_diagonalisation(sector, diagonalised) if diagonalised else _by_rule(sector)


def sector_of(level: Level, asked: Sector, diagonalised: Diagonalised) -> QuantumNumbers | None:
    """Return the first candidate for `asked` that holds a state of this `level` of `diagonalised`, if any does."""
    holding = (
        numbers for numbers in Candidates(asked).numbers if diagonalised.holds(asked.with_numbers(numbers), level)
    )
    return next(holding, None)


def _by_diagonalisation(sector: Sector, diagonalised: Diagonalised) -> str | None:
    # Lower states that the chosen quantum numbers exclude are no cause for doubt.
    k, parity = sector.chosen_wave_vector, 0 if sector.chosen_spin_flip == "auto" else sector.chosen_spin_flip
    asked = Sector(sector.hamiltonian, "translation" if k else "none", k, parity)
    if sector.has_chosen_irrep:
        asked = Sector(sector.hamiltonian, "full", sector.wave_vector, parity, sector.irrep)
    inside, outside = diagonalised.lowest(sector), diagonalised.lowest(asked)
    if not diagonalised.is_below(outside.energy, inside.energy):
        return None
    return (
        f"the lowest state of this sector has the energy {inside.energy:.7g}, and one outside it has "
        f"{outside.energy:.7g}. {_where(sector, diagonalised, outside)}"
    )


def _where(sector: Sector, diagonalised: Diagonalised, level: Level) -> str:
    """Return advice on the keys that put the ansatz into a sector which holds the level."""
    can_move = sector.symmetry != "none" and (sector.is_also_projected or not sector.built_in)
    others = [sector] if can_move else []
    if sector.hamiltonian.lattice:
        symmetry = "full" if sector.symmetry == "full" else "translation"
        keys = sector.chosen_wave_vector, sector.chosen_spin_flip, sector.chosen_irrep
        others.append(Sector(sector.hamiltonian, symmetry, *keys))
    for other in others:
        numbers = sector_of(level, other, diagonalised)
        if numbers is not None:
            return _advice(sector, other, numbers)
    return _advice(sector, Sector(sector.hamiltonian), QuantumNumbers())


def _by_rule(sector: Sector) -> str | None:
    """Return what a theorem says against the sector, or else that none speaks for it."""
    hamiltonian = sector.hamiltonian
    contradiction = None if sector.is_chosen or hamiltonian.is_fermionic else _against_rule(sector)
    if contradiction or not hamiltonian.has_guessed_sector():
        return contradiction
    is_unknown = hamiltonian.needs_netket and not hamiltonian.is_fermionic
    if is_unknown and not has_signs(as_operator(hamiltonian.operator()), space_of(hamiltonian.hilbert())):
        return None  # By the Perron-Frobenius theorem the ground state is positive, and so even under every symmetry.
    keys = 'ansatz.sector = "search"'
    if sector.built_in:
        keys = f'ansatz.kind = "rbm", ansatz.symmetry = "full" and {keys}'
    return f"no rule gives the sector of this ground state, so the default is a guess. Set {keys}"


def _against_rule(sector: Sector) -> str | None:
    hamiltonian, marshall = sector.hamiltonian, Candidates(sector).first_is_proven
    if marshall and sector.wave_vector not in (None, Sector(hamiltonian, "translation").wave_vector):
        return 'by Marshall\'s rule the ground state has another wave vector. Set system.sign_rule = "auto"'
    if sector.spin_flip in (0, hamiltonian.ground_state_parity()) or not hamiltonian.ground_state_parity():
        return None
    if marshall:
        return 'by Marshall\'s rule the ground state has the other spin-flip parity. Set system.sign_rule = "auto"'
    cause = f"on {hamiltonian.n_sites} sites a singlet has the other spin-flip parity"
    return f'this sector holds no singlet: {cause}. Set ansatz.kind = "rbm"'


def _advice(sector: Sector, other: Sector, numbers: QuantumNumbers) -> str:
    """Return how to get from `sector` to `other` with these quantum numbers."""
    is_rbm = other is not sector and (sector.built_in or sector.is_even)
    has_symmetry = other.symmetry == ("none" if sector.built_in and not sector.is_also_projected else sector.symmetry)
    keys = {"kind": is_rbm and "rbm", "symmetry": not has_symmetry and other.symmetry, **numbers.as_keys()}
    return "Set " + " and ".join(f"ansatz.{key} = {show(value)}" for key, value in keys.items() if value)
