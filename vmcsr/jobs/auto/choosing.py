"""The first `Choice` of kind = "auto" for a job: from the system, or from a run whose ansatz it takes over."""

import contextlib
import itertools
import math
from pathlib import Path

import numpy as np
from msgspec import structs

from vmcsr.errors import InputError
from vmcsr.jobs.auto.choice import SAMPLES, STEPS, Choice, Recipe, StageKeys, StartKeys
from vmcsr.jobs.auto.evolving import within_kept_symmetries
from vmcsr.jobs.auto.projecting import most_symmetry
from vmcsr.jobs.auto.proofs import is_small, prove
from vmcsr.jobs.auto.recipes import ansatz_for_one_stage, recipe_for
from vmcsr.jobs.auto.symmetries import permutations_for, permutations_taken_over
from vmcsr.jobs.fitting import lowest_magnetisation, needs_signs, require_a_configuration
from vmcsr.jobs.plan import Stage
from vmcsr.jobs.quench.couplings import Quench
from vmcsr.jobs.request import Request
from vmcsr.jobs.stored import stored_stage
from vmcsr.models.ansatze.auto import AutoAnsatz
from vmcsr.models.ansatze.base import Ansatz
from vmcsr.models.ansatze.bond_backflow import BondBackflowAnsatz
from vmcsr.models.ansatze.graph import GraphAnsatz
from vmcsr.models.ansatze.own import OwnAnsatz
from vmcsr.models.ansatze.pair import PairAnsatz
from vmcsr.models.ansatze.rbm import RBMAnsatz
from vmcsr.models.ansatze.table import TableAnsatz
from vmcsr.models.ansatze.total_spin import require_total_spin
from vmcsr.models.graph.layout import layout_of
from vmcsr.physics.fermion_starts import starts_to_try
from vmcsr.physics.hamiltonians.base import Hamiltonian, Permutations
from vmcsr.schema import as_json
from vmcsr.storage.records import ansatz_table
from vmcsr.storage.run_folder import RunFolder

_LEAST_STEPS_TO_SEARCH = 50  # A job that asks for fewer in all is only being tried out.


def choose(
    request: Request, hamiltonian: Hamiltonian, origin: Stage | None, total_sz: float | None, start: StartKeys | None
) -> Choice:
    """Return the choice for a `request` that begins a new run of `hamiltonian`.

    `origin` is the stage of the run that ansatz.init names. `total_sz` is the magnetisation, and `start` the mean
    field, if a search has found it.
    """
    asked = request.first
    auto = asked.ansatz
    assert isinstance(auto, AutoAnsatz)
    auto = structs.replace(auto, **(start or {}))
    require_a_configuration(hamiltonian)
    _require_keys_to_apply(auto, hamiltonian)
    # A diagonalisation gives the lowest state of any total spin.
    may_diagonalise = asked.measure.exact is not False and auto.total_spin is None
    is_excited = bool(asked.optimizer.orthogonal_to)
    if total_sz is None and hamiltonian.has_open_sz():
        if auto.total_spin is not None:
            total_sz = _lowest_sz_of_a_multiplet(hamiltonian, auto.total_spin)
        elif is_excited:
            total_sz = _magnetisation_of_lower_run(asked)
        else:
            total_sz = _known_sz(hamiltonian, may_diagonalise)
    if total_sz is not None:
        hamiltonian = hamiltonian.near_sz(total_sz)
    is_long_enough = request.total_steps is None or request.total_steps >= _LEAST_STEPS_TO_SEARCH
    searches_sz = is_long_enough and not is_excited and auto.total_spin is None and _may_be_magnetised(hamiltonian)

    permutations: Permutations = ()
    if origin and _have_the_same_sites(origin.hamiltonian, hamiltonian):
        permutations = permutations_taken_over(origin.hamiltonian, hamiltonian)
    elif not (request.changes or is_excited or searches_sz):
        permutations = permutations_for(asked, hamiltonian, is_diagonalised=may_diagonalise and is_small(hamiltonian))
    if permutations and asked.quench:
        kept = Quench(hamiltonian, asked.quench).keeps(np.array(permutations))
        permutations = tuple(itertools.compress(permutations, kept))
    if permutations:
        hamiltonian = hamiltonian.with_permutations(permutations)
    quench = Quench(hamiltonian, asked.quench) if asked.quench else None
    if quench:
        auto = within_kept_symmetries(auto, quench)

    taken_over = _taken_over(auto, origin, hamiltonian, is_excited=is_excited)
    # A run that cannot be read, or is of another system, is kept, so that opening it gives the refusal.
    keeps_init = taken_over is not None or origin is None or not _have_the_same_sites(origin.hamiltonian, hamiltonian)
    given = {name: asked.asked[name] for name in ("system", "ansatz")}
    choice = Choice(given, {}, [], None, total_sz, searches_sz, permutations=permutations)
    if request.changes or is_excited:
        later_keys = request.ansatz_keys_of_stages()
        ansatz = taken_over or ansatz_for_one_stage(auto, hamiltonian, later_keys, is_excited=is_excited)
        return choice._replace(ansatz=_table_of(ansatz, hamiltonian, has_origin=keeps_init))

    proof = None
    if may_diagonalise and not auto.names_a_sector:
        proof = prove(hamiltonian.allowing_120(False), most_symmetry(auto, hamiltonian))
    if proof and any(request.sets("sampling", key) for key in ("moves", "power", "chains")):
        proof = proof._replace(is_out_of_reach=False)  # The job wants Markov chains.
    recipe = recipe_for(auto, hamiltonian, proof, quench)
    if taken_over and origin:
        recipe = _from_a_state(recipe, taken_over, origin)
    ansatz = structs.replace(recipe.ansatz, init=auto.init)
    has_a_start = taken_over or auto.start or auto.stripes
    is_open = is_long_enough and not has_a_start and isinstance(ansatz, BondBackflowAnsatz)
    starts = [{"start": name, "stripes": stripes} for name, stripes in starts_to_try(hamiltonian)] if is_open else []
    return choice._replace(
        ansatz=_table_of(ansatz, hamiltonian, has_origin=keeps_init),
        stages=as_json([recipe.first]),
        upgrades=as_json(recipe.upgrades),
        exact_energy=proof and proof.energy,
        starts=tuple(starts) if len(starts) > 1 else (),
    )


def _lowest_sz_of_a_multiplet(hamiltonian: Hamiltonian, total_spin: float) -> float | None:
    """Return the magnetisation that points along the field of `hamiltonian`, or None if it has no field."""
    return math.copysign(total_spin, hamiltonian.classical_sz()) if hamiltonian.has_estimated_sz() else None


def _require_keys_to_apply(auto: AutoAnsatz, hamiltonian: Hamiltonian) -> None:
    """Refuse the keys of `auto` that only some kinds have, if `hamiltonian` can get none of those."""
    if auto.total_spin is not None:
        with_a_magnetisation = hamiltonian.near_sz(auto.total_spin) if hamiltonian.has_open_sz() else hamiltonian
        require_total_spin(with_a_magnetisation, auto.total_spin)
    if (auto.start or auto.stripes) and not hamiltonian.fermion_counts():
        raise InputError('ansatz.start and ansatz.stripes need fermions, or ansatz.kind = "pair". Remove them')


def _table_of(ansatz: Ansatz, hamiltonian: Hamiltonian, *, has_origin: bool) -> dict[str, object]:
    """Return the table [ansatz] of `ansatz` with its defaults. It keeps its `init` only if it `has_origin` there."""
    ansatz = ansatz if has_origin else structs.replace(ansatz, init=None)
    return ansatz_table(ansatz.completed(hamiltonian if ansatz.suits_120() else hamiltonian.allowing_120(False)))


def _have_the_same_sites(one: Hamiltonian, other: Hamiltonian) -> bool:
    return (one.n_sites, type(one.sites)) == (other.n_sites, type(other.sites))


def _known_sz(hamiltonian: Hamiltonian, may_diagonalise: bool) -> float | None:
    """Return the magnetisation of the ground state if the couplings or a diagonalisation prove it, and else None."""
    parallel = hamiltonian.parallel_spins()
    if parallel and parallel[1]:
        return hamiltonian.classical_sz()
    return lowest_magnetisation(hamiltonian) if may_diagonalise else None


def _may_be_magnetised(hamiltonian: Hamiltonian) -> bool:
    """Return whether total_sz is open, and a field or an easy axis magnetises classical spins."""
    return hamiltonian.has_open_sz() and (hamiltonian.has_estimated_sz() or abs(hamiltonian.classical_sz()) >= 1)


def _magnetisation_of_lower_run(asked: Stage) -> float | None:
    with contextlib.suppress(InputError):  # The run will say so if it cannot be read.
        return stored_stage(RunFolder(Path(asked.optimizer.orthogonal_to[0]))).hamiltonian.fixed_sz()
    return None


def _taken_over(auto: AutoAnsatz, origin: Stage | None, hamiltonian: Hamiltonian, *, is_excited: bool) -> Ansatz | None:
    """Return the ansatz of `origin` within the keys of `auto`, or None if it cannot hold the state that is sought."""
    if origin is None or isinstance(origin.ansatz, OwnAnsatz | TableAnsatz):
        return None
    if auto.total_spin is not None and origin.ansatz.imposed_spin != auto.total_spin:
        return None
    ansatz = origin.ansatz_in_sector
    if origin.found.as_keys():
        ansatz = structs.replace(ansatz, sector_choice="default")
    if isinstance(ansatz, RBMAnsatz) and ansatz.dtype == "float64":
        ansatz = structs.replace(ansatz, dtype=None)  # This Hamiltonian may need signs where that one did not.
    with contextlib.suppress(InputError):
        ansatz = auto.constraining(ansatz).completed(hamiltonian)
        ansatz.sector(hamiltonian).check()
        if isinstance(ansatz, GraphAnsatz):
            sizes = {layout_of(each.connectivity).sizes() for each in (hamiltonian, origin.hamiltonian)}
            lacks_signs = ansatz.is_positive() and needs_signs(hamiltonian)
            return None if len(sizes) > 1 or lacks_signs or is_excited or auto.names_a_sector else ansatz
        is_a_singlet = isinstance(ansatz, PairAnsatz) and ansatz.pairs == "singlet" and ansatz.jastrow == "none"
        return None if is_a_singlet and not hamiltonian.has_spin_rotation() else ansatz
    return None


def _from_a_state(fresh: Recipe, ansatz: Ansatz, origin: Stage) -> Recipe:
    """Return the recipe that goes on with the `ansatz` of `origin`, and those upgrades of `fresh` that enlarge it."""
    first = {key: value for key, value in fresh.first.items() if key.startswith("sampling.")}
    first |= {SAMPLES: max(origin.sampling.samples, fresh.first[SAMPLES]), STEPS: 100}
    table = {f"ansatz.{key}": value for key, value in ansatz_table(ansatz).items()}

    def enlarges(upgrade: StageKeys) -> bool:
        sizes = [key for key in ("ansatz.channels", "ansatz.depth", "ansatz.alpha") if key in upgrade]
        keeps_its_reach = upgrade.get("ansatz.shells", 0) >= table.get("ansatz.shells", 0)
        return bool(sizes) and keeps_its_reach and all(upgrade[key] > table[key] for key in sizes)

    is_of_the_kind = type(ansatz) is type(fresh.ansatz) and getattr(ansatz, "pairs", None) != "any"
    return Recipe(ansatz, first, list(filter(enlarges, fresh.upgrades)) if is_of_the_kind else [])
