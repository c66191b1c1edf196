"""Whether a set of changes reaches every configuration of a space, and the changes that would make it so.

Two kinds are enough for any space whose only constraints are fixed sums: a step of one level at each free site, and
the transfer of one level between the sites of a connected graph within each sum.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vmcsr.sampling.space import Change, Space, padded

_MAX_LISTED_STATES = 2**16


def single_steps(space: Space) -> set[Change]:
    """Return a step of one level for each site of `space` that is in no fixed sum and has more than one level."""
    return {((site, 1),) for site in np.flatnonzero((space.groups < 0) & (space.top > 0)).tolist()}


def pair_steps(pairs: Iterator[tuple[int, int]]) -> set[Change]:
    """Return the changes by one level at both sites of each of the `pairs`, in the same and in opposite directions."""
    return {((i, 1), (j, step)) for i, j in pairs for step in (1, -1)}


def is_transfer(change: Change) -> bool:
    """Return whether `change` raises one site by one level and lowers another by one, as a hop or an exchange does."""
    return [step for _, step in change] == [1, -1]


def links(space: Space, changes: set[Change]) -> set[Change]:
    """Return the transfers that must be added to `changes` to connect the sites of each fixed sum of `space`.

    The transfers among `changes` may leave the sites of a sum in several pieces. These are joined in a ring, with one
    transfer from each site to the next piece.
    """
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


def components(pairs: Sequence[tuple[int, int]] | np.ndarray, n_nodes: int) -> np.ndarray:
    """Return the number of each node's connected piece, (n_nodes,), in a graph whose edges are the `pairs`, (E, 2)."""
    ends = np.array(pairs, int).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(pairs)), tuple(ends)), shape=(n_nodes,) * 2), False)[1]


def as_arrays(changes: set[Change]) -> tuple[np.ndarray, np.ndarray]:
    """Return the sites and the steps of the M `changes` in sorted order, each as (M, K).

    K is the size of the largest change. Smaller ones are padded with other sites, whose steps are 0.
    """
    width = max(map(len, changes), default=1)
    rows = [change + ((0, 0),) * (width - len(change)) for change in sorted(changes)]
    table = np.array(rows, int).reshape(-1, width, 2)
    sites, steps = padded(table[..., 0], table[..., 1], width)
    return sites.astype(np.int32), steps.astype(np.int32)


def allowed(space: Space, x: np.ndarray, rows: np.ndarray, sites: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return whether each of M changes leads to a configuration of `space`, as (M,).

    Change m adds `steps[m]` to the levels at `sites[m]` in the row `rows[m]` of the configurations `x`, (B, n_sites).
    `rows` is (M,), and `sites` and `steps` are (M, K).
    """
    levels = space.levels(x)[rows[:, None], sites] + steps
    groups = space.groups[sites]
    sums = ((groups[:, :, None] == groups[:, None]) * steps[:, None]).sum(axis=-1)
    fits = np.all((levels >= 0) & (levels <= space.top[sites]) & ((sums == 0) | (groups < 0)), axis=1)
    if space.has_own_constraint:
        for start in range(0, len(rows), 1024):
            block = (start + np.arange(1024)) % len(rows)  # one shape, which compiles once
            targets = space.shifted(x[rows[block]], sites[block], steps[block] * fits[block, None])
            fits[block] &= space.contains(targets)
    return fits


def ever_allowed(space: Space, changes: set[Change]) -> set[Change]:
    """Return those `changes` that one of a few random configurations of `space` can make, forwards or backwards."""
    x = space.probes()
    sites, steps = as_arrays(changes)
    rows, picks = np.divmod(np.arange(len(x) * len(changes)), max(len(changes), 1))
    ways = [allowed(space, x, rows, sites[picks], sign * steps[picks]) for sign in (1, -1)]
    return set(itertools.compress(sorted(changes), (ways[0] | ways[1]).reshape(len(x), -1).any(axis=0)))


def count_pieces(space: Space, changes: set[Change]) -> int | None:
    """Count the sets into which the configurations of `space` fall, where no sequence of `changes` joins two sets.

    The result is 1 if the changes reach every configuration, and None if the configurations are too many to list.
    """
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
    """Return a warning that the moves may miss configurations, or None if they are known to reach all.

    `pieces` is the result of `count_pieces`, and `remedy` is the advice that the warning ends with.
    """
    if pieces is None:
        return f"the Hilbert space is too large to make sure that the moves reach every configuration. {remedy}"
    if pieces > 1:
        return f"the moves leave the configurations in {pieces} sets, and each chain stays in its own. {remedy}"
    return None
