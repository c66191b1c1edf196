"""Modules that add up parts with fast ratios, and the kernel of determinants, against the module's own `apply`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest

from tests import reference as ref
from vmcsr.backend.device import Device
from vmcsr.netket.adapters.models import wave_function_for
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.full_pass import FullPass, LanePass
from vmcsr.sampling.metropolis import Metropolis, Sweeps, advance_in_jax
from vmcsr.sampling.moves.exchange import Exchange

FERMIONS = nk.hilbert.SpinOrbitalFermions(5, s=1 / 2, n_fermions_per_spin=(3, 2))
WITHIN_A_SPIN = np.array([(5 * s + i, 5 * s + (i + step) % 5) for s in (0, 1) for i in range(5) for step in (1, 2)])


class Combined(nn.Module):
    form: str

    @nn.compact
    def __call__(self, x):
        def jastrow(x):
            return nk.models.Jastrow(param_dtype=float)(x)

        def slater(x, dtype=float):
            return nk.models.Slater2nd(FERMIONS, restricted=False, param_dtype=dtype)(x)

        def rbm(x, dtype=float):
            return nk.models.RBM(param_dtype=dtype)(x)

        def network(x):
            return nn.tanh(nn.Dense(3, param_dtype=float)(x)).sum(axis=-1)

        def shared(module):
            return module(x) + module(1 - x)

        return {
            "slater": lambda: slater(x) + jastrow(x),
            "complex slater": lambda: jastrow(x.astype(float)) + slater(x, complex) + jastrow(x),
            "phase": lambda: 0.5 * rbm(x) - 1j * jastrow(x) + self.param("offset", nn.initializers.ones, ()),
            "network": lambda: network(x) + jastrow(x) + slater(x),
            "shared": lambda: shared(nk.models.RBM()),
            "product": lambda: rbm(x) * jastrow(x),
            "read twice": lambda: (lambda y: y + jnp.tanh(y))(rbm(x)),
            "other input": lambda: rbm(x[:, ::-1]) + jastrow(2 * x),
            "complex root": lambda: 0.5 * rbm(x, complex),
            "learnt factor": lambda: self.param("factor", nn.initializers.ones, ()) * rbm(x),
        }[self.form]()


def evaluator_of(form, kernels=True):
    model, x = Combined(form), np.asarray(FERMIONS.all_states())[::9]
    variables = ref.random_like(jax.eval_shape(model.init, jax.random.key(0), x), scale=0.4)
    return Evaluator(wave_function_for(model, FERMIONS), variables, x.dtype, Device("cpu", kernels)), model, x


def exchanges(x, pairs):
    rows, sites = np.repeat(np.arange(len(x), dtype=np.int32), len(pairs)), np.tile(pairs.astype(np.int32), (len(x), 1))
    return Connections(np.zeros(len(x)), rows, sites, x[rows[:, None], sites[:, ::-1]], np.ones(len(rows)))


@pytest.mark.usefixtures("kernels_on")
@pytest.mark.parametrize(
    ("form", "n_parts", "has_a_rest", "kernels"),
    [
        ("slater", 2, False, True),
        ("complex slater", 3, False, True),
        ("phase", 2, False, True),
        pytest.param("phase", 2, False, False, marks=pytest.mark.slow),
        pytest.param("network", 1, True, True, marks=pytest.mark.slow),
        pytest.param("shared", 1, True, True, marks=pytest.mark.slow),
    ],
)
def test_a_sum_keeps_its_parts_ratios_and_takes_the_paths_of_full_passes(form, n_parts, has_a_rest, kernels):
    evaluator, model, x = evaluator_of(form, kernels)
    ratios = evaluator.wave_function.ratios
    assert (len(ratios.parts), ratios.rest is not None) == (n_parts, has_a_rest)
    assert (evaluator.native is not None) == (kernels and not has_a_rest)
    assert not has_a_rest or isinstance(evaluator.ratios_for(2)[0].rest, LanePass)

    apply, moves = jax.jit(model.apply), exchanges(x, WITHIN_A_SPIN)
    expected = np.exp(apply(evaluator.variables, moves.targets(x)) - apply(evaluator.variables, x)[moves.rows])
    np.testing.assert_allclose(evaluator.ratios(x, moves, 16, 512), expected, rtol=1e-9)

    weights = np.ones(20) if form == "slater" else np.linspace(1, 2, 20)
    rule = Metropolis(Exchange(WITHIN_A_SPIN.astype(np.int32), weights), 10, 2.0 if form == "slater" else 1.5)
    sweeps, plain = Sweeps(np.arange(len(x)), 1, 60), Device("cpu", kernels=False)
    by_full_passes = advance_in_jax(rule, FullPass(model.apply), evaluator.variables, (0, 1), x, sweeps, plain)
    np.testing.assert_array_equal(evaluator.sweep(rule, x, sweeps).samples, by_full_passes.samples)


@pytest.mark.parametrize("form", ["product", "read twice", "other input", "complex root", "learnt factor"])
def test_a_submodule_that_is_not_merely_added_is_no_part(form):
    assert wave_function_for(Combined(form), FERMIONS).ratios is None


@pytest.mark.usefixtures("kernels_on")
def test_moves_between_the_spins_get_the_module_s_own_ratios():
    evaluator, model, x = evaluator_of("slater")
    moves = exchanges(x, np.array([[0, 7], [1, 2]]))
    expected = np.exp(
        model.apply(evaluator.variables, moves.targets(x)) - model.apply(evaluator.variables, x)[moves.rows]
    )
    np.testing.assert_allclose(evaluator.ratios(x, moves, 16, 32), expected, rtol=1e-9, atol=1e-12)
    assert evaluator.native.sweeper(Exchange(np.array([[0, 7]]), np.ones(1)), 2.0) is None
