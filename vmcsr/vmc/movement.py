"""Whether the chains still move."""

import math
import warnings
from typing import NamedTuple

import numpy as np

from vmcsr.errors import VmcsrWarning
from vmcsr.parallel import Communicator
from vmcsr.vmc.samples import Samples


class Movement(NamedTuple):
    """How the chains of all ranks have moved in one draw.

    Attributes:
        accepted, proposed: the numbers of moves. A direct sampler proposes none.
        is_seen_to_move: false if every chain gave several samples, all of them the same.
    """

    accepted: float = 0.0
    proposed: float = 0.0
    is_seen_to_move: bool = True

    @classmethod
    def of(cls, samples: Samples) -> "Movement":
        """Return the movement in the draw that gave `samples`. All ranks must call it."""
        has_moved = samples.chain_length == 1 or np.any(samples.x != samples.x[:, :1])
        own = np.array([*samples.chains.move_counts, has_moved], dtype=np.float64)
        accepted, proposed, moving_ranks = samples.comm.host_sum(own)
        return cls(accepted, proposed, bool(moving_ranks))

    @property
    def acceptance(self) -> float | None:
        """The share of the moves that were accepted, or None if none was proposed."""
        return float(self.accepted / self.proposed) if self.proposed else None

    def is_frozen(self, mean: complex, variance: float) -> bool:
        """Return whether the chains are frozen, given the `mean` and the `variance` of a local value on their samples.

        An eigenstate has no variance either, but its chains move.
        """
        # Unlike `abs` and `**`, these do not raise on the energy of a run that has diverged.
        is_flat = math.sqrt(max(variance, 0)) <= 1e-12 * math.hypot(mean.real, mean.imag) < math.inf
        return bool((self.proposed > 0 and self.accepted == 0) or (is_flat and not self.is_seen_to_move))


def warn_of_frozen_chains(comm: Communicator) -> None:
    """Raise the warning on rank 0 of `comm`. A job leaves this to its verdict, which can tell a classical state."""
    if comm.rank == 0:
        warnings.warn(
            "The chains are frozen: none of them moves. Unless the ground state is a single configuration, this "
            "is a collapse of the wave function, not convergence. Start again with a smaller learning rate or a "
            "larger diag_shift.",
            VmcsrWarning,
            stacklevel=4,
        )
