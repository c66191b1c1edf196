"""A move for electrons that never share a site."""

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.sampling.moves.move import Move, Proposal


class SwapSites(Move):
    """A move that swaps what two sites hold: an electron hops to a hole, or two exchange their spins."""

    modes: np.ndarray  # (n_pairs, 4) int32: the two sites with spin down, and with spin up

    @property
    def n_changed(self) -> int:
        """The number of modes that a swap writes to, which is 4: both spins of two sites."""
        return 4

    def propose(self, x: jax.Array, uniform: jax.Array) -> Proposal:
        """Propose a swap in each of the configurations `x`, (chains, 2 · n_sites), picked by `uniform`, (chains,).

        All pairs are equally likely. The odds are 1, or 0 where the two sites hold the same.
        """
        pair = jnp.minimum((uniform * len(self.modes)).astype(jnp.int32), len(self.modes) - 1)
        sites = jnp.asarray(self.modes)[pair]
        old = jnp.take_along_axis(x, sites, axis=1)
        new = old[:, np.array([1, 0, 3, 2])]
        return Proposal(sites, new, jnp.any(new != old, axis=1).astype(uniform.dtype))
