"""A quench of the Ising ring in real time, by the plugin's driver TDVP. Runs alone or under mpirun.

The ground state at h = 2 evolves with h = 1, and ⟨σˣ⟩ is compared with exact evolution.
"""

import vmcsr.netket as vnk  # before NetKet and JAX: it sets this rank's threads

# isort: split
import netket as nk
import numpy as np
from scipy.linalg import expm

SITES, END = 8, 0.5

graph = nk.graph.Chain(SITES)
hilbert = nk.hilbert.Spin(1 / 2, SITES)
before, after = (nk.operator.Ising(hilbert, graph, h=h, J=-1.0) for h in (2.0, 1.0))
field = sum(nk.operator.spin.sigmax(hilbert, i) for i in range(SITES)) / SITES

sampler = nk.sampler.MetropolisLocal(hilbert, n_chains=128)
state = vnk.MCState(sampler, nk.models.RBM(alpha=1, param_dtype=complex), n_samples=8192, seed=0)
vnk.VMC_SR(before, None, variational_state=state).run(100, show_progress=False)

evolution = vnk.TDVP(after, state)
times = np.linspace(0, END, 6)
(log,) = evolution.run(END, nk.logging.RuntimeLog(), obs={"x": field}, tstops=times)

if state.comm.rank == 0:
    ground = np.linalg.eigh(before.to_dense())[1][:, 0]
    errors = []
    for time, found in zip(log["x"].iters, log["x"]["Mean"].real, strict=True):
        psi = expm(-1j * time * after.to_dense()) @ ground
        exact = np.vdot(psi, field.to_dense() @ psi).real
        errors.append(abs(found - exact))
        print(f"t = {time:.1f}: ⟨σˣ⟩ = {found:.4f}, exact {exact:.4f}")
    print(f"largest error {max(errors):.1e}")
