import json

import flax.linen as nn
import jax.numpy as jnp
import netket as nk
import numpy as np
import optax
import pytest

from tests.netket.systems import (
    COMPLEX_RBM,
    GRAPH,
    REAL_RBM,
    SPINS,
    flat,
    make_driver,
    make_state,
)
from vmcsr.errors import InputError, NonFiniteError, VmcsrWarning
from vmcsr.storage import checkpoints as store

ADAM = optax.adam(0.02)


def driver_for(state=None, **arguments):
    return make_driver(state or make_state(), **{"optimizer": ADAM, "momentum": 0.6, **arguments})


def run(driver, steps, **arguments):
    (log,) = driver.run(steps, nk.logging.RuntimeLog(), show_progress=False, **arguments)
    return log


def steps_in(folder):
    return sorted(int(path.stem[5:]) for path in folder.glob("*.ckpt"))


def assert_same_run(driver, log, expected):
    whole, whole_log = expected
    assert np.array_equal(flat(driver.state.parameters), flat(whole.state.parameters))
    for name in ("iters", "Mean", "Variance"):
        assert np.array_equal(log["Energy"][name], whole_log["Energy"][name])


@pytest.fixture(scope="module")
def uninterrupted():
    driver = driver_for()
    return driver, run(driver, 6)


class StopAtEnd(nk.callbacks.AbstractCallback):
    callback_order = 100

    def on_step_end(self, step, log_data, driver):
        if step == 2:
            raise nk.callbacks.StopRun("enough")


@pytest.mark.parametrize("how", ["finished", "stop", "callback inside a step", "callback after a step"])
def test_a_resumed_run_repeats_an_uninterrupted_one(tmp_path, uninterrupted, how):
    first = driver_for()
    arguments = {
        "finished": {},
        "stop": {"stop": lambda: first.step_count == 3},
        "callback inside a step": {"callback": lambda step, *_: step < 3},
        "callback after a step": {"callback": StopAtEnd()},
    }[how]
    run(first, 3 if how == "finished" else 6, checkpoint=tmp_path, **arguments)
    assert (first.step_count, steps_in(tmp_path)) == (3, [3])
    second = driver_for(make_state(seed=9))
    assert_same_run(second, run(second, 6, checkpoint=tmp_path), uninterrupted)
    third = driver_for()
    assert_same_run(third, run(third, 6, checkpoint=tmp_path), uninterrupted)


def test_after_a_crash_the_log_file_has_each_step_once(tmp_path, uninterrupted):
    folder, prefix = tmp_path / "checkpoints", str(tmp_path / "log")
    arguments = {"out": prefix, "show_progress": False, "checkpoint": folder, "checkpoint_every": 1}
    with pytest.raises(ZeroDivisionError):
        driver_for().run(6, callback=lambda step, *_: 1 / (step - 2), **arguments)
    assert steps_in(folder) == [1, 2]
    (folder / "step-000000002.ckpt").write_bytes(b"")
    (tmp_path / "log.log").write_text('{"Energy": {"it')
    with pytest.warns(VmcsrWarning, match="damaged"):
        driver_for().run(6, **arguments)
    energy = json.loads((tmp_path / "log.log").read_text())["Energy"]
    assert energy["iters"] == list(range(6))
    assert energy["Mean"] == list(uninterrupted[1]["Energy"]["Mean"])


@pytest.mark.parametrize(
    "sampler",
    [
        pytest.param(nk.sampler.ExactSampler(SPINS), marks=pytest.mark.slow),
        pytest.param(
            nk.sampler.MetropolisSamplerNumpy(
                SPINS,
                nk.sampler.rules.CustomRuleNumpy(
                    sum(nk.operator.spin.sigmax(SPINS, site) for site in range(6)).to_numba_operator()
                ),
                n_chains=8,
            ),
            marks=pytest.mark.slow,
        ),
        pytest.param(nk.sampler.ParallelTemperingLocal(SPINS, n_replicas=2, n_chains=8), marks=pytest.mark.slow),
        nk.sampler.MetropolisLocal(SPINS, n_chains=8, reset_chains=True),
    ],
    ids=["exact", "numpy", "tempering", "reset chains"],
)
def test_any_sampler_resumes_exactly(tmp_path, sampler):
    whole, first, second = (driver_for(make_state(sampler=sampler, seed=seed)) for seed in (1, 1, 2))
    expected = whole, run(whole, 4)
    run(first, 2, checkpoint=tmp_path)
    assert_same_run(second, run(second, 4, checkpoint=tmp_path), expected)


def test_checkpoints_follow_the_steps_and_the_clock(tmp_path, monkeypatch):
    written, write = [], store.write_checkpoint
    monkeypatch.setattr("vmcsr.vmc.loop.write_checkpoint", lambda *given: (written.append(given[1]), write(*given)))
    run(driver_for(), 7, checkpoint=tmp_path / "steps", checkpoint_every=3)
    run(driver_for(), 3, checkpoint=tmp_path / "clock", checkpoint_seconds=0)
    run(driver_for(), 3, checkpoint=tmp_path / "stopped at once", stop=lambda: True)
    assert written == [3, 6, 7, 1, 2, 3]


def test_the_last_finite_step_is_saved(tmp_path):
    driver = driver_for(optimizer=optax.sgd(lambda step: jnp.where(step < 2, 0.05, np.nan)))
    with pytest.raises(NonFiniteError):
        run(driver, 5, checkpoint=tmp_path)
    again = driver_for(optimizer=optax.sgd(optax.constant_schedule(0.05)))
    assert again.restore(tmp_path)
    assert again.step_count == driver.step_count == 2
    assert np.array_equal(flat(again.state.parameters), flat(driver.state.parameters))


@pytest.mark.slow
def test_another_calculation_is_refused_by_name(tmp_path):
    run(driver_for(), 1, checkpoint=tmp_path)
    sector = nk.hilbert.Spin(0.5, 6, total_sz=0)
    in_sector = make_state(sampler=nk.sampler.MetropolisExchange(sector, graph=GRAPH, n_chains=8))
    for named, driver in {
        "Hamiltonian": driver_for(hamiltonian=nk.operator.IsingJax(SPINS, GRAPH, h=1.001)),
        "sector": driver_for(in_sector, hamiltonian=nk.operator.Heisenberg(sector, GRAPH)),
        r"Dense/kernel is float64\[6, 6\] there and complex128": driver_for(make_state(COMPLEX_RBM)),
        "other amplitudes": driver_for(make_state(REAL_RBM.clone(activation=nn.tanh))),
        "optimizer": driver_for(optimizer=optax.sgd(0.1)),
    }.items():
        before = flat(driver.state.parameters)
        with pytest.raises(InputError, match=named):
            run(driver, 2, checkpoint=tmp_path)
        assert np.array_equal(flat(driver.state.parameters), before)
    assert steps_in(tmp_path) == [1]


@pytest.mark.parametrize(
    "arguments", [{"checkpoint_every": 2}, {"checkpoint_seconds": -1}, {"n_iter": 2.5}, {"n_iter": -1}]
)
def test_bad_arguments_of_run_are_named(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        driver_for().run(**{"n_iter": 1, **arguments})
