"""Which ansatz suits a Hamiltonian, and how it can grow. That follows from the structure of H, and never from its name.

The sizes and the numbers of steps were chosen on the problems that `python -m benchmarks ladder` calls "tuning".
"""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from vmcsr.jobs.auto.choice import SAMPLES, STEPS, Recipe, StageKeys
from vmcsr.jobs.auto.evolving import fit_for_evolving, keeps_all_symmetries, tied_rbm
from vmcsr.jobs.auto.projecting import suits, with_projection
from vmcsr.jobs.auto.proofs import Proof
from vmcsr.jobs.fitting import needs_signs
from vmcsr.jobs.quench.couplings import Quench
from vmcsr.models.ansatze import ANSATZE, graph
from vmcsr.models.ansatze.auto import AutoAnsatz
from vmcsr.models.ansatze.base import Ansatz
from vmcsr.models.ansatze.bond_backflow import BondBackflowAnsatz
from vmcsr.models.ansatze.cnn import CNNAnsatz
from vmcsr.models.ansatze.graph import GraphAnsatz
from vmcsr.models.ansatze.pair import PairAnsatz, has_kitaev_bonds
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.models.ansatze.rbm import RBMAnsatz
from vmcsr.models.ansatze.table import TableAnsatz
from vmcsr.models.ansatze.total_spin import counts_of
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hartree_fock import has_mean_field
from vmcsr.physics.sectors import Sector
from vmcsr.physics.sites import Bosons, Spins
from vmcsr.sampling.blur import SHARE
from vmcsr.schema import keys_of

_SMALL = 24  # sites, up to which a pair state can afford a free f and every symmetry from its first step
_MOST_SITES_FOR_PAIRS = 400
_MOST_SITES_FOR_BACKFLOW = 1024
_MOST_SITES_FOR_A_RANDOM_PFAFFIAN = 64  # Kitaev's solution is worth starting from at any size.
# Merging repeated samples would compile the solve anew for each number of rows, which so few samples do not repay.
_OPENING: StageKeys = {"sampling.chains": 64, "sampling.discard": 0, "sampling.unique": False, SAMPLES: 512, STEPS: 100}


def recipe_for(
    asked: AutoAnsatz, hamiltonian: Hamiltonian, proof: Proof | None, quench: Quench | None = None
) -> Recipe:
    """Return the recipe for the lowest state of `hamiltonian` within the keys that are `asked`.

    `proof` is what a diagonalisation has shown, if there was one. With a `quench`, the ansatz has to follow that too.
    """
    if proof and proof.is_out_of_reach:
        return Recipe(asked.constraining(TableAnsatz()), {SAMPLES: 512, STEPS: 10}, [])
    if quench is None:
        return _variational_recipe(asked, hamiltonian, proof, None)
    if _suits_the_tied_rbm(asked, hamiltonian):
        return tied_rbm(asked, quench, _OPENING)
    return fit_for_evolving(_variational_recipe(asked, hamiltonian, proof, quench), quench)


def _variational_recipe(
    asked: AutoAnsatz, hamiltonian: Hamiltonian, proof: Proof | None, quench: Quench | None
) -> Recipe:
    """Return the recipe of the best ansatz for the ground state, among those that can follow any `quench`."""
    if asked.total_spin is not None:
        return with_projection(_with_total_spin(asked, hamiltonian), asked, hamiltonian, None)
    if _suits_the_graph_network(asked, hamiltonian, proof) and (quench is None or keeps_all_symmetries(quench)):
        return _graph_network(asked, hamiltonian)
    if _suits_backflow(asked, hamiltonian) and quench is None:
        recipe = _backflow()
    elif _suits_pairs(hamiltonian):
        recipe = (
            _electron_pairs(asked, hamiltonian) if hamiltonian.is_fermionic else _spin_pairs(asked, hamiltonian, proof)
        )
    elif _suits_a_pfaffian(hamiltonian):
        recipe = _pfaffian(hamiltonian)
    elif _suits_the_periodic_network(asked, hamiltonian) and quench is None:
        network = asked.constraining(CNNAnsatz(channels=8, complex_output=False))
        return Recipe(network, _OPENING, [{"ansatz.depth": 6, SAMPLES: 1024, STEPS: 150}])
    else:
        recipe = _last_resort(hamiltonian)
    return with_projection(recipe, asked, hamiltonian, proof)


def ansatz_for_one_stage(
    asked: AutoAnsatz, hamiltonian: Hamiltonian, later_keys: Collection[str], *, is_excited: bool
) -> Ansatz:
    """Return an ansatz for `hamiltonian` that needs no upgrade, within the keys that are `asked`.

    It serves a job with stages of its own, which set the `later_keys` of [ansatz], and one that `is_excited`. The state
    of either may lie in any sector, so it is projected only as far as the job says.
    """
    if asked.total_spin is not None or asked.start or asked.stripes:
        return asked.constraining(PairAnsatz(pairs="antiparallel"))
    has_only_its_keys = set(later_keys) <= keys_of(GraphAnsatz).keys()
    is_positive = not (is_excited or hamiltonian.is_fermionic or needs_signs(hamiltonian))
    if has_only_its_keys and is_positive and _suits_the_graph_network(asked, hamiltonian, None):
        return asked.constraining(GraphAnsatz())
    ansatz: Projectable = ANSATZE[hamiltonian.default_ansatz]()
    if (hamiltonian.is_fermionic or needs_signs(hamiltonian)) and set(later_keys) <= keys_of(PairAnsatz).keys():
        if _suits_pairs(hamiltonian):
            is_small = hamiltonian.n_sites <= _SMALL and not hamiltonian.is_fermionic
            ansatz = PairAnsatz(pairs="antiparallel", dtype="complex128" if is_small else None)
            ansatz = replace(ansatz, alpha=2) if hamiltonian.is_fermionic else ansatz
        elif _suits_a_pfaffian(hamiltonian):
            ansatz = PairAnsatz(pairs="any")
    return asked.constraining(ansatz)


# Networks for spins and bosons


def _suits_the_graph_network(asked: AutoAnsatz, hamiltonian: Hamiltonian, proof: Proof | None) -> bool:
    """Return whether the one sector of that network is the one to look in, and no better ansatz exists for it."""
    if not isinstance(hamiltonian.sites, Spins | Bosons) or hamiltonian.n_sites > graph.MOST_SITES:
        return False
    own = GraphAnsatz().sector(hamiltonian)
    if not needs_signs(hamiltonian):  # Then the ground state is positive, by the theorem of Perron and Frobenius.
        return not asked.names_a_sector or _has_the_numbers(own, asked)
    if asked.names_a_sector or asked.sector_choice == "search" or asked.symmetry == "none":
        return False
    if _suits_pairs(hamiltonian) or _suits_a_pfaffian(hamiltonian):
        return False
    if proof and proof.numbers:
        return _has_the_numbers(own, AutoAnsatz(wave_vector=proof.numbers.wave_vector, irrep=proof.numbers.irrep))
    # A sign rule or a twist suggests the sector. Without one, an RBM can be projected on each in turn.
    return not proof and bool(hamiltonian.gauge().any())


def _suits_the_tied_rbm(asked: AutoAnsatz, hamiltonian: Hamiltonian) -> bool:
    """Return whether H is of spins ½ with a positive ground state, and the job asks for that state."""
    is_plain = not asked.names_a_sector and asked.total_spin is None and asked.sector_choice != "search"
    return is_plain and hamiltonian.sites == Spins(0.5) and not needs_signs(hamiltonian)


def _has_the_numbers(sector: Sector, asked: AutoAnsatz) -> bool:
    """Return whether `sector` has each quantum number that is `asked` for."""
    return (
        (asked.wave_vector is None or list(asked.wave_vector) == sector.wave_vector)
        and asked.irrep in (None, "none", sector.irrep)
        and asked.spin_flip in ("auto", 0, sector.spin_flip)
    )


def _graph_network(asked: AutoAnsatz, hamiltonian: Hamiltonian) -> Recipe:
    # The direction of an order changes slowly along a chain. Few, long chains keep up with what the steps do to it.
    first = _OPENING | {"sampling.chains": 32, SAMPLES: 256, STEPS: 120}
    if isinstance(hamiltonian.sites, Bosons):
        # In a Mott insulator few samples differ, and without blur one of them can switch all fluctuations off.
        first |= {"optimizer.blur": SHARE}
    sizes = (12, 4, 1024), (16, 5, 2048), (24, 6, 4096), (32, 8, 8192)
    upgrades = [
        {"ansatz.channels": channels, "ansatz.depth": depth, SAMPLES: samples, STEPS: 120}
        for channels, depth, samples in sizes
    ]
    return Recipe(asked.constraining(GraphAnsatz(channels=8, depth=3)), first, upgrades)


def _suits_the_periodic_network(asked: AutoAnsatz, hamiltonian: Hamiltonian) -> bool:
    """Return whether H is too large for the graph network, has no signs, and repeats with the cell of its lattice."""
    if hamiltonian.n_sites <= graph.MOST_SITES or hamiltonian.is_fermionic or needs_signs(hamiltonian):
        return False
    return not (asked.names_a_sector or "complex" in str(asked.dtype)) and suits(CNNAnsatz(), hamiltonian)


def _last_resort(hamiltonian: Hamiltonian) -> Recipe:
    first = _OPENING | {SAMPLES: 1024, STEPS: 150}
    if hamiltonian.has_fermions:
        return Recipe(ANSATZE["backflow"](), first, [])
    upgrades = [{"ansatz.alpha": alpha, SAMPLES: 1024 * alpha, STEPS: 150} for alpha in (2, 4, 8)]
    return Recipe(RBMAnsatz(alpha=1), first, upgrades)


# Determinants and Pfaffians


def _suits_pairs(hamiltonian: Hamiltonian) -> bool:
    """Return whether H is of fermions or spins ½ in fixed numbers, and small enough for a pair state."""
    counts = counts_of(hamiltonian) if hamiltonian.is_fermionic or hamiltonian.sites == Spins(0.5) else ()
    return bool(counts) and min(counts) > 0 and hamiltonian.n_sites <= _MOST_SITES_FOR_PAIRS


def _spin_pairs(asked: AutoAnsatz, hamiltonian: Hamiltonian, proof: Proof | None) -> Recipe:
    """Return a pair state of spins. A singlet has SU(2) symmetry exactly, until an upgrade adds factors."""
    ansatz = PairAnsatz(pairs="antiparallel", alpha=0)
    if _may_be_a_singlet(hamiltonian, proof) and not asked.names_a_sector:
        ansatz = replace(ansatz, pairs="singlet", jastrow="none")
    factors: list[StageKeys] = [{"ansatz.jastrow": "full", "ansatz.alpha": 1, SAMPLES: 1024, STEPS: 100}]
    factors += [{"ansatz.alpha": alpha, SAMPLES: 512 * alpha, STEPS: 100} for alpha in (4, 8)]
    first = _OPENING | {"optimizer.blur": "auto", STEPS: 80}
    return _with_a_cell(Recipe(ansatz, first, factors), asked, hamiltonian, proof)


def _may_be_a_singlet(hamiltonian: Hamiltonian, proof: Proof | None) -> bool:
    """Return whether H has SU(2) symmetry, and nothing speaks for a magnetic moment in its ground state."""
    if hamiltonian.fixed_sz() != 0 or not hamiltonian.has_spin_rotation():
        return False
    if proof:
        return proof.is_a_singlet
    # The sites that the strongest bonds align with each other would carry a moment, unless the others cancel it.
    aligned = hamiltonian.marshall_sites()
    return aligned is None or 2 * np.count_nonzero(aligned) == hamiltonian.n_sites


def _electron_pairs(asked: AutoAnsatz, hamiltonian: Hamiltonian) -> Recipe:
    ansatz = PairAnsatz(pairs="antiparallel", start="hartree_fock" if has_mean_field(hamiltonian) else "mean_field")
    forms_singlets = hamiltonian.on_site_repulsion() < 0 and hamiltonian.ground_state_spin() == 0
    if forms_singlets and not (asked.names_a_sector or asked.total_spin):
        ansatz = replace(ansatz, pairs="singlet")
    factors = [{"ansatz.alpha": alpha, SAMPLES: 512 * alpha, STEPS: 150} for alpha in (2, 4, 8, 16)]
    first = _OPENING | {"optimizer.blur": "auto", STEPS: 150}
    return _with_a_cell(Recipe(ansatz, first, factors), asked, hamiltonian, None)


def _with_total_spin(asked: AutoAnsatz, hamiltonian: Hamiltonian) -> Recipe:
    """Return a pair state with the total spin that is `asked`. Spins can have no factors, so only f grows."""
    if hamiltonian.is_fermionic:
        return _electron_pairs(asked, hamiltonian)
    first, upgrades = _OPENING | {"optimizer.blur": "auto", STEPS: 80}, [{"ansatz.dtype": "complex128", STEPS: 100}]
    ansatz = PairAnsatz(pairs="antiparallel", total_spin=asked.total_spin)
    if asked.total_spin == 0:  # Singlet pairs have that spin without the cost of a projection.
        ansatz, upgrades = replace(ansatz, pairs="singlet"), [{"ansatz.pairs": "antiparallel", STEPS: 100}, *upgrades]
    return _with_a_cell(Recipe(ansatz, first, upgrades), asked, hamiltonian, None)


def _with_a_cell(recipe: Recipe, asked: AutoAnsatz, hamiltonian: Hamiltonian, proof: Proof | None) -> Recipe:
    """Let the parameters of a large pair state repeat after two cells at first, and be freed later."""
    lattice = hamiltonian.lattice
    has_stripes = asked.start == "stripes" or asked.stripes
    if lattice is None or hamiltonian.n_sites <= _SMALL or asked.names_a_sector or proof or has_stripes:
        return recipe
    whole = lattice.size or (lattice.n_sites,) * lattice.dimension
    cell = tuple(
        2 if wraps and length % 2 == 0 else length for length, wraps in zip(whole, lattice.periodic, strict=True)
    )
    tied = replace(recipe.ansatz, cell=cell)
    if cell == whole or not suits(tied, hamiltonian.allowing_120(False)):
        return recipe
    if hamiltonian.is_fermionic:  # Their factors gain more than a free f does.
        return recipe._replace(ansatz=tied)
    return recipe._replace(ansatz=tied, upgrades=[{"ansatz.cell": list(whole), STEPS: 100}, *recipe.upgrades])


def _suits_backflow(asked: AutoAnsatz, hamiltonian: Hamiltonian) -> bool:
    """Return whether H is of many fermions that repel each other, on a lattice of two or three dimensions."""
    lattice = hamiltonian.lattice
    if not hamiltonian.has_fermions or lattice is None or "complex" in str(asked.dtype) or asked.names_a_sector:
        return False
    is_large = _SMALL < hamiltonian.n_sites <= _MOST_SITES_FOR_BACKFLOW
    return is_large and lattice.dimension > 1 and hamiltonian.on_site_repulsion() >= 0


def _backflow() -> Recipe:
    sizes = (3, 16, 1024), (3, 32, 2048), (4, 32, 4096)
    upgrades: list[StageKeys] = [
        {"ansatz.shells": shells, "ansatz.channels": channels, SAMPLES: samples, STEPS: 150}
        for shells, channels, samples in sizes
    ]
    return Recipe(BondBackflowAnsatz(), _OPENING | {STEPS: 200}, upgrades)


def _suits_a_pfaffian(hamiltonian: Hamiltonian) -> bool:
    if hamiltonian.sites != Spins(0.5) or counts_of(hamiltonian):
        return False
    return hamiltonian.n_sites <= _MOST_SITES_FOR_A_RANDOM_PFAFFIAN or has_kitaev_bonds(hamiltonian)


def _pfaffian(hamiltonian: Hamiltonian) -> Recipe:
    upgrades: list[StageKeys] = [{"ansatz.alpha": alpha, SAMPLES: 1024 * alpha, STEPS: 150} for alpha in (1, 2, 4)]
    first = _OPENING | {"optimizer.blur": "auto", STEPS: 200}
    if has_kitaev_bonds(hamiltonian):
        return Recipe(PairAnsatz(pairs="any", alpha=0, start="majorana"), first | {STEPS: 60}, upgrades)
    return Recipe(PairAnsatz(pairs="any", alpha=0), first, upgrades)
