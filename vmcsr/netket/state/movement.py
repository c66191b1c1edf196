"""Whether the chains still move."""

import math
import warnings
from typing import Any

import numpy as np

from vmcsr.errors import VmcsrWarning
from vmcsr.netket.insides import private
from vmcsr.parallel import Communicator


class FrozenChains(VmcsrWarning):
    """Raised as soon as it happens. A job leaves it to its verdict, which can tell a classical ground state."""


class Movement:
    """Warns once when the chains of all ranks freeze, and again only if they have moved in between."""

    def __init__(self) -> None:
        self.frozen = False
        self.acceptance: float | None = None  # of the last draw over all ranks, if the sampler has one

    def check(self, state: Any, statistics: Any, comm: Communicator) -> None:
        """Look at the state's last draw. Collective."""
        accepted, proposed, moving = _counts(state, comm)
        # An eigenstate has no variance either, but its chains move.
        # Unlike `abs` and `**`, these do not raise on the energy of a run that has diverged.
        mean = complex(statistics.mean)
        flat = math.sqrt(max(float(statistics.variance), 0)) <= 1e-12 * math.hypot(mean.real, mean.imag) < math.inf
        frozen = bool((proposed > 0 and accepted == 0) or (flat and not moving))
        if frozen and not self.frozen and comm.rank == 0:
            warnings.warn(
                "The chains are frozen: none of them moves. Unless the ground state is a single configuration, this "
                "is a collapse of the wave function, not convergence. Start again with a smaller learning rate or a "
                "larger diag_shift.",
                FrozenChains,
                stacklevel=3,
            )
        self.frozen, self.acceptance = frozen, float(accepted / proposed) if proposed else None


def acceptance_of(state: Any, comm: Communicator) -> float | None:
    """As `Movement.acceptance`, but 0 also where the moves that were accepted changed nothing. Collective."""
    accepted, proposed, moving = _counts(state, comm)
    return float(accepted / proposed) * bool(moving) if proposed else None


def _counts(state: Any, comm: Communicator) -> np.ndarray:
    """Accepted and proposed moves, and the ranks whose chains are not seen to stand still."""
    samples = np.asarray(state.samples)
    counts = [np.sum(np.asarray(count)) for count in private.move_counts(state.sampler_state) or (0, 0)]
    moved = samples.shape[1] == 1 or np.any(samples != samples[:, :1])
    return comm.host_sum(np.array([*counts, moved], dtype=np.float64))
