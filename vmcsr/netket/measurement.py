"""What one step of `VMC_SR` measures: its rows, their local energies, and the energy over all ranks."""

from typing import Any, NamedTuple

import netket as nk
import numpy as np

from vmcsr.netket import reweighting
from vmcsr.netket.batch import Batch, batch_of
from vmcsr.netket.blurred import blurred, log_psi_of
from vmcsr.netket.estimators import chain_statistics
from vmcsr.optim.safeguard import Reading
from vmcsr.parallel import Communicator
from vmcsr.qgt.unique import distinct_samples

# Where ψ is this much smaller than next to it, a sample adds nothing to S or F, and its gradient may overflow.
_LARGEST_DENSITY = 1e16


class Measurement(NamedTuple):
    batch: Batch
    energies: np.ndarray  # one for each row of the batch
    statistics: Any
    log_sizes: np.ndarray | None = None  # log |ψ| of each row, if the weights needed it

    def reading(self, n_samples: float) -> Reading:
        """The same on all ranks. Few chains give no error bar, and get that of independent samples."""
        energy, spread = np.asarray(self.statistics.mean).real, np.sqrt(abs(float(self.statistics.variance)))
        error = np.fmax(float(self.statistics.error_of_mean), spread / np.sqrt(n_samples))
        return Reading(float(energy), float(error), float(spread))


def exact(state: Any, hamiltonian: Any, comm: Communicator) -> Measurement:
    """Of a `FullSumState`. The local energy is 0 where σ has no weight. Collective."""
    with comm.together():
        batch, psi = batch_of(state, comm), state.to_array()
        h_psi = np.asarray(nk.operator.to_sparse_cached(hamiltonian) @ psi)
        weighted = np.asarray(state.probability_distribution()) != 0
        values = np.divide(h_psi, np.asarray(psi), out=np.zeros_like(h_psi), where=weighted)
    return _measurement(batch, values, None, state.expect(hamiltonian), comm)


def on_samples(state: Any, hamiltonian: Any, comm: Communicator) -> Measurement:
    """Collective."""
    with comm.together():
        batch, found = batch_of(state, comm), state.local_estimators(hamiltonian)
        values = np.asarray(found.data)
    weights = reweighting.normalised(getattr(found, "log_weights", None), comm)
    return _measurement(batch, values, weights, chain_statistics(values, comm, weights), comm)


def on_blurred_samples(state: Any, hamiltonian: Any, comm: Communicator, share: float, step: int) -> Measurement:
    """Collective."""
    origins = np.asarray(state.samples)
    found = blurred(state, origins, hamiltonian, comm, share, step)
    # A sample that was moved onto a zero of ψ is left out. One that was drawn there shows a broken state.
    lost = ~(found.densities < _LARGEST_DENSITY) & np.any(found.samples != origins, axis=-1)
    x = np.where(lost[..., None], origins, found.samples).reshape(lost.size, -1)
    with comm.together(), np.errstate(all="ignore"):
        values, logarithms = np.where(lost, 0, found.energies), np.where(lost, -np.inf, -np.log(found.densities))
        power = getattr(state, "power", 2)
        if (log_sizes := None if power == 2 else log_psi_of(state, x).real) is not None:
            logarithms += (2 - power) * log_sizes.reshape(lost.shape)
    weights = reweighting.normalised(logarithms, comm)
    assert weights is not None
    statistics = chain_statistics(values, comm, weights)

    kept = np.flatnonzero(~lost)
    # Samples that are left out repeat one that is not, with no weight, so that the number of rows stays.
    places, weights = np.where(lost.ravel(), kept[0] if len(kept) else 0, np.arange(lost.size)), weights.ravel()
    if (distinct := distinct_samples(x[places], getattr(state, "unique", "auto"))) is not None:
        places, weights = places[distinct.index], np.bincount(distinct.inverse, weights, len(distinct.index))
    rows = _measurement(Batch(x[places], weights, places, lost.size), values, None, statistics, comm)
    return rows if log_sizes is None else rows._replace(log_sizes=log_sizes[rows.batch.places])


def _measurement(batch: Batch, values: np.ndarray, weights: Any, statistics: Any, comm: Communicator) -> Measurement:
    batch = batch.settled(weights, comm)
    return Measurement(batch, values.reshape(-1)[batch.places], statistics)
