"""Collectives through MPI: on the host by mpi4py, in compiled code by mpi4py or mpi4jax.

JAX is imported inside the methods, because a communicator exists before JAX may start.
"""

import atexit
import pickle
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI

from vmcsr.errors import LaunchError
from vmcsr.parallel.communicator import Communicator

# JAX copies larger callback operands on its own thread pool, which deadlocks when the pool has one thread.
_LARGEST_PLAIN_CALLBACK = 64 * 1024
_EXITED = b""


class Mpi4pyCommunicator(Communicator):
    """Compiled code calls back into Python, in program order, for each collective."""

    backend = "mpi4py"

    def __init__(self, comm: Any) -> None:
        super().__init__()
        self.rank, self.size = comm.rank, comm.size
        # Private copies, so that our messages never pair with the user's, nor host ones with compiled ones.
        self._host, self._compiled = comm.Dup(), comm.Dup()
        atexit.register(self._leave)

    def sum(self, tree: Any) -> Any:
        import jax
        import jax.numpy as jnp

        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, tree))
        total = self._allreduce(jnp.concatenate([leaf.ravel() for leaf in leaves]))
        pieces = jnp.split(total, np.cumsum([leaf.size for leaf in leaves])[:-1])
        sums = [
            (piece if jnp.iscomplexobj(leaf) else piece.real).astype(leaf.dtype).reshape(leaf.shape)
            for piece, leaf in zip(pieces, leaves, strict=True)
        ]
        return jax.tree.unflatten(structure, sums)

    def _allreduce(self, x: Any) -> Any:
        return self._call(self._compiled.Allreduce, x, x.shape)

    def gather(self, x: Any) -> Any:
        return self._call(self._compiled.Allgather, x, (self.size, *x.shape))

    def exchange(self, x: Any) -> Any:
        return self._call(self._compiled.Alltoall, x, x.shape)

    def _call(self, collective: Callable, x: Any, shape: tuple[int, ...]) -> Any:
        import jax
        import jax.numpy as jnp
        from jax.experimental import io_callback
        from jax.experimental.buffer_callback import buffer_callback

        def into(result: np.ndarray, operand: Any) -> np.ndarray:
            operand = np.ascontiguousarray(operand)
            self._count(operand.nbytes)
            collective(operand, result)
            return result

        result = jax.ShapeDtypeStruct(shape, x.dtype)
        if x.size * x.dtype.itemsize <= _LARGEST_PLAIN_CALLBACK or jax.default_backend() != "cpu":
            return io_callback(lambda x: into(np.empty(shape, result.dtype), x), result, x, ordered=True)

        def in_place(_: Any, out: Any, x: Any, __: Any) -> None:
            into(np.asarray(out), np.asarray(x))

        # A buffer callback copies nothing but is unordered: two tiny ordered callbacks fence it in.
        mark = jax.ShapeDtypeStruct((), jnp.int32)
        before = io_callback(lambda: np.int32(0), mark, ordered=True)
        out = buffer_callback(in_place, result, has_side_effect=True)(x, before)
        io_callback(lambda _: None, None, out.ravel()[0], ordered=True)
        return out

    def host_gather(self, item: Any) -> list[Any]:
        _finish_compiled_collectives()
        message = pickle.dumps(item)
        self._count(len(message))
        messages = self._host.allgather(message)
        if _EXITED in messages:
            atexit.unregister(self._leave)
            raise LaunchError(
                f"Rank {messages.index(_EXITED)} exited while the others were still working. "
                "Every rank must make the same vmcsr calls, and exit only after the last one."
            )
        return [pickle.loads(message) for message in messages]

    def host_sum(self, x: Any) -> Any:
        self.barrier()  # notices a rank that has exited
        operand = np.array(x, order="C")
        total = np.empty_like(operand)
        self._count(operand.nbytes)
        self._host.Allreduce(operand, total)
        return total

    def abort(self, status: int) -> NoReturn:
        abort_job(status)

    def _count(self, n_bytes: int) -> None:
        self.traffic.collectives += 1
        self.traffic.bytes += n_bytes

    def _leave(self) -> None:
        """Answer the next host collective, so that ranks that go on fail instead of waiting for ever."""
        if not MPI.Is_finalized():
            _finish_compiled_collectives()
            self._host.allgather(_EXITED)


class Mpi4jaxCommunicator(Mpi4pyCommunicator):
    """Compiled code calls MPI directly."""

    backend = "mpi4jax"

    def _allreduce(self, x: Any) -> Any:
        import mpi4jax

        return mpi4jax.allreduce(x, MPI.SUM, comm=self._compiled)

    def gather(self, x: Any) -> Any:
        import mpi4jax

        return mpi4jax.allgather(x, comm=self._compiled)

    def exchange(self, x: Any) -> Any:
        import mpi4jax

        return mpi4jax.alltoall(x, comm=self._compiled)


def abort_job(status: int) -> NoReturn:
    """End every rank of the job with `status`."""
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(0.3)  # the launcher drops output that it has not yet forwarded
    MPI.COMM_WORLD.Abort(status)
    raise SystemExit(status)


def _finish_compiled_collectives() -> None:
    if "jax" in sys.modules:
        sys.modules["jax"].effects_barrier()
