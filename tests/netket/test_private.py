"""NetKet's private names still mean what `vmcsr.netket.private` takes them to mean."""

import netket as nk
import numpy as np
import optax
from netket.utils.history import HistoryDict

from tests.netket.systems import ISING, REAL_RBM, SPINS, make_driver, make_state
from vmcsr.netket import private


def test_state():
    state = nk.vqs.MCState(nk.sampler.MetropolisLocal(SPINS, n_chains=8), REAL_RBM, seed=0)
    samples = SPINS.all_states().reshape(8, 8, 6)
    private.cache_samples(state, samples, state.sampler_state)
    assert state.samples is samples
    assert private.linen_model(state) is REAL_RBM
    assert np.allclose(private.apply_function(state)(state.variables, samples[0]), state.log_value(samples[0]))
    assert type(private.as_stock(make_state())) is nk.vqs.MCState


def test_driver():
    driver = nk.driver.VMC(ISING, optax.adam(0.1), variational_state=make_state())
    driver.run(1, show_progress=False)
    assert private.hamiltonian(driver) is ISING
    assert private.loss_statistics(driver) is driver.energy
    adam, rest = private.optimizer_state(driver)
    private.set_optimizer_state(driver, (adam._replace(count=adam.count + 10), rest))
    private.set_step_count(driver, 5)
    driver.run(1, show_progress=False)
    assert (driver.step_count, private.optimizer_state(driver)[0].count) == (6, 12)


def test_automatic_chunk_size_finds_our_hamiltonian():
    driver = make_driver(make_state())
    driver.run(1, callback=nk.callbacks.AutoChunkSize(), show_progress=False)
    assert driver.step_count == 1


def test_loggers(tmp_path):
    log, data = nk.logging.RuntimeLog(), HistoryDict()
    private.set_log_data(log, data)
    assert log.data is data
    try:
        private.set_log_writer(False)
        log.serialize(tmp_path / "log.json")
        assert not list(tmp_path.iterdir())
    finally:
        private.set_log_writer(True)
    log.serialize(tmp_path / "log.json")
    assert list(tmp_path.iterdir())
