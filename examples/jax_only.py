"""SR with nothing but JAX and vmcsr's core: your own model, samples and local energies, on one rank.

The system is the critical Ising ring, H = −Σ σᶻσᶻ − Σ σˣ.
"""

import jax
import jax.numpy as jnp

import vmcsr

jax.config.update("jax_enable_x64", True)
SITES, CHAINS, STEPS, RATE = 12, 1024, 150, 0.03


def log_psi(variables, spins):
    params = variables["params"]
    angles = spins @ params["weights"] + params["bias"]
    return jnp.logaddexp(angles, -angles).sum(axis=-1)


@jax.jit
def sweep(key, params, spins):
    """Metropolis moves on all chains: SITES single flips each."""

    def move(spins, key):
        site_key, accept_key = jax.random.split(key)
        flipped = spins.at[jnp.arange(CHAINS), jax.random.randint(site_key, (CHAINS,), 0, SITES)].mul(-1)
        log_ratio = log_psi({"params": params}, flipped) - log_psi({"params": params}, spins)
        accept = jax.random.uniform(accept_key, (CHAINS,)) < jnp.exp(2 * log_ratio)
        return jnp.where(accept[:, None], flipped, spins), None

    return jax.lax.scan(move, spins, jax.random.split(key, SITES))[0]


@jax.jit
def local_energies(params, spins):
    flipped = spins[:, None, :] * (1 - 2 * jnp.eye(SITES))
    ratios = jnp.exp(log_psi({"params": params}, flipped) - log_psi({"params": params}, spins)[:, None])
    return -(spins * jnp.roll(spins, 1, axis=1)).sum(axis=1) - ratios.sum(axis=1)


weights_key, spins_key, *keys = jax.random.split(jax.random.key(0), STEPS + 3)
params = {"weights": 0.01 * jax.random.normal(weights_key, (SITES, SITES)), "bias": jnp.zeros(SITES)}
spins = jax.random.rademacher(spins_key, (CHAINS, SITES), float)

sr = vmcsr.NaturalGradient(log_psi, diag_shift=1e-3)
state = sr.init(params)
for key in keys[:-1]:
    spins = sweep(key, params, spins)
    direction, state, info = sr.update(state, params, spins, local_energies(params, spins))
    params = jax.tree.map(lambda theta, d: theta - RATE * d, params, direction)

energies = local_energies(params, sweep(keys[-1], params, spins))
energy, error = energies.mean(), energies.std() / CHAINS**0.5
exact = -2 / jnp.sin(jnp.pi / (2 * SITES))
print(f"energy {energy:.5f} ± {error:.5f}, exact {exact:.6f}, relative error {1 - energy / exact:.1e}")
