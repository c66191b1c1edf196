import functools
import logging

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import optax
import pytest
from flax import nnx

import vmcsr.netket as vnk
from tests.netket.systems import (
    COMPLEX_RBM,
    GRAPH,
    ISING,
    REAL_RBM,
    SPINS,
    Normalised,
    Replay,
    assert_close,
    flat,
    make_driver,
    make_state,
    replay,
)
from vmcsr.errors import InputError, NonFiniteError

solvers = nk.optimizer.solver


def assert_follows_netket(state, ours, theirs, steps=3):
    """Both drivers take `steps` steps on the same samples."""
    reference, start = Replay(state), flat(state.parameters)

    def record(step, log_data, driver):
        reference.draws.append(state.samples)
        return True

    (log,) = make_driver(state, **ours).run(steps, nk.logging.RuntimeLog(), callback=record, show_progress=False)
    netket = nk.driver.VMC_SR(ISING, optax.sgd(0.05), variational_state=reference, **{"diag_shift": 0.01, **theirs})
    (expected,) = netket.run(steps, nk.logging.RuntimeLog(), show_progress=False)
    assert_close(flat(state.parameters) - start, flat(reference.parameters) - start, 1e-7)
    assert_close(log["Energy"]["Mean"], expected["Energy"]["Mean"], 1e-8)


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (REAL_RBM, {"momentum": 0.8, "use_ntk": True, "on_the_fly": False, "proj_reg": 0.5}),
        (
            COMPLEX_RBM,
            {"momentum": optax.linear_schedule(0.9, 0.2, 3), "diag_shift": lambda step: 0.1 / (1 + step)},
        ),
        (REAL_RBM, {"momentum": 0.5, "linear_solver": solvers.pinv(rtol=0.05)}),
    ],
    ids=["minsr", "schedules", "truncating linear_solver"],
)
def test_steps_equal_netkets(model, arguments):
    assert_follows_netket(make_state(model), arguments, arguments)


def test_unique_samples_change_nothing():
    assert_follows_netket(make_state(unique=True), {}, {})


@pytest.mark.slow
def test_model_state_is_used_and_is_not_compiled_in():
    state = make_state(Normalised())
    assert_follows_netket(state, {}, {}, steps=1)
    state.model_state = jax.tree.map(lambda leaf: leaf + 0.4, state.model_state)
    before = flat(state.model_state)
    assert_follows_netket(state, {}, {}, steps=1)
    assert np.array_equal(flat(state.model_state), before)


def test_nnx_model():
    class Network(nnx.Module):
        def __init__(self):
            self.layer = nnx.Linear(6, 3, param_dtype=float, rngs=nnx.Rngs(0))

        def __call__(self, x):
            return 0.3 * jnp.tanh(self.layer(x)).sum(axis=-1)

    assert_follows_netket(make_state(Network()), {}, {}, steps=2)


def test_full_sum_state_equals_netket():
    ours, theirs = (nk.vqs.FullSumState(SPINS, REAL_RBM, seed=0) for _ in range(2))
    make_driver(ours, momentum=0.5).run(2, show_progress=False)
    netket = nk.driver.VMC_SR(ISING, optax.sgd(0.05), variational_state=theirs, diag_shift=0.01, momentum=0.5)
    netket.run(2, show_progress=False)
    assert_close(ours.parameters, theirs.parameters, 1e-8)


def test_netkets_own_state_works_serially():
    state, stock = make_state(), replay(make_state())
    for each in (state, stock):
        make_driver(each).run(1, show_progress=False)
    assert_close(stock.parameters, state.parameters)


def test_it_finds_the_ground_state_and_logs_each_step():
    driver = make_driver(make_state(n_samples=96), tol=1e-5)
    (log,) = driver.run(60, nk.logging.RuntimeLog(), obs={"H": ISING}, step_size=20, show_progress=False)
    exact = nk.exact.lanczos_ed(ISING)[0]
    assert np.mean(log["Energy"]["Mean"][-10:]) == pytest.approx(exact, rel=5e-3)
    assert list(log["H"].iters) == [0, 20, 40]
    assert np.all(log["info"]["residual"].values <= 1e-5)
    assert np.all((log["acceptance"].values > 0) & (log["acceptance"].values < 1))
    assert all(np.all(log["seconds"][phase].values > 0) for phase in ("sample", "local_energies", "solve"))


def test_a_long_run_compiles_nothing_and_holds_no_more_arrays():
    driver = make_driver(make_state(), diag_shift=lambda step: 0.1 / (1 + step), momentum=0.5)
    driver.run(5, show_progress=False)
    compiled, arrays = [], []

    def listen(event, *_, **__):
        compiled.append(event) if "compile" in event else None

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        driver.run(40, callback=lambda *_: not arrays.append(len(jax.live_arrays())), show_progress=False)
        assert not compiled
        jax.jit(lambda x: x + 1)(0)
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert arrays[-1] <= arrays[5]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"use_ntk": True, "on_the_fly": True}, {"solver": "minsr", "method": "factored"}),
        ({"use_ntk": False, "on_the_fly": False}, {"solver": "cholesky", "method": "dense"}),
        ({"linear_solver_fn": solvers.pinv_smooth, "on_the_fly": False}, {"solver": "pinv"}),
        (
            {"linear_solver": functools.partial(jax.scipy.sparse.linalg.cg, maxiter=2), "method": "dense"},
            {"solver": "cg", "iterations": 2, "converged": False},
        ),
        ({"mode": "complex", "chunk_size_bwd": 40, "solver": "cholesky"}, {"mode": "complex"}),
    ],
)
@pytest.mark.filterwarnings("ignore::vmcsr.errors.VmcsrWarning")
def test_options_take_effect(arguments, expected):
    driver = make_driver(make_state(), **arguments)
    driver.run(1, show_progress=False)
    assert {name: getattr(driver.info, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"use_ntk": True, "solver": "cg"}, "use_ntk"),
        ({"on_the_fly": True, "method": "dense"}, "on_the_fly"),
        ({"chunk_size": 8, "chunk_size_bwd": 16}, "chunk_size_bwd"),
        ({"linear_solver": solvers.pinv, "solver": "minsr"}, "linear_solver"),
        ({"linear_solver": jnp.linalg.solve, "maxiter": 3}, "maxiter"),
        ({"optimizer": 0.01}, "optax"),
        ({"solver": "magic"}, "magic"),
        ({"diag_shift": -1.0}, "diag_shift"),
        ({"hamiltonian": nk.operator.IsingJax(nk.hilbert.Spin(0.5, 7), nk.graph.Chain(7), h=1.0)}, "Hilbert"),
    ],
)
def test_bad_options_are_refused_before_the_first_step(arguments, named):
    with pytest.raises(InputError, match=named):
        make_driver(make_state(), **arguments)


def test_a_step_that_is_not_finite_is_tried_again(caplog):
    class Glitching(vnk.MCState):
        glitches = 2

        def local_estimators(self, op):
            self.glitches -= 1
            seen.append(np.asarray(self.samples))
            values = super().local_estimators(op).data
            return nk.stats.LocalEstimators(values.at[0, 0].set(np.inf) if self.glitches >= 0 else values)

    seen, sampler = [], nk.sampler.MetropolisLocal(SPINS, n_chains=8)
    driver = make_driver(Glitching(sampler, REAL_RBM, n_samples=96, seed=1, unique=False))
    with caplog.at_level(logging.INFO, "vmcsr"):
        (log,) = driver.run(2, nk.logging.RuntimeLog(), show_progress=False)
    assert list(log["info"]["retries"].values) == [2, 0]
    assert list(log["info"]["diag_shift"].values) == pytest.approx([1.0, 0.01])
    assert np.isfinite(log["Energy"]["Mean"]).all()
    assert not np.array_equal(seen[0], seen[1])
    assert "not finite" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "diagnosis"),
    [
        ({"hamiltonian": nk.operator.IsingJax(SPINS, GRAPH, h=1.0, J=np.nan)}, "local energies are NaN"),
        ({"optimizer": optax.sgd(np.inf)}, "learning rate"),
    ],
)
def test_a_step_that_stays_non_finite_is_never_applied(arguments, diagnosis):
    state = make_state()
    driver, before = make_driver(state, **arguments), flat(state.parameters)
    with pytest.raises(NonFiniteError, match=diagnosis):
        driver.run(2, show_progress=False)
    assert driver.step_count == 0
    assert np.array_equal(flat(state.parameters), before)


@pytest.mark.slow
def test_continuous_space():
    class Gaussian(nn.Module):
        @nn.compact
        def __call__(self, x):
            return -self.param("width", nn.initializers.constant(0.8), (), float) * jnp.sum(x**2, axis=-1)

    space = nk.experimental.hilbert.Particle(N=1, geometry=nk.experimental.geometry.FreeSpace(d=1))
    kinetic = nk.operator.KineticEnergy(space, mass=1.0)
    oscillator = kinetic + nk.operator.PotentialEnergy(space, lambda x: 0.5 * jnp.sum(x**2))
    state = make_state(Gaussian(), nk.sampler.MetropolisGaussian(space, n_chains=8))
    driver = make_driver(state, hamiltonian=oscillator, optimizer=optax.sgd(0.15), solver="cholesky")
    driver.run(40, show_progress=False)
    assert driver.energy.mean == pytest.approx(0.5, abs=1e-3)


def test_the_names_of_netkets_driver_are_there():
    driver = make_driver(make_state(), use_ntk=True, on_the_fly=False, chunk_size_bwd=40)
    assert (driver.use_ntk, driver.on_the_fly, driver.chunk_size_bwd) == (True, False, 40)
    (log,) = driver.run(3, nk.logging.RuntimeLog(), show_progress=False)
    assert (driver.use_ntk, driver.on_the_fly, driver.mode) == (True, False, "real")
    weights = (1 - 12 / 50) ** np.array([2, 1, 0])  # chains of 12, in NetKet's window of 50
    assert log["Energy_ema"]["Mean"][-1] == pytest.approx(np.average(log["Energy"]["Mean"], weights=weights))


@pytest.mark.slow
def test_a_steady_state_is_sent_to_the_driver_that_finds_it():
    space, spin = nk.hilbert.Spin(0.5, 2), nk.operator.spin
    liouvillian = nk.operator.LocalLiouvillian(spin.sigmax(space, 0), [spin.sigmam(space, 0)])
    state = nk.vqs.MCMixedState(nk.sampler.MetropolisLocal(liouvillian.hilbert), nk.models.NDM())
    with pytest.raises(InputError, match="SteadyState"):
        make_driver(state, hamiltonian=nk.operator.Squared(liouvillian))
