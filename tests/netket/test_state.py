import copy
import logging

import flax
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest

import vmcsr.netket as vnk
from tests.netket.foreign import WAYS, Centred
from tests.netket.systems import (
    COMPLEX_RBM,
    GRAPH,
    ISING,
    REAL_RBM,
    SPINS,
    Squeezed,
    assert_close,
    assert_same_stats,
    flat,
    make_driver,
    make_state,
    replay,
)
from vmcsr.errors import InputError, VmcsrWarning
from vmcsr.vmc.movement import Movement


@pytest.mark.parametrize(("model", "chunk_size"), [(REAL_RBM, None), (COMPLEX_RBM, 64)])
def test_estimates_equal_netkets_on_the_same_samples(model, chunk_size):
    state = make_state(model, chunk_size=chunk_size)
    reference = replay(state)
    assert_close(state.local_estimators(ISING).data, reference.local_estimators(ISING).data)
    assert_same_stats(state.expect(ISING), reference.expect(ISING))
    assert_close(state.expect_and_forces(ISING)[1], reference.expect_and_forces(ISING)[1])
    ours, theirs = state.expect_and_grad(ISING)[1], reference.expect_and_grad(ISING)[1]
    assert_close(ours, theirs)
    assert flat(ours).dtype == flat(theirs).dtype


def test_a_seed_gives_netkets_parameters_and_repeatable_samples():
    stock = nk.vqs.MCState(nk.sampler.MetropolisLocal(SPINS, n_chains=8), REAL_RBM, seed=1)
    one, same, other = make_state(), make_state(), make_state(sampler_seed=5)
    assert np.array_equal(flat(one.parameters), flat(stock.parameters))
    assert np.array_equal(one.samples, same.samples)
    assert not np.array_equal(one.samples, other.samples)
    assert not np.array_equal(one.sample(), same.samples)


def test_rules_of_the_users_are_followed():
    class Doubled(nk.operator.IsingJax):
        pass

    @nk.vqs.get_local_kernel.dispatch
    def _(state: nk.vqs.MCState, operator: Doubled):
        return lambda log_psi, variables, samples, _: 2.0 * jnp.ones(len(samples))

    @nk.vqs.get_local_kernel_arguments.dispatch
    def _(state: nk.vqs.MCState, operator: Doubled):
        return state.samples, None

    assert make_state().expect(Doubled(SPINS, GRAPH, h=1.0)).mean == 2.0


def test_rounding_is_announced(caplog):
    with caplog.at_level(logging.INFO, "vmcsr"):
        state = make_state(n_samples=90)
    assert (state.n_samples, state.samples.shape) == (96, (8, 12, 6))
    assert "from 90 to 96" in caplog.text


def test_a_fork_has_its_own_stream_and_leaves_the_state_alone():
    state, twin = make_state(), make_state()
    forked = state.fork()
    assert not np.array_equal(forked.samples, twin.samples)
    assert np.array_equal(state.samples, twin.samples)
    assert (state.fork(n_samples=160).n_samples, state.n_samples) == (160, 96)


def test_a_deep_copy_of_a_state_that_has_sampled_goes_on_by_itself():
    state, twin = make_state(), make_state()
    energy = state.expect(ISING)
    copied = copy.deepcopy(state)
    assert np.array_equal(copied.samples, twin.samples)
    assert_same_stats(copied.expect(ISING), energy)
    following = twin.sample()
    assert np.array_equal(copied.sample(), following)
    copied.parameters = jax.tree.map(jnp.zeros_like, copied.parameters)
    assert_same_stats(state.expect(ISING), energy)
    assert np.array_equal(state.sample(), following)


def test_serialization_repeats_the_samples_and_is_netkets_format():
    state = make_state()
    samples = state.samples
    data = flax.serialization.to_bytes(state)
    restored = flax.serialization.from_bytes(make_state(seed=7, n_samples=32), data)
    assert isinstance(restored, vnk.MCState)
    assert np.array_equal(restored.samples, samples)

    stock = flax.serialization.from_bytes(nk.vqs.MCState(state.sampler, REAL_RBM), data)
    back = flax.serialization.from_bytes(make_state(seed=7), flax.serialization.to_bytes(stock))
    assert np.array_equal(back.samples, samples)


def test_freezing_parameters_keeps_our_state():
    state = make_state(memory_gb=1.0)
    frozen = nk.vqs.freeze_parameters(state, lambda path, _: "visible_bias" in path)
    assert (type(frozen), frozen.memory_gb, frozen.n_parameters) == (vnk.MCState, 1.0, state.n_parameters - 6)


@pytest.mark.parametrize("own_rule", [False, True], ids=["fast sampler", "NetKet's sampler"])
def test_moves_that_leave_the_sector_are_an_error(own_rule):
    sector = nk.hilbert.Spin(0.5, 6, total_sz=0)
    rule = nk.sampler.rules.LocalRule()
    rule = nk.sampler.rules.MultipleRules([rule], [1.0]) if own_rule else rule
    with pytest.raises(InputError, match="sector"):
        make_state(sampler=nk.sampler.MetropolisSampler(sector, rule, n_chains=8)).sample()


def test_frozen_chains_are_called_a_collapse():
    state = make_state(n_discard_per_chain=30)
    state.expect(ISING)
    peaked = jax.tree.map(jnp.zeros_like, state.parameters)
    state.parameters = {**peaked, "visible_bias": jnp.full(6, 30.0)}
    with pytest.warns(VmcsrWarning, match="collapse"):
        state.expect(ISING)


@pytest.mark.filterwarnings("error::vmcsr.errors.VmcsrWarning")
def test_an_eigenstate_is_not_a_collapse():
    state = make_state()
    state.parameters = jax.tree.map(jnp.zeros_like, state.parameters)
    assert state.expect(nk.operator.IsingJax(SPINS, GRAPH, h=1.0, J=0.0)).variance == 0


@pytest.mark.parametrize("arguments", [{"unique": "yes"}, {"memory_gb": 0}, {"n_samples": 0}])
def test_bad_arguments_are_named(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        make_state(**arguments)


def test_the_energy_of_a_diverged_run_is_no_collapse():
    for mean in (1e200, complex(1.7e308, 1.7e308)):
        assert not Movement(is_seen_to_move=False).is_frozen(complex(mean), np.inf)
    assert Movement(is_seen_to_move=False).is_frozen(1e200, 0.0)


@pytest.mark.parametrize("way", WAYS)
def test_every_caller_is_refused_samples_that_need_weights(way, tmp_path):
    assert np.array_equal(WAYS[way](make_state(), tmp_path), make_state().samples)
    with pytest.raises(InputError, match="power to 2"):
        WAYS[way](make_state(power=1), tmp_path)


def test_samples_that_need_weights_are_read_by_their_local_names():
    state, stock_power = make_state(power=1), make_state(sampler=make_state().sampler.replace(machine_pow=1))
    assert np.array_equal(state.local_samples, stock_power.samples)
    assert_close(state.local_values(ISING), replay(state).local_estimators(ISING).data)
    assert np.array_equal(state.sample_locally(), stock_power.sample())
    with pytest.raises(InputError, match=r"power to 2.*local_values"):
        state.local_estimators(ISING)


def test_a_rule_for_local_estimators_is_not_reweighted_afterwards():
    with pytest.raises(InputError, match="power to 2"):
        make_state(power=1).local_estimators(Centred(SPINS))


@pytest.mark.parametrize("power", [2, 1])
def test_log_prob_is_that_of_the_last_draw(power):
    def right(state):
        return power * np.asarray(state.log_value(state.sampler_state.σ)).real

    state, twin = make_state(power=power), make_state(power=power)
    state.sample_locally(), twin.sample_locally()
    state.parameters = jax.tree.map(lambda leaf: 2 * leaf, state.parameters)
    for each in (state.fork(), state):
        np.testing.assert_allclose(each.sampler_state.log_prob, right(twin), rtol=1e-12)
    state.sample_locally()
    np.testing.assert_allclose(state.sampler_state.log_prob, right(state), rtol=1e-12)


def test_no_step_pays_for_log_prob(monkeypatch):
    driver = make_driver(make_state())
    monkeypatch.setattr("vmcsr.sampling.evaluator.Evaluator.log_psi", lambda *_: 1 / 0)
    driver.run(2, show_progress=False)
    with pytest.raises(ZeroDivisionError):
        _ = driver.state.sampler_state


@pytest.mark.slow
@pytest.mark.parametrize(
    "own_rule", [pytest.param(False, marks=pytest.mark.slow), True], ids=["fast sampler", "NetKet's sampler"]
)
def test_a_model_that_squeezes_works_on_batches_of_one(own_rule):
    rule = nk.sampler.rules.LocalRule()
    rule = nk.sampler.rules.MultipleRules([rule], [1.0]) if own_rule else rule
    sampler = nk.sampler.MetropolisSampler(SPINS, rule, n_chains=1)
    state = make_state(Squeezed(), sampler, n_samples=16, chunk_size=1)
    reference = replay(state)
    assert len(np.unique(state.samples[0], axis=0)) > 4
    assert_close(state.local_estimators(ISING).data, reference.local_estimators(ISING).data)
    assert_close(state.expect_and_grad(ISING)[1], reference.expect_and_grad(ISING)[1])
    assert_close(state.sampler_state.log_prob, 2 * state.log_value(state.sampler_state.σ))
    expected = nk.optimizer.qgt.QGTJacobianDense(reference).to_dense()
    for method in () if own_rule else ("factored", "matrix_free"):
        assert_close(vnk.QGT(state, method=method).to_dense(), expected)
