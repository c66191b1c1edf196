"""Unmodified models through the plugin: in lanes, in single precision where that is safe, and in XLA otherwise."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import optax
import pytest
from flax import nnx
from jax.flatten_util import ravel_pytree

import vmcsr.netket as vnk
from tests.netket.adapters.cases import evaluator_of, local_energies, log_psi, random_variables, reference_energies
from vmcsr.errors import InputError
from vmcsr.netket.adapters.models import wave_function_for
from vmcsr.qgt import packed_gram
from vmcsr.qgt.structure import plan
from vmcsr.vmc.problem import harmless_error

pytestmark = pytest.mark.usefixtures("kernels_on")

N = 8
RING = nk.graph.Chain(N)
SPINS = nk.hilbert.Spin(0.5, N, total_sz=0)
H = nk.operator.Heisenberg(SPINS, RING).to_jax_operator()
X = np.asarray(SPINS.all_states())


class Wide(nn.Module):
    """With enough work for single precision to be tried. `after` may spoil it."""

    after: callable = lambda value, x: value

    @nn.compact
    def __call__(self, x):
        h = nn.gelu(nn.LayerNorm(param_dtype=float)(nn.Dense(128, param_dtype=float)(x)))
        return self.after(jnp.tanh(nn.Dense(128, param_dtype=float)(h)).mean(axis=-1) * 8, x)


def evaluator_and_variables(model):
    variables = random_variables(model, N)
    return evaluator_of(model, SPINS, variables, dtype=X.dtype), variables


def state_of(model, **options):
    sampler = nk.sampler.MetropolisExchange(SPINS, graph=RING, n_chains=20)
    return vnk.MCState(sampler, model, variables=random_variables(model, N), n_samples=200, seed=1, **options)


def step_energy_error(state, H=H):
    """How far a step's energy is from the definition on the step's own samples, in units of their spread."""
    variables, x = state.variables, []
    driver = vnk.VMC_SR(H, optax.sgd(0.01), variational_state=state, diag_shift=0.01)
    driver.run(1, show_progress=False, callback=lambda *_: not x.append(np.asarray(state.samples).reshape(-1, N)))
    expected = reference_energies(H, state.model, variables, x[0])
    return abs(driver.energy.mean - expected.mean()) / expected.std()


@pytest.mark.slow
def test_a_step_rounds_only_if_it_may_and_a_measurement_never_does():
    state = state_of(Wide())
    assert 1e-11 < step_energy_error(state) < 1e-5
    assert step_energy_error(state_of(Wide(), precision="full")) < 1e-12
    x = np.asarray(state.samples).reshape(-1, N)
    assert abs(state.expect(H).mean - reference_energies(H, Wide(), state.variables, x).mean()) < 1e-12
    with pytest.raises(InputError, match="precision"):
        state_of(Wide(), precision="half")


def test_single_precision_is_given_up_where_terms_cancel():
    evaluator, _ = evaluator_and_variables(Wide(lambda value, x: (value + 1e5 * x[..., 0]) - 1e5 * x[..., 0]))
    assert not evaluator.passes.obstacle
    assert evaluator.rounded(1e-3).full_pass() is evaluator.full_pass()


def cancelling(value, x):
    """In single precision, it is off by some 1e-4."""
    return (value + 6e3 * x[..., 0]) - 6e3 * x[..., 0]


def test_the_error_that_is_borne_goes_with_the_noise_of_the_samples():
    (evaluator, _), state = evaluator_and_variables(Wide(cancelling)), state_of(Wide(cancelling))
    assert 1e-4 < evaluator.rounded(harmless_error(state.precision, state.n_samples)).full_pass().error < 1e-3
    state.n_samples = 10**6
    assert evaluator.rounded(harmless_error(state.precision, state.n_samples)).full_pass() is evaluator.full_pass()


@pytest.mark.parametrize("where_sampled", [True, False])
@pytest.mark.slow
def test_local_energies_are_redone_in_double_if_the_samples_are_rough_beside_their_spread(where_sampled):
    """The chains keep to σ₀ = 1, which half of the probes have. A constant in H leaves little spread beside E."""

    def after(value, x):
        is_rough = (x[..., 0] == 1) == where_sampled
        return jnp.where(is_rough, cancelling(value, x), value) + 8 * x[..., 0]

    state = state_of(Wide(after), n_discard_per_chain=20)
    error = step_energy_error(state, (H + 1000).to_jax_operator())
    assert error < 1e-11 if where_sampled else 1e-11 < error < 1e-5


def test_what_overflows_in_single_precision_is_taken_in_double():
    model = Wide(lambda value, x: jnp.log(jnp.exp(value + 200 * (x[..., :4].sum(axis=-1) == 4))))
    evaluator, variables = evaluator_and_variables(model)
    full_pass, tables, _ = evaluator.rounded(1e-3).full_pass()
    expected = log_psi(model, variables, X)
    assert full_pass.precise is not None and expected.max() > 190
    np.testing.assert_allclose(jax.jit(full_pass.cache)(tables, X), expected, atol=1e-4)


def test_an_unknown_operation_is_named_and_runs_in_xla():
    model = Wide(lambda value, x: jax.scipy.special.digamma(20 + value))
    evaluator, variables = evaluator_and_variables(model)
    assert "digamma" in evaluator.passes.obstacle
    found = local_energies(H, model, variables, X)
    np.testing.assert_allclose(found, reference_energies(H, model, variables, X), atol=1e-11)


class InNnx(nnx.Module):
    def __init__(self):
        self.layer = nnx.Linear(N, 3, param_dtype=float, rngs=nnx.Rngs(0))

    def __call__(self, x):
        return nnx.gelu(self.layer(x)).sum(axis=-1)


class InEquinox(eqx.Module):
    layers: eqx.nn.MLP

    def __init__(self):
        self.layers = eqx.nn.MLP(N, "scalar", 4, 2, key=jax.random.key(0))

    def __call__(self, x, key=None):
        return jax.vmap(self.layers)(x.astype(float))


@pytest.mark.parametrize("kind", [pytest.param(InNnx, marks=pytest.mark.slow), InEquinox])
def test_other_frameworks_run_in_lanes(kind):
    state = vnk.MCState(nk.sampler.MetropolisExchange(SPINS, graph=RING), kind(), n_samples=32, seed=0)
    x = np.asarray(state.samples).reshape(-1, N)
    targets, elements = H.get_conn_padded(x)
    ratios = np.exp(kind()(targets.reshape(-1, N)).reshape(elements.shape) - kind()(x)[:, None])
    assert not state.evaluator.passes.obstacle
    np.testing.assert_allclose(state.expect(H).mean, np.sum(elements * ratios) / len(x), atol=1e-11)


def test_a_chain_does_not_depend_on_its_lane_or_its_neighbours():
    whole, in_fours = (np.asarray(state_of(Wide(), chunk_size=size).samples) for size in (None, 4))
    np.testing.assert_array_equal(whole, in_fours)
    assert len(np.unique(whole.reshape(-1, N), axis=0)) > 30


@pytest.fixture
def slater_ratios(monkeypatch):
    """Which only larger systems get."""
    monkeypatch.setattr("vmcsr.netket.adapters.models.MOST_FERMIONS_FOR_WHOLE_DETERMINANTS", 0)
    wave_function_for.cache_clear()


@pytest.mark.usefixtures("slater_ratios")
@pytest.mark.parametrize(
    ("counts", "options"),
    [
        ({"n_fermions_per_spin": (2, 3)}, {}),
        ({"n_fermions_per_spin": (0, 2)}, {"kernel_init": jax.nn.initializers.normal()}),
        ({"n_fermions": 5}, {"generalized": True, "param_dtype": complex}),
    ],
)
@pytest.mark.slow
def test_slater_ratios_follow_hops_and_fall_back_for_other_moves(counts, options):
    hilbert = nk.hilbert.SpinOrbitalFermions(5, s=1 / 2, **counts)
    model, rng = nk.models.Slater2nd(hilbert, restricted=False, **options), np.random.default_rng(0)
    ratios, x = wave_function_for(model, hilbert).ratios, np.asarray(hilbert.all_states())[::7]
    variables, rows = model.init(jax.random.key(0), x), np.arange(len(x))
    cache, propose, commit = jax.jit(ratios.cache)(variables, x), jax.jit(ratios.propose), jax.jit(ratios.commit)
    for step in range(9):
        # The last swaps also go between the spins, and are not taken.
        span = 5 if step < 8 else 10
        sites = np.array([rng.choice(span, 2, replace=False) + span * rng.integers(10 // span) for _ in x])
        values, moved = np.take_along_axis(x, sites[:, ::-1], 1), x.copy()
        np.put_along_axis(moved, sites, values, 1)
        log_ratios, change = propose(variables, cache, x, rows, sites, values)
        expected = np.exp(log_psi(model, variables, moved) - log_psi(model, variables, x))
        np.testing.assert_allclose(np.exp(log_ratios), expected, rtol=1e-9, atol=1e-12)
        accepted = (rng.random(len(x)) < 0.7) & (step < 8)
        cache, x = commit(variables, cache, change, accepted), np.where(accepted[:, None], moved, x)


@pytest.mark.usefixtures("slater_ratios")
def test_chains_leave_a_vanishing_determinant():
    hilbert = nk.hilbert.SpinOrbitalFermions(4, n_fermions=2)
    sampler = nk.sampler.MetropolisFermionHop(hilbert, graph=nk.graph.Chain(4), n_chains=32)
    variables = {"params": {"M": jnp.array([[1.0, 0], [1, 0], [0, 1], [1, 2]])}}
    state = vnk.MCState(sampler, nk.models.Slater2nd(hilbert), variables=variables, n_samples=64, seed=0)
    assert not np.asarray(state.samples)[..., :2].all(axis=-1).any()


@pytest.mark.slow
def test_gradients_in_lanes_and_the_gram_kernel_give_netket_s_direction(monkeypatch):
    monkeypatch.setattr(plan, "_LEAST_BYTES_FOR_LANES", 0)
    monkeypatch.setattr(packed_gram, "_LEAST_WORK", 0)
    model = nk.models.GCNN(symmetries=RING, parity=1, layers=2, features=2, param_dtype=complex)
    state = state_of(model, precision="full")
    before, x = state.parameters, []
    driver = vnk.VMC_SR(H, optax.sgd(1.0), variational_state=state, diag_shift=0.01, solver="minsr", mode="complex")
    driver.run(1, show_progress=False, callback=lambda *_: not x.append(np.asarray(state.samples).reshape(-1, N)))

    jacobian = nk.jax.jacobian(model.apply, before, x[0], mode="complex", dense=True, center=True)
    energies = reference_energies(H, model, {"params": before}, x[0])
    energies -= energies.mean()
    rows, target = np.reshape(jacobian, (2 * len(energies), -1)), np.stack([energies.real, energies.imag], 1).ravel()
    n = len(energies)
    expected = np.linalg.solve(rows.T @ rows / n + 0.01 * np.eye(rows.shape[1]), 2 * rows.T @ target / n)
    step = nk.jax.tree_to_real(jax.tree.map(jnp.subtract, before, state.parameters))[0]
    np.testing.assert_allclose(ravel_pytree(step)[0], expected, atol=1e-3 * abs(expected).max())
