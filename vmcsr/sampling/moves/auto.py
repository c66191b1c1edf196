"""The choice of moves for sampling.moves = "auto"."""

import itertools

import numpy as np

from vmcsr.sampling.moves import reach
from vmcsr.sampling.moves.exchange import exchange_or_shift
from vmcsr.sampling.moves.flip import Flip
from vmcsr.sampling.moves.move import Fitted
from vmcsr.sampling.moves.shift import Shift
from vmcsr.sampling.space import Change, Space

_MAX_SITES_FOR_ALL_PAIRS = 64


class Auto:
    """The moves that make the changes that H makes, and enough others to reach every configuration.

    The changes of H still lead somewhere once ψ has settled in a sector that H conserves.
    """

    @classmethod
    def fit(cls, space: Space, changes: set[Change]) -> Fitted:
        """Return flips, exchanges or a table of moves for `space`, whose Hamiltonian makes these `changes`.

        Where the space has a constraint of its own, the moves may fail to join all configurations. The result has a
        `doubt` if they do fail, or if the space is too large to tell.
        """
        if space.is_free and all(len(change) == 1 for change in changes):
            return Fitted(Flip(np.array(space.local_states, space.probes().dtype)))
        singles = reach.single_steps(space)
        sites = range(space.n_sites)
        if not space.has_own_constraint:
            return exchange_or_shift(space, changes | singles | reach.links(space, changes))
        changes = changes | reach.ever_allowed(space, singles | reach.pair_steps(itertools.pairwise(sites)))
        pieces = reach.count_pieces(space, changes)
        if pieces != 1 and space.n_sites <= _MAX_SITES_FOR_ALL_PAIRS:
            changes |= reach.ever_allowed(space, reach.pair_steps(itertools.combinations(sites, 2)))
            pieces = reach.count_pieces(space, changes)
        remedy = "Compare runs with several values of sampling.seed, or write a script with a sampler of your own"
        return Shift.of(space, changes, reach.doubt(pieces, remedy))
