"""Any move's proposal as a lane program. Beside a fast model, XLA would spend as long on the proposal."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from vmcsr.backend.compilation import quickly_compiled
from vmcsr.backend.device import Device
from vmcsr.backend.lanes.compiler import InLanes
from vmcsr.backend.lanes.real import Bounds
from vmcsr.backend.lanes.watch import USES_BETWEEN_CHECKS
from vmcsr.sampling.moves.move import Move, Proposal, moved

# A comparison with XLA follows so many chains, for so many proposals before the first use, and for one later on.
_CHAINS, _FIRST_PROPOSALS = 64, 32


class _LaneMove(Move):
    """A move whose proposals come from the lane program `function`, with the `weights` that it has prepared."""

    weights: jax.Array
    function: Any = struct.field(pytree_node=False)

    def propose(self, x: jax.Array, uniform: jax.Array) -> Proposal:
        return self.function(self.weights, jnp.concatenate([x.astype(uniform.dtype), uniform[:, None]], axis=1))


class _CheckedMove:
    """A move and its lane program, which is used only while it proposes what XLA does."""

    def __init__(
        self, move: Move, n_sites: int, dtype: np.dtype, real: np.dtype, bounds: Bounds, device: Device
    ) -> None:
        def propose(_: None, row: jax.Array) -> Proposal:
            proposal = jax.tree.map(jnp.asarray, move).propose(row[None, :-1].astype(dtype), row[-1:])
            return jax.tree.map(lambda array: array[0], proposal)

        self._by_xla = jax.device_put(move)
        self._real = real
        self._lanes = InLanes(propose, None, jax.ShapeDtypeStruct((n_sites + 1,), real), bounds, device)
        function = self._lanes.own
        self._in_lanes = self._by_xla if function is None else _LaneMove(jax.jit(function.prepare)(), function)
        self._uses = 0
        self._random = np.random.default_rng(0)

    def for_chains_at(self, x: np.ndarray) -> Move:
        """Return the move to take from the configurations `x`, (chains, n_sites), after any comparison that is due."""
        is_due = not self._lanes.obstacle and self._uses % USES_BETWEEN_CHECKS == 0
        if is_due and not self._agrees_with_xla(x, 1 if self._uses else _FIRST_PROPOSALS):
            self._lanes.drop("the sampler's proposals", "those in lanes differ from XLA's")
        self._uses += 1
        return self._by_xla if self._lanes.obstacle else self._in_lanes

    def _agrees_with_xla(self, x: np.ndarray, n_proposals: int) -> bool:
        """Return whether the lane program proposes what XLA does, along `n_proposals` steps from rows of `x`.

        Every possible proposal is taken, so the chains soon spread even if they all start alike.
        """
        x = x[self._random.integers(len(x), size=_CHAINS)]
        for _ in range(n_proposals):
            uniform = self._random.random(_CHAINS, self._real)
            x, is_same = _compare(self._in_lanes, self._by_xla, x, uniform)
            if not is_same:
                return False
        return True


@quickly_compiled
def _compare(in_lanes: Move, by_xla: Move, x: jax.Array, uniform: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the configurations after XLA's proposals, and whether the proposals in lanes are the same."""
    found, expected = in_lanes.propose(x, uniform), by_xla.propose(x, uniform)
    is_possible = expected.odds[:, None] > 0
    same_change = (found.sites == expected.sites) & (found.values == expected.values)
    same_odds = jnp.isclose(found.odds, expected.odds, rtol=jnp.finfo(uniform.dtype).eps ** 0.5, atol=0)
    after = jnp.where(is_possible, moved(x, expected.sites, expected.values), x).astype(x.dtype)
    return after, (same_change | ~is_possible).all() & same_odds.all()


def in_lanes(move: Move, x: np.ndarray, local_states: tuple[float, ...], device: Device) -> Move:
    """Return `move` on the device: as a lane program if that compiles and agrees with XLA, and else as it is.

    Args:
        move: the move, with its arrays on the host or on the device.
        x: the configurations of the chains that will take it, (chains, n_sites). Comparisons with XLA start there.
        local_states: the values that a site can have; empty if they differ between sites, which rules lanes out.
        device: the device that the chains run on.
    """
    if not local_states or not len(x):
        return jax.device_put(move)
    leaves, structure = jax.tree.flatten(jax.device_get(move))
    contents = tuple((array.tobytes(), array.dtype, array.shape) for array in map(np.asarray, leaves))
    bounds = (min(0, *local_states), max(1, *local_states))
    kind = (x.shape[1], x.dtype, jnp.result_type(float), bounds)
    return _compiled(structure, contents, kind, device.bare).for_chains_at(x)


@functools.lru_cache(maxsize=16)
def _compiled(
    structure: jax.tree_util.PyTreeDef,
    contents: tuple[tuple[bytes, np.dtype, tuple[int, ...]], ...],
    kind: tuple[int, np.dtype, np.dtype, Bounds],
    device: Device,
) -> _CheckedMove:
    """Rebuild a move from its tree `structure` and the `contents` of its arrays, and compile it. Both can be hashed."""
    move = structure.unflatten(np.frombuffer(data, dtype).reshape(shape) for data, dtype, shape in contents)
    n_sites, dtype, real, bounds = kind
    return _CheckedMove(move, n_sites, dtype, real, bounds, device)
