"""check_ansatz passes sound models, and finds each planted fault in the leaf where it was planted."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vmcsr
from vmcsr.diagnostics import check_ansatz
from vmcsr.errors import InputError
from vmcsr.models import CNN, Plaquette
from vmcsr.models.plaquette import Plaquettes

RNG = np.random.default_rng(0)
X = RNG.choice([-1, 1], (2, 6, 6)).astype(np.int8)
REAL = {"hidden": {"kernel": RNG.normal(size=(6, 3))}, "out": RNG.normal(size=3)}
COMPLEX = jax.tree.map(lambda leaf: 0.4 * leaf + 0.3j * RNG.normal(size=leaf.shape), REAL)


def network(activation):
    def apply(variables, x):
        p = variables["params"]
        return activation(x @ p["hidden"]["kernel"]) @ p["out"]

    return apply


def tanh_with_vjp(factor):
    tanh = jax.custom_vjp(jnp.tanh)
    tanh.defvjp(lambda z: (jnp.tanh(z), z), lambda z, g: (factor * g / jnp.cosh(z) ** 2,))
    return tanh


def having(report, status):
    return {(finding.check, finding.leaf) for finding in report.findings if finding.status == status}


@pytest.mark.slow
def test_a_wrong_custom_vjp_is_caught_and_its_leaf_named(tmp_path):
    right = check_ansatz(network(tanh_with_vjp(1.0)), REAL, X)
    assert right.ok and right.mode == "real"
    assert {("jvp", None), ("adjoint", None)} <= having(right, "skipped")

    wrong = check_ansatz(network(tanh_with_vjp(1.0001)), REAL, X)
    assert not wrong.ok
    assert having(wrong, "failed") == {("vjp", "hidden/kernel"), ("jacobian", "hidden/kernel")}
    assert wrong.faulty_leaves == ("hidden/kernel",)
    assert "Leaves at fault: hidden/kernel." in str(wrong)
    assert max(f.errors.max() for f in wrong.findings if f.status == "failed") == pytest.approx(1e-4, 0.2)

    wrong.plot(tmp_path / "errors.svg")
    assert "jacobian" in (tmp_path / "errors.svg").read_text()
    with pytest.raises(InputError, match="Cannot write"):
        wrong.plot(tmp_path / "missing" / "errors.png")


def test_a_vjp_that_is_not_the_transpose_of_the_jvp_is_caught():
    def halve(z):
        return jax.lax.custom_linear_solve(lambda v: 2 * v, z, lambda _, b: b / 2, lambda _, b: b / 3)

    failed = having(check_ansatz(network(halve), REAL, X), "failed")
    assert failed == {(check, "hidden/kernel") for check in ("vjp", "jacobian", "adjoint")}


@pytest.mark.parametrize("inside", [pytest.param(jnp.float64, marks=pytest.mark.slow), jnp.float32])
def test_kinks_and_single_precision_raise_no_alarm_and_hide_no_fault(inside):
    params = jax.tree.map(np.float32, REAL)
    params["hidden"]["kernel"][:, 0] = 0
    sound = check_ansatz(network(lambda z: jax.nn.relu(z.astype(inside))), params, X)
    assert sound.ok, str(sound)
    assert (sound.tolerance <= 1e-6) == (inside == jnp.float64)
    cut = check_ansatz(network(lambda z: jax.lax.stop_gradient(z.astype(inside))), params, X)
    assert cut.faulty_leaves == ("hidden/kernel",)
    assert ("jvp", "hidden/kernel") in having(cut, "failed")


@pytest.mark.slow
def test_holomorphy_is_a_fault_only_when_asked_for():
    holomorphic = check_ansatz(network(lambda z: jnp.log(jnp.cosh(z))), COMPLEX, X, mode="holomorphic")
    assert holomorphic.ok, str(holomorphic)
    conjugating = network(lambda z: jnp.tanh(z.conj()))
    free = check_ansatz(conjugating, COMPLEX, X)
    assert free.ok and free.mode == "complex"
    assert "hidden/kernel: not holomorphic" in str(free)
    assert check_ansatz(conjugating, COMPLEX, X, mode="holomorphic").faulty_leaves == ("hidden/kernel",)


def test_dead_parameters_are_a_warning_and_a_zero_start_is_not_dead():
    def apply(variables, x):
        p = variables["params"]
        return network(jnp.tanh)(variables, x * variables["stats"]["scale"]) + p["offset"]

    params = {**REAL, "out": np.zeros(3), "offset": np.float64(1), "unused": np.ones(2)}
    report = check_ansatz(apply, params, X, model_state={"stats": {"scale": 0.5}})
    assert report.ok, str(report)
    assert having(report, "warning") == {("dead parameters", "offset"), ("dead parameters", "unused")}


def test_non_finite_numbers_and_mixed_samples_are_found():
    start = {**REAL, "hidden": {"kernel": np.zeros((6, 3))}}
    assert having(check_ansatz(network(jnp.sqrt), start, X), "failed") == {("finite", "hidden/kernel")}
    assert having(check_ansatz(network(jnp.log), start, X), "failed") == {("finite", None)}
    assert check_ansatz(network(jnp.tanh), {**REAL, "out": np.full(3, np.nan)}, X).faulty_leaves == ("out",)
    assert ("batch", None) in having(check_ansatz(network(lambda z: z - z.mean(0)), REAL, X), "failed")


def test_a_wrong_factored_jacobian_would_be_caught(monkeypatch):
    def skewed(apply_fun, params, *args, method, **options):
        if method == "factored":
            apply_fun = network(tanh_with_vjp(1.01))
        return vmcsr.geometric_tensor(apply_fun, params, *args, method=method, **options)

    monkeypatch.setattr("vmcsr.diagnostics.ansatz.geometric_tensor", skewed)
    assert having(check_ansatz(network(jnp.tanh), REAL, X), "failed") == {("factored", "hidden/kernel")}


@dataclass(frozen=True)
class NeverCommits(Plaquettes):
    def commit(self, tables, cache, change, accepted):
        return cache


@pytest.mark.slow
def test_wrong_ratios_are_caught_in_propose_and_in_commit():
    model = Plaquette((6,), shape=2)
    params, own = model.init(jax.random.key(0), X)["params"], model.ratios(6, (-1, 1))
    assert ("ratios", None) in having(check_ansatz(model.apply, params, X), "passed")
    for ratios, culprit in (
        (replace(own, shape=(1,)), "fresh cache, disagrees"),
        (
            NeverCommits(**vars(own)),
            "after commit",
        ),
    ):
        report = check_ansatz(model, params, X, ratios=ratios)
        assert having(report, "failed") == {("ratios", None)}
        assert culprit in str(report)


@pytest.mark.slow
def test_the_cnn_passes_every_check(monkeypatch):
    monkeypatch.setattr("vmcsr.models.cnn.ratios._LOCAL_SHARE", 4)  # so that a small lattice has ratios
    model = CNN((3, 2), channels=2, depth=2)
    report = check_ansatz(model, jax.jit(model.init)(jax.random.key(0), X)["params"], X)
    assert report.ok and report.mode == "complex", str(report)
    assert having(report, "skipped") | having(report, "warning") == {("holomorphy", None)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"samples": np.ones((4, 6))}, "two different"),
        ({"params": {"params": REAL}}, "cannot be evaluated"),
        ({"params": {}}, "params is empty"),
        ({"params": {**REAL, "out": np.arange(3)}}, "parameter out is int64"),
        ({"model": lambda variables, x: x * 1.0}, "one real or complex log"),
        ({"model": 3}, "flax module or an apply function"),
        ({"mode": "imaginary"}, "mode is 'imaginary'. It must be one of"),
    ],
)
def test_unusable_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        check_ansatz(**{"model": network(jnp.tanh), "params": REAL, "samples": X, **arguments})
