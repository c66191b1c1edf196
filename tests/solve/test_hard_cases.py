"""Warm starts, singular tensors, missed tolerances and bad arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vmcsr
from tests import reference as ref
from vmcsr.solve.solvers import SOLVERS

SAMPLES = ref.spins(40)


def tensor(name="mixed", samples=SAMPLES, **options):
    case = ref.case(name)
    S = vmcsr.geometric_tensor(case.apply_fun, case.params, samples, **{"diag_shift": 1e-3, **options})
    return S, ref.random_like(case.params)


def test_a_warm_start_is_split_like_the_right_hand_side():
    S, b = tensor()
    x, cold = S.solve(b, solver="cg", tol=1e-10)
    again, warm = S.solve(b, solver="cg", tol=1e-8, x0=x)
    assert cold.iterations > 10 and warm.iterations == 0
    assert ref.error(ref.flat(again, S.mode), ref.flat(x, S.mode)) < 1e-9


def test_cg_at_maxiter_gives_the_true_residual_and_one_warning():
    S, b = tensor()
    with pytest.warns(vmcsr.VmcsrWarning, match="did not converge") as caught:
        x, info = S.solve(b, solver="cg", maxiter=3)
    assert (len(caught), info.converged, info.iterations) == (1, False, 3)
    assert info.residual == pytest.approx(ref.error(ref.flat(S @ x, S.mode), ref.flat(b, S.mode)))


def test_a_preconditioner_takes_effect_with_auto_and_is_refused_elsewhere():
    S, b = tensor()
    inverse = np.linalg.inv(S.to_dense())

    def exact(r):
        return S.layout.unflatten(inverse @ S.layout.flatten(r))

    _, info = S.solve(b, preconditioner=exact)
    assert (info.solver, info.iterations, info.converged) == ("cg", 1, True)
    with pytest.raises(vmcsr.InputError, match="takes no preconditioner"):
        S.solve(b, solver="pinv", preconditioner=exact)


def test_options_take_effect_with_auto():
    S, b = tensor(diag_scale=0.1, center=False, chunk_size=9)
    case = ref.case("mixed")
    bare, _ = ref.tensor_and_force(ref.jacobian(case.apply_fun, case.params, SAMPLES, S.mode), S.mode, center=False)
    x, _ = S.solve(b, tol=1e-12)
    exact = np.linalg.solve(ref.regularised(bare, 1e-3, 0.1), ref.flat(b, S.mode))
    assert ref.error(ref.flat(x, S.mode), exact) < 1e-9
    with pytest.warns(vmcsr.VmcsrWarning):
        assert S.solve(b, maxiter=0)[1].iterations == 0


def test_a_zero_right_hand_side():
    S, b = tensor()
    for solver in ("cg", "minsr"):
        x, info = S.solve(jax.tree.map(jnp.zeros_like, b), solver=solver)
        assert info.converged and not ref.flat(x, S.mode).any()


def rescaled(variables, x):
    p = variables["params"]
    return jnp.tanh(x @ p["w"] * variables["unit"]).sum(axis=-1) + 3.7 * p["constant"]


@pytest.mark.slow
@pytest.mark.parametrize("method", [pytest.param("matrix_free", marks=pytest.mark.slow), "factored"])
def test_diag_scale_ignores_units_and_leaves_unused_parameters_alone(method):
    w, energies = ref.random_like(jnp.zeros((ref.SITES, 3)), scale=0.3), ref.energies_for(40)
    for solver in ref.SOLVERS:
        steps = []
        for unit in (1.0, 1e4):
            params = {"w": w / unit, "constant": jnp.asarray(0.1), "unused": jnp.ones(2)}
            state = {"unit": jnp.asarray(unit)}
            S = vmcsr.geometric_tensor(rescaled, params, SAMPLES, model_state=state, method=method, diag_scale=0.01)
            x, info = S.solve(S.force(energies), solver=solver, tol=1e-10)
            assert info.converged and x["constant"] == 0 and not x["unused"].any()
            steps.append(x["w"] * unit)
        assert ref.error(*steps) < 1e-7


@pytest.mark.parametrize("solver", ["minsr", "cholesky"])
def test_a_shift_below_single_precision_falls_back_to_double(solver):
    S, _ = tensor("real", np.repeat(SAMPLES[:10], 4, axis=0), diag_shift=1e-10)
    force = S.force(np.repeat(ref.energies_for(10), 4))
    with pytest.warns(vmcsr.VmcsrWarning, match="fell back to float64"):
        x, info = S.solve(force, solver=solver, tol=1e-9)
    assert (info.solver, info.fallbacks, info.converged) == (solver, ("float64",), True)
    assert ref.error(ref.flat(S @ x, "real"), ref.flat(force, "real")) < 1e-9


@pytest.mark.parametrize("solver", ["minsr", "cholesky"])
def test_a_lost_pivot_is_mended_in_single_precision_and_the_shift_stays_true(monkeypatch, solver):
    factorise, precisions = SOLVERS[solver].factorise, []

    def lose_a_pivot(self, system, precision):
        precisions.append(precision)
        return factorise(self, system.replace(regulariser=system.regulariser - 1.1e-3), precision)

    monkeypatch.setattr(SOLVERS[solver], "factorise", lose_a_pivot)
    random = np.random.default_rng(0)
    rows, energies = random.normal(size=(40, 60)) * np.geomspace(1, 1e-3, 60), random.normal(size=40)
    sr = vmcsr.NaturalGradient(lambda v, x: x @ v["params"], solver=solver, diag_shift=1e-3, tol=1e-8)
    found, _, info = sr.update(sr.init(np.zeros(60)), np.zeros(60), rows, energies)
    assert precisions == [np.float32] * 2 and info.converged and not info.fallbacks
    force = 2 * (rows - rows.mean(axis=0)).T @ energies / 40
    assert ref.error(found, np.linalg.solve(np.cov(rows.T, bias=True) + 1e-3 * np.eye(60), force)) < 1e-5


def test_a_singular_tensor_falls_back_to_the_pseudo_inverse():
    S, _ = tensor("real", np.repeat(SAMPLES[:10], 4, axis=0), diag_shift=0.0)
    force = S.force(np.repeat(ref.energies_for(10), 4))
    with pytest.warns(vmcsr.VmcsrWarning, match="fell back to pinv"):
        x, info = S.solve(force, solver="cholesky")
    exact = np.linalg.pinv(S.to_dense(), rcond=1e-12) @ ref.flat(force, "real")
    assert info.solver == "pinv" and ref.error(ref.flat(x, "real"), exact) < 1e-7
    with pytest.raises(vmcsr.InputError, match="needs diag_shift"):
        S.solve(force, solver="minsr")


def test_the_memory_budget_steers_auto_and_refuses_what_is_forced():
    S, b = tensor(memory_gb=1e-5)
    assert (S.method, S.solve(b)[1].solver) == ("matrix_free", "cg")
    with pytest.raises(vmcsr.InputError, match="Raise memory_gb"):
        S.solve(b, solver="cholesky")
    with pytest.raises(vmcsr.InputError, match="Raise memory_gb"):
        tensor(memory_gb=1e-5, method="dense")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fast"}, r"method is 'fast'.*one of 'auto'"),
        ({"diag_shift": -1.0}, r"diag_shift is -1.0.*>= 0"),
        ({"diag_scale": np.nan}, r"diag_scale is nan.*>= 0"),
        ({"chunk_size": 0}, r"chunk_size is 0.*>= 1"),
        ({"weights": -np.ones(40)}, "not negative"),
        ({"weights": np.ones(39)}, "one for each"),
        ({"weights": np.zeros(40)}, "positive weight"),
        ({"samples": SAMPLES[0]}, "n_sites"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(vmcsr.InputError, match=message):
        tensor(**options)


def test_bad_vectors_are_named():
    S, b = tensor()
    with pytest.raises(vmcsr.InputError, match="like the parameters"):
        S @ {"w1": b["w1"]}
    with pytest.raises(vmcsr.InputError, match="'b1'"):
        S.solve({**b, "b1": 1j * b["b1"]})
    with pytest.raises(vmcsr.NonFiniteError):
        S.solve({**b, "b1": np.nan * b["b1"]})
    with pytest.raises(vmcsr.InputError, match="outside jit"):
        jax.jit(lambda b: S.solve(b)[0])(b)


def test_wide_rows_in_single_precision_serve_an_ill_conditioned_tensor():
    random = np.random.default_rng(0)
    rows = random.normal(size=(64, 512)) * np.geomspace(30, 1e-3, 512) ** np.linspace(1, 3, 512)
    rows[:, 8:] /= 1000
    S = vmcsr.geometric_tensor(lambda v, x: x @ v["params"], np.zeros(512), rows, method="dense", diag_shift=1e-3)
    b = (rows - rows.mean(axis=0)).T @ random.normal(size=64)
    x, info = S.solve(b, solver="minsr", tol=1e-9)
    assert info.fallbacks == () and info.iterations <= 15
    assert ref.error(x, np.linalg.solve(np.cov(rows.T, bias=True) + 1e-3 * np.eye(512), b)) < 1e-3
