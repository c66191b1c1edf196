"""The symmetries that kind = "auto" projects on, where the job names neither a lattice nor system.permutations."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from vmcsr.jobs.auto.choice import SAMPLES
from vmcsr.jobs.auto.pacing import FOR_SEARCHES
from vmcsr.jobs.auto.recipes import recipe_for
from vmcsr.jobs.cost import cost_of
from vmcsr.jobs.fitting import needs_signs
from vmcsr.jobs.plan import Stage
from vmcsr.jobs.search import candidates_of, most_seconds, step_seconds_of
from vmcsr.jobs.settings import ResourcesKeys
from vmcsr.models.ansatze.auto import AutoAnsatz
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.physics.automorphisms import symmetries_of
from vmcsr.physics.hamiltonians.base import Hamiltonian, Permutations
from vmcsr.physics.permutation_group import PermutationGroup

_MOST_SITES = 128  # The default budget would pay for no projection of a larger system.
_TRIAL_STEPS = 12  # that each sector of a search should get
_PROJECTED_STEPS = 200  # A third of the budget should pay for so many.


def permutations_for(asked: Stage, hamiltonian: Hamiltonian, *, is_diagonalised: bool) -> Permutations:
    """Return generators of as many symmetries of `hamiltonian` as the job whose first stage is `asked` can afford.

    If H `is_diagonalised`, its sector will need no search. The result is empty where a projection has no use.
    """
    auto = asked.ansatz
    assert isinstance(auto, AutoAnsatz)
    if not _may_gain_from_them(auto, hamiltonian):
        return ()
    # A run with a small budget may be continued later, so it gets the symmetries of the default budget.
    seconds = 60 * max(asked.resources.core_minutes, ResourcesKeys().core_minutes)
    ansatz, first, _ = recipe_for(AutoAnsatz(dtype=auto.dtype, total_spin=auto.total_spin), hamiltonian, None)
    if not isinstance(ansatz, Projectable):
        return ()
    searches = hamiltonian.has_guessed_sector() and not is_diagonalised
    ansatz = structs.replace(ansatz, symmetry="full", sector_choice="search" if searches else "default")
    stage = asked.with_keys("sampling", samples=first[SAMPLES], discard=0)

    found: Permutations = ()
    for generator in PermutationGroup(symmetries_of(hamiltonian)).generators().tolist():
        larger = hamiltonian.with_permutations([*found, generator])
        projected = replace(stage, hamiltonian=larger, ansatz=ansatz.completed(larger))
        if not _is_affordable(projected, FOR_SEARCHES * seconds):
            break
        found = larger.permutations
    return found


def permutations_taken_over(origin: Hamiltonian, hamiltonian: Hamiltonian) -> Permutations:
    """Return the symmetries that a state of the Hamiltonian `origin` has, if `hamiltonian` lacks them only by name."""
    if hamiltonian.lattice or hamiltonian.permutations or not origin.permutations:
        return ()
    return origin.permutations if hamiltonian.is_kept_by(np.array(origin.permutations)).all() else ()


def _may_gain_from_them(auto: AutoAnsatz, hamiltonian: Hamiltonian) -> bool:
    """Return whether the symmetries of H are unknown and wanted. Without signs, the graph network has them anyway."""
    if hamiltonian.lattice or hamiltonian.permutations or auto.names_a_sector or auto.symmetry == "none":
        return False
    if hamiltonian.sites is None or hamiltonian.n_sites > _MOST_SITES:
        return False
    return hamiltonian.is_fermionic or needs_signs(hamiltonian)


def _is_affordable(stage: Stage, seconds: float) -> bool:
    """Return whether the search of `stage`, and then its steps, would each take at most so many `seconds`."""
    if _PROJECTED_STEPS * cost_of(stage).step > seconds:
        return False
    return most_seconds(step_seconds_of(stage, candidates_of(stage)), _TRIAL_STEPS) <= seconds
