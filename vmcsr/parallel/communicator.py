"""The communicator's interface, and its serial form."""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from vmcsr.errors import InputError
from vmcsr.parallel.leaves import checksum

if TYPE_CHECKING:
    import jax
    import numpy as np
    from numpy.typing import ArrayLike

    from vmcsr.pytrees import PyTree

T = TypeVar("T")


@dataclass
class Traffic:
    """Collectives that this rank has made, and the bytes that it put into them.

    mpi4jax makes compiled collectives without Python, so only the mpi4py back end counts those.
    """

    collectives: int = 0
    bytes: int = 0


class Unanimous(list[T]):
    """The result of `host_gather` if all ranks have given the same item. Its first entry then stands for all."""


class Communicator:
    """Collectives over all ranks. This base class is one rank alone; it is hashed by identity.

    The methods up to `agreed_sum` work inside `jit` and loops. The others are for Python code only.
    """

    backend = "serial"
    rank = 0
    size = 1

    def __init__(self) -> None:
        self.traffic = Traffic()

    def __deepcopy__(self, memo: dict) -> "Communicator":
        return self

    def sum(self, tree: "PyTree") -> "PyTree":
        """Return the sum of the pytree `tree` over all ranks. MPI may round it differently on each.

        All leaves are sent as one flat buffer.
        """
        return tree

    def gather(self, x: "jax.Array") -> "jax.Array":
        """Return every rank's `x`, which all have one shape, stacked along a new first axis."""
        return x[None]

    def exchange(self, x: "jax.Array") -> "jax.Array":
        """Send `x[r]` to rank r, and return the array whose entry r has come from rank r."""
        return x

    def from_rank_zero(self, tree: "PyTree") -> "PyTree":
        """Return rank 0's `tree`. Hosts of different kinds round differently, and the ranks must not drift apart."""
        import jax

        return self.sum(jax.tree.map(jax.numpy.zeros_like, tree) if self.rank else tree)

    def agreed_sum(self, tree: "PyTree") -> "PyTree":
        """Return the sum of `tree` over all ranks, with the same bits on each. It takes two collectives.

        Whatever decides something, or reaches the user, needs this rather than `sum`.
        """
        return self.from_rank_zero(self.sum(tree))

    def host_gather(self, item: T) -> list[T]:
        """Return every rank's picklable `item`, in rank order. Equal ones may be one object.

        Unequal items take a time that grows with the number of ranks. Within a step, use `host_sum` or `host_max`.
        """
        return [item]

    def host_sum(self, x: "np.ndarray") -> "np.ndarray":
        """Return the sum of the NumPy array `x` over all ranks, with the same bits on each."""
        return x

    def host_max(self, x: "ArrayLike") -> "np.ndarray":
        """Return the largest value that each of the real numbers `x` has on any rank, as floats. NaN is the largest."""
        import numpy as np

        return np.asarray(x, float)

    def host_broadcast(self, item: T | None, root: int = 0) -> T:
        """Return the picklable `item` of the rank `root`. That of any other rank is ignored, and may be None."""
        return cast(T, item)

    def any(self, flag: object) -> bool:
        """Return whether `flag` is true on some rank."""
        flags = self.host_gather(bool(flag))
        return flags[0] if isinstance(flags, Unanimous) else any(flags)

    def barrier(self) -> None:
        """Wait until all ranks have called this."""
        self.host_gather(None)

    def all_arrive(self, seconds: float) -> bool:
        """Wait until all ranks have called this too, and return True. Return False if they have not within `seconds`.

        It guards a collective that a user's code may reach on one rank alone. A call that fails harms no later one.
        """
        return True

    def abort(self, status: int) -> NoReturn:
        """End every rank now, with the exit `status`."""
        sys.exit(status)

    def share(self, n: int) -> range:
        """Return this rank's contiguous part of `n` items. The first n % size ranks get one more."""
        each, extra = divmod(n, self.size)
        start = self.rank * each + min(self.rank, extra)
        return range(start, start + each + (self.rank < extra))

    def require_same(self, what: str, tree: "PyTree") -> None:
        """Raise InputError on all ranks unless `tree`, which the message calls `what`, has the same bits on all."""
        if self.size > 1:
            require_equal(what, self.host_gather(checksum(tree)))

    @contextmanager
    def together(self) -> Iterator[None]:
        """Raise on all ranks what the block raises on any. The block must make no collective."""
        try:
            yield
        except Exception as error:
            self.host_gather(_portable(error))
            raise
        _raise_first(self.host_gather(None))

    def gather_or_raise(self, work: Callable[[], tuple[Any, Any]]) -> tuple[Any, list[Any]]:
        """Do what `together` and `host_gather` do, in one collective.

        `work()` returns (kept, shared). The result is this rank's `kept` and every rank's `shared`.
        """
        try:
            kept, shared = work()
        except Exception as error:
            self.host_gather(_portable(error))
            raise
        return kept, _raise_first(self.host_gather(shared))


# Compiled code is cached per communicator, so all that run alone share this one.
SERIAL = Communicator()


def _raise_first(per_rank: list[T]) -> list[T]:
    for rank, item in enumerate(per_rank[:1] if isinstance(per_rank, Unanimous) else per_rank):
        if isinstance(item, Exception):
            item.add_note(f"Raised on rank {rank}.")
            raise item
    return per_rank


def require_equal(what: str, per_rank: list[T]) -> None:
    """Raise InputError unless the values `per_rank`, which the message calls `what`, are all the same."""
    odd = next((rank for rank, value in enumerate(per_rank) if value != per_rank[0]), None)
    if odd is not None:
        raise InputError(
            f"Ranks 0 and {odd} differ in {what}. Build the same on every rank: "
            "give random generators a fixed seed, and let nothing in it depend on the rank."
        )


def _portable(error: Exception) -> Exception:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
