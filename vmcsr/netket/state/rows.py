"""What a variational state hands to a solver: this rank's configurations and their weights."""

from typing import Any, NamedTuple

import netket as nk
import numpy as np

from vmcsr.errors import InputError
from vmcsr.netket.devices import require_one_device
from vmcsr.netket.state.mc_state import MCState
from vmcsr.parallel import Communicator, get_communicator
from vmcsr.qgt.unique import distinct_samples


class Rows(NamedTuple):
    """This rank's configurations, with repeats merged. The weights of all ranks are on one scale."""

    samples: Any  # (rows, n_sites)
    weights: np.ndarray  # (rows,)
    places: np.ndarray  # (rows,) where each row is in the state's flattened samples, or in the basis
    unmerged: int  # how many rows there would be without merging

    def settled(self, weights: np.ndarray | None, comm: Communicator) -> "Rows":
        """With `weights`, one for each of the state's samples, and merged as far as all ranks are. Collective.

        Code is compiled for the numbers of rows of all ranks, so these must not vary rank by rank.
        """
        rows = len(self.places)
        extra = min(max(comm.host_gather(rows)), self.unmerged) - rows
        own = self.weights if weights is None else self.weights * weights.ravel()[self.places]
        if not extra:
            return self._replace(weights=own)
        order = np.append(np.arange(rows), np.zeros(extra, int))
        return Rows(self.samples[order], np.pad(own, (0, extra)), self.places[order], self.unmerged)


def communicator_of(state: Any, comm: Any = None) -> Communicator:
    """The ranks that share `state`. Refuses a state that would give each rank an answer of its own."""
    if isinstance(state, MCState):
        if comm is not None and get_communicator(comm) is not state.comm:
            raise InputError("comm differs from the state's communicator: pass it to MCState only.")
        return state.comm
    if not isinstance(state, nk.vqs.MCState | nk.vqs.FullSumState):
        raise InputError(f"vmcsr needs an MCState or a FullSumState, not a {type(state).__name__}.")
    require_one_device()
    ranks = get_communicator(comm)
    if ranks.size > 1 and not isinstance(state, nk.vqs.FullSumState):
        raise InputError(
            f"NetKet's {type(state).__name__} knows nothing of MPI: each of the {ranks.size} ranks would "
            f"use its own samples only. {advice_for(state)}"
        )
    return ranks


def advice_for(state: Any) -> str:
    """What to do about one of NetKet's own sampled states on several ranks."""
    if isinstance(state, nk.vqs.VariationalMixedState):
        return "Density matrices run on one rank only: start the script without mpirun or srun."
    return "Build the state with vmcsr.netket.MCState, which takes the arguments of netket.vqs.MCState."


def rows_of(state: Any, comm: Communicator) -> Rows:
    """The rows of this rank, with repeated samples merged where that pays. Not collective."""
    if isinstance(state, nk.vqs.FullSumState):
        index = np.asarray(comm.share(state.hilbert.n_states), dtype=np.int64)
        weights = np.asarray(state.probability_distribution())[index]
        return Rows(np.asarray(state.hilbert.all_states())[index], weights, index, len(index))
    samples = np.asarray(state.samples)
    samples = samples.reshape(-1, samples.shape[-1])
    discrete = isinstance(state.hilbert, nk.hilbert.DiscreteHilbert)
    distinct = distinct_samples(samples, unique=getattr(state, "unique", "auto")) if discrete else None
    if distinct is None:
        return Rows(samples, np.ones(len(samples)), np.arange(len(samples)), len(samples))
    return Rows(distinct.samples, np.asarray(distinct.counts, np.float64), np.asarray(distinct.index), len(samples))
