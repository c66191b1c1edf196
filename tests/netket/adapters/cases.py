"""Models, reference formulas and a compilation counter that the tests of the fast paths share."""

import contextlib
import logging

import flax.linen as nn
import jax
import netket as nk
import numpy as np

from vmcsr.models.rbm.symmetric import SymmetricRBM
from vmcsr.netket.adapters.models import wave_function_for
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.netket.adapters.samplers import rule_of
from vmcsr.sampling import local_energy
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.metropolis import Sweeps

N = 6
RING = nk.graph.Chain(N)
SHIFTS = np.array([np.roll(np.arange(N), shift) for shift in range(N)])
MOMENTUM = np.exp(2j * np.pi * np.arange(N) / N)


class Network(nn.Module):
    """A model with a phase, with state, and without ratios."""

    @nn.compact
    def __call__(self, x):
        scale = self.variable("batch_stats", "scale", lambda: np.ones(4)).value
        out = nn.Dense(2, param_dtype=float)(nn.tanh(scale * nn.Dense(4, param_dtype=float)(x)))
        return out[..., 0] + 1j * out[..., 1]


MODELS = {
    "rbm": nk.models.RBM(alpha=2),
    "rbm complex": nk.models.RBM(alpha=1.5, param_dtype=complex),
    "rbm without biases": nk.models.RBM(use_hidden_bias=False, use_visible_bias=False),
    "rbmsymm": nk.models.RBMSymm(RING.automorphisms(), alpha=4),
    "rbmsymm complex": nk.models.RBMSymm(RING.translation_group(), alpha=2, param_dtype=complex),
    "rbmsymm without biases": nk.models.RBMSymm(
        nk.utils.HashableArray(SHIFTS), use_hidden_bias=False, use_visible_bias=False
    ),
    "jastrow": nk.models.Jastrow(param_dtype=float),
    "jastrow complex": nk.models.Jastrow(),
    "projected": SymmetricRBM(RING.automorphisms(), spin_flip=1),
    "projected odd": SymmetricRBM(SHIFTS, (-1) ** np.arange(N), spin_flip=-1),
    "projected momentum": SymmetricRBM(SHIFTS, MOMENTUM, alpha=2, param_dtype=complex),
    "network": Network(),
}


def random_variables(model, n_sites=N, scale=0.25, seed=0):
    """Every leaf random, biases and state included."""
    rng = np.random.default_rng(seed)

    def draw(leaf):
        values = rng.normal(size=leaf.shape) + 1j * rng.normal(size=leaf.shape)
        return (scale * (values if leaf.dtype.kind == "c" else values.real)).astype(leaf.dtype)

    return jax.tree.map(draw, jax.eval_shape(model.init, jax.random.key(0), np.ones((1, n_sites))))


_apply = jax.jit(lambda model, variables, x: model.apply(variables, x), static_argnums=0)


def log_psi(model, variables, x):
    return np.asarray(_apply(model, variables, np.reshape(x, (-1, x.shape[-1])))).reshape(x.shape[:-1])


def reference_energies(operator, model, variables, x):
    """The definition, on NetKet's connected configurations and the model's own forward pass."""
    targets, elements = map(np.asarray, operator.get_conn_padded(x))
    logs = log_psi(model, variables, np.concatenate([x[:, None], targets], axis=1))
    return np.sum(elements * np.exp(logs[:, 1:] - logs[:, :1]), axis=1)


def evaluator_of(model, hilbert, variables, device=None, unique="auto", dtype=np.int8):
    return Evaluator(wave_function_for(model, hilbert), variables, dtype, device, unique)


def local_energies(operator, model, variables, x, device=None, unique="auto"):
    """Our local energies of one of NetKet's operators."""
    evaluator = evaluator_of(model, operator.hilbert, variables, device, unique, x.dtype)
    return local_energy.local_energies(as_operator(operator), evaluator, np.asarray(x))


def sweep(sampler, model, variables, start, chains, seed, length, discard=0, device=None):
    """Our sweeps in the place of one of NetKet's samplers."""
    evaluator = evaluator_of(model, sampler.hilbert, variables, device, dtype=start.dtype)
    return evaluator.sweep(rule_of(sampler), start, Sweeps(chains, seed, length, discard))


@contextlib.contextmanager
def compilations():
    """Collect what JAX compiles meanwhile, on any thread."""
    seen = []

    class Collect(logging.Handler):
        def emit(self, record):
            if record.getMessage().startswith("Compiling"):
                seen.append(record.getMessage())

    handler, logger = Collect(), logging.getLogger("jax")
    logger.addHandler(handler)
    jax.config.update("jax_log_compiles", True)
    try:
        yield seen
    finally:
        jax.config.update("jax_log_compiles", False)
        logger.removeHandler(handler)
