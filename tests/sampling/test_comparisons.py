"""Each kind of lane program is given a wrong rule. The comparisons with XLA must catch it, and XLA take over."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest

import vmcsr
from tests import reference as ref
from tests.netket.adapters.cases import local_energies
from vmcsr.backend.device import Device
from vmcsr.backend.lanes import functions, rules, watch
from vmcsr.qgt.structure import lane_rows, plan
from vmcsr.sampling import passes
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.in_lanes import in_lanes
from vmcsr.sampling.space import Domain
from vmcsr.sampling.wave_function import WaveFunction

pytestmark = pytest.mark.usefixtures("kernels_on")

PROBES, SAMPLES = ref.spins(32, 12), ref.spins(20, 12, seed=1)
RANDOM = np.random.default_rng(0)
PARAMS = {"w": 0.3 * RANDOM.normal(size=(12, 4)), "v": RANDOM.normal(size=4), "offset": np.zeros(())}
SHIFTED = PARAMS | {"offset": np.array(100.0)}


def new_network():
    """A new function each time, since programs are kept for each function."""

    def apply(variables, x):
        p = variables["params"]
        return jnp.sin(x @ p["w"] + p["offset"]) @ p["v"]

    return apply


def spoil_sine(monkeypatch, is_wrong):
    def rule(x, **_):
        return functions.sin_and_cos(x)[0] + 0.5 * is_wrong(x)

    monkeypatch.setitem(rules.RULES, "sin", rule)


class Spins(Domain):
    """Twelve spins, whose probes are given."""

    n_sites, local_states = 12, (-1.0, 1.0)

    def __init__(self, probes):
        self.given = probes

    def random(self, key, count):
        return self.given


def wave_function(apply, probes=PROBES):
    return WaveFunction(apply, Spins(probes))


def obstacle_after_a_pass(model, params, x=SAMPLES):
    """The pass must give the model's values, whoever computes them."""
    variables = {"params": jax.tree.map(jnp.asarray, params)}
    evaluator = Evaluator(model, variables, x.dtype)
    np.testing.assert_allclose(evaluator.log_psi(x), model.apply(variables, x), atol=1e-10)
    return evaluator.passes.obstacle


@pytest.mark.parametrize("last_layer", [0.0, 1e-12])
def test_a_layer_at_zero_does_not_hide_a_wrong_rule(monkeypatch, last_layer):
    spoil_sine(monkeypatch, lambda x: x > 0)
    assert "differs from XLA" in obstacle_after_a_pass(
        wave_function(new_network()), PARAMS | {"v": np.full(4, last_layer)}
    )


def test_a_fault_that_only_new_parameters_reach_is_caught_before_they_are_used(monkeypatch):
    spoil_sine(monkeypatch, lambda x: x > 50)
    model = wave_function(new_network())
    assert not obstacle_after_a_pass(model, PARAMS)
    assert obstacle_after_a_pass(model, SHIFTED)
    assert obstacle_after_a_pass(model, PARAMS)  # It is never trusted again.


def test_a_fault_in_a_configuration_that_only_the_chains_reach_is_caught(monkeypatch):
    spoil_sine(monkeypatch, lambda x: x.equals(12))
    network = new_network()
    model = wave_function(lambda variables, x: network(variables, x) + jnp.sin(x.sum(axis=-1)))
    assert PROBES.sum(axis=1).max() < 12
    assert obstacle_after_a_pass(model, PARAMS, np.ones((3, 12)))


def test_small_steps_are_checked_now_and_then_and_far_ones_at_once():
    schedule, seen = watch.Watch(may_wander=True), []

    def use(value):
        assert schedule.passes({"params": np.full(3, value)}, lambda at: not seen.append(at["params"][0]))

    use(1.0)
    assert len(set(seen)) == 4
    seen.clear()
    for step in range(1, 41):
        use(1 + step / 1024)
    use(2.0)
    assert seen == [1 + 16 / 1024, 1 + 32 / 1024, 2.0]

    seen.clear()
    for step in range(160):  # a noisy optimisation
        use(2 + 0.4 * (-1) ** step)
    use(-3.0)
    assert 10 <= len(seen) <= 28 and seen[-1] == -3


def test_a_rule_that_is_wrong_in_single_precision_alone_and_on_one_probe_costs_only_that(monkeypatch):
    monkeypatch.setattr(passes, "_LEAST_WORK_FOR_SINGLE", 0)
    code = 2.0 ** np.arange(12)
    spoil_sine(monkeypatch, lambda x: x.equals(float(PROBES[0] @ code)) * float(x.graph.dtype == np.float32))

    def apply(variables, x):
        return jnp.sin(x @ code) * variables["params"].sum()

    evaluator = Evaluator(wave_function(apply), {"params": jnp.zeros(1)}, PROBES.dtype)
    assert evaluator.rounded(1e-3).full_pass() is evaluator.full_pass() and not evaluator.passes.obstacle


@pytest.mark.parametrize("broken", ["found", "expected", "both"])
def test_one_probe_that_is_nan_neither_hides_nor_inflates_the_usual_error(broken):
    expected = np.linspace(-3, 0, 32)
    found = expected + np.log1p(1e-2)
    for name, values in (("found", found), ("expected", expected)):
        if broken in (name, "both"):
            values[5] = np.nan
    assert passes.usual_error(found, expected) == pytest.approx(1e-2)


def test_nodes_and_cancellations_raise_no_alarm():
    def apply(variables, x):
        """ψ is odd under a reflection, so it vanishes for half of these configurations."""
        network = new_network()
        psi = jnp.exp(network(variables, x)) + jnp.exp(network(variables, x[:, ::-1]) + 1j * np.pi)
        return jnp.log(psi) + jnp.sin(1e11 * variables["params"]["v"][0] * x[:, :3].mean(axis=1) / 7)

    probes = np.concatenate([PROBES[:16], np.hstack([PROBES[16:, :6], PROBES[16:, 5::-1]])])
    evaluator = Evaluator(wave_function(apply, probes), {"params": PARAMS}, probes.dtype)
    assert not evaluator.passes.obstacle


def test_local_energies_are_right_after_a_script_assigns_parameters(monkeypatch):
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.sin(nn.Dense(2, param_dtype=float)(x)).sum(axis=-1)

    spoil_sine(monkeypatch, lambda x: x > 50)
    hilbert, model = nk.hilbert.Spin(0.5, 4), Network()
    H, x = nk.operator.IsingJax(hilbert, nk.graph.Chain(4), h=1.0), np.asarray(hilbert.all_states())
    for bias in (0.0, 50.0):
        variables = {"params": {"Dense_0": {"kernel": jnp.asarray(PARAMS["w"][:4, :2]), "bias": jnp.full(2, bias)}}}
        psi = np.exp(model.apply(variables, x))
        np.testing.assert_allclose(local_energies(H, model, variables, x), H.to_dense() @ psi / psi)


def gradients_are_in_lanes(apply, params, samples=SAMPLES, all_samples=SAMPLES):
    """S must be right, whoever computes its rows."""
    S = vmcsr.geometric_tensor(apply, params, samples, method="dense")
    angles = all_samples @ params["w"] + params["offset"]
    slopes = np.cos(angles) * params["v"]
    rows = [slopes.sum(axis=1), np.sin(angles), (all_samples[:, :, None] * slopes[:, None]).reshape(len(angles), -1)]
    np.testing.assert_allclose(S.diagonal(), np.column_stack(rows).var(axis=0), atol=1e-10)
    rows_plan = plan.trace_model(apply, params, {}, samples[0]).plan("real", factored=False)
    return rows_plan.in_lanes(params, {}, samples, Device.here()) is not None


def spoil_cosine(monkeypatch, limit):
    """Only the gradient has a cosine, so log ψ stays right."""
    monkeypatch.setattr(plan, "_LEAST_BYTES_FOR_LANES", 0)
    monkeypatch.setitem(rules.RULES, "cos", lambda x, **_: functions.sin_and_cos(x)[1] + (x > limit))


def test_a_wrong_gradient_behind_a_layer_at_zero_is_caught(monkeypatch):
    spoil_cosine(monkeypatch, 0)
    assert not gradients_are_in_lanes(new_network(), PARAMS | {"v": np.zeros(4)})


def test_a_wrong_gradient_is_caught_when_parameters_reach_it(monkeypatch):
    spoil_cosine(monkeypatch, 50)
    apply = new_network()
    assert gradients_are_in_lanes(apply, PARAMS)
    assert not gradients_are_in_lanes(apply, SHIFTED)


def test_gradients_are_compared_operation_by_operation_if_xla_cannot_run_them_whole(monkeypatch):
    def failing_when_compiled(function):
        def run(*arguments):
            if len(arguments) == 3 and not jax.config.jax_disable_jit:
                raise jax.errors.JaxRuntimeError("INTERNAL: a layout that the fft does not take")
            return function(*arguments)

        return run

    monkeypatch.setattr(lane_rows, "quickly_compiled", failing_when_compiled)
    spoil_cosine(monkeypatch, 50)
    apply = new_network()
    assert gradients_are_in_lanes(apply, PARAMS)
    assert not gradients_are_in_lanes(apply, SHIFTED)


@pytest.mark.parametrize("is_spoiled", [False, True])
def test_a_move_is_compared_even_if_all_chains_start_alike(monkeypatch, is_spoiled):
    if is_spoiled:  # It gets the odds wrong, but only for chains that have come far from their start.
        monkeypatch.setitem(rules.RULES, "div", lambda a, b: a / b + (a > 7))
    ring = np.column_stack([np.arange(12), np.roll(np.arange(12), 1)]).astype(np.int32)
    move = Exchange(np.roll(ring, is_spoiled, axis=0), np.ones(12))
    ready = in_lanes(move, np.repeat([[1.0] * 6 + [-1.0] * 6], 4, axis=0), (-1.0, 1.0), Device.here())
    assert isinstance(ready, Exchange) == is_spoiled
