"""What the fast paths need to know about a NetKet Hilbert space."""

import functools
from typing import Any

import netket as nk
import numpy as np

from vmcsr.errors import InputError

_MAX_LOCAL_STATES = 1024  # A Fock space without a cutoff is far too large to list.


@functools.lru_cache(maxsize=32)
def local_states(hilbert: Any) -> tuple[float, ...]:
    """The evenly spaced values that every site can take; or () if the space has no such short list."""
    if isinstance(hilbert, nk.hilbert.HomogeneousHilbert) and 2 <= hilbert.local_size <= _MAX_LOCAL_STATES:
        return tuple(np.asarray(hilbert.local_indices_to_states(np.arange(hilbert.local_size))).tolist())
    return ()


def checked_configurations(hilbert: Any, configurations: Any) -> np.ndarray:
    """Return configurations (..., n_sites) on the host, after checking that they belong to the space."""
    x = np.asarray(configurations)
    if x.shape[-1:] != (hilbert.size,):
        raise InputError(f"Configurations of {hilbert} have {hilbert.size} sites, but these have shape {x.shape}.")
    check_values(hilbert, x, "the configurations")
    return x


def check_values(hilbert: Any, values: np.ndarray, what: str) -> None:
    states = local_states(hilbert)
    if states and not _all_among(values, states):
        raise InputError(
            f"The sites of {hilbert} take the values {list(states)}, but {what} hold "
            f"{values[~np.isin(values, states)][0]}. Use one Hilbert space for the sampler and the operator."
        )


def _all_among(values: np.ndarray, states: tuple[float, ...]) -> bool:
    if len(states) > 4:
        return bool(np.isin(values, states, kind="sort").all())
    return sum(np.count_nonzero(values == state) for state in states) == values.size
