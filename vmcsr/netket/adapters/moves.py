"""The NetKet rule for a kind of move, fitted to a Hamiltonian."""

from typing import Any, NamedTuple

import netket as nk
import numpy as np

from vmcsr.errors import InputError
from vmcsr.netket.adapters.elements import leads_out, survey
from vmcsr.netket.adapters.move_rule import MoveRule
from vmcsr.netket.adapters.spaces import NetKetSpace
from vmcsr.sampling.moves import MOVES, reach
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.flip import Flip
from vmcsr.sampling.moves.move import Unsuited
from vmcsr.sampling.space import Change, Space


class ChosenMoves(NamedTuple):
    rule: Any  # NetKet's
    proposals_per_site: int = 1  # in a sweep
    doubt: str | None = None  # why the chains may miss configurations, and what to try


def choose_moves(name: str, hamiltonian: Any) -> ChosenMoves:
    """`name` is one of `MOVES`. Raises InputError if it cannot work. The same on every rank."""
    space = NetKetSpace(hamiltonian.hilbert)
    try:
        move, *others = MOVES[name].fit(space, _changes_of(hamiltonian, space))
    except Unsuited as cause:
        raise InputError(f'sampling.moves = "{name}": {cause}. Set it to "auto"') from None
    if type(move) is Flip:
        return ChosenMoves(nk.sampler.rules.LocalRule(), *others)
    if type(move) is Exchange:
        return ChosenMoves(nk.sampler.rules.ExchangeRule(clusters=move.pairs), *others)
    return ChosenMoves(MoveRule(move, tests_constraint=space.has_own_constraint), *others)


def _changes_of(hamiltonian: Any, space: Space) -> set[Change]:
    """Those that H makes from random configurations. Refuses an H that leads out of its own space."""
    changes = set()
    for x, found, new in survey(hamiltonian, space):
        # Whether a change keeps a sum is the same for every configuration; other constraints depend on it.
        tested = np.append(new, np.arange(len(found.rows))[: 4096 * space.has_own_constraint])
        if not reach.allowed(space, x, found.rows[tested], found.sites[tested], found.steps[tested]).all():
            raise leads_out(hamiltonian)
        for sites, steps in zip(found.sites[new].tolist(), found.steps[new].tolist(), strict=True):
            change = sorted((site, step) for site, step in zip(sites, steps, strict=True) if step)
            changes.add(tuple((site, step if change[0][1] > 0 else -step) for site, step in change))
    return changes
