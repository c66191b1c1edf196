"""Run under mpirun: uneven shares of the samples give what the explicit formula gives for all of them."""

import vmcsr

vmcsr.prepare_process()

import sys  # noqa: E402

import jax  # noqa: E402
import numpy as np  # noqa: E402
import pytest  # noqa: E402

from tests import reference as ref  # noqa: E402
from tests.optim import formulas  # noqa: E402
from vmcsr.parallel import get_communicator  # noqa: E402

jax.config.update("jax_enable_x64", True)
comm = get_communicator()
# Over 256 rows, so that minsr has several panels. On three ranks, rank 0 holds no samples.
edges = {2: [0, 190, 301], 3: [0, 0, 123, 301]}[comm.size]
mine = slice(edges[comm.rank], edges[comm.rank + 1])
samples, energies = ref.spins(301), ref.energies_for(301)
weights = np.random.default_rng(4).uniform(0, 7, 301)

for combination in (word for word in sys.argv[1:] if ":" in word):
    name, method, scale = combination.split(":")
    case, scale = ref.case(name), float(scale)
    rows = ref.jacobian(case.apply_fun, case.params, samples, case.mode)
    bare, force = ref.tensor_and_force(rows, case.mode, energies, weights)
    exact = ref.regularised(bare, 1e-3, scale)
    options = {"method": method, "diag_shift": 1e-3, "diag_scale": scale, "chunk_size": 100}
    S = vmcsr.geometric_tensor(case.apply_fun, case.params, samples[mine], weights=weights[mine], **options)
    F = S.force(energies[mine])
    assert S.mode == case.mode
    assert ref.error(ref.flat(F, S.mode), force) < 1e-10
    assert ref.error(ref.flat(S @ F, S.mode), exact @ force) < 1e-10
    for solver in ref.SOLVERS:
        x, info = S.solve(F, solver=solver, tol=1e-12)
        assert info.converged and not info.fallbacks and (solver == "cg" or info.iterations <= 8), info
        assert ref.error(ref.flat(x, S.mode), np.linalg.solve(exact, force)) < 1e-7
        comm.require_same("the solution", (x, info.residual, info.iterations))

share = slice(*(edge * formulas.N // 301 for edge in (mine.start, mine.stop)))
for check in filter(str.isidentifier, sys.argv[1:]):
    getattr(formulas, check)(share, "pinv")

# What is wrong on one rank is raised on all of them.
last = comm.rank == comm.size - 1
with pytest.raises(vmcsr.NonFiniteError):
    S.force(energies[mine] + (np.inf if last else 0))
with pytest.raises(vmcsr.InputError, match="not negative"):
    vmcsr.geometric_tensor(case.apply_fun, case.params, samples[mine], weights=weights[mine] - 10 * last)
with pytest.raises(vmcsr.InputError, match="differ in the parameters"):
    vmcsr.geometric_tensor(case.apply_fun, ref.random_like(case.params, seed=comm.rank), samples[mine], **options)
with pytest.raises(vmcsr.InputError, match="method is 'fast'"):
    vmcsr.geometric_tensor(case.apply_fun, case.params, samples[mine], method="fast" if last else "auto")
print("checked")
