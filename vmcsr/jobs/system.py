"""The job's Hamiltonian and sampler, as NetKet objects."""

from typing import Any

import netket as nk
import numpy as np

from vmcsr.errors import InputError
from vmcsr.jobs.cutoff import NO_CUTOFF, require_terms, with_small_elements
from vmcsr.jobs.hubbard import hubbard_hamiltonian
from vmcsr.jobs.job import Job
from vmcsr.jobs.usercode import call_source
from vmcsr.netket.adapters.elements import elements_of
from vmcsr.netket.adapters.moves import ChosenMoves, choose_moves
from vmcsr.netket.adapters.spaces import NetKetSpace
from vmcsr.sampling.moves.reach import components

X = np.array([[0.0, 1.0], [1.0, 0.0]])
ZZ = np.diag([1.0, -1.0, -1.0, 1.0])
XX_PLUS_YY = np.fliplr(np.diag([0.0, 2.0, 2.0, 0.0]))


def build_hamiltonian(job: Job, *, physical: bool = False) -> Any:
    """H in the basis in which the job is solved; with `physical`, before the sign rule turns any spin."""
    if "system" in job.sources:
        return _from_python(job)
    if job["system"]["model"] == "hubbard":
        return hubbard_hamiltonian(job)
    system, n = job["system"], job.n_sites
    turned = np.zeros(n, bool) if physical else job.turned_sites
    pairs = [[i, j] for i, j, _ in job.bonds]
    if system["model"] == "heisenberg":
        hilbert = nk.hilbert.Spin(0.5, n, total_sz=None if system["total_sz"] == "any" else system["total_sz"])
        terms = [
            J * (system["delta"] * ZZ + (-1 if turned[i] != turned[j] else 1) * XX_PLUS_YY) for i, j, J in job.bonds
        ]
        return nk.operator.LocalOperator(hilbert, terms, pairs, mel_cutoff=NO_CUTOFF)

    hilbert = nk.hilbert.Spin(0.5, n)
    h = -system["h"] if turned.any() else system["h"]
    couplings = [bond.coupling for bond in job.bonds]
    if len(set(couplings)) == 1:
        return nk.operator.Ising(hilbert, np.array(pairs), h=h, J=-couplings[0])  # NetKet's sign of J
    terms = [-J * ZZ for J in couplings] + [-h * X] * n
    return nk.operator.LocalOperator(hilbert, terms, pairs + [[i] for i in range(n)], mel_cutoff=NO_CUTOFF)


def build_sampler(job: Job, hamiltonian: Any, model: Any) -> Any:
    """A sampler whose moves stay in the Hilbert space. `choose_moves` tells whether they reach all of it."""
    hilbert = hamiltonian.hilbert
    if isinstance(model, nk.models.AbstractARNN) and not hilbert.constrained:
        if job.moves != "auto":
            raise InputError(f'sampling.moves = "{job.moves}": this ansatz is sampled without chains. Set it to "auto"')
        return nk.sampler.ARDirectSampler(hilbert)
    moves = moves_for(job, hamiltonian)
    return nk.sampler.MetropolisSampler(
        hilbert, moves.rule, n_chains=job["sampling"]["chains"], sweep_size=moves.proposals_per_site * hilbert.size
    )


def moves_for(job: Job, hamiltonian: Any) -> ChosenMoves:
    if "system" in job.sources or job.moves != "auto":
        return choose_moves(job.moves, hamiltonian)
    if not hamiltonian.hilbert.constrained:
        return ChosenMoves(nk.sampler.rules.LocalRule())
    pairs = sorted({(i, j) for i, j, _ in job.bonds})
    # Without moves between the pieces of a bond list, each would keep its initial magnetisation.
    _, firsts = np.unique(components(pairs, job.n_sites), return_index=True)
    pairs += [(int(firsts[0]), int(first)) for first in firsts[1:]]
    if job["system"]["model"] == "hubbard":
        pairs += [(i + job.n_sites, j + job.n_sites) for i, j in pairs]
    return ChosenMoves(nk.sampler.rules.ExchangeRule(clusters=pairs))


def doubt_about_moves(job: Job, hamiltonian: Any, sampler: Any) -> str | None:
    return None if sampler.is_exact else moves_for(job, hamiltonian).doubt


def needs_phases(job: Job, hamiltonian: Any) -> bool:
    """Whether an off-diagonal element is positive or complex, so that ψ > 0 may miss the ground state."""
    if "system" not in job.sources:
        turned = job.turned_sites
        if job["system"]["model"] == "ising":
            return job["system"]["h"] < 0 and not turned.any()
        return any((-J if turned[i] != turned[j] else J) > 0 for i, j, J in job.bonds)
    # The user's own operator is judged on a fixed draw of configurations.
    space = NetKetSpace(hamiltonian.hilbert)
    values = elements_of(hamiltonian, space, space.probes()).values
    return bool(np.any(values.real > 0) or np.any(abs(values.imag) > 1e-12 * abs(values)))


def _from_python(job: Job) -> Any:
    hamiltonian = call_source("system", job.sources["system"])
    if not isinstance(hamiltonian, nk.operator.DiscreteOperator):
        raise InputError(
            f"system.python = {job['system']['python']!r} returned a {type(hamiltonian).__name__}: "
            "expected a NetKet operator on a discrete Hilbert space"
        )
    space = NetKetSpace(hamiltonian.hilbert)
    if space.has_own_constraint and space.has_at_most(0):  # NetKet would look for a random state for ever
        raise InputError("system.python: no configuration obeys the constraint of the Hilbert space. Loosen it")
    require_terms(hamiltonian)
    return with_small_elements(hamiltonian)
