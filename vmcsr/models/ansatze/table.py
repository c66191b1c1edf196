"""The keys of kind = "table", which starts from a diagonalisation."""

import functools
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import scipy.linalg

from vmcsr.models.ansatze.base import Ansatz, Work
from vmcsr.models.constant import Constant
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import Sector

if TYPE_CHECKING:
    import flax.linen as nn

MOST_STATES = 4096
_SMALLEST_AMPLITUDE = 1e-14  # It stands for a zero, whose logarithm would not be finite.


class TableAnsatz(Ansatz, frozen=True, kw_only=True):
    """This table has an amplitude for each of up to 4,096 configurations. It starts exact, and needs no chains."""

    is_sampled_exactly: ClassVar = True

    @property
    def starts_from_mean_field(self) -> bool:
        """True, since heat would only undo the exact start."""
        return True

    @property
    def may_start_exact(self) -> bool:
        """True, since the first amplitudes are from a diagonalisation."""
        return True

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        """Check that `hamiltonian` has few enough configurations, and return the ansatz."""
        hilbert = hamiltonian.hilbert()
        if not hilbert.is_indexable or hilbert.n_states > MOST_STATES:
            raise self.refusal(f'takes at most {MOST_STATES} configurations: set it to "auto"')
        return self

    def is_positive(self) -> bool:
        """Return False, since the amplitudes may have either sign."""
        return False

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> "nn.Module":
        """Return the table of the ground state of `hamiltonian`. It is not projected on any `sector`."""
        from vmcsr.models.table import AmplitudeTable

        state = _ground_state(hamiltonian)
        dtype = np.dtype(self.dtype or state.dtype)
        start = state.astype(np.result_type(dtype, np.complex64) if np.iscomplexobj(state) else dtype)
        return AmplitudeTable(hamiltonian.hilbert(), Constant.of(start))

    def work(self, hamiltonian: Hamiltonian, sector: Sector) -> Work:
        """Return the cost of looking amplitudes up for `hamiltonian`. It is the same in any `sector`."""
        n_states = hamiltonian.hilbert().n_states
        return Work(2e-7, 2e-9 * n_states, n_states)


@functools.lru_cache(maxsize=1)
def _ground_state(hamiltonian: Hamiltonian) -> np.ndarray:
    """Return the lowest eigenvector of `hamiltonian`, with its largest amplitude made 1."""
    matrix = np.real_if_close(hamiltonian.operator().to_dense())
    state = scipy.linalg.eigh(matrix, subset_by_index=[0, 0])[1][:, 0]
    state = state / state[abs(state).round(9).argmax()]
    return np.where(abs(state) > _SMALLEST_AMPLITUDE, state, _SMALLEST_AMPLITUDE)
