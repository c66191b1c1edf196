"""A user's own Metropolis rule gets our full passes, and takes the paths that it takes in NetKet."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest

import vmcsr.netket as vnk
from vmcsr.netket.adapters import own_rules
from vmcsr.netket.state import chains
from vmcsr.sampling.full_pass import LanePass

SPINS = nk.hilbert.Spin(0.5, 8)


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(5, param_dtype=float, name="layer")(x)).sum(axis=-1)


class Nosy(nk.sampler.rules.MetropolisRule):
    """It flips a stretch of spins, and reads all that a rule is given."""

    def reset(self, sampler, machine, parameters, state):
        return abs(parameters["params"]["layer"]["kernel"]).sum()

    def init_state(self, sampler, machine, parameters, key):
        return jnp.zeros(())

    def transition(self, sampler, machine, parameters, state, key, x):
        assert sampler.rule is not None and isinstance(sampler.rule, Nosy)
        ends = jax.random.randint(key, (2, len(x), 1), 0, 8)
        proposed = jnp.where((ends[0] <= jnp.arange(8)) & (jnp.arange(8) <= ends[1]), -x, x)
        return proposed, (machine.apply(parameters, x) - machine.apply(parameters, proposed)) / state.rule_state


@pytest.mark.usefixtures("kernels_on")
@pytest.mark.parametrize(
    "kind", [nk.sampler.MetropolisSampler, pytest.param(nk.sampler.ParallelTemperingSampler, marks=pytest.mark.slow)]
)
def test_the_samples_are_those_without_the_fast_passes(monkeypatch, kind):
    def samples():
        state = vnk.MCState(kind(SPINS, Nosy(), n_chains=16), Network(), n_samples=256, seed=0, sampler_seed=1)
        return np.asarray(state.samples), state.sampler_state.acceptance

    passes, log_psi = [], own_rules._log_psi
    monkeypatch.setattr(
        own_rules, "_log_psi", lambda full_pass, *rest: passes.append(full_pass) or log_psi(full_pass, *rest)
    )
    fast, acceptance = samples()
    assert passes and all(isinstance(each, LanePass) for each in passes)
    monkeypatch.setattr(chains, "with_fast_passes", lambda *_: None)
    plain, plain_acceptance = samples()
    np.testing.assert_array_equal(fast, plain)
    assert 0.3 < acceptance == plain_acceptance < 1
