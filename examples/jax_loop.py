"""The whole loop with nothing but JAX and vmcsr: sampling, step control, checkpoints and the final measurement.

The system is the Heisenberg ring, H = Σ σ·σ, after Marshall's rotation. The script runs on any number of ranks. Stop it
and start it again, and it goes on from its last checkpoint. Raise STEPS, and it extends the run.
"""

import vmcsr

vmcsr.prepare_process()  # Under a launcher, this takes the rank's cores before JAX starts.

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402

from vmcsr import vmc  # noqa: E402

jax.config.update("jax_enable_x64", True)
SITES, STEPS = 10, 100
EXACT = -18.061785417968  # by diagonalisation


def log_psi(variables, spins):
    """Return log ψ of an RBM for each row of `spins`."""
    params = variables["params"]
    angles = spins @ params["weights"] + params["bias"]
    return jnp.logaddexp(angles, -angles).sum(axis=-1)


space = vmc.Sites(SITES, values=(1, -1), total=0)
bonds = [(site, (site + 1) % SITES) for site in range(SITES)]
exchange = np.array([[1, 0, 0, 0], [0, -1, -2, 0], [0, -2, -1, 0], [0, 0, 0, 1]])
hamiltonian = vmc.sum_of_terms(space, [(exchange, bond) for bond in bonds])
problem = vmc.Problem(vmc.wave_function_of(log_psi, space), hamiltonian, vmc.Sampling(n_samples=1024))

weights = 0.05 * jax.random.normal(jax.random.key(0), (SITES, 2 * SITES))
variables = {"params": {"weights": weights, "bias": jnp.zeros(2 * SITES)}}
chains = vmc.MetropolisChains.start(vmc.exchanges(space, bonds), space, n_chains=64)
settings = vmc.Settings.choose(problem, variables)

state = vmc.RunState.start(settings, variables, chains)
state = vmc.run(problem, settings, state, STEPS, checkpoint="jax_loop_checkpoints", checkpoint_every=25)

found = vmc.measure_energy(problem, state, n_samples=16384)  # over all ranks, so all ranks call it
if problem.comm.rank == 0:
    relative = 1 - found.energy / EXACT
    print(f"energy {found.energy:.5f} ± {found.error:.5f}, exact {EXACT:.6f}, relative error {relative:.1e}")
