"""The contract of `Evaluator`: whichever way it takes, it gives what the model's own `apply` does."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import netket as nk
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from tests.netket.adapters.cases import MODELS, RING, N, evaluator_of, log_psi, random_variables
from vmcsr.backend.device import Device
from vmcsr.models import PairProduct
from vmcsr.netket.adapters.physical import InPhysicalBasis
from vmcsr.parallel import SERIAL
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.full_pass import FullPass, LanePass
from vmcsr.sampling.metropolis import Metropolis, Sweeps
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.flip import Flip
from vmcsr.sampling.streams import uniforms
from vmcsr.vmc.samples import Rows, tensor_on

pytestmark = pytest.mark.usefixtures("kernels_on")

SECTOR = nk.hilbert.Spin(0.5, N, total_sz=0)
ALL = np.asarray(nk.hilbert.Spin(0.5, N).all_states())
IS_INSIDE = ALL.sum(axis=1) == 0
X = ALL[IS_INSIDE]
BONDS = np.array(RING.edges(), np.int32)
PAIRS = PairProduct(counts=(3, 3), jastrow="full")
SLOPES, OFFSET = np.linspace(0.2, 1.9, N), 0.4


class Case(NamedTuple):
    model: nn.Module
    way: str
    kernels: bool = True
    has_gauge: bool = False


CASES = {
    "rbm kernel": Case(MODELS["rbm complex"], "kernel"),
    "pair kernel": Case(PAIRS, "kernel"),
    "ratios in jax": Case(MODELS["rbm complex"], "ratios", kernels=False),
    "lanes": Case(MODELS["network"], "lanes"),
    "xla": Case(MODELS["network"], "xla", kernels=False),
    "rbm kernel with a gauge": Case(MODELS["rbm complex"], "kernel", has_gauge=True),
    "pair kernel with a gauge": Case(PAIRS, "kernel", has_gauge=True),
    "lanes with a gauge": Case(MODELS["network"], "lanes", has_gauge=True),
}
NAMES = [pytest.param(name, marks=[pytest.mark.slow] if "pair" in name else []) for name in CASES]


def way_of(evaluator):
    if evaluator.native_for(2) is not None:
        return "kernel"
    return {LanePass: "lanes", FullPass: "xla"}.get(type(evaluator.ratios_for(2)[0]), "ratios")


def places_of(x):
    """Where the rows of `x` are in ALL."""
    return (x[:, None] == ALL).all(axis=-1).argmax(axis=1)


def check_log_psi(evaluator, psi):
    where = slice(None) if evaluator.wave_function.gauge else IS_INSIDE
    twice = np.stack([ALL[where], ALL[where][::-1]])
    found = evaluator.log_psi(twice)
    assert found.dtype == evaluator.output_dtype
    np.testing.assert_allclose(np.exp(found), [psi[where], psi[where][::-1]], rtol=1e-9)


def check_ratios(evaluator, psi):
    """Both spins of each bond are flipped, which leaves the sector if they are parallel."""
    rows, sites = np.repeat(np.arange(len(X), dtype=np.int32), N), np.tile(BONDS, (len(X), 1))
    moves = Connections(np.zeros(len(X)), rows, sites, -X[rows[:, None], sites], np.ones(len(rows)))
    expected = psi[places_of(moves.targets(X))] / psi[places_of(X)][rows]
    np.testing.assert_allclose(evaluator.ratios(X, moves, 32, 32 * N), expected, rtol=1e-9)


def check_sweep(evaluator, psi):
    """The chains must take the path of plain Metropolis steps on a table of ψ, with the same random numbers."""
    rule = Metropolis(Exchange(BONDS, np.linspace(1, 2, N)), sweep_size=7, power=1.5)
    x, chains = X[::3].copy(), np.arange(5, 12)
    found = evaluator.sweep(rule, x.copy(), Sweeps(chains, seed=3, length=4, discard=1))

    path, hits, propose = [], 0, jax.jit(lambda move, x, numbers: move.propose(x, numbers))
    for sweep in uniforms(3, chains, 0, 5, rule.sweep_size).transpose(1, 2, 3, 0):
        for choices, thresholds in sweep:
            sites, values, odds = map(np.asarray, propose(rule.move, x, choices))
            proposed = x.copy()
            np.put_along_axis(proposed, sites, values, axis=1)
            is_accepted = thresholds < odds * abs(psi[places_of(proposed)] / psi[places_of(x)]) ** rule.power
            x, hits = np.where(is_accepted[:, None], proposed, x), hits + is_accepted
        path.append(x)
    np.testing.assert_array_equal(found.samples, np.stack(path[1:], axis=1))
    np.testing.assert_array_equal(found.configurations, x)
    np.testing.assert_array_equal(found.accepted, hits)
    assert 0 < hits.sum() < found.proposed * len(chains) == 35 * 7


@functools.partial(jax.jit, static_argnums=0)
def slopes_along(model, variables, direction):
    return jax.jvp(lambda params: model.apply({**variables, "params": params}, X), [variables["params"]], [direction])[
        1
    ]


def check_jacobian(evaluator, model):
    """The rows are held against the model's derivatives along two directions, and S against their covariance."""
    variables, own_rows = evaluator.variables, evaluator.jacobian()
    directions = [random_variables(model, seed=seed)["params"] for seed in (1, 2)]
    u, v = (np.asarray(ravel_pytree(direction)[0]) for direction in directions)
    along_u, along_v = (np.asarray(slopes_along(model, variables, direction)) for direction in directions)
    assert (own_rows is not None) == (model is PAIRS)
    if own_rows is not None:
        rows = np.zeros((len(X), len(u)), complex)
        own_rows.kernel().derivatives(X, rows)
        np.testing.assert_allclose([rows @ u, rows @ v], [along_u, along_v], rtol=1e-9)

    tensor = tensor_on(evaluator, Rows(X, np.ones(len(X)), np.arange(len(X)), len(X)), SERIAL)
    found = np.vdot(u, ravel_pytree(tensor @ directions[1])[0]).real
    assert found == pytest.approx(np.vdot(along_u, along_v - along_v.mean()).real / len(X), rel=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_every_way_gives_what_the_model_does(name):
    model, way, kernels, has_gauge = CASES[name]
    variables = random_variables(model)
    psi = np.exp(log_psi(model, variables, ALL))
    if has_gauge:
        psi = psi * np.exp(1j * (ALL @ SLOPES + OFFSET)) * IS_INSIDE
    physical = InPhysicalBasis(model, SECTOR, SLOPES, OFFSET) if has_gauge else model
    evaluator = evaluator_of(physical, SECTOR, variables, Device("cpu", kernels))
    assert way_of(evaluator) == way
    check_log_psi(evaluator, psi)
    check_ratios(evaluator, psi)
    check_sweep(evaluator, psi)
    check_jacobian(evaluator, model)


@pytest.mark.parametrize("kernels", [True, False])
def test_flips_keep_the_type_of_the_configurations(kernels):
    model = MODELS["rbm"]
    evaluator = evaluator_of(model, nk.hilbert.Spin(0.5, N), random_variables(model), Device("cpu", kernels))
    sweeps = Sweeps(np.arange(len(X)), seed=3, length=2)
    narrow, wide = (evaluator.sweep(Metropolis(Flip(np.array([1, -1], t)), N), X, sweeps) for t in (np.int8, float))
    np.testing.assert_array_equal(wide.samples, narrow.samples, strict=True)
    assert wide.accepted.any()
