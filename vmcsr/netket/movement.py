"""Whether the chains still move."""

import math
import warnings
from typing import Any

import numpy as np

from vmcsr.errors import VmcsrWarning
from vmcsr.parallel import Communicator


class Movement:
    """Warns once when the chains of all ranks freeze, and again only if they have moved in between."""

    def __init__(self) -> None:
        self.frozen = False

    def check(self, state: Any, statistics: Any, comm: Communicator) -> float | None:
        """The acceptance of the state's last draw over all ranks, if its sampler has one. Collective."""
        samples = np.asarray(state.samples)
        counts = [np.sum(np.asarray(getattr(state.sampler_state, name, 0))) for name in _COUNTERS]
        moved = np.any(samples != samples[:, :1])
        accepted, proposed, moving = comm.host_sum(np.array([*counts, moved], dtype=np.float64))
        # An eigenstate has no variance either, but its chains move.
        # Unlike `abs` and `**`, these do not raise on the energy of a run that has diverged.
        mean = complex(statistics.mean)
        flat = math.sqrt(max(float(statistics.variance), 0)) <= 1e-12 * math.hypot(mean.real, mean.imag) < math.inf
        frozen = bool((proposed > 0 and accepted == 0) or (flat and not moving and samples.shape[1] > 1))
        if frozen and not self.frozen and comm.rank == 0:
            warnings.warn(
                "The chains are frozen: none of them moves. This is a collapse of the wave function onto a "
                "few configurations, not convergence. Start again with a smaller learning rate or a larger "
                "diag_shift.",
                VmcsrWarning,
                stacklevel=3,
            )
        self.frozen = frozen
        return float(accepted / proposed) if proposed else None


_COUNTERS = ("n_accepted_proc", "n_steps_proc")
