import sys
from pathlib import Path

import pytest

from tests.launching import BACKENDS, run_ranks

SCRIPT = Path(__file__).with_name("checks_on_ranks.py")
# These depend on the back end or on uneven shares, and run on 3 ranks (mpi4py) as well as on 2 (mpi4jax).
ON_BOTH = [
    "estimates_cover_all_ranks",
    "samples_are_those_of_all_ranks_for_every_caller",
    "steps_equal_those_of_one_rank",
    "blurred_and_heated_steps_and_their_verdict_equal_those_of_one_rank",
    "preconditioners_cover_all_ranks",
    "chains_are_added_for_ranks",
    "one_rank_stops_all",
    "our_driver_needs_no_patch",
    "one_rank_with_a_nan_stops_all",
    "ranks_that_differ_are_found",
    "a_failed_write_ends_all_ranks",
]
LAST = "a_read_on_one_rank_alone_raises_and_harms_no_later_one"
CHECKS = {
    "mpi4py": [
        *ON_BOTH,
        "only_rank_zero_writes",
        "only_rank_zero_shows_progress",
        "chains_per_rank_are_per_rank",
        "netkets_state_is_never_silently_local",
        "a_state_saved_by_one_rank_gives_distinct_streams",
        "a_stop_on_one_rank_resumes_exactly",
        "checkpoints_pass_between_numbers_of_ranks",
        LAST,
    ],
    "mpi4jax": [
        *ON_BOTH,
        "full_sum_state_without_a_seed",
        "netkets_own_code_sees_all_chains",
        "batch_statistics_are_those_of_all_ranks",
        "code_written_for_netket_sees_all_chains",
        "infidelity_equals_one_rank",
        "tdvp_equals_one_rank",
        "our_tdvp_follows_the_exact_state_and_logs_on_rank_zero",
        "tdvp_on_ranks_that_differ_is_refused",
        "streams_differ_and_parameters_agree_without_a_seed",
        LAST,
    ],
}
RANKS = {"mpi4py": 3, "mpi4jax": 2}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.slow
def test_checks_on_several_ranks(tmp_path, backend):
    command = [sys.executable, SCRIPT, tmp_path, *CHECKS[backend]]
    job = run_ranks(RANKS[backend], command, backend=backend, timeout=600)
    passed = [line.split()[1] for line in job.stdout.splitlines() if line.startswith("passed ")]
    assert (passed, job.returncode) == (CHECKS[backend], 0), job.stderr


NETKET_FIRST = """
import netket as nk, optax
import vmcsr.netket as vnk

space = nk.hilbert.Spin(0.5, 4)
hamiltonian = nk.operator.IsingJax(space, nk.graph.Chain(4), h=1.0)
state = vnk.MCState(nk.sampler.MetropolisLocal(space), nk.models.Jastrow(param_dtype=float), n_samples=64)
driver = vnk.VMC_SR(hamiltonian, optax.sgd(0.01), variational_state=state, solver="cg", method="dense")
driver.run(2, show_progress=False)
print(f"energy {float(driver.energy.mean)!r}\\n", end="")
"""


@pytest.mark.slow
def test_netket_may_be_imported_first():
    job = run_ranks(2, [sys.executable, "-c", NETKET_FIRST], backend="mpi4py")
    energies = [line for line in job.stdout.splitlines() if line.startswith("energy")]
    assert (job.returncode, len(energies), len(set(energies))) == (0, 2, 1), job.stderr


SHARDED = """
import vmcsr.netket as vnk
import jax, netket as nk, pytest
from vmcsr import InputError

space, model = nk.hilbert.Spin(0.5, 4), nk.models.Jastrow()
sampler = nk.sampler.MetropolisLocal(space)
for use in (lambda: vnk.MCState(sampler, model), lambda: vnk.QGT(nk.vqs.FullSumState(space, model))):
    with pytest.raises(InputError, match="2 devices.*one rank per device"):
        use()
"""


@pytest.mark.slow
def test_a_state_sharded_over_devices_is_refused():
    job = run_ranks(0, [sys.executable, "-c", SHARDED], env={"JAX_NUM_CPU_DEVICES": "2"})
    assert job.returncode == 0, job.stderr


def test_a_state_sharded_over_processes_is_refused(monkeypatch):
    from tests.netket.systems import make_state
    from vmcsr import InputError

    monkeypatch.setattr("jax.process_count", lambda: 2)
    with pytest.raises(InputError, match=r"jax\.distributed"):
        make_state()
