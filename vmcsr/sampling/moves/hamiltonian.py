"""The choice of moves for sampling.moves = "hamiltonian"."""

from vmcsr.sampling.moves import reach
from vmcsr.sampling.moves.exchange import exchange_or_shift
from vmcsr.sampling.moves.move import Fitted, Unsuited
from vmcsr.sampling.space import Change, Space


class OfHamiltonian:
    """The moves that make the changes that H makes, and no others."""

    @classmethod
    def fit(cls, space: Space, changes: set[Change]) -> Fitted:
        """Return a move that makes the Hamiltonian's `changes` in `space`.

        Raises `Unsuited` if there are none, or if they are known not to join all configurations. The result has a
        `doubt` if the space is too large to tell.
        """
        if not changes:
            raise Unsuited("H is diagonal, so it has no moves")
        enough = not space.has_own_constraint and reach.single_steps(space) <= changes
        pieces = 1 if enough and not reach.links(space, changes) else reach.count_pieces(space, changes)
        if pieces and pieces > 1:
            raise Unsuited(f"the moves of H leave the configurations in {pieces} sets, and a chain would stay in one")
        return exchange_or_shift(space, changes, reach.doubt(pieces, 'Set sampling.moves = "auto"'))
