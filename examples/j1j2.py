"""The J1-J2 model on a 4 x 4 torus, with a complex, translation-invariant RBM. Runs alone or under mpirun."""

import vmcsr.netket as vnk  # before NetKet and JAX: it sets this rank's threads

# isort: split
import netket as nk
import numpy as np

from vmcsr.models import SymmetricRBM

graph = nk.graph.Square(4, max_neighbor_order=2)
hilbert = nk.hilbert.Spin(1 / 2, graph.n_nodes, total_sz=0)
hamiltonian = nk.operator.Heisenberg(hilbert, graph, J=[1.0, 0.5], sign_rule=[True, False])

model = SymmetricRBM(permutations=np.asarray(graph.translation_group()), alpha=1, param_dtype=complex)
sampler = nk.sampler.MetropolisExchange(hilbert, graph=graph, n_chains=128)
state = vnk.MCState(sampler, model, n_samples=1024, n_discard_per_chain=2, seed=0)
vnk.VMC_SR(hamiltonian, None, variational_state=state).run(80)

state.n_samples = 16384
energy = state.expect(hamiltonian)  # over all ranks, so all of them call it
if state.comm.rank == 0:
    exact = nk.exact.lanczos_ed(hamiltonian)[0]
    print(f"energy {energy}, exact {exact:.6f}, relative error {1 - energy.mean.real / exact:.1e}")
