"""An Ising ring without NetKet, which the tests of the loop share so that they also share compiled code."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr import vmc

SITES, FIELD = 6, 1.0
X, Z = np.array([[0, 1], [1, 0]]), np.diag([1, -1])
SPACE = vmc.Sites(SITES)


def log_psi(variables, spins):
    angles = spins @ variables["params"]["weights"]
    return jnp.logaddexp(angles, -angles).sum(axis=-1)


def terms(field=FIELD):
    bonds = [(-np.kron(Z, Z), (site, (site + 1) % SITES)) for site in range(SITES)]
    return bonds + [(-field * X, (site,)) for site in range(SITES)]


def free_fermion_energy():
    momenta = np.pi * (2 * np.arange(SITES) + 1) / SITES
    return -np.sqrt(1 + FIELD**2 - 2 * FIELD * np.cos(momenta)).sum()


@functools.cache
def problem(field=FIELD):
    return vmc.Problem(vmc.wave_function_of(log_psi, SPACE), vmc.sum_of_terms(SPACE, terms(field)), vmc.Sampling(512))


def start(field=FIELD, **options):
    """The problem, the settings and the first state, as `vmc.run` takes them."""
    variables = {"params": {"weights": jax.device_put(0.1 * np.random.default_rng(0).normal(size=(SITES, SITES)))}}
    settings = vmc.Settings.choose(problem(field), variables, **options)
    chains = vmc.MetropolisChains.start(vmc.flips(SPACE), SPACE, n_chains=32)
    return problem(field), settings, vmc.RunState.start(settings, variables, chains)
