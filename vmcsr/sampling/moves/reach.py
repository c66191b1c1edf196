"""Whether a set of changes reaches every configuration of a space, and the changes that would make it so.

Two kinds are enough for any space whose only constraints are fixed sums: a step of one level at each free site, and
the transfer of one level between the sites of a connected graph within each sum.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vmcsr.sampling.space import Change, Space, padded

_MAX_LISTED_STATES = 2**16


def single_steps(space: Space) -> set[Change]:
    return {((site, 1),) for site in np.flatnonzero((space.groups < 0) & (space.top > 0)).tolist()}


def pair_steps(pairs: Iterator[tuple[int, int]]) -> set[Change]:
    return {((i, 1), (j, step)) for i, j in pairs for step in (1, -1)}


def is_transfer(change: Change) -> bool:
    return [step for _, step in change] == [1, -1]


def links(space: Space, changes: set[Change]) -> set[Change]:
    """Transfers that join the pieces in which those among `changes` leave each fixed sum: one for each site."""
    pieces = components([(change[0][0], change[1][0]) for change in changes if is_transfer(change)], space.n_sites)
    found: set[Change] = set()
    for group in np.unique(space.groups[space.groups >= 0]):
        members: dict[int, list[int]] = {}
        for site in np.flatnonzero(space.groups == group).tolist():
            members.setdefault(pieces[site], []).append(site)
        ring = list(members.values())
        for here, there in zip(ring, ring[1:] + ring[:1], strict=True):
            if here is not there:
                found |= {((min(pair), 1), (max(pair), -1)) for pair in zip(here, itertools.cycle(there))}
    return found


def components(pairs: Any, n_nodes: int) -> np.ndarray:
    """(n_nodes,): the number of each node's piece of the graph."""
    ends = np.array(pairs, int).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(pairs)), tuple(ends)), shape=(n_nodes,) * 2), False)[1]


def as_arrays(changes: set[Change]) -> tuple[np.ndarray, np.ndarray]:
    """Sites and steps, (M, K), in sorted order."""
    width = max(map(len, changes), default=1)
    table = np.array([change + ((0, 0),) * (width - len(change)) for change in sorted(changes)], int).reshape(
        -1, width, 2
    )
    sites, steps = padded(table[..., 0], table[..., 1], width)
    return sites.astype(np.int32), steps.astype(np.int32)


def allowed(space: Space, x: np.ndarray, rows: np.ndarray, sites: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each change (M, K), whether it takes its row of x to a configuration of the space."""
    levels = space.levels(x)[rows[:, None], sites] + steps
    groups = space.groups[sites]
    sums = ((groups[:, :, None] == groups[:, None]) * steps[:, None]).sum(axis=-1)
    fits = np.all((levels >= 0) & (levels <= space.top[sites]) & ((sums == 0) | (groups < 0)), axis=1)
    if space.has_own_constraint:
        for start in range(0, len(rows), 1024):
            block = (start + np.arange(1024)) % len(rows)  # one shape, which compiles once
            targets = space.shifted(x[rows[block]], sites[block], steps[block] * fits[block, None])
            fits[block] &= space.obeys(targets)
    return fits


def ever_allowed(space: Space, changes: set[Change]) -> set[Change]:
    """Those that some random configuration can make, one way or the other."""
    x, (sites, steps) = space.probes(), as_arrays(changes)
    rows, picks = np.divmod(np.arange(len(x) * len(changes)), max(len(changes), 1))
    ways = [allowed(space, x, rows, sites[picks], sign * steps[picks]) for sign in (1, -1)]
    return set(itertools.compress(sorted(changes), (ways[0] | ways[1]).reshape(len(x), -1).any(axis=0)))


def count_pieces(space: Space, changes: set[Change]) -> int | None:
    """Into how many sets the configurations fall that the changes do not join; None if they are too many to list."""
    if not space.has_at_most(_MAX_LISTED_STATES):
        return None
    names = np.sort(space.levels(space.all_states()) @ space.codes)
    pairs = [np.zeros((0, 2), int)]
    for sites, steps in zip(*as_arrays(changes), strict=True):
        targets = names + steps @ space.codes[sites]
        places = np.searchsorted(names, targets) % len(names)
        pairs.append(np.stack([np.arange(len(names)), places], axis=1)[names[places] == targets])
    return int(components(np.concatenate(pairs), len(names)).max()) + 1


def doubt(pieces: int | None, remedy: str) -> str | None:
    if pieces is None:
        return f"the Hilbert space is too large to make sure that the moves reach every configuration. {remedy}"
    if pieces > 1:
        return f"the moves leave the configurations in {pieces} sets, and each chain stays in its own. {remedy}"
    return None
