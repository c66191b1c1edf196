"""Step control on energies that are summed exactly, and the course of a run."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vmcsr
from tests import reference as ref
from vmcsr.optim import control
from vmcsr.optim.course import WINDOW, Course

STATES = np.array(list(itertools.product((-1.0, 1.0), repeat=ref.SITES)))
# The critical Ising ring.
H = -np.diag((STATES * np.roll(STATES, 1, axis=1)).sum(axis=1)) - (STATES @ STATES.T == ref.SITES - 2)
CASE = ref.case("real")


def optimise(steps, unit=1.0, **options):
    """Each step's parameters, weights, result and info."""
    sr, params = vmcsr.NaturalGradient(CASE.apply_fun, solver="pinv", **options), CASE.params
    state = sr.init(params)
    for _ in range(steps):
        psi = np.exp(np.asarray(jax.jit(CASE.apply_fun)({"params": params}, STATES)))
        step, state, info = sr.update(state, params, STATES, unit * H @ psi / psi, weights=psi**2)
        yield params, psi, step, info
        params = jax.tree.map(jnp.subtract, params, step)


@pytest.mark.slow
def test_steps_stay_in_the_trust_region_anneal_and_find_the_ground_state():
    history = list(optimise(150, step_control=vmcsr.StepControl(steps=150)))
    lengths = []
    for params, psi, step, _ in history[:12]:
        s, _ = ref.tensor_and_force(ref.jacobian(CASE.apply_fun, params, STATES, "real"), "real", None, psi**2)
        lengths.append(np.sqrt(ref.flat(step, "real") @ s @ ref.flat(step, "real")))
    assert lengths[0] == pytest.approx(control.FIRST_RADIUS) and max(lengths) <= control.LARGEST_RADIUS * 1.0001
    assert history[-1][3].learning_rate < history[80][3].learning_rate / 5
    assert history[-1][3].diag_shift < history[0][3].diag_shift
    psi = history[-1][1]
    assert psi @ H @ psi / (psi @ psi) == pytest.approx(np.linalg.eigvalsh(H)[0], rel=5e-3)


def test_the_unit_of_energy_does_not_matter():
    small, large = (list(optimise(8, unit, step_control=True))[-1][0] for unit in (1e-3, 1e3))
    assert ref.error(ref.flat(small, "real"), ref.flat(large, "real")) < 1e-8


def test_what_is_given_is_kept_and_only_the_other_adapts():
    def seen(**options):
        infos = [info for *_, info in optimise(6, **options)]
        return {info.learning_rate for info in infos}, {info.diag_shift for info in infos}

    rates, shifts = seen(step_control=True, diag_shift=1e-3)
    assert len(rates) > 1 and shifts == {1e-3}
    rates, shifts = seen(step_control=vmcsr.StepControl(steps=6, learning_rate=0.01))
    assert rates == {0.01} and len(shifts) > 1


def test_noise_keeps_the_shift_up_where_outliers_hide_the_overfit():
    def settled(*noise):
        now = control.Control(rate=0.01, length=10.0, recent=10.0)
        for _ in range(60):
            now = control.adapt(now, control.Observation(10.0, 7.0, 70 * control.SLOPE_TARGET, *noise), 0.0)
        return now.shift

    assert settled(0.0) == control.LEAST_SHIFT
    assert settled(0.05) == pytest.approx(0.01**2 * 0.05 / control.LARGEST_NOISE)
    assert settled(0.05, 1e-3) == pytest.approx(5e-4)


def test_the_shift_starts_lower_with_many_samples_for_each_parameter():
    shifts = [
        control.adapt(control.Control(), control.Observation(1, 0, 0, crowding=c), 0).shift for c in (9, 0.5, 0.01)
    ]
    assert shifts == pytest.approx([1e-2, 5e-3, 1e-3])


def course_after(energies, tail=20):
    course = Course().towards(1000, 0)
    for step, energy in enumerate(energies):
        course = course.with_energy(step, energy, 0.01, 1e-4, tail)
    return course


def test_only_a_steady_energy_ends_a_run():
    steps = np.arange(2 * WINDOW)
    assert course_after(-10 - 0.01 * steps).end == course_after(-10 + 0.01 * steps).end == 1000
    steady = course_after(-10 + 0 * steps)
    assert steady.end == 2 * WINDOW + 20
    assert control.annealing(steady.progress(2 * WINDOW)) == pytest.approx(1)
    assert control.annealing(steady.progress(steady.end - 1)) < 0.1
    assert steady.towards(1000, steady.end) is steady


def test_an_extended_run_anneals_anew():
    extended = Course().towards(100, 0).towards(120, 100)
    assert [control.annealing(extended.progress(step)) < 1 for step in (100, 110, 119)] == [
        False,
        False,
        True,
    ]
