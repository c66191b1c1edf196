"""Run under mpirun: every collective against the value that it must have."""

import os

import vmcsr
from vmcsr.parallel import get_communicator

vmcsr.prepare_process()

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
import pytest  # noqa: E402
from mpi4py import MPI  # noqa: E402

from vmcsr.parallel import mpi  # noqa: E402

jax.config.update("jax_enable_x64", True)
comm = get_communicator()
rank, size = comm.rank, comm.size
total = size * (size + 1) // 2
assert comm.backend == os.environ["VMCSR_MPI"]
assert get_communicator(MPI.COMM_WORLD) is comm
assert get_communicator(MPI.COMM_SELF).backend == "serial"

mine = {"a": jnp.full((2, 3), rank + 1.0), "b": jnp.complex64(1j * (rank + 1)), "n": jnp.int32(rank + 1)}
traced = jax.jit(comm.sum).lower(mine)
assert comm.traffic.collectives == 0, "tracing must not communicate"
summed = jax.block_until_ready(traced.compile()(mine))
assert comm.traffic.collectives == (comm.backend == "mpi4py"), "three leaves, one buffer"
assert jax.tree.map(lambda x: x.dtype, summed) == jax.tree.map(lambda x: x.dtype, mine)
assert (summed["a"] == total).all() and summed["b"] == 1j * total and summed["n"] == total


@jax.jit
def independent_sums(large, small):
    def step(_, carry):
        return tuple(c + comm.sum(x) for c, x in zip(carry, (large, small, 2 * large), strict=True))

    return jax.lax.fori_loop(0, 5, step, (0 * large, 0 * small, 0 * large))


results = independent_sums(jnp.full(300_000, rank + 1.0), jnp.full(3, 10.0 * (rank + 1)))
assert [float(x.min()) for x in results] == [5 * total, 50 * total, 10 * total]

for width in (2, 20_000):
    sent = jnp.broadcast_to(10.0 * rank + jnp.arange(size)[:, None], (size, width))
    np.testing.assert_array_equal(jax.jit(comm.exchange)(sent)[:, -1], 10 * np.arange(size) + rank)
    np.testing.assert_array_equal(jax.jit(comm.gather)(sent)[:, 0, -1], 10 * np.arange(size))

# What is too large for one message goes in pieces, the last of them shorter.
mpi.LARGEST_MESSAGE, largest, before = 96, mpi.LARGEST_MESSAGE, comm.traffic.collectives
sent = 100.0 * rank + jnp.arange(size * 10.0).reshape(size, 2, 5)
everyone = np.stack(comm.host_gather(np.asarray(sent)))
found = jax.jit(lambda x: (comm.sum(x), comm.gather(x), comm.exchange(x)))(sent)
jax.tree.map(np.testing.assert_array_equal, found, (everyone.sum(axis=0), everyone, everyone[:, rank]))
assert comm.traffic.collectives - before == 1 + (3 + 8 + 3) * (comm.backend == "mpi4py")
mpi.LARGEST_MESSAGE = largest

assert comm.host_sum(np.array([rank + 1.0])) == total
np.testing.assert_array_equal(comm.host_max([rank, -rank, np.nan if rank == 1 else 5]), [size - 1, 0, np.nan])
assert comm.host_broadcast(f"from {rank}", root=1) == "from 1"
assert comm.any(rank == 1) and not comm.any(False)
assert [i for part in comm.host_gather(comm.share(7)) for i in part] == list(range(7))
comm.require_same("the parameters", {"w": jnp.ones(3)})
with pytest.raises(vmcsr.InputError, match="Ranks 0 and 1 differ in the parameters"):
    comm.require_same("the parameters", {"w": jnp.ones(3) + 1e-15 * rank})
with pytest.raises(OSError, match="disk full"), comm.together():
    if rank == 1:
        raise OSError("disk full")
print("checked")
