"""Collectives through MPI: on the host by mpi4py, in compiled code by mpi4py or mpi4jax.

JAX is imported inside the methods, because a communicator exists before JAX may start.
"""

import atexit
import hashlib
import pickle
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from vmcsr.errors import LaunchError
from vmcsr.parallel.communicator import Communicator, Unanimous

if TYPE_CHECKING:
    import jax
    from jax.experimental.buffer_callback import Buffer

    from vmcsr.pytrees import PyTree

T = TypeVar("T")

# JAX copies larger callback operands on its own thread pool, which deadlocks when the pool has one thread.
_LARGEST_PLAIN_CALLBACK = 64 * 1024
# MPI counts in C's int, and some libraries count bytes that way. Larger messages go in pieces.
LARGEST_MESSAGE = 2**30
_EXITED = b""


class Mpi4pyCommunicator(Communicator):
    """The ranks of the mpi4py communicator `comm`. Compiled code calls back into Python for each collective.

    Those calls keep the order of the program.
    """

    backend = "mpi4py"

    def __init__(self, comm: MPI.Intracomm) -> None:
        super().__init__()
        self.rank, self.size = comm.rank, comm.size
        # Private copies, so that our messages never pair with the user's, nor host ones with compiled ones.
        self._host, self._compiled = comm.Dup(), comm.Dup()
        self._meetings = comm.Dup()
        self._n_meetings = 0
        self._abandoned: list[tuple[MPI.Request, np.ndarray]] = []  # MPI owns each buffer until its request ends.
        atexit.register(self._leave)

    def sum(self, tree: "PyTree") -> "PyTree":
        """Return the sum of the pytree `tree` over all ranks. MPI may round it differently on each.

        All leaves are sent as one flat buffer.
        """
        import jax
        import jax.numpy as jnp

        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, tree))
        total = _in_pieces(self._allreduce, jnp.concatenate([leaf.ravel() for leaf in leaves]))
        pieces = jnp.split(total, np.cumsum([leaf.size for leaf in leaves])[:-1])
        sums = [
            (piece if jnp.iscomplexobj(leaf) else piece.real).astype(leaf.dtype).reshape(leaf.shape)
            for piece, leaf in zip(pieces, leaves, strict=True)
        ]
        return jax.tree.unflatten(structure, sums)

    def gather(self, x: "jax.Array") -> "jax.Array":
        """Return every rank's `x`, which all have one shape, stacked along a new first axis."""
        return _in_pieces(self._allgather, x.ravel(), self.size).reshape(self.size, *x.shape)

    def exchange(self, x: "jax.Array") -> "jax.Array":
        """Send `x[r]` to rank r, and return the array whose entry r has come from rank r."""
        return _in_pieces(self._alltoall, x.reshape(self.size, x.size // self.size), self.size).reshape(x.shape)

    def _allreduce(self, x: "jax.Array") -> "jax.Array":
        return self._call(self._compiled.Allreduce, x, x.shape)

    def _allgather(self, x: "jax.Array") -> "jax.Array":
        return self._call(self._compiled.Allgather, x, (self.size, *x.shape))

    def _alltoall(self, x: "jax.Array") -> "jax.Array":
        return self._call(self._compiled.Alltoall, x, x.shape)

    def _call(self, collective: Callable, x: "jax.Array", shape: tuple[int, ...]) -> "jax.Array":
        import jax
        import jax.numpy as jnp
        from jax.experimental import io_callback
        from jax.experimental.buffer_callback import buffer_callback

        def into(result: np.ndarray, operand: np.ndarray) -> np.ndarray:
            operand = np.ascontiguousarray(operand)
            self._count(operand.nbytes)
            collective(operand, result)
            return result

        result = jax.ShapeDtypeStruct(shape, x.dtype)
        if x.size * x.dtype.itemsize <= _LARGEST_PLAIN_CALLBACK or jax.default_backend() != "cpu":
            return io_callback(lambda x: into(np.empty(shape, result.dtype), x), result, x, ordered=True)

        def in_place(_: object, out: "Buffer", x: "Buffer", __: object) -> None:
            into(np.asarray(out), np.asarray(x))

        # A buffer callback copies nothing but is unordered: two tiny ordered callbacks fence it in.
        mark = jax.ShapeDtypeStruct((), jnp.int32)
        before = io_callback(lambda: np.int32(0), mark, ordered=True)
        out = buffer_callback(in_place, result, has_side_effect=True)(x, before)
        io_callback(lambda _: None, None, out.ravel()[0], ordered=True)
        return out

    def host_gather(self, item: T) -> list[T]:
        """Return every rank's picklable `item`, in rank order. Equal ones may be one object. Unequal ones are slow."""
        _finish_compiled_collectives()
        message = pickle.dumps(item)
        self._count(len(message))
        messages = self._gather_bytes(message)
        if messages is None:
            return Unanimous([pickle.loads(message)] * self.size)
        if _EXITED in messages:
            atexit.unregister(self._leave)
            raise LaunchError(
                f"Rank {messages.index(_EXITED)} exited while the others were still working. "
                "Every rank must make the same vmcsr calls, and exit only after the last one."
            )
        items = {message: pickle.loads(message) for message in set(messages)}
        return list(map(items.__getitem__, messages))

    def _gather_bytes(self, message: bytes) -> list[bytes] | None:
        """Return every rank's `message`, or None if they are all the same.

        Mostly they are. A hash shows that, in a time that hardly grows with the number of ranks.
        """
        own = np.frombuffer(hashlib.blake2b(message, digest_size=16).digest(), np.int64)
        largest = np.empty(4, np.int64)
        self._host.Allreduce(np.append(own, ~own), largest, MPI.MAX)
        return None if np.array_equal(largest[:2], ~largest[2:]) else self._host.allgather(message)

    def host_max(self, x: ArrayLike) -> np.ndarray:
        """Return the largest value that each of the real numbers `x` has on any rank, as floats. NaN is the largest."""
        self.barrier()  # notices a rank that has exited
        numbers = np.asarray(x, float)
        is_nan = np.isnan(numbers)  # MPI leaves open what the largest of NaN and a number is.
        operand = np.stack([np.where(is_nan, -np.inf, numbers), is_nan])
        self._count(operand.nbytes)
        self._host.Allreduce(MPI.IN_PLACE, operand, MPI.MAX)
        return np.where(operand[1], np.nan, operand[0])

    def host_broadcast(self, item: T | None, root: int = 0) -> T:
        """Return the picklable `item` of the rank `root`. That of any other rank is ignored, and may be None."""
        self.barrier()
        message = self._host.bcast(pickle.dumps(item) if self.rank == root else None, root)
        self._count(len(message))
        return pickle.loads(message)

    def host_sum(self, x: np.ndarray) -> np.ndarray:
        """Return the sum of the NumPy array `x` over all ranks, with the same bits on each."""
        self.barrier()  # notices a rank that has exited
        operand = np.array(x, order="C")
        total = np.empty_like(operand)
        self._count(operand.nbytes)
        self._host.Reduce(operand, total)
        self._host.Bcast(total)
        return total

    def all_arrive(self, seconds: float) -> bool:
        """Wait until all ranks have called this too, and return True. Return False if they have not within `seconds`.

        MPI cannot take back a collective, so a rank that gives up leaves its part in one open, and the others must not
        take that for its presence. So a meeting is two collectives: a roll call, and then a vote in which each rank
        says whether it has stayed. A rank that comes to an abandoned meeting learns that from the vote, and opens the
        next.
        """
        while True:
            self._n_meetings += 1
            roll_call = self._vote(True)
            if not _ends_within(roll_call[0], seconds):
                self._abandoned += [roll_call, self._vote(False)]
                return False
            request, have_all_stayed = self._vote(True)
            request.Wait()  # Every rank has answered the roll call, and so votes within `seconds`.
            if have_all_stayed[0]:
                return True

    def _vote(self, yes: bool) -> tuple[MPI.Request, np.ndarray]:
        """Start a collective, and return its request and an array that will hold whether all ranks said `yes`."""
        flag = np.array([yes], np.int8)
        return self._meetings.Iallreduce(MPI.IN_PLACE, flag, MPI.MIN), flag

    def abort(self, status: int) -> NoReturn:
        """End every rank now, with the exit `status`."""
        abort_job(status)

    def _count(self, n_bytes: int) -> None:
        self.traffic.collectives += 1
        self.traffic.bytes += n_bytes

    def _leave(self) -> None:
        """Answer the next host collective, so that ranks that go on fail instead of waiting for ever."""
        if not MPI.Is_finalized():
            _finish_compiled_collectives()
            if self._gather_bytes(_EXITED) is None:
                self._close_meetings()

    def _close_meetings(self) -> None:
        """Answer the meetings that others have abandoned, since MPI must not end with open collectives."""
        for _ in range(self._host.allreduce(self._n_meetings, MPI.MAX) - self._n_meetings):
            self._abandoned += [self._vote(False), self._vote(False)]
        MPI.Request.Waitall([request for request, _ in self._abandoned])


class Mpi4jaxCommunicator(Mpi4pyCommunicator):
    """The ranks of an mpi4py communicator, whose compiled code calls MPI directly."""

    backend = "mpi4jax"

    def _allreduce(self, x: "jax.Array") -> "jax.Array":
        import mpi4jax

        return mpi4jax.allreduce(x, MPI.SUM, comm=self._compiled)

    def _allgather(self, x: "jax.Array") -> "jax.Array":
        import mpi4jax

        return mpi4jax.allgather(x, comm=self._compiled)

    def _alltoall(self, x: "jax.Array") -> "jax.Array":
        import mpi4jax

        return mpi4jax.alltoall(x, comm=self._compiled)


def _in_pieces(collective: Callable[["jax.Array"], "jax.Array"], x: "jax.Array", rows: int = 1) -> "jax.Array":
    """Apply `collective` to `x` in pieces along its last axis. The result of each piece has so many `rows`."""
    import jax.numpy as jnp

    width = max(1, LARGEST_MESSAGE // (rows * x.dtype.itemsize))
    if x.shape[-1] <= width:
        return collective(x)
    return jnp.concatenate([collective(x[..., first : first + width]) for first in range(0, x.shape[-1], width)], -1)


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


def _ends_within(request: MPI.Request, seconds: float) -> bool:
    """Poll `request`: busily at first, since ranks mostly come together, and then in a way that frees the core."""
    start = time.monotonic()
    while not request.Test():
        waited = time.monotonic() - start
        if waited > seconds:
            return False
        time.sleep(1e-3 if waited > 1e-2 else 0)
    return True
