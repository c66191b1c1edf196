"""The chains sample |ψ|², and each follows its own stream however the chains are divided."""

import netket as nk
import numpy as np
import pytest
import scipy.stats

import vmcsr.netket as vnk
from tests.netket.adapters.cases import MODELS, RING, N, compilations, evaluator_of, log_psi, random_variables, sweep
from vmcsr.backend.device import Device
from vmcsr.errors import InputError
from vmcsr.netket.adapters.samplers import initial_configurations, rule_of
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.metropolis import Metropolis, Sweeps
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.flip import Flip
from vmcsr.sampling.wave_function import WaveFunction

SPINS, SECTOR = nk.hilbert.Spin(0.5, N), nk.hilbert.Spin(0.5, N, total_sz=0)
BOSONS = nk.hilbert.Fock(2, N)
FERMIONS = nk.hilbert.SpinOrbitalFermions(3, s=0.5, n_fermions_per_spin=(2, 1))
THIN = {"sweep_size": 61}  # Odd, so that chains which accept everything still mix.

SAMPLERS = {
    "flip": nk.sampler.MetropolisLocal(SPINS, **THIN),
    "three levels": nk.sampler.MetropolisLocal(BOSONS, **THIN),
    "power 1": nk.sampler.MetropolisLocal(SPINS, machine_pow=1, **THIN),
    "exchange": nk.sampler.MetropolisExchange(SECTOR, graph=RING, **THIN),
    "weighted": nk.sampler.MetropolisExchange(SECTOR, graph=RING, d_max=2, probabilities=[1, 0.2], **THIN),
    "hop": nk.sampler.MetropolisFermionHop(FERMIONS, graph=nk.graph.Chain(3, pbc=False), **THIN),
}
CHAINS = np.arange(256)


def draw(sampler, model, variables, chains=CHAINS, seed=7, start=None, **options):
    if start is None:
        start = initial_configurations(sampler, CHAINS, 1)[: len(chains)]
    return sweep(sampler, model, variables, start, chains, seed, **options)


def p_value(samples, states, probabilities):
    """χ², with the states that expect fewer than ten samples pooled with the next rarest."""
    place = {state.tobytes(): index for index, state in enumerate(states)}
    found = [place[sample.tobytes()] for sample in samples.reshape(-1, N)]
    order = np.argsort(probabilities)
    counts = np.bincount(found, minlength=len(states))[order]
    expected = len(found) * probabilities[order] / probabilities.sum()
    rare = np.sum(expected < 10) + 1
    pooled = [np.append(array[:rare].sum(), array[rare:]) for array in (counts, expected)]
    return scipy.stats.chisquare(*pooled).pvalue


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "name"),
    [
        pytest.param(rule, name, marks=pytest.mark.slow if (rule, name) == ("hop", "rbm") else ())
        for rule in SAMPLERS
        for name in ("rbm", "network")
    ]
    + [
        ("flip", "rbm complex"),
        ("flip", "rbmsymm"),
        ("flip", "projected"),
        ("three levels", "jastrow"),
        ("exchange", "jastrow complex"),
        ("exchange", "projected odd"),
        ("weighted", "projected momentum"),
    ],
)
def test_samples_follow_the_wave_function(rule, name):
    sampler, model = SAMPLERS[rule], MODELS[name]
    variables = random_variables(model, scale=0.6 if name == "network" else 0.15)
    result = draw(sampler, model, variables, length=80, discard=10)
    states = np.asarray(sampler.hilbert.all_states())
    probabilities = np.exp(float(sampler.machine_pow) * log_psi(model, variables, states).real)
    assert p_value(result.samples, states, probabilities) > 1e-3
    assert p_value(result.samples, states, probabilities**0.5) < 1e-6  # The test can tell.
    assert result.samples.shape == (256, 80, N) and result.samples.dtype == sampler.dtype
    assert result.proposed == 90 * 61


@pytest.mark.parametrize("rule", ["three levels", "weighted"])
@pytest.mark.slow
def test_acceptance_is_that_of_netket(rule):
    sampler, model = SAMPLERS[rule].replace(n_chains=256), MODELS["rbm"]
    variables = random_variables(model)
    state = sampler.init_state(model, variables, seed=0)
    _, state = sampler.sample(model, variables, state=sampler.reset(model, variables, state), chain_length=40)
    ours = draw(sampler, model, variables, length=40)
    assert ours.accepted.mean() / ours.proposed == pytest.approx(float(state.acceptance), abs=0.01)


@pytest.mark.parametrize(
    ("name", "scale", "rule"),
    [
        ("rbm", 0.3, Flip(np.array([0, 1, 2], np.int8))),
        pytest.param(
            "rbm complex", 0.3, Exchange(np.array(RING.edges(), np.int32), np.linspace(1, 2, N)), marks=pytest.mark.slow
        ),
        pytest.param("projected", 2.0, Flip(np.array([1, -1], np.int8)), marks=pytest.mark.slow),
        pytest.param(
            "projected momentum", 0.3, Exchange(np.array(RING.edges(), np.int32), np.ones(N)), marks=pytest.mark.slow
        ),
        # Three words of bits, with pairs that repeat or name one site twice.
        pytest.param(
            "rbm complex",
            0.3,
            Exchange(np.random.default_rng(0).integers(N, size=(150, 2), dtype=np.int32), np.ones(150)),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_kernels_ratios_and_full_passes_take_the_same_path(name, scale, rule):
    hilbert = BOSONS if name == "rbm" else SPINS
    model, variables = MODELS[name], random_variables(MODELS[name], scale=scale)
    start = np.tile(np.array(hilbert.local_states, np.int8)[[0, 0, 1, 0, 1, 1]], (8, 1))
    arguments = Metropolis(rule, sweep_size=50), start, Sweeps(np.arange(8), 3, 60)
    expected = Evaluator(WaveFunction(model.apply, space_of(hilbert)), variables, np.int8).sweep(*arguments)
    assert expected.accepted.sum() > 0
    for kernels in (True, False):
        result = evaluator_of(model, hilbert, variables, Device("cpu", kernels)).sweep(*arguments)
        np.testing.assert_array_equal(result.samples, expected.samples)
        np.testing.assert_array_equal(result.accepted, expected.accepted)


@pytest.mark.parametrize("name", ["rbm", "network"])
def test_paths_do_not_depend_on_how_the_work_is_cut(name):
    sampler, model = SAMPLERS["exchange"], MODELS[name]
    variables, seed = random_variables(model), 2**64 - 1
    start = initial_configurations(sampler, CHAINS, seed)
    whole = draw(sampler, model, variables, seed=seed, start=start, length=40)

    some = np.array([200, 3, 77])
    np.testing.assert_array_equal(initial_configurations(sampler, some, seed), start[some])
    for device in (None, Device.here(chunk_size=1)):
        part = draw(sampler, model, variables, some, seed, start[some], length=38, discard=2, device=device)
        np.testing.assert_array_equal(part.samples, whole.samples[some, 2:])
        np.testing.assert_array_equal(part.accepted, whole.accepted[some])

    nobody = draw(sampler, model, variables, CHAINS[:0], start=start[:0], length=4)
    assert nobody.samples.shape == (0, 4, N)


def test_no_two_chains_or_seeds_share_a_stream():
    sampler, model = SAMPLERS["flip"], MODELS["rbm"]
    variables, start = random_variables(model, scale=0.1), np.ones((256, N), np.int8)
    paths = [draw(sampler, model, variables, seed=seed, start=start, length=12) for seed in (0, 1)]
    assert len({chain.tobytes() for path in paths for chain in path.samples}) == 512


@pytest.mark.parametrize("name", ["rbm", "network"])
def test_a_chain_without_moves_stays(name):
    sampler = nk.sampler.MetropolisExchange(SPINS, graph=RING, **THIN)
    start = np.ones((256, N), np.int8)
    result = draw(sampler, MODELS[name], random_variables(MODELS[name]), start=start, length=2)
    assert np.all(result.samples == 1) and not result.accepted.any()


@pytest.mark.parametrize("name", ["rbm", "network"])
def test_later_draws_compile_nothing(name):
    sampler, model = SAMPLERS["exchange"], MODELS[name]
    draw(sampler, model, random_variables(model), length=3)
    with compilations() as compiled:
        draw(sampler, model, random_variables(model, seed=1), seed=5, length=3, discard=4)
    assert compiled == []


def test_which_samplers_have_a_fast_path():
    class Lazy(nk.sampler.rules.LocalRule):
        pass

    assert all(rule_of(sampler) is not None for sampler in SAMPLERS.values())
    others = [
        nk.sampler.ExactSampler(SPINS),
        nk.sampler.MetropolisSampler(SPINS, Lazy()),
        nk.sampler.ParallelTemperingLocal(SPINS),
        nk.sampler.MetropolisHamiltonian(SPINS, nk.operator.IsingJax(SPINS, RING, h=1.0)),
        nk.sampler.MetropolisLocal(SPINS * BOSONS),
    ]
    assert all(rule_of(sampler) is None for sampler in others)


def test_bad_input_is_refused():
    good = np.tile(np.int8([1, -1]), (2, N // 2))

    def sample(sampler=SAMPLERS["flip"], model=MODELS["rbm"], start=good, discard=0):
        state = vnk.MCState(sampler.replace(n_chains=2), model, variables=random_variables(model), n_samples=4, seed=0)
        state.sampler_state = state.sampler_state.replace(σ=start)
        state.sample(n_discard_per_chain=discard)

    for change, message in [
        ({"sampler": nk.sampler.MetropolisLocal(SECTOR, **THIN)}, "leave the constrained sector"),
        ({"sampler": nk.sampler.MetropolisExchange(SPINS, clusters=[(0, N)])}, "has 6 sites"),
        ({"sampler": nk.sampler.MetropolisLocal(SPINS, sweep_size=0)}, "sweep_size"),
        ({"start": good[:1]}, "one configuration each"),
        ({"start": good[:, 1:]}, "have 6 sites"),
        ({"start": good + 1}, "take the values"),
        ({"discard": -1}, "n_discard"),
        ({"model": nk.nn.blocks.MLP(output_dim=1)}, "one log ψ for each configuration"),
    ]:
        with pytest.raises(InputError, match=message):
            sample(**change)
