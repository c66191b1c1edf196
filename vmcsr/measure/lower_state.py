"""Whether a lower state lies outside a sector that was left to the defaults, and where it is."""

import itertools
from dataclasses import replace

from vmcsr.measure.exact import Diagonalised, Level
from vmcsr.physics.sectors import Sector

_START_ANEW = "This folder keeps the default sector of the vmcsr that started it: run the job with another --out"


def doubt_about_sector(sector: Sector, diagonalised: Diagonalised | None) -> str | None:
    """The cause and what to try. Without a diagonalisation, only what follows from a rule."""
    if parallel := sector.hamiltonian.parallel_spins():
        energy, is_lowest = parallel
        if diagonalised.is_below(energy, diagonalised.ground.energy) if diagonalised else is_lowest:
            return (
                f"the state with all spins parallel, of energy {energy:.7g}, is lower than any with the default "
                "total_sz = 0. Set system.total_sz to the sector that you want"
            )
    if not sector.is_restricted or sector.is_chosen_in_full:
        return None
    return _by_diagonalisation(sector, diagonalised) if diagonalised else _by_rule(sector)


def has_earlier_default(sector: Sector) -> bool:
    """Whether it is that of a run folder whose default sector is not that of a new run."""
    new = replace(sector, rule=Sector.rule)
    return any(getattr(sector, name) != getattr(new, name) for name in ("spin_flip", "has_point_group", "strides"))


def _by_diagonalisation(sector: Sector, diagonalised: Diagonalised) -> str | None:
    # Lower states that the chosen quantum numbers exclude are no cause for doubt.
    k, parity = sector.chosen_wave_vector, 0 if sector.chosen_spin_flip == "auto" else sector.chosen_spin_flip
    asked = Sector(sector.hamiltonian, "translation" if k else "none", k, parity)
    inside, outside = diagonalised.lowest(sector), diagonalised.lowest(asked)
    if not diagonalised.is_below(outside.energy, inside.energy):
        return None
    return (
        f"the lowest state of this sector has the energy {inside.energy:.7g}, and one outside it has "
        f"{outside.energy:.7g}. {_where(sector, diagonalised, outside)}"
    )


def _where(sector: Sector, diagonalised: Diagonalised, level: Level) -> str:
    """The keys that put the ansatz into a sector which holds the level."""
    if has_earlier_default(sector) and diagonalised.holds(replace(sector, rule=Sector.rule), level):
        return _START_ANEW
    if (lattice := sector.hamiltonian.lattice) is None:
        return 'Set ansatz.kind = "rbm"'
    ranges = [range(n if wraps else 1) for n, wraps in zip(lattice.size, lattice.periodic, strict=True)]
    # Reversed, so that the first axis runs fastest.
    wave_vectors = [list(k[::-1]) for k in itertools.product(*ranges[::-1])] if any(lattice.periodic) else [None]
    symmetries = ["full"] * (sector.symmetry == "full") + ["translation"] * any(lattice.periodic)
    for numbers in itertools.product(symmetries, wave_vectors, (1, -1) if sector.spin_flip else (0,)):
        if diagonalised.holds(Sector(sector.hamiltonian, *numbers), level):
            return _advice(sector, *numbers)
    return _advice(sector, "none", None, 0)


def _by_rule(sector: Sector) -> str | None:
    hamiltonian, marshall = sector.hamiltonian, sector.hamiltonian.obeys_marshall()
    if sector.is_chosen:
        return None
    if marshall and sector.wave_vector not in (None, Sector(hamiltonian, "translation").wave_vector):
        return 'by Marshall\'s rule the ground state has another wave vector. Set system.sign_rule = "auto"'
    if sector.spin_flip in (0, hamiltonian.ground_state_parity()):
        return None
    if marshall:
        return 'by Marshall\'s rule the ground state has the other spin-flip parity. Set system.sign_rule = "auto"'
    advice = _START_ANEW if has_earlier_default(sector) else 'Set ansatz.kind = "rbm"'
    cause = f"on {hamiltonian.n_sites} sites a singlet has the other spin-flip parity"
    return f"this sector holds no singlet: {cause}. {advice}"


def _advice(sector: Sector, symmetry: str, wave_vector: list[int] | None, parity: int) -> str:
    keys = ['ansatz.kind = "rbm"'] * sector.built_in
    keys += [f'ansatz.symmetry = "{symmetry}"'] * (sector.built_in or symmetry != sector.symmetry)
    keys += [f"ansatz.wave_vector = {wave_vector}"] * (wave_vector is not None)
    keys += [f"ansatz.spin_flip = {parity}"] * (parity != 0)
    return "Set " + " and ".join(keys)
