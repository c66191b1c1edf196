"""The Heisenberg ring, as a NetKet script with checkpoints. Runs alone or under mpirun.

With a folder as its argument, it saves there, and goes on from there when it is started again.
"""

import sys

import vmcsr.netket as vnk  # before NetKet and JAX: it sets this rank's threads

# isort: split
import netket as nk

graph = nk.graph.Chain(16)
hilbert = nk.hilbert.Spin(1 / 2, graph.n_nodes, total_sz=0)
hamiltonian = nk.operator.Heisenberg(hilbert, graph)  # with Marshall's sign rule, so ψ is positive

sampler = nk.sampler.MetropolisExchange(hilbert, graph=graph, n_chains=128)
state = vnk.MCState(sampler, nk.models.RBM(alpha=2), n_samples=2048, seed=0)
driver = vnk.VMC_SR(hamiltonian, None, variational_state=state)  # no optimizer: the steps control themselves
driver.run(200, checkpoint=sys.argv[1] if len(sys.argv) > 1 else None)

state.n_samples = 16384
energy = state.expect(hamiltonian)  # over all ranks, so all of them call it
if state.comm.rank == 0:
    exact = nk.exact.lanczos_ed(hamiltonian)[0]
    print(f"energy {energy}, exact {exact:.6f}, relative error {1 - energy.mean / exact:.1e}")
