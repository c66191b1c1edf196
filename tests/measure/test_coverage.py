"""Error bars hold over many draws, on states that hide something from their samples.

One model, a table of all amplitudes, stands for every state, so that it is compiled once.
"""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

from tests.measure.coverage import OPERATORS, dense, in_basis_of_ansatz, opened, scores, with_all_observables
from vmcsr.measure.fidelity import fidelity
from vmcsr.measure.survey import Survey
from vmcsr.vmc.walk import Walk

pytestmark = pytest.mark.slow

SITES = 6
JOB = f"""
system = {{ model = "ising", lattice = "chain", size = {SITES}, periodic = false, h = 1 }}
sampling = {{ chains = 64, samples = 64 }}
measure = {{ samples = 1024, lanczos = 256, python = "own.py:build" }}
"""


class Table(nn.Module):
    @nn.compact
    def __call__(self, x):
        logs = self.param("logs", nn.initializers.zeros, 2**SITES, complex)
        return logs[number_of(x)]


def number_of(x):
    return ((x > 0) * 2 ** np.arange(SITES)).sum(axis=-1)


@pytest.fixture
def prepare(job_from):
    """Return the state that `change` makes of the configurations and the ground state."""

    def prepare(change, *overrides):
        job = job_from(JOB, *overrides, files={"own.py": OPERATORS})
        state = opened(job, Table(), {"params": {"logs": jnp.zeros(2**SITES, complex)}})
        x, _, H = dense(in_basis_of_ansatz(state), state.setup.operator)
        logs = np.empty(len(x), complex)
        with np.errstate(divide="ignore"):
            logs[number_of(x)] = np.log(change(x, np.linalg.eigh(H)[1][:, 0]) + 0j)
        return state._replace(variables={"params": {"logs": jnp.asarray(logs)}})

    return prepare


def assert_holds(found, *paths):
    """Each of the `paths` is there, no figure is far off, and the error bars are neither too small nor too large."""
    assert set(paths) <= found.keys()
    for path, each in found.items():
        assert np.sqrt(np.mean(each**2)) < 1.7 and abs(each).max() < 5, (path, each)
    together = np.concatenate(list(found.values()))
    assert np.mean(abs(together) < 2) > 0.9 and np.sqrt(np.mean(together**2)) > 0.6


@pytest.mark.parametrize("factor", [0, 1e-2], ids=["zeros", "near zeros"])
def test_every_figure_where_the_state_lacks_configurations_that_h_leads_to(prepare, factor):
    def with_holes(x, ground):
        random = np.random.default_rng(1)
        noise = np.exp(0.1 * random.normal(size=len(x)) + 0.1j * random.normal(size=len(x)))
        return ground * noise * np.where(random.random(len(x)) < 0.15, factor, 1)

    state = prepare(with_holes)
    found = scores(with_all_observables(state), 16)
    of_the_step = "energy", "variance", "alpha", "correlations.xx", "dimers.order", "total_spin.squared"
    assert_holds(found, "zero_variance", "operators.hop", "renyi.half", *(f"lanczos.{name}" for name in of_the_step))


def polarised(x, _):
    """Return a state in which 1024 samples mostly show no flipped spin at all."""
    flipped = x < 0
    pairs = (flipped[:, 1:] & flipped[:, :-1]).sum(axis=1)
    return np.where(flipped, np.linspace(0.005, 0.015, SITES), 1).prod(axis=1) * 20.0**pairs


def test_every_figure_where_nearly_all_samples_are_one_configuration(prepare):
    state = prepare(polarised, "measure.lanczos=false")
    found = scores(with_all_observables(state), 16)
    assert {"magnetisation.z", "total_spin.squared", "operators.both_ways", "renyi.half"} <= found.keys()
    for path, each in found.items():
        # A connected part may rest on two flips together, which the strays of a draw can miss.
        assert np.mean(abs(each) < 3) >= (0.95 if "connected" in path else 1), (path, each)


def test_the_energy_and_the_magnetisation_from_few_slow_chains(prepare):
    def two_wells(x, _):
        return np.exp(0.75 * (x[:, 1:] * x[:, :-1]).sum(axis=1) + 0.3j * np.maximum(x.sum(axis=1), 0))

    overrides = "sampling.chains=4", "measure.lanczos=false", "measure.observables=magnetisation"
    assert_holds(scores(prepare(two_wells, *overrides), 60), "energy", "magnetisation.z")


@pytest.mark.parametrize("size", [0.01, 1.0])
def test_the_fidelity_of_like_and_unlike_states(prepare, size):
    def changed(x, ground):
        random = np.random.default_rng(2)
        return ground * np.exp(size * (random.normal(size=len(x)) + 1j * random.normal(size=len(x))))

    first, second = prepare(lambda x, ground: ground), prepare(changed)
    job = first.setup.stage
    walks = [Walk(first.setup.problem, first.variables, first.chains), second.walk()]  # The second is forked.
    a, b = (dense(in_basis_of_ansatz(state), state.setup.operator)[1] for state in (first, second))
    exact, found = abs(np.vdot(a, b)) ** 2 / (np.linalg.norm(a) * np.linalg.norm(b)) ** 2, []
    for _ in range(40):
        draws = [walk.draw(length=16, discard=32) for walk in walks]
        entry = fidelity(*(Survey(job.hamiltonian, job.sector.symmetries(), samples) for samples in draws))
        found.append((entry["mean"] - exact) / entry["error"])
    assert_holds({"fidelity": np.array(found)})
