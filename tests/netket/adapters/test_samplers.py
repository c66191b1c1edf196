"""The chains sample |ψ|², and each follows its own stream however the chains are divided."""

import netket as nk
import numpy as np
import pytest
import scipy.stats

from tests.netket.adapters.cases import MODELS, RING, N, compilations, log_psi, random_variables
from vmcsr.backend.device import Device
from vmcsr.errors import InputError
from vmcsr.netket import adapters
from vmcsr.netket.adapters.models import amplitude_of
from vmcsr.sampling.metropolis import Metropolis, advance
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.flip import Flip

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


def draw(sampler, model, variables, chains=CHAINS, seed=7, counter=0, start=None, **lengths):
    if start is None:
        start = adapters.initial_configurations(sampler, CHAINS, 1)[: len(chains)]
    return adapters.advance_chains(sampler, model, variables, start, chains, seed, counter, **lengths)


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


@pytest.mark.parametrize(
    ("rule", "name"),
    [(rule, name) for rule in SAMPLERS for name in ("rbm", "network")]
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
    result = draw(sampler, model, variables, chain_length=80, n_discard=10)
    states = np.asarray(sampler.hilbert.all_states())
    probabilities = np.exp(float(sampler.machine_pow) * log_psi(model, variables, states).real)
    assert p_value(result.samples, states, probabilities) > 1e-3
    assert p_value(result.samples, states, probabilities**0.5) < 1e-6  # The test can tell.
    assert result.samples.shape == (256, 80, N) and result.samples.dtype == sampler.dtype
    assert result.proposed == 90 * 61 and result.counter == 90


@pytest.mark.parametrize("rule", ["three levels", "weighted"])
def test_acceptance_is_that_of_netket(rule):
    sampler, model = SAMPLERS[rule].replace(n_chains=256), MODELS["rbm"]
    variables = random_variables(model)
    state = sampler.init_state(model, variables, seed=0)
    _, state = sampler.sample(model, variables, state=sampler.reset(model, variables, state), chain_length=40)
    ours = draw(sampler, model, variables, chain_length=40)
    assert ours.accepted.mean() / ours.proposed == pytest.approx(float(state.acceptance), abs=0.01)


@pytest.mark.parametrize(
    ("name", "scale", "rule"),
    [
        ("rbm", 0.3, Flip(np.array([0, 1, 2], np.int8))),
        ("rbm complex", 0.3, Exchange(np.array(RING.edges(), np.int32), np.linspace(1, 2, N))),
        ("projected", 2.0, Flip(np.array([1, -1], np.int8))),
        ("projected momentum", 0.3, Exchange(np.array(RING.edges(), np.int32), np.ones(N))),
        # Three words of bits, with pairs that repeat or name one site twice.
        (
            "rbm complex",
            0.3,
            Exchange(np.random.default_rng(0).integers(N, size=(150, 2), dtype=np.int32), np.ones(150)),
        ),
    ],
)
def test_kernels_ratios_and_full_passes_take_the_same_path(name, scale, rule):
    hilbert = BOSONS if name == "rbm" else SPINS
    amplitude, variables = amplitude_of(MODELS[name], hilbert), random_variables(MODELS[name], scale=scale)
    start = np.tile(np.array(hilbert.local_states, np.int8)[[0, 0, 1, 0, 1, 1]], (8, 1))
    arguments = (variables, start, np.arange(8), 3, 0)
    metropolis, plain = Metropolis(rule, sweep_size=50), type(amplitude)(amplitude.apply)
    expected = advance(metropolis, plain, *arguments, chain_length=60, device=Device.here())
    assert expected.accepted.sum() > 0
    for kernels in (True, False):
        result = advance(metropolis, amplitude, *arguments, chain_length=60, device=Device("cpu", kernels))
        np.testing.assert_array_equal(result.samples, expected.samples)
        np.testing.assert_array_equal(result.accepted, expected.accepted)


@pytest.mark.parametrize("name", ["rbm", "network"])
def test_paths_do_not_depend_on_how_the_work_is_cut(name):
    sampler, model = SAMPLERS["exchange"], MODELS[name]
    variables, seed = random_variables(model), 2**64 - 1
    start = adapters.initial_configurations(sampler, CHAINS, seed)
    whole = draw(sampler, model, variables, seed=seed, start=start, chain_length=40)

    some = np.array([200, 3, 77])
    np.testing.assert_array_equal(adapters.initial_configurations(sampler, some, seed), start[some])
    first = draw(sampler, model, variables, some, seed, start=start[some], chain_length=5, n_discard=2)
    chunked = sampler.replace(chunk_size=1)
    rest = draw(chunked, model, variables, some, seed, first.counter, first.configurations, chain_length=33)
    np.testing.assert_array_equal(np.hstack([first.samples, rest.samples]), whole.samples[some, 2:])
    np.testing.assert_array_equal(first.accepted + rest.accepted, whole.accepted[some])

    nobody = draw(sampler, model, variables, CHAINS[:0], start=start[:0], chain_length=4)
    assert nobody.samples.shape == (0, 4, N) and nobody.counter == 4


def test_no_two_chains_or_seeds_share_a_stream():
    sampler, model = SAMPLERS["flip"], MODELS["rbm"]
    variables, start = random_variables(model, scale=0.1), np.ones((256, N), np.int8)
    paths = [draw(sampler, model, variables, seed=seed, start=start, chain_length=12) for seed in (0, 1)]
    assert len({chain.tobytes() for path in paths for chain in path.samples}) == 512


@pytest.mark.parametrize("name", ["rbm", "network"])
def test_a_chain_without_moves_stays(name):
    sampler = nk.sampler.MetropolisExchange(SPINS, graph=RING, **THIN)
    start = np.ones((256, N), np.int8)
    result = draw(sampler, MODELS[name], random_variables(MODELS[name]), start=start, chain_length=2)
    assert np.all(result.samples == 1) and not result.accepted.any()


@pytest.mark.parametrize("name", ["rbm", "network"])
def test_later_draws_compile_nothing(name):
    sampler, model = SAMPLERS["exchange"], MODELS[name]
    draw(sampler, model, random_variables(model), chain_length=3)
    with compilations() as compiled:
        draw(sampler, model, random_variables(model, seed=1), seed=5, counter=9, chain_length=3, n_discard=4)
    assert compiled == []


def test_which_samplers_have_a_fast_path():
    class Lazy(nk.sampler.rules.LocalRule):
        pass

    assert all(map(adapters.can_sample, SAMPLERS.values()))
    others = [
        nk.sampler.ExactSampler(SPINS),
        nk.sampler.MetropolisSampler(SPINS, Lazy()),
        nk.sampler.ParallelTemperingLocal(SPINS),
        nk.sampler.MetropolisHamiltonian(SPINS, nk.operator.IsingJax(SPINS, RING, h=1.0)),
        nk.sampler.MetropolisLocal(SPINS * BOSONS),
    ]
    assert not any(map(adapters.can_sample, others))


def test_bad_input_is_refused():
    model, flip = MODELS["rbm"], SAMPLERS["flip"]
    variables, start = random_variables(model), np.tile(np.int8([1, -1]), (2, N // 2))
    good = {"sampler": flip, "chains": [0, 1], "start": start, "chain_length": 2}
    for change, message in [
        ({"sampler": nk.sampler.MetropolisLocal(SECTOR, **THIN)}, "leave the constrained sector"),
        ({"sampler": nk.sampler.MetropolisExchange(SPINS, clusters=[(0, N)])}, "has 6 sites"),
        ({"sampler": nk.sampler.ExactSampler(SPINS)}, "no fast path"),
        ({"chains": [1, 1]}, "distinct"),
        ({"chains": [0, 1, 2]}, "one configuration each"),
        ({"start": start[:, 1:]}, "have 6 sites"),
        ({"start": start + 1}, "take the values"),
        ({"seed": -1}, "seed"),
        ({"n_discard": -1}, "n_discard"),
    ]:
        with pytest.raises(InputError, match=message):
            draw(model=model, variables=variables, **good | change)
    column = nk.nn.blocks.MLP(output_dim=1)
    with pytest.raises(InputError, match="one log ψ for each configuration"):
        draw(model=column, variables=random_variables(column), **good)
