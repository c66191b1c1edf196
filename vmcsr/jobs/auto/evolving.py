"""What a [quench] changes in the choice of kind = "auto": the ansatz must keep no symmetry that the quench breaks."""

from msgspec.structs import replace

from vmcsr.jobs.auto.choice import SAMPLES, STEPS, Recipe, StageKeys
from vmcsr.jobs.auto.projecting import suits
from vmcsr.jobs.quench.couplings import Quench
from vmcsr.models.ansatze.auto import AutoAnsatz
from vmcsr.models.ansatze.pair import PairAnsatz
from vmcsr.models.ansatze.tied_rbm import TiedRBMAnsatz
from vmcsr.physics.automorphisms import symmetries_of
from vmcsr.physics.sectors import Sector

_MOST_ALPHA = 2  # A step in time grows with the cube of the parameters.


def within_kept_symmetries(asked: AutoAnsatz, quench: Quench) -> AutoAnsatz:
    """Return the keys that are `asked`, with as much ansatz.symmetry as the `quench` keeps, if that is not all."""
    hamiltonian = quench.before
    if asked.least_symmetry() or (_keeps_flip(quench) and quench.keeps(Sector(hamiltonian).symmetries()).all()):
        return asked
    lattice = hamiltonian.lattice
    keeps_translations = lattice is not None and any(lattice.periodic) and quench.keeps(lattice.translations()).all()
    return replace(asked, symmetry="translation" if keeps_translations else "none")


def keeps_all_symmetries(quench: Quench) -> bool:
    """Return whether the `quench` keeps every symmetry that the graph network has."""
    return _keeps_flip(quench) and bool(quench.keeps(symmetries_of(quench.before)).all())


def tied_rbm(asked: AutoAnsatz, quench: Quench, first: StageKeys) -> Recipe:
    """Return the recipe of the RBM with the most symmetries that the `quench` keeps. `first` has its first keys."""
    hamiltonian = quench.before
    plain = TiedRBMAnsatz(dtype=asked.dtype, init=asked.init, symmetry="none", even=_keeps_flip(quench))
    translated = replace(plain, symmetry="translation")
    options = [replace(plain, symmetry="full"), translated, replace(translated, cell=(2,))]
    kept = (
        each
        for each in options
        if suits(each, hamiltonian) and quench.keeps(each.sector(hamiltonian).projection().arguments()[0]).all()
    )
    return Recipe(next(kept, plain), first | {SAMPLES: 1024, STEPS: 200}, [])


def fit_for_evolving(recipe: Recipe, quench: Quench) -> Recipe:
    """Return `recipe` without the upgrades that are too large to evolve, and without a cell that `quench` breaks."""
    ansatz = recipe.ansatz
    if isinstance(ansatz, PairAnsatz) and not quench.keeps(ansatz.translations(quench.before)).all():
        ansatz = replace(ansatz, cell=None)
    small = [keys for keys in recipe.upgrades if keys.get("ansatz.alpha", 0) <= _MOST_ALPHA]
    return Recipe(ansatz, recipe.first, [keys for keys in small if "ansatz.channels" not in keys])


def _keeps_flip(quench: Quench) -> bool:
    """Return whether the `quench` keeps σ → −σ, or there is no such symmetry to keep."""
    return not quench.before.has_spin_flip() or quench.keeps_spin_flip()
