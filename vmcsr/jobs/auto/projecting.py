"""When a run with kind = "auto" projects its state on a sector, and whether it has to search for that sector."""

import contextlib

import numpy as np
from msgspec.structs import replace

from vmcsr.errors import InputError
from vmcsr.jobs.auto.choice import SAMPLES, STEPS, Recipe, StageKeys
from vmcsr.jobs.auto.proofs import Proof
from vmcsr.jobs.fitting import needs_signs
from vmcsr.models.ansatze.auto import AutoAnsatz
from vmcsr.models.ansatze.base import Ansatz
from vmcsr.models.ansatze.bond_backflow import BondBackflowAnsatz
from vmcsr.models.ansatze.pair import PairAnsatz
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.models.ansatze.total_spin import is_above_the_least
from vmcsr.physics.hamiltonians.base import Hamiltonian

_SEARCH: StageKeys = {"ansatz.sector": "search", "optimizer.search_steps": 30, SAMPLES: 512, STEPS: 40}


def most_symmetry(asked: AutoAnsatz, hamiltonian: Hamiltonian) -> str:
    """Return the value of ansatz.symmetry that is `asked` for, or else the most that `hamiltonian` offers."""
    has_symmetries = hamiltonian.sites is not None and (hamiltonian.lattice or hamiltonian.permutations)
    return asked.least_symmetry() or ("full" if has_symmetries else "none")


def with_projection(recipe: Recipe, asked: AutoAnsatz, hamiltonian: Hamiltonian, proof: Proof | None) -> Recipe:
    """Project on the sector where it is known, and else search for it, as upgrades that come before all others."""
    ansatz, symmetry = asked.constraining(recipe.ansatz), most_symmetry(asked, hamiltonian)
    assert isinstance(ansatz, Projectable)
    recipe = recipe._replace(ansatz=ansatz)
    if symmetry == "none" or asked.names_a_sector:
        return recipe
    hamiltonian = hamiltonian.allowing_120(False)
    if proof and proof.numbers and asked.sector_choice is None:
        numbers = {name: value for name, value in proof.numbers._asdict().items() if value}
        return _in_proven_sector(recipe, replace(ansatz, symmetry=symmetry, **numbers), hamiltonian)
    is_a_guess = hamiltonian.has_guessed_sector() and (hamiltonian.is_fermionic or needs_signs(hamiltonian))
    is_a_guess |= is_above_the_least(hamiltonian, asked.total_spin)
    searches = asked.sector_choice == "search" or (is_a_guess and asked.sector_choice is None)
    if asked.least_symmetry():  # The job wants it from the first step.
        search = {"ansatz.sector": "search", "optimizer.search_steps": 40} if searches else {}
        return recipe._replace(first=recipe.first | search)
    levels = [name for name in ("full", "translation") if suits(replace(ansatz, symmetry=name), hamiltonian)]
    if searches:
        projections = [_SEARCH | {"ansatz.symmetry": name} for name in levels]
    else:
        projections = [{"ansatz.symmetry": name, STEPS: recipe.first[STEPS]} for name in levels]
    is_backflow = isinstance(ansatz, BondBackflowAnsatz)
    if is_backflow:
        projections = [keys | {"ansatz.orbitals": "free", STEPS: 100} for keys in projections]
    # These starts have most or all of the symmetries already, so a larger network gains more than a projection.
    if is_backflow or getattr(ansatz, "start", None) == "majorana":
        return recipe._replace(upgrades=[*recipe.upgrades[:1], *projections, *recipe.upgrades[1:]])
    return recipe._replace(upgrades=[*projections, *recipe.upgrades])


def _in_proven_sector(recipe: Recipe, ansatz: Projectable, hamiltonian: Hamiltonian) -> Recipe:
    """Return `recipe` with an `ansatz` that names the sector. It is complex if the sector's characters are."""
    if isinstance(ansatz, PairAnsatz) and ansatz.dtype is None and ansatz.pairs != "any":
        if np.iscomplexobj(ansatz.sector(hamiltonian).projection().coefficients):
            return recipe._replace(ansatz=replace(ansatz, dtype="complex128"))
        if ansatz.completed(hamiltonian).dtype == "float64":
            complex_pairs = {"ansatz.dtype": "complex128", STEPS: 100}
            return Recipe(ansatz, recipe.first, [*recipe.upgrades[:2], complex_pairs, *recipe.upgrades[2:]])
    return recipe._replace(ansatz=ansatz)


def suits(ansatz: Ansatz, hamiltonian: Hamiltonian) -> bool:
    """Return whether `ansatz` and its symmetries go together with `hamiltonian`."""
    with contextlib.suppress(InputError):
        ansatz.completed(hamiltonian).sector(hamiltonian).check()
        return True
    return False
