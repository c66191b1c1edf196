"""Every ratio equals the quotient of two forward passes, in JAX and in the CPU kernels."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest

from tests.netket.adapters.cases import MODELS, SHIFTS, N, evaluator_of, log_psi, random_variables
from vmcsr.backend.device import Device
from vmcsr.models.rbm.symmetric import SymmetricRBM
from vmcsr.netket.adapters.models import wave_function_for
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.passes import prepare

SPINS = nk.hilbert.Spin(0.5, N)
WITH_RATIOS = [name for name in MODELS if name != "network"]


def random_moves(hilbert, count=48, n_changed=3):
    """A move from each of `count` configurations. Some of the sites keep their value."""
    rng = np.random.default_rng(1)
    states = np.array(hilbert.local_states, np.int8)
    x = rng.choice(states, (count, N))
    sites = np.argsort(rng.random((count, N)), axis=1)[:, :n_changed].astype(np.int32)
    rows = np.arange(count, dtype=np.int32)
    return x, Connections(np.zeros(count), rows, sites, rng.choice(states, sites.shape), np.ones(count))


def check(model, variables, hilbert=SPINS, *, on_kernels, tolerance=1e-10):
    evaluator = evaluator_of(model, hilbert, variables, Device("cpu", kernels=True))
    ratios, (x, moves) = evaluator.wave_function.ratios, random_moves(hilbert)
    before, after = log_psi(model, variables, np.stack([x, moves.targets(x)]))
    # A projection vanishes on some configurations, and a ratio from there is rounding over rounding.
    sound = before.real > np.median(before.real) - 15 if isinstance(model, SymmetricRBM) else slice(None)
    accepted = moves.rows % 2 == 0

    @jax.jit
    def run(tables, x, x_next):
        cache = ratios.cache(tables, x)
        forward, change = ratios.propose(tables, cache, x, moves.rows, moves.sites, moves.values)
        cache = ratios.commit(tables, cache, change, accepted)
        back = [array[::-1] for array in (moves.rows, moves.sites, jnp.take_along_axis(x, moves.sites, 1))]
        return forward, ratios.propose(tables, cache, x_next, *back)[0][::-1]

    def assert_ratio(log_ratio, expected, where):
        with np.errstate(all="ignore"):
            scale = np.maximum(expected.real, 0) if isinstance(model, SymmetricRBM) else expected.real
            got, wanted = np.exp(log_ratio - scale), np.exp(expected - scale)
        np.testing.assert_allclose(got[where], wanted[where], rtol=0, atol=tolerance, equal_nan=False)

    tables = prepare(ratios, evaluator.arguments)
    forward, back = map(np.asarray, run(tables, x, np.where(accepted[:, None], moves.targets(x), x)))
    with np.errstate(invalid="ignore"):
        assert_ratio(forward, after - before, sound)
        both = np.minimum(before.real, after.real) > np.median(before.real) - 15
        assert_ratio(back, np.where(accepted, before - after, 0), both)
    assert both.sum() > 10

    native = evaluator.native
    assert (native is not None) == on_kernels
    if on_kernels:
        x, moves = random_moves(hilbert, n_changed=min(3, native.max_sites))
        before, after = log_psi(model, variables, np.stack([x, moves.targets(x)]))
        with np.errstate(all="ignore"):
            assert_ratio(np.log(native.of_moves(x, moves) + 0j), after - before, sound)


@pytest.mark.parametrize("name", WITH_RATIOS)
def test_ratios_equal_full_passes(name):
    check(MODELS[name], random_variables(MODELS[name]), on_kernels=True)


@pytest.mark.parametrize("hilbert", [nk.hilbert.Spin(1, N), nk.hilbert.Fock(3, N)], ids=str)
@pytest.mark.parametrize("name", ["rbm", "jastrow complex", "projected momentum"])
def test_other_local_states(name, hilbert):
    variables = random_variables(MODELS[name], scale=0.1)
    check(MODELS[name], variables, hilbert, on_kernels=True)


@pytest.mark.parametrize("name", ["rbm", "rbm complex", "projected"])
def test_huge_weights_do_not_overflow(name):
    check(MODELS[name], random_variables(MODELS[name], scale=300), on_kernels=False, tolerance=1e-9)


@pytest.mark.parametrize("name", ["rbm", "rbm complex", "projected"])
def test_saturated_units_do_not_cancel_in_the_kernels(name):
    variables = random_variables(MODELS[name], scale=3)  # Here 1 − tanh θ rounds to zero.
    check(MODELS[name], variables, on_kernels=True)


def test_single_precision():
    model = nk.models.RBM(param_dtype=np.float32)
    check(model, random_variables(model), on_kernels=True, tolerance=1e-4)


def test_other_functions_get_no_ratios():
    class Doubled(nk.models.RBM):
        def __call__(self, x):
            return 2 * super().__call__(x)

    class Shifted(SymmetricRBM):
        def __call__(self, x):
            return super().__call__(x) + x[..., 0]

    class Renamed(SymmetricRBM):
        pass

    others = [
        Doubled(),
        Shifted(SHIFTS),
        nk.models.RBM(activation=nn.tanh),
        nk.models.RBMSymm(nk.utils.HashableArray(SHIFTS), activation=nn.softplus),
        nk.models.RBMModPhase(),
    ]
    assert [wave_function_for(model, SPINS).ratios for model in others] == [None] * len(others)
    assert wave_function_for(Renamed(SHIFTS), SPINS).ratios is not None
