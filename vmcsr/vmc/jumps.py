"""Moves of the chains of one state to samples of another.

Chains rarely cross the nodes of an excited state, so the numbers of them on either side lag behind ψ. An overlap is
just the balance of those sides. But ψ is mostly a lower state φ times a mild function, so samples of |φ|² are good
proposals. Each chain picks among its own configuration and a few of them, in proportion to |ψ|^power / |φ|², which
keeps its distribution.
"""

import math
from typing import NamedTuple

import numpy as np

from vmcsr.vmc.walk import Walk

_PROPOSALS = 8  # for each chain


class Pool(NamedTuple):
    """This rank's samples of a state, (chains, length, n_sites), and the logarithm of that state on each."""

    x: np.ndarray
    logs: np.ndarray


def jump(walk: Walk, other: Walk, pool: Pool, seed: tuple[int, ...]) -> None:
    """Let the chains of `walk` jump to the `pool` of samples of the state of `other`. All ranks must call it.

    The random numbers follow `seed` and the index of each chain among all ranks.
    """
    chains, own = walk.chains, walk.chains.positions
    if own is None:
        return
    rng = np.random.default_rng(seed)
    columns = rng.permutation(pool.x.shape[1])[: math.ceil(_PROPOSALS * chains.total / other.chains.total)]
    parts = chains.comm.host_gather((pool.x[:, columns], pool.logs[:, columns].real))
    with chains.comm.together():
        offered, offered_sizes = map(np.concatenate, zip(*parts, strict=True))
        n_offered = offered_sizes.size
        for_each = min(max(n_offered // chains.total, 1), _PROPOSALS)
        dealt = np.resize(rng.permutation(n_offered), (chains.total, for_each))[chains.mine]
        x = np.concatenate([own[:, None], offered.reshape(n_offered, -1)[dealt].astype(own.dtype)], axis=1)
        log_phi = np.column_stack([other.evaluator.log_psi(own).real, offered_sizes.ravel()[dealt]])
        with np.errstate(invalid="ignore"):
            odds = walk.problem.sampling.power * walk.evaluator.log_psi(x).real - 2 * log_phi
        picked = np.argmax(odds + rng.gumbel(size=(chains.total, for_each + 1))[chains.mine], axis=1)
        walk.chains = chains.moved_to(x[np.arange(len(x)), picked])
