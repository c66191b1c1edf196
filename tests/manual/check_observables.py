"""Observables of every kind of system on two ranks, and whether their error bars are honest.

`python tests/manual/check_observables.py DRAWS [SYSTEM ...]` prints the spread of (mean − exact) / error instead.
"""

import sys

import vmcsr.netket as vnk  # isort: skip
import jax
import netket as nk
import numpy as np

from tests.launching import run_ranks
from tests.measure.coverage import dense
from tests.measure.explicit import Explicit, whole_vector
from tests.measure.systems import SYSTEMS, check, job_of, observe, rough_state
from tests.measure.test_lanczos import check_squares, check_stepped
from vmcsr.jobs.build import set_up
from vmcsr.parallel import SERIAL


def scores(name, draws):
    """For each estimate, the root mean square of its deviations over independent draws, in error bars."""
    job, found = job_of(name), {}
    state = rough_state(job, 4096)
    explicit = Explicit(job, whole_vector(job.hamiltonian, state))
    for _ in range(draws):
        state.reset()
        result = observe(job, state)
        for path, (difference, error) in explicit.compare(result, result).items():
            found.setdefault(path, []).extend(difference[error > 0] / error[error > 0])
    return {path: float(np.sqrt(np.mean(np.square(each)))) for path, each in found.items() if each}


def test_error_bars_are_honest():
    found = scores("ising", 40)
    assert all(0.65 < score < 1.4 for score in found.values()), found


def test_the_lanczos_step_where_a_determinant_is_singular():
    """Real standing waves vanish on many configurations, where the fast ratios of a determinant have no inverse."""
    job = job_of("hubbard")
    setup = set_up(job, SERIAL)
    model = nk.models.Slater2nd(setup.operator.hilbert, restricted=False, param_dtype=float)
    state = vnk.MCState(setup.netket_sampler(), model, n_samples=8192, n_discard_per_chain=30, seed=0)
    hopping = np.zeros((6, 6))
    for i, j, _ in job.hamiltonian.graph.bonds():
        hopping[i, j] = hopping[j, i] = -1
    waves = np.linalg.eigh(hopping)[1]
    state.parameters = jax.tree.map(lambda orbitals: jax.numpy.asarray(waves[:, : orbitals.shape[1]]), state.parameters)
    psi = abs(dense(state, setup.operator)[1])
    assert np.mean(psi < 1e-12 * psi.max()) > 0.2
    check_stepped(job, state, 2048)


def test_each_system_on_two_ranks_with_unequal_shares_of_few_chains():
    done = run_ranks(2, [sys.executable, __file__], timeout=300)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    if len(sys.argv) > 1:
        for name in sys.argv[2:] or SYSTEMS:
            print(name, {path: round(score, 2) for path, score in scores(name, int(sys.argv[1])).items()}, flush=True)
    else:
        for name in SYSTEMS:
            job = job_of(name, "sampling.chains=5")
            state = rough_state(job, 16000)
            check(job, state)
            if name in ("spin 1, twisted", "ising", "bosons", "tj"):
                check_squares(state, job.hamiltonian.operator())
                check_stepped(job, state, 2000)
