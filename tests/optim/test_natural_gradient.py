import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import vmcsr
from tests import reference as ref
from vmcsr.optim.state import state_from_arrays, state_to_arrays

N = 40


def step_data(step):
    return ref.spins(N, seed=step), ref.energies_for(N, seed=step)


@pytest.mark.parametrize(
    ("name", "solver", "scale"), [("mixed", "cg", 0.0), ("holomorphic", "minsr", 0.0), ("real", "auto", 0.1)]
)
def test_spring_momentum_with_a_scheduled_shift(name, solver, scale):
    case, schedule = ref.case(name), optax.linear_schedule(1e-2, 1e-3, 2)
    sr = vmcsr.NaturalGradient(
        case.apply_fun, diag_shift=schedule, diag_scale=scale, momentum=0.8, solver=solver, tol=1e-12
    )
    state, expected = sr.init(case.params), 0
    for step in range(3):
        samples, energies = step_data(step)
        rows = ref.jacobian(case.apply_fun, case.params, samples, case.mode)
        s, force = ref.tensor_and_force(rows, case.mode, energies)
        d = float(schedule(step)) + scale * s.diagonal()
        expected = np.linalg.solve(s + np.diag(d), force + 0.8 * d * expected)
        direction, state, info = sr.update(state, case.params, samples, energies)
        assert ref.error(ref.flat(direction, case.mode), expected) < 1e-7
        assert info.diag_shift == pytest.approx(float(schedule(step)))


@pytest.mark.slow
def test_complex_parameters_and_real_pairs_give_the_same_update():
    case = ref.case("holomorphic")

    def from_pairs(variables, x):
        return case.apply_fun({"params": jax.tree.map(lambda p: p[0] + 1j * p[1], variables["params"])}, x)

    def direction(apply_fun, params, mode):
        sr = vmcsr.NaturalGradient(apply_fun, mode=mode, solver="minsr", tol=1e-12)
        return sr.update(sr.init(params), params, *step_data(0))[0]

    pairs = direction(from_pairs, jax.tree.map(lambda p: jnp.stack([p.real, p.imag]), case.params), "auto")
    expected = ref.flat(jax.tree.map(lambda p: p[0] + 1j * p[1], pairs), "holomorphic")
    for mode in ("holomorphic", "complex"):
        assert ref.error(ref.flat(direction(case.apply_fun, case.params, mode), "holomorphic"), expected) < 1e-8


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_energy_or_gradient_gives_no_update(bad):
    case = ref.case("real")
    sr = vmcsr.NaturalGradient(case.apply_fun)
    samples, energies = step_data(0)
    with pytest.raises(vmcsr.NonFiniteError, match="1 local energies"):
        sr.update(sr.init(case.params), case.params, samples, np.where(np.arange(N) == 5, bad, energies))
    broken = {**case.params, "w2": case.params["w2"] * bad}
    with pytest.raises(vmcsr.NonFiniteError, match="gradient"):
        sr.update(sr.init(broken), broken, samples, energies)


@pytest.mark.parametrize(("method", "solver"), [("matrix_free", "cg"), ("factored", "minsr")])
def test_later_steps_compile_nothing_and_keep_nothing(method, solver):
    case = ref.case("mixed")
    unseen = functools.partial(case.apply_fun)  # which no other test has compiled
    sr = vmcsr.NaturalGradient(unseen, diag_shift=lambda k: 0.01 / (k + 1), method=method, solver=solver)
    state, compiled, alive = sr.init(case.params), [], []

    def listen(event, _seconds, **_):
        compiled.extend([event] * ("compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for step in range(8):
            if step == 2:
                assert compiled, "the listener must hear the first steps"
                compiled.clear()
            _, state, _ = sr.update(state, case.params, *step_data(step))
            alive.append(len(jax.live_arrays()))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not compiled
    assert alive[-1] <= alive[1]


def test_a_missed_tolerance_is_said_once_in_a_run():
    case = ref.case("mixed")
    sr = vmcsr.NaturalGradient(case.apply_fun, solver="cg", maxiter=2)
    state = sr.init(case.params)
    with pytest.warns(vmcsr.VmcsrWarning) as caught:
        for step in range(3):
            _, state, info = sr.update(state, case.params, *step_data(step))
    assert len(caught) == 1 and not info.converged


def test_a_saved_state_goes_on_alike():
    case = ref.case("mixed")
    sr = vmcsr.NaturalGradient(case.apply_fun, solver="cg", momentum=0.5)
    _, state, _ = sr.update(sr.init(case.params), case.params, *step_data(0))
    restored = state_from_arrays(sr.init(case.params), state_to_arrays(state), keep_caches=True)
    results = [sr.update(s, case.params, *step_data(1))[:2] for s in (state, restored)]
    jax.tree.map(np.testing.assert_array_equal, *results)
    with pytest.raises(vmcsr.InputError, match="other parameters"):
        state_from_arrays(sr.init({"w": jnp.ones(2)}), state_to_arrays(state), keep_caches=False)


def test_bad_settings_are_refused_at_once():
    for options in ({"momentum": 1.0}, {"solver": "lu"}, {"diag_shift": "small"}, {"tol": -1}):
        with pytest.raises(vmcsr.InputError, match=next(iter(options))):
            vmcsr.NaturalGradient(ref.network, **options)
