"""The plugin's driver for real time, against the matrix exponential."""

import vmcsr.netket as vnk  # isort: skip

import netket as nk
import numpy as np
import pytest
import scipy.linalg

from tests.netket.systems import COMPLEX_RBM, GRAPH, ISING, REAL_RBM, SPINS, make_state
from vmcsr import InputError, VmcsrWarning

FIELD = nk.operator.IsingJax(SPINS, GRAPH, h=-1 / 6, J=0.0)


def test_a_full_sum_state_follows_the_exact_one_and_a_checkpoint_gives_the_whole_log(tmp_path):
    def evolve(time, operator=ISING):
        state = nk.vqs.FullSumState(SPINS, COMPLEX_RBM, seed=1)
        first, driver = np.asarray(state.to_array()), vnk.TDVP(operator, state)
        (log,) = driver.run(time, nk.logging.RuntimeLog(), {"x": FIELD}, tstops=[0, 0.02], checkpoint=tmp_path)
        return first, driver, log

    evolve(0.02)
    first, driver, log = evolve(0.04)
    exact = [scipy.linalg.expm(-1j * time * ISING.to_dense()) @ first for time in (0, 0.02, 0.04)]
    np.testing.assert_allclose(log["x"].iters, [0, 0.02, 0.04])
    np.testing.assert_allclose(log["x"]["Mean"], [np.vdot(psi, FIELD.to_dense() @ psi) for psi in exact], atol=1e-3)
    assert 1 - abs(np.vdot(exact[-1], driver.state.to_array())) ** 2 < driver.infidelity < 1e-2
    with pytest.raises(InputError, match="The Hamiltonian differs"):
        evolve(0.06, lambda time: nk.operator.IsingJax(SPINS, GRAPH, h=1.0 + time))


def test_a_model_that_cannot_follow_gets_a_warning_with_the_time():
    driver = vnk.TDVP(ISING, make_state(nk.models.Jastrow(param_dtype=complex)))
    with pytest.warns(VmcsrWarning, match="can be trusted up to t = 0"):
        driver.run(0.6, tstops=[])
    assert 0 < driver.trusted_until < driver.t == 0.6


def test_what_cannot_evolve_is_refused():
    with pytest.raises(InputError, match="Give the model complex parameters"):
        vnk.TDVP(ISING, make_state(REAL_RBM)).run(0.1)
    with pytest.raises(InputError, match="on the state's Hilbert space"):
        vnk.TDVP(nk.operator.IsingJax(nk.hilbert.Spin(0.5, 4), nk.graph.Chain(4), h=1.0), make_state(COMPLEX_RBM))
