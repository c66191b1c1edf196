"""The parameters of a pair-product state, from those of one with more ties or fewer factors. In NumPy alone."""

import numpy as np

from vmcsr.errors import InputError
from vmcsr.models.pair.form import NAMES, Form

# A projection has no slope along what breaks a former tie, so that needs a push; relative to the entries of f.
_PUSH = 0.01
_FAINT = 0.4  # new hidden units, relative to those of a fresh start


def grown(
    earlier: Form, form: Form, saved: dict[str, np.ndarray], fresh: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return the parameters with which a pair-product state of a freer form starts from an earlier one, by name.

    ψ stays nearly as it is. If f has more parameters than before, they get a small random push, and new hidden units
    start with faint weights. Raises InputError if `form` cannot hold the earlier state.

    Args:
        earlier: the form of the earlier state.
        form: the form of the new state.
        saved: the parameters of the earlier state, by name.
        fresh: newly initialised parameters of the new state, by name.
    """
    old = earlier.matrices(saved)
    ties = form.ties
    gains_a_spin = earlier.total_spin is None and form.total_spin is not None
    if gains_a_spin and (old.weights is not None or (old.couplings is not None and not form.fermions)):
        raise InputError(
            "ansatz.total_spin cannot follow a state with an RBM factor, or one of spins with a Jastrow factor. Set it "
            "from the first stage on"
        )
    params = {name: _FAINT * array if name == "kernel" else 0 * array for name, array in fresh.items()}
    for name, tied, matrix in (NAMES.pairs, ties.pairs, old.pairs), (NAMES.couplings, ties.couplings, old.couplings):
        if matrix is None:
            continue
        nearest = tied.nearest(matrix) if tied else None
        may_lose_spins = name == NAMES.couplings and gains_a_spin  # Their couplings would break the total spin.
        if nearest is None or not (may_lose_spins or np.allclose(tied.of(nearest), matrix, atol=1e-6)):
            raise InputError("ansatz.cell, antiperiodic, pairs and jastrow may only change so as to free parameters")
        params[name] = nearest
    pairs = params["pairs"]
    if pairs.size > saved["pairs"].size:
        params["pairs"] = pairs + _PUSH * abs(pairs).mean() * np.random.default_rng(0).normal(size=pairs.shape)
    if old.weights is None:
        return params

    covered = set()
    filters = []  # A filter stands for all the units that the new group makes of it.
    for unit, weights in enumerate(old.weights.T):
        if weights.tobytes() not in covered:
            covered |= {weights[permutation].tobytes() for permutation in form.mode_group}
            filters.append(unit)
    if len(filters) > form.n_filters or len(filters) * len(form.mode_group) > old.weights.shape[1]:
        raise InputError("ansatz.alpha may only grow, and so may ansatz.cell")
    for name, array in (NAMES.weights, old.weights[: form.n_inputs]), (NAMES.bias, old.bias):
        if array is not None:
            params[name] = np.concatenate([array[..., filters], params[name][..., len(filters) :]], axis=-1)
    return params
