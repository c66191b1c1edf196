"""The moves of a job's chains, and whether they reach every configuration of its Hilbert space.

Two kinds of move are enough for any space whose only constraints are fixed sums: a step of one level at each
free site, and the transfer of one level between the sites of a connected graph within each sum. "auto" adds them
to the moves of H, which still lead somewhere once ψ has settled in a sector that H conserves.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import netket as nk
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vmcsr.errors import InputError
from vmcsr.jobs.elements import leads_out, padded, survey
from vmcsr.jobs.job import Job
from vmcsr.jobs.space import Space
from vmcsr.netket.fast.shift_rule import ShiftRule, obeys_constraints
from vmcsr.sampling.rules import Shift

_MAX_LISTED_STATES = 2**16
_MAX_SITES_FOR_ALL_PAIRS = 64

# The sites that change, in rising order, each with its step in levels. The first step is positive, and the way
# back is the same move.
Move = tuple[tuple[int, int], ...]


class Moves(NamedTuple):
    rule: Any  # NetKet's
    proposals_per_site: int = 1  # in a sweep
    doubt: str | None = None  # why the chains may miss configurations, and what to try


def choose_moves(job: Job, hamiltonian: Any) -> Moves:
    """What sampling.moves asks for. Raises InputError if that cannot work. The same on every rank."""
    if "system" not in job.sources and job.moves == "auto":
        return _for_model(job, hamiltonian.hilbert)
    space = Space(hamiltonian.hilbert)
    try:
        return _CHOICES[job.moves](space, _moves_of(hamiltonian, space))
    except _Unsuited as cause:
        raise InputError(f'sampling.moves = "{job.moves}": {cause}. Set it to "auto"') from None


def doubt_about_moves(job: Job, hamiltonian: Any, sampler: Any) -> str | None:
    return None if sampler.is_exact else choose_moves(job, hamiltonian).doubt


class _Unsuited(Exception):
    """Why a choice of moves cannot work."""


def _for_model(job: Job, hilbert: Any) -> Moves:
    if not hilbert.constrained:
        return Moves(nk.sampler.rules.LocalRule())
    pairs = sorted({(i, j) for i, j, _ in job.bonds})
    # Without moves between the pieces of a bond list, each would keep its initial magnetisation.
    _, firsts = np.unique(_components(pairs, job.n_sites), return_index=True)
    pairs += [(int(firsts[0]), int(first)) for first in firsts[1:]]
    if job["system"]["model"] == "hubbard":
        pairs += [(i + job.n_sites, j + job.n_sites) for i, j in pairs]
    return Moves(nk.sampler.rules.ExchangeRule(clusters=pairs))


def _auto(space: Space, own: set[Move]) -> Moves:
    if space.is_free and all(len(move) == 1 for move in own):
        return Moves(nk.sampler.rules.LocalRule())
    if not space.has_own_constraint:
        return _from_table(space, own | _single_steps(space) | _links(space, own))
    moves = own | _ever_allowed(space, _single_steps(space) | _pair_steps(itertools.pairwise(range(space.n_sites))))
    pieces = _count_pieces(space, moves)
    if pieces != 1 and space.n_sites <= _MAX_SITES_FOR_ALL_PAIRS:
        moves |= _ever_allowed(space, _pair_steps(itertools.combinations(range(space.n_sites), 2)))
        pieces = _count_pieces(space, moves)
    remedy = "Compare runs with several values of sampling.seed, or write a script with a sampler of your own"
    return _from_table(space, moves, _doubt(pieces, remedy))


def _flip(space: Space, own: set[Move]) -> Moves:
    if np.any(space.groups >= 0):
        raise _Unsuited("changing one site leaves the sector of fixed magnetisation or particle number")
    moves, remedy = _single_steps(space), 'Set sampling.moves = "auto"'
    if space.has_own_constraint:
        return _from_table(space, moves, _doubt(_count_pieces(space, moves), remedy))
    changed_alone = {move[0][0] for move in own if len(move) == 1}
    together = any(site not in changed_alone for move in own for site, _ in move)
    doubt = f"H changes some sites only together, so single flips may freeze as ψ settles in a sector. {remedy}"
    return Moves(nk.sampler.rules.LocalRule(), doubt=doubt if together else None)


def _exchange(space: Space, own: set[Move]) -> Moves:
    if np.any(space.groups < 0):
        raise _Unsuited("exchanges reach every configuration only at a fixed magnetisation or particle number")
    if np.any(space.top > 1):
        raise _Unsuited("exchanges cannot reach every configuration where sites have more than two states")
    doubt = 'H has other moves, so exchanges may freeze as ψ settles in a sector. Set sampling.moves = "auto"'
    swaps = set(filter(_is_transfer, own))
    return _from_table(space, swaps | _links(space, swaps), None if swaps or not own else doubt)


def _hamiltonian(space: Space, own: set[Move]) -> Moves:
    if not own:
        raise _Unsuited("H is diagonal, so it has no moves")
    enough = not space.has_own_constraint and _single_steps(space) <= own and not _links(space, own)
    pieces = 1 if enough else _count_pieces(space, own)
    if pieces and pieces > 1:
        raise _Unsuited(f"the moves of H leave the configurations in {pieces} sets, and a chain would stay in one")
    return _from_table(space, own, _doubt(pieces, 'Set sampling.moves = "auto"'))


_CHOICES = {"auto": _auto, "flip": _flip, "exchange": _exchange, "hamiltonian": _hamiltonian}


def _moves_of(hamiltonian: Any, space: Space) -> set[Move]:
    """Those that H makes from random configurations. Refuses an H that leads out of its own space."""
    moves = set()
    for x, found, new in survey(hamiltonian, space):
        # Whether a move keeps a sum is the same for every configuration; other constraints depend on it.
        tested = np.append(new, np.arange(len(found.rows))[: 4096 * space.has_own_constraint])
        if not _allowed(space, x, found.rows[tested], found.sites[tested], found.steps[tested]).all():
            raise leads_out(space)
        for sites, steps in zip(found.sites[new].tolist(), found.steps[new].tolist(), strict=True):
            changes = sorted((site, step) for site, step in zip(sites, steps, strict=True) if step)
            moves.add(tuple((site, step if changes[0][1] > 0 else -step) for site, step in changes))
    return moves


def _single_steps(space: Space) -> set[Move]:
    return {((site, 1),) for site in np.flatnonzero((space.groups < 0) & (space.top > 0)).tolist()}


def _pair_steps(pairs: Iterator[tuple[int, int]]) -> set[Move]:
    return {((i, 1), (j, step)) for i, j in pairs for step in (1, -1)}


def _is_transfer(move: Move) -> bool:
    return [step for _, step in move] == [1, -1]


def _links(space: Space, moves: set[Move]) -> set[Move]:
    """Transfers that join the pieces in which those among `moves` leave each fixed sum: one for each site."""
    pieces = _components([(move[0][0], move[1][0]) for move in moves if _is_transfer(move)], space.n_sites)
    links: set[Move] = set()
    for group in np.unique(space.groups[space.groups >= 0]):
        members: dict[int, list[int]] = {}
        for site in np.flatnonzero(space.groups == group).tolist():
            members.setdefault(pieces[site], []).append(site)
        ring = list(members.values())
        for here, there in zip(ring, ring[1:] + ring[:1], strict=True):
            if here is not there:
                links |= {((min(pair), 1), (max(pair), -1)) for pair in zip(here, itertools.cycle(there))}
    return links


def _components(pairs: Any, n_nodes: int) -> np.ndarray:
    """(n_nodes,): the number of each node's piece of the graph."""
    ends = np.array(pairs, int).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(pairs)), tuple(ends)), shape=(n_nodes,) * 2), False)[1]


def _as_arrays(moves: set[Move]) -> tuple[np.ndarray, np.ndarray]:
    """Sites and steps, (M, K), in sorted order."""
    width = max(map(len, moves), default=1)
    table = np.array([move + ((0, 0),) * (width - len(move)) for move in sorted(moves)], int).reshape(-1, width, 2)
    sites, steps = padded(table[..., 0], table[..., 1], width)
    return sites.astype(np.int32), steps.astype(np.int32)


def _allowed(space: Space, x: np.ndarray, rows: np.ndarray, sites: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each move (M, K), whether it takes its row of x to a configuration of the space."""
    levels = space.levels(x)[rows[:, None], sites] + steps
    groups = space.groups[sites]
    sums = ((groups[:, :, None] == groups[:, None]) * steps[:, None]).sum(axis=-1)
    allowed = np.all((levels >= 0) & (levels <= space.top[sites]) & ((sums == 0) | (groups < 0)), axis=1)
    if space.has_own_constraint:
        for start in range(0, len(rows), 1024):
            block = (start + np.arange(1024)) % len(rows)  # one shape, which compiles once
            targets = space.shifted(x[rows[block]], sites[block], steps[block] * allowed[block, None])
            allowed[block] &= np.asarray(obeys_constraints(space.hilbert, targets))
    return allowed


def _ever_allowed(space: Space, moves: set[Move]) -> set[Move]:
    """Those that some random configuration can make, one way or the other."""
    x, (sites, steps) = space.probes(), _as_arrays(moves)
    rows, picks = np.divmod(np.arange(len(x) * len(moves)), max(len(moves), 1))
    ways = [_allowed(space, x, rows, sites[picks], sign * steps[picks]) for sign in (1, -1)]
    return set(itertools.compress(sorted(moves), (ways[0] | ways[1]).reshape(len(x), -1).any(axis=0)))


def _count_pieces(space: Space, moves: set[Move]) -> int | None:
    """Into how many sets the configurations fall that the moves do not join; None if they are too many to list."""
    if not space.has_at_most(_MAX_LISTED_STATES):
        return None
    names = np.sort(space.levels(space.all_states()) @ space.codes)
    pairs = [np.zeros((0, 2), int)]
    for sites, steps in zip(*_as_arrays(moves), strict=True):
        targets = names + steps @ space.codes[sites]
        places = np.searchsorted(names, targets) % len(names)
        pairs.append(np.stack([np.arange(len(names)), places], axis=1)[names[places] == targets])
    return int(_components(np.concatenate(pairs), len(names)).max()) + 1


def _doubt(pieces: int | None, remedy: str) -> str | None:
    if pieces is None:
        return f"the Hilbert space is too large to make sure that the moves reach every configuration. {remedy}"
    if pieces > 1:
        return f"the moves leave the configurations in {pieces} sets, and each chain stays in its own. {remedy}"
    return None


def _from_table(space: Space, moves: set[Move], doubt: str | None = None) -> Moves:
    if not moves:
        raise InputError(
            "system.python: no move leads from one configuration of the Hilbert space to another. "
            "Loosen its constraint, or write a script with a sampler of your own"
        )
    sites, steps = _as_arrays(moves)
    alike = isinstance(space.hilbert, nk.hilbert.HomogeneousHilbert) and not space.has_own_constraint
    if alike and np.all(space.top == 1) and all(map(_is_transfer, moves)):
        return Moves(nk.sampler.rules.ExchangeRule(clusters=sites), doubt=doubt)
    shift = Shift(sites, steps, space.first, space.spacing, space.top)
    # Unlike an exchange, a move from the table is picked blindly, and about half of them do not fit.
    return Moves(ShiftRule(shift, tests_constraint=space.has_own_constraint), 2, doubt)
