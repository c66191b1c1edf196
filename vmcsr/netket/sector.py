"""Whether configurations obey the constraint of a NetKet Hilbert space."""

from typing import Any

import netket as nk
import numpy as np


def in_sector(hilbert: Any, configurations: Any) -> bool:
    """True if all of `configurations`, (..., n_sites), lie in the constrained sector."""
    if isinstance(hilbert, nk.hilbert.TensorHilbert):
        ends = np.cumsum([part.size for part in hilbert.subspaces])
        pieces = np.split(np.asarray(configurations), ends[:-1], axis=-1)
        return all(map(in_sector, hilbert.subspaces, pieces))
    constraint = getattr(hilbert, "constraint", None)
    return constraint is None or bool(np.all(constraint(configurations.reshape(-1, hilbert.size))))
