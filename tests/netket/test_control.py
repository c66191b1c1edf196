"""The driver without an optimizer, its endings, and samples of another power of |ψ|."""

import jax
import netket as nk
import numpy as np
import pytest

import vmcsr.netket as vnk
from tests.netket.systems import ISING, SGD, SPINS, assert_close, flat, make_driver, make_state
from vmcsr.errors import InputError
from vmcsr.optim.course import WINDOW

QUIET = {"show_progress": False}


def controlled(**arguments):
    return vnk.VMC_SR(ISING, None, variational_state=make_state(), **arguments)


@pytest.mark.slow
def test_with_nothing_to_tune_it_converges_stops_and_stays_stopped(tmp_path):
    driver = controlled(converged=1e-2)
    driver.run(1000, checkpoint=tmp_path, **QUIET)
    assert driver.step_count in (3 * WINDOW, 4 * WINDOW)
    psi = np.asarray(driver.state.to_array())
    assert psi @ ISING.to_dense() @ psi == pytest.approx(nk.exact.lanczos_ed(ISING)[0], rel=1e-3)
    again = controlled(converged=1e-2)
    again.run(1000, checkpoint=tmp_path, **QUIET)
    assert again.step_count == driver.step_count


def test_a_controlled_run_that_averages_resumes_exactly(tmp_path):
    options = {"average": 4, "march": 0.9}
    whole, first, second = (controlled(**options) for _ in range(3))
    whole.run(10, **QUIET)
    first.run(10, checkpoint=tmp_path, stop=lambda: first.step_count == 8, **QUIET)
    second.run(10, checkpoint=tmp_path, **QUIET)
    np.testing.assert_array_equal(flat(second.state.parameters), flat(whole.state.parameters))


def test_the_average_is_that_of_the_last_parameters():
    averaged, plain, seen = make_driver(make_state(), average=3), make_driver(make_state()), []
    averaged.run(5, **QUIET)
    for _ in range(5):
        plain.run(1, **QUIET)
        seen.append(flat(plain.state.parameters))
    assert_close(averaged.state.parameters, np.mean(seen[-3:], axis=0))


def test_with_an_optax_optimizer_only_the_shift_adapts():
    driver = vnk.VMC_SR(ISING, SGD, variational_state=make_state())
    (log,) = driver.run(4, nk.logging.RuntimeLog(), **QUIET)
    assert len(set(log["info"]["diag_shift"].values)) > 1
    before = flat(driver.state.parameters)
    driver.run(1, **QUIET)
    assert_close(before - flat(driver.state.parameters), 0.05 * flat(driver.solver_memory.previous))


@pytest.mark.slow
def test_samples_of_another_power_give_the_averages_of_psi_squared():
    state = make_state(sampler=nk.sampler.MetropolisLocal(SPINS, n_chains=128, sweep_size=7), n_samples=65536, power=1)
    state.parameters = jax.tree.map(lambda leaf: 1.5 * leaf, state.parameters)
    exact = nk.vqs.FullSumState(SPINS, state.model, variables=state.variables)
    (ours, gradient), (theirs, expected) = state.expect_and_grad(ISING), exact.expect_and_grad(ISING)
    unweighted = state.local_values(ISING).mean()
    assert abs(ours.mean - theirs.mean) < 4 * ours.error_of_mean < abs(unweighted - theirs.mean)
    assert float(ours.variance) == pytest.approx(float(theirs.variance), rel=0.05)
    assert state.expect(ISING).mean == ours.mean
    assert_close(gradient, expected, 0.05)
    assert_close(vnk.QGT(state).to_dense(), vnk.QGT(exact).to_dense(), 0.05)
    assert_close(*(make_driver(each, diag_shift=0.1).compute_loss_and_update()[1] for each in (state, exact)), 0.1)
    with pytest.raises(InputError, match="power to 2"):
        nk.optimizer.qgt.QGTOnTheFly(state)


def test_error_bars_are_honest():
    state = make_state(sampler=nk.sampler.MetropolisLocal(SPINS, n_chains=128, sweep_size=1), n_samples=4096)
    psi, state.n_discard_per_chain = np.asarray(state.to_array()), 64
    exact, found = psi @ ISING.to_dense() @ psi, []
    for _ in range(100):
        state.reset()
        found.append(state.expect(ISING))
    assert np.mean([stats.tau_corr for stats in found]) > 0.5, "the chains must be correlated for this to show anything"
    assert 88 <= sum(abs(stats.mean - exact) <= 2 * stats.error_of_mean for stats in found) < 100
