"""Refuse, before the first step of a run, a quench that its ansatz cannot follow."""

import jax
import numpy as np

from vmcsr.errors import InputError
from vmcsr.jobs.build import Setup
from vmcsr.jobs.hermitian import check_hermitian
from vmcsr.jobs.quench.couplings import Quench
from vmcsr.models.ansatze.graph import GraphAnsatz
from vmcsr.models.ansatze.own import OwnAnsatz
from vmcsr.models.ansatze.pair import PairAnsatz
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.models.ansatze.tied_rbm import TiedRBMAnsatz
from vmcsr.physics.automorphisms import symmetries_of
from vmcsr.physics.sites import Spins

_PROBES, _MOST_TESTED = 4, 256  # configurations, and symmetries to test on them
_ANOTHER_KIND = 'Set ansatz.kind = "auto" in a new run, which chooses an ansatz for the quench'


def refuse_unfit_quench(evolving: Setup, *, is_chosen: bool) -> None:
    """Raise InputError if the ansatz of the `evolving` setup cannot follow its quench. It is not collective.

    An ansatz that `is_chosen` by kind = "auto" may have been chosen before the job had this quench.
    """
    stage = evolving.stage
    assert stage.quench is not None
    quench = Quench(stage.hamiltonian, stage.quench)
    _require_own_operator_to_fit(quench)
    _require_a_phase(evolving)
    changed = " and ".join(f"quench.system.{name}" for name in stage.quench.system)
    broken = _broken_symmetry(evolving, quench)
    if broken:
        what, remedy = broken
        if is_chosen:
            remedy = (
                'Begin a new run with another --out, in which ansatz.kind = "auto" chooses for this quench, and leave '
                "out ansatz.init and the keys of [ansatz] that name a symmetry"
            )
        raise InputError(
            f"{changed} breaks {what}, which the ansatz has, so the state would leave its sector. {remedy}"
        )


def _require_own_operator_to_fit(quench: Quench) -> None:
    if not quench.before.needs_netket:
        return
    operator = quench.operator_at(0.0)
    if operator.hilbert != quench.before.hilbert():
        raise InputError(
            f"quench.system.python: the operator acts on {operator.hilbert}, and the state lies in "
            f"{quench.before.hilbert()}. Use the same Hilbert space for both"
        )
    finding = check_hermitian(operator)
    if finding.status == "failed":
        raise InputError(f"quench.system.python: {finding.detail}")


def _require_a_phase(evolving: Setup) -> None:
    """Refuse an ansatz whose parameters cannot turn the phases of ψ, which is the first thing that real time does."""
    leaves = jax.tree.leaves(evolving.fresh_variables["params"])
    if any(map(np.iscomplexobj, leaves)):
        return
    wave_function, probes = evolving.problem.wave_function, evolving.space.probes()
    one, other = (wave_function.plain_log_psi(evolving.perturbed_variables(seed), probes) for seed in range(2))
    turns = (one - other).imag[np.isfinite(one - other)]
    if np.allclose(np.sin(turns - turns[:1]), 0, atol=1e-5):
        ansatz = evolving.stage.ansatz
        remedy = "Give it complex parameters" if isinstance(ansatz, OwnAnsatz) else _ANOTHER_KIND
        raise ansatz.refusal(f"cannot follow [quench], since none of its parameters changes the phase of ψ. {remedy}")


def _broken_symmetry(evolving: Setup, quench: Quench) -> tuple[str, str] | None:
    """Return the name of a symmetry that the `evolving` ansatz has and the `quench` breaks, and the remedy; or None."""
    stage = evolving.stage
    hamiltonian, ansatz = stage.hamiltonian, stage.ansatz
    by_its_form = "Give the module less symmetry" if isinstance(ansatz, OwnAnsatz) else _ANOTHER_KIND
    is_projected = isinstance(ansatz, Projectable) and ansatz.symmetry != "none"
    has_keys = isinstance(ansatz, TiedRBMAnsatz) or (is_projected and not stage.sector.built_in)

    if stage.sector.spin_flip and not quench.keeps_spin_flip():
        key = "ansatz.even = false" if isinstance(ansatz, TiedRBMAnsatz) else "ansatz.spin_flip = 0"
        return "the symmetry σ → −σ", by_its_form if isinstance(ansatz, GraphAnsatz) else f"Set {key}, in a new run"
    of_the_sector = stage.sector.projection().arguments()[0][:, : hamiltonian.n_sites] % hamiltonian.n_sites
    if not quench.keeps(of_the_sector).all():
        lattice = hamiltonian.lattice
        fewer = (
            "translation"
            if lattice and any(lattice.periodic) and quench.keeps(lattice.translations()).all()
            else "none"
        )
        return "a symmetry of the sites", f'Set ansatz.symmetry = "{fewer}", in a new run' if has_keys else by_its_form

    if isinstance(ansatz, PairAnsatz) and hamiltonian.has_spin_rotation() and not quench.keeps_spin_rotation():
        if ansatz.total_spin is not None:
            return "the conservation of the total spin", "Remove ansatz.total_spin, in a new run"
        if ansatz.pairs == "singlet" and (hamiltonian.is_fermionic or ansatz.jastrow == "none") and not ansatz.alpha:
            return "the conservation of the total spin", 'Set ansatz.pairs = "antiparallel", in a new [[stage]]'
    if _has_a_broken_symmetry_by_its_form(evolving, quench):
        has_a_cell = isinstance(ansatz, PairAnsatz) and ansatz.cell
        return "a symmetry", "Remove ansatz.cell, in a new run" if has_a_cell else by_its_form
    return None


def _has_a_broken_symmetry_by_its_form(evolving: Setup, quench: Quench) -> bool:
    """Return whether |ψ| keeps, for any parameters, a symmetry of the first Hamiltonian that the `quench` breaks."""
    hamiltonian, x = evolving.stage.hamiltonian, evolving.space.probes()[:_PROBES]
    if hamiltonian.sites is None:
        return False
    lattice = hamiltonian.lattice
    candidates = np.vstack([symmetries_of(hamiltonian), *([lattice.translations()] if lattice else [])])
    broken = candidates[~quench.keeps(candidates)]
    broken = broken[np.random.default_rng(0).permutation(len(broken))[:_MOST_TESTED]]
    images = [x[:, permutation] for permutation in hamiltonian.on_modes(broken)]
    if hamiltonian.has_spin_flip() and not quench.keeps_spin_flip():
        images.append(-x if isinstance(hamiltonian.sites, Spins) else np.roll(x, hamiltonian.n_sites, axis=1))
    images = [image for image in images if np.any(image != x)]
    if not images:
        return False
    log_psi = evolving.problem.wave_function.plain_log_psi(evolving.perturbed_variables(0), np.vstack([x, *images]))
    own, *of_images = log_psi.real.reshape(-1, len(x))
    return any(np.allclose(sizes, own, rtol=0, atol=1e-9) for sizes in of_images)
