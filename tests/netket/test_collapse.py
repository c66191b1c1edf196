"""Blurred samples and heat against exact sums, and the verdict that a script gets."""

import warnings
from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import optax
import pytest

import vmcsr
import vmcsr.netket as vnk
from tests.netket.systems import (
    COMPLEX_RBM,
    GRAPH,
    ISING,
    REAL_RBM,
    SPINS,
    assert_close,
    evidence_of,
    flat,
    make_driver,
    make_state,
    problem_of,
)
from vmcsr.optim.verdict import verdict
from vmcsr.storage import checkpoints as store
from vmcsr.storage.leaves import to_arrays
from vmcsr.vmc import fingerprint
from vmcsr.vmc.evidence import gather_evidence

pytestmark = pytest.mark.slow

QUIET = {"show_progress": False}
# Its bonds are unequal and its off-diagonal elements positive.
FRUSTRATED = sum(
    (1 + 0.3 * i) * nk.operator.spin.sigmax(SPINS, i) @ nk.operator.spin.sigmax(SPINS, j)
    + 0.5 * nk.operator.spin.sigmax(SPINS, i)
    + nk.operator.spin.sigmaz(SPINS, i) @ nk.operator.spin.sigmaz(SPINS, j)
    for i, j in GRAPH.edges()
)
MANY = {"sampler": nk.sampler.MetropolisLocal(SPINS, n_chains=128, sweep_size=7), "n_samples": 65536}


class Collapsed(nn.Module):
    """Flat where the first spin is up, and smaller by exp(−depth) where it is down."""

    depth: float

    @nn.compact
    def __call__(self, x):
        return jnp.where(x[..., 0] > 0, self.param("level", nn.initializers.zeros, (), float), -self.depth)


def exact_moments(state, hamiltonian):
    psi = np.asarray(state.to_array())
    h_psi = hamiltonian.to_dense() @ psi
    energy = np.vdot(psi, h_psi).real
    return energy, np.linalg.norm(h_psi - energy * psi) ** 2


@pytest.mark.parametrize("power", [2, 1.3])
def test_a_blurred_and_heated_step_is_that_of_the_free_energy(power):
    state = make_state(COMPLEX_RBM, **MANY, power=power, unique="auto")
    driver = vnk.VMC_SR(
        FRUSTRATED, vmcsr.StepControl(100, learning_rate=1.0), variational_state=state, diag_shift=0.1, heat=3.0
    )
    statistics, direction = driver.compute_loss_and_update()

    x, (energy, variance) = SPINS.all_states(), exact_moments(state, FRUSTRATED)
    psi, (theta, unravel) = np.asarray(state.to_array()), jax.flatten_util.ravel_pytree(state.parameters)
    o = np.asarray(jax.jacfwd(lambda t: COMPLEX_RBM.apply({"params": unravel(t)}, x), holomorphic=True)(theta))
    p = abs(psi) ** 2
    o, free = o - p @ o, FRUSTRATED.to_dense() @ psi / psi + 3.0 * np.log(p)
    s = o.conj().T @ (p[:, None] * o) + 0.1 * np.eye(len(theta))
    assert_close(direction, np.linalg.solve(s, 2 * o.conj().T @ (p * free)), 0.03)
    assert abs(statistics.mean.real - energy) < 4 * statistics.error_of_mean
    assert float(statistics.variance) == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize("depth", [30.0, 500.0, np.inf])
def test_the_variance_counts_what_the_samples_cannot_see(depth):
    field = sum(nk.operator.spin.sigmax(SPINS, i) for i in range(6))
    state = make_state(Collapsed(depth), **MANY, n_discard_per_chain=50)
    found = evidence_of(state, field)
    assert found.seen_variance < 1e-20
    assert (found.energy, found.variance) == pytest.approx((5.0, 1.0), rel=0.05)
    assert found.error == pytest.approx(65536**-0.5, rel=0.05)


def test_one_stray_sample_does_not_hide_a_collapse():
    field = sum(nk.operator.spin.sigmax(SPINS, i) for i in range(6))
    state = make_state(Collapsed(5.5), **MANY, n_discard_per_chain=50)
    samples = state.drawn()
    x = np.array(samples.x)
    x[..., 0] = 1
    x[3, 7, 0] = -1  # Its local energy lies exp(5.5) above the others, which gives a plain variance of 0.91.
    found = gather_evidence(problem_of(state, field, state.comm), replace(samples, x=x))
    assert found.variance == pytest.approx(1.0, rel=0.05)
    assert found.seen_variance == pytest.approx((np.exp(5.5) / 65536) ** 2, rel=1e-3)
    assert "collapse" in [doubt["code"] for doubt in verdict(found)]


@pytest.mark.parametrize("power", [2, 1])
def test_the_samples_of_a_sound_state_show_its_whole_variance(power):
    state = make_state(COMPLEX_RBM, **MANY, n_discard_per_chain=50, power=power)
    assert evidence_of(state, FRUSTRATED).seen_variance == pytest.approx(exact_moments(state, FRUSTRATED)[1], rel=0.05)


def test_a_few_lost_configurations_are_in_the_variance_and_the_error_bar():
    space, graph = nk.hilbert.Spin(0.5, 8, total_sz=0), nk.graph.Chain(8)
    ring = nk.operator.Heisenberg(space, graph, sign_rule=True)
    ground = abs(np.linalg.eigh(ring.to_dense())[1][:, 0])
    # The eight with two domain walls.
    table = np.log(ground) - 20 * (ground < 1.01 * ground.min())

    class Table(nn.Module):
        @nn.compact
        def __call__(self, x):
            return self.param("table", lambda _: jnp.asarray(table))[space.states_to_numbers(x)]

    state = make_state(Table(), nk.sampler.MetropolisExchange(space, graph=graph, n_chains=128), n_samples=16384)
    state.unique, state.n_discard_per_chain = "auto", 50
    found, (energy, variance) = evidence_of(state, ring), exact_moments(state, ring)
    assert found.seen_variance < variance / 10
    assert found.variance == pytest.approx(variance, rel=0.3)
    assert abs(found.energy - energy) < 3 * found.error


def test_heat_and_blur_are_on_only_under_step_control_and_where_psi_needs_signs():
    def precautions(hamiltonian, model, optimizer=None):
        found = vnk.VMC_SR(hamiltonian, optimizer, variational_state=make_state(model)).settings
        return bool(found.heat), bool(found.blur)

    assert precautions(FRUSTRATED, COMPLEX_RBM) == (True, True)
    assert precautions(FRUSTRATED, COMPLEX_RBM, optax.sgd(0.01)) == (False, False)
    assert precautions(FRUSTRATED, REAL_RBM) == precautions(ISING, COMPLEX_RBM) == (False, False)


def test_the_heat_follows_the_unit_of_energy_ends_in_mid_run_and_is_resumed_exactly(tmp_path):
    def driver(unit=1.0):
        return vnk.VMC_SR(unit * FRUSTRATED, variational_state=make_state(COMPLEX_RBM))

    whole, first, second, scaled = driver(), driver(), driver(), driver(1024.0)
    heat, hotter = (
        each.run(60, nk.logging.RuntimeLog(), verdict=False, **QUIET)[0]["info"]["heat"].values
        for each in (whole, scaled)
    )
    assert np.all(np.diff(heat[:31]) < 0) and not heat[30:].any()
    np.testing.assert_allclose(hotter, 1024 * heat)
    first.run(60, checkpoint=tmp_path, stop=lambda: first.step_count == 10, **QUIET)
    second.run(60, checkpoint=tmp_path, verdict=False, **QUIET)
    np.testing.assert_array_equal(flat(second.state.parameters), flat(whole.state.parameters))
    (log,) = second.run(120, nk.logging.RuntimeLog(), checkpoint=tmp_path, verdict=False, **QUIET)
    assert not log["info"]["heat"].values.any()


def test_a_script_is_warned_of_a_poor_state_and_not_of_a_good_one():
    with pytest.warns(vmcsr.VmcsrWarning) as seen:
        (poor := make_driver(make_state(), optimizer=optax.sgd(1e-9))).run(20, **QUIET)
    assert ["V-score" in str(seen[0].message), "failed" in str(seen[1].message)] == [True, True]
    with warnings.catch_warnings():
        warnings.simplefilter("error", vmcsr.VmcsrWarning)
        (unjudged := make_driver(make_state(), optimizer=optax.sgd(1e-9))).run(20, verdict=False, **QUIET)
        vnk.VMC_SR(ISING, variational_state=make_state(n_samples=512)).run(150, **QUIET)
    np.testing.assert_array_equal(poor.state.sample(), unjudged.state.sample())


@pytest.mark.parametrize("factor", [30.0, 1e306])
def test_a_run_that_diverges_goes_back_and_on_also_after_a_restart(factor, tmp_path, caplog):
    def driver():
        return vnk.VMC_SR(ISING, variational_state=make_state(n_samples=512))

    first, second = driver(), driver()
    first.run(150, checkpoint=tmp_path, stop=lambda: first.step_count == 40, **QUIET)
    content = store.read_checkpoint(tmp_path)
    second.restore(tmp_path)
    second.state.parameters = jax.tree.map(lambda leaf: factor * (leaf + 0.1), second.state.parameters)
    content["variables"] = to_arrays(second.state.variables)
    content["amplitudes"] = fingerprint.of_amplitudes(
        second.problem.wave_function, second.state.variables, content["probes"]
    )
    store.write_checkpoint(tmp_path, 40, content)  # as if step 39 had gone wrong
    (log,) = (second := driver()).run(150, nk.logging.RuntimeLog(), checkpoint=tmp_path, **QUIET)
    assert log["info"]["retries"].values[0] == 1 and "last sound state" in caplog.text
    assert log["Energy"]["Mean"].max() < 0.97 * first.energy.mean
    assert exact_moments(second.state, ISING)[0] == pytest.approx(nk.exact.lanczos_ed(ISING)[0], rel=1e-3)


def test_parameters_that_the_user_sets_are_not_undone():
    driver = vnk.VMC_SR(ISING, variational_state=make_state(n_samples=512))
    start = driver.state.parameters
    driver.run(19, **QUIET)
    driver.state.parameters = start
    (log,) = driver.run(1, nk.logging.RuntimeLog(), **QUIET)
    assert not log["info"]["retries"].values.any() and driver.energy.mean > -6.5


def test_a_given_rate_that_diverges_is_cut_down():
    control = vmcsr.StepControl(learning_rate=3.0)
    driver = vnk.VMC_SR(ISING, control, variational_state=make_state(n_samples=512), diag_shift=1e-3)
    driver.run(100, verdict=False, **QUIET)
    assert driver.info.learning_rate < 0.3
    assert exact_moments(driver.state, ISING)[0] == pytest.approx(nk.exact.lanczos_ed(ISING)[0], rel=3e-2)


def test_step_control_does_not_stall_where_psi_is_far_from_linear_in_its_parameters():
    boson, spin, space = nk.operator.boson, nk.operator.spin, nk.hilbert.Fock(4) * nk.hilbert.Spin(0.5, 3)
    field = boson.create(space, 0) + boson.destroy(space, 0)
    H = boson.number(space, 0) + sum(spin.sigmaz(space, i) / 2 - 0.3 * field @ spin.sigmax(space, i) for i in (1, 2, 3))
    for seed in range(2):
        state = make_state(
            nk.models.RBM(alpha=2), nk.sampler.MetropolisLocal(space, n_chains=128), n_samples=1024, seed=seed
        )
        vnk.VMC_SR(H, variational_state=state).run(150, verdict=False, **QUIET)
        assert exact_moments(state, H)[0] < -1.4  # plain SGD reaches −1.5, and the start is at −0.3


def test_a_start_in_an_eigenstate_does_not_blow_up_the_parameters():
    state, constant = make_state(), nk.operator.LocalOperator(SPINS, [0.1 * np.eye(2)] * 6, [[i] for i in range(6)])
    vnk.VMC_SR(constant + 1e-17 * ISING.to_local_operator(), variational_state=state).run(10, **QUIET)
    assert np.linalg.norm(flat(state.parameters)) < 25
