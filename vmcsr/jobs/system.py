"""The job's Hamiltonian and sampler, as NetKet objects."""

from typing import Any

import jax
import netket as nk
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vmcsr.errors import InputError
from vmcsr.jobs.hubbard import hubbard_hamiltonian
from vmcsr.jobs.job import Job
from vmcsr.jobs.usercode import call_source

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
        return nk.operator.LocalOperator(hilbert, terms, pairs)

    hilbert = nk.hilbert.Spin(0.5, n)
    h = -system["h"] if turned.any() else system["h"]
    couplings = [bond.coupling for bond in job.bonds]
    if len(set(couplings)) == 1:
        return nk.operator.Ising(hilbert, np.array(pairs), h=h, J=-couplings[0])  # NetKet's sign of J
    terms = [-J * ZZ for J in couplings] + [-h * X] * n
    return nk.operator.LocalOperator(hilbert, terms, pairs + [[i] for i in range(n)])


def build_sampler(job: Job, hamiltonian: Any, model: Any) -> Any:
    """A sampler whose moves reach every configuration of the Hilbert space, and no other."""
    hilbert, chains = hamiltonian.hilbert, job["sampling"]["chains"]
    if isinstance(model, nk.models.AbstractARNN) and not hilbert.constrained:
        return nk.sampler.ARDirectSampler(hilbert)
    if not hilbert.constrained:
        return nk.sampler.MetropolisLocal(hilbert, n_chains=chains)
    if "system" in job.sources:
        return nk.sampler.MetropolisHamiltonian(hilbert, hamiltonian, n_chains=chains)
    pairs = sorted({(i, j) for i, j, _ in job.bonds})
    graph = coo_array((np.ones(len(pairs)), tuple(np.transpose(pairs))), shape=(job.n_sites,) * 2)
    # Without moves between the pieces of a bond list, each would keep its initial magnetisation.
    _, firsts = np.unique(connected_components(graph, directed=False)[1], return_index=True)
    pairs += [(int(firsts[0]), int(first)) for first in firsts[1:]]
    if job["system"]["model"] == "hubbard":
        pairs += [(i + job.n_sites, j + job.n_sites) for i, j in pairs]
        return nk.sampler.MetropolisFermionHop(hilbert, clusters=pairs, spin_symmetric=False, n_chains=chains)
    return nk.sampler.MetropolisExchange(hilbert, clusters=pairs, n_chains=chains)


def needs_phases(job: Job, hamiltonian: Any) -> bool:
    """Whether an off-diagonal element is positive or complex, so that ψ > 0 may miss the ground state."""
    if "system" not in job.sources:
        turned = job.turned_sites
        if job["system"]["model"] == "ising":
            return job["system"]["h"] < 0 and not turned.any()
        return any((-J if turned[i] != turned[j] else J) > 0 for i, j, J in job.bonds)
    # The user's own operator is judged on a fixed draw of configurations.
    states = np.asarray(hamiltonian.hilbert.random_state(jax.random.key(0), 32))
    for state in states:  # one at a time: a row of H takes n_sites² bytes
        others, elements = map(np.asarray, hamiltonian.get_conn_padded(state))
        elements = elements[np.any(others != state, axis=-1)]
        if np.any(elements.real > 0) or np.any(elements.imag != 0):
            return True
    return False


def _from_python(job: Job) -> Any:
    hamiltonian = call_source("system", job.sources["system"])
    if not isinstance(hamiltonian, nk.operator.DiscreteOperator):
        raise InputError(
            f"system.python = {job['system']['python']!r} returned a {type(hamiltonian).__name__}: "
            "expected a NetKet operator on a discrete Hilbert space"
        )
    return hamiltonian
