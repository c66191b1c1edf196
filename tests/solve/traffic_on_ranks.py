"""Run under mpirun with the mpi4py back end, which counts: the collectives and bytes of one optimizer step."""

import vmcsr

vmcsr.prepare_process()

import json  # noqa: E402

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402

from tests import reference as ref  # noqa: E402
from vmcsr.parallel import get_communicator  # noqa: E402

jax.config.update("jax_enable_x64", True)
comm = get_communicator()
SITES, HIDDEN, N = 12, 25, 600


def model(variables, x):
    return jnp.tanh(x @ variables["params"]["w"]).sum(axis=-1)


params = ref.random_like({"w": jnp.zeros((SITES, HIDDEN))}, scale=0.1)
samples, energies = ref.spins(N // comm.size, SITES, comm.rank), ref.energies_for(N // comm.size)
found = {}
for solver in ref.SOLVERS:
    options = {"tol": 1e-2, "preconditioner": "none"} if solver == "cg" else {}
    sr = vmcsr.NaturalGradient(model, solver=solver, **options)
    before = (comm.traffic.collectives, comm.traffic.bytes)
    _, _, info = sr.update(sr.init(params), params, samples, energies)
    found[solver] = [info.iterations, comm.traffic.collectives - before[0], comm.traffic.bytes - before[1]]

# Unlike processors round differently. Here a preconditioner does that, with errors of its own on each rank.
noise = {"w": 1 + 1e-13 * ref.random_like(params, seed=comm.rank)["w"]}
S = vmcsr.geometric_tensor(model, params, samples, method="matrix_free", diag_shift=1e-4)
b = S.force(energies)
x, info = S.solve(b, tol=1e-10, preconditioner=lambda r: jax.tree.map(jnp.multiply, noise, r))
assert info.converged and ref.error((S @ x)["w"], b["w"]) < 1.1e-10, info
comm.require_same("the solution", x)
if comm.rank == 0:
    print(json.dumps(found))
