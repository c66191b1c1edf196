"""Fit a kind of move to a Hamiltonian, from the changes that its elements make."""

import numpy as np

from vmcsr.errors import InputError
from vmcsr.sampling.connections import Operator
from vmcsr.sampling.elements import leads_out, survey
from vmcsr.sampling.moves import MOVES, reach
from vmcsr.sampling.moves.move import Fitted, Unsuited
from vmcsr.sampling.space import Change, Space

_TESTED_ELEMENTS = 4096  # of each draw, against a constraint that is no fixed sum


def fit_moves(name: str, hamiltonian: Operator, space: Space) -> Fitted:
    """Return the move that `name` has in `MOVES`, fitted to `hamiltonian` on `space`. It is the same on every rank.

    It raises InputError if that kind of move cannot work there.
    """
    try:
        return MOVES[name].fit(space, _changes_of(hamiltonian, space))
    except Unsuited as cause:
        raise InputError(f'sampling.moves = "{name}": {cause}. Set it to "auto"') from None


def _changes_of(hamiltonian: Operator, space: Space) -> set[Change]:
    """Return the changes that H makes from random configurations. An H that leads out of its space is refused."""
    changes = set()
    for x, found, new in survey(hamiltonian, space):
        # Whether a change keeps a sum is the same for every configuration, but other constraints depend on it.
        others = np.arange(len(found.rows))[: _TESTED_ELEMENTS if space.has_own_constraint else 0]
        tested = np.append(new, others)
        if not reach.allowed(space, x, found.rows[tested], found.sites[tested], found.steps[tested]).all():
            raise leads_out(space)
        for sites, steps in zip(found.sites[new].tolist(), found.steps[new].tolist(), strict=True):
            change = sorted((site, step) for site, step in zip(sites, steps, strict=True) if step)
            changes.add(tuple((site, step if change[0][1] > 0 else -step) for site, step in change))
    return changes
