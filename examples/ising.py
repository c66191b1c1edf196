"""The critical transverse-field Ising ring, as a NetKet script. Runs alone or under mpirun."""

import vmcsr.netket as vnk  # before NetKet and JAX: it sets this rank's threads

# isort: split
import netket as nk
import numpy as np
import optax

SITES, FIELD = 20, 1.0

graph = nk.graph.Chain(SITES)
hilbert = nk.hilbert.Spin(1 / 2, SITES)
hamiltonian = nk.operator.Ising(hilbert, graph, h=FIELD, J=-1.0)

sampler = nk.sampler.MetropolisLocal(hilbert, n_chains=128)
state = vnk.MCState(sampler, nk.models.RBM(alpha=1), n_samples=1024, seed=0)
vnk.VMC_SR(hamiltonian, optax.sgd(0.02), variational_state=state, diag_shift=1e-3).run(200)

state.n_samples = 16384
energy = state.expect(hamiltonian)  # over all ranks, so all of them call it
if state.comm.rank == 0:
    momenta = np.pi * (2 * np.arange(SITES) + 1) / SITES  # of the Jordan-Wigner fermions
    exact = -np.sqrt(1 + FIELD**2 - 2 * FIELD * np.cos(momenta)).sum()
    print(f"energy {energy}, exact {exact:.6f}, relative error {1 - energy.mean / exact:.1e}")
