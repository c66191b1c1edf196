"""Small systems that the plugin's tests share, so that they also share compiled code."""

import vmcsr.netket as vnk  # isort: skip

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from vmcsr.netket.state.problems import problem_of
from vmcsr.vmc.evidence import gather_evidence

GRAPH = nk.graph.Chain(6)
SPINS = nk.hilbert.Spin(0.5, 6)
ISING = nk.operator.IsingJax(SPINS, GRAPH, h=1.0)
SGD = optax.sgd(0.05)
_INIT = jax.nn.initializers.normal(0.2)
REAL_RBM = nk.models.RBM(alpha=1, kernel_init=_INIT)
COMPLEX_RBM = nk.models.RBM(alpha=1, kernel_init=_INIT, param_dtype=complex)


class Normalised(nn.Module):
    """Has `batch_stats`, which it updates when they are mutable."""

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(4, param_dtype=float)(x.astype(float))
        fixed = self.is_initializing() or not self.is_mutable_collection("batch_stats")
        norm = nn.BatchNorm(fixed, momentum=0.5, param_dtype=float, force_float32_reductions=False)
        return 0.3 * jnp.sum(jnp.tanh(norm(x)), axis=-1)


def make_state(model=REAL_RBM, sampler=None, **arguments):
    sampler = sampler or nk.sampler.MetropolisLocal(SPINS, n_chains=8)
    return vnk.MCState(sampler, model, **{"n_samples": 96, "seed": 1, "unique": False, **arguments})


class Replay(nk.vqs.MCState):
    """NetKet's own state, made to draw the samples that it is given."""

    def __init__(self, state, model=None, **arguments):
        sampler = nk.sampler.MetropolisLocal(state.hilbert, n_chains=state.n_chains)
        settings = {"n_samples": state.n_samples, "variables": state.variables, **arguments}
        super().__init__(sampler, model or state.model, **settings)
        self.draws = []

    def sample(self, **_):
        self._samples = self.draws.pop(0)


def replay(state, **arguments):
    """NetKet's state on the samples that all ranks of `state` hold now."""
    reference = Replay(state, **arguments)
    reference.draws = [all_samples(state)] * 20
    return reference


def all_samples(state):
    return jnp.asarray(np.concatenate(state.comm.host_gather(np.asarray(state.local_samples))))


def evidence_of(state, hamiltonian):
    return gather_evidence(problem_of(state, hamiltonian, state.comm), state.drawn())


def flat(tree):
    return np.asarray(ravel_pytree(tree)[0])


def assert_close(ours, theirs, tolerance=1e-10):
    ours, theirs = flat(ours), flat(theirs)
    assert np.linalg.norm(theirs) > 0
    assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs), (ours, theirs)


def assert_same_stats(ours, theirs):
    for field in ("mean", "error_of_mean", "variance", "tau_corr", "R_hat"):
        np.testing.assert_allclose(getattr(ours, field), getattr(theirs, field), rtol=1e-9, atol=1e-12)


def make_driver(state, hamiltonian=ISING, optimizer=SGD, **arguments):
    settings = {"diag_shift": 0.01, "tol": 1e-11, **arguments}
    return vnk.VMC_SR(hamiltonian, optimizer, variational_state=state, **settings)


class Squeezed(nn.Module):
    """Gives a scalar for a batch of one."""

    @nn.compact
    def __call__(self, x):
        return nn.Dense(1, param_dtype=float)(jnp.tanh(nn.Dense(3, param_dtype=float)(x / 2))).squeeze()
