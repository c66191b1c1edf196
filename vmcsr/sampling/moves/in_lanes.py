"""Any move's proposal as a lane program. Beside a fast model, XLA would spend as long on the proposal."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from vmcsr.backend.device import Device
from vmcsr.backend.lanes.compiler import InLanes
from vmcsr.sampling.moves.move import Move, Proposal


class _LaneMove(Move):
    weights: jax.Array
    function: Any = struct.field(pytree_node=False)

    def propose(self, x: jax.Array, uniform: jax.Array) -> Proposal:
        return self.function(self.weights, jnp.concatenate([x.astype(uniform.dtype), uniform[:, None]], axis=1))


def in_lanes(move: Move, x: np.ndarray, local_states: tuple[float, ...], device: Device) -> Move:
    """The same move for configurations like the rows of `x`: in lanes where it can be, and on the device."""
    if not local_states:
        return jax.device_put(move)
    leaves, structure = jax.tree.flatten(jax.device_get(move))
    contents = tuple((array.tobytes(), array.dtype, array.shape) for array in map(np.asarray, leaves))
    kind = x.shape[1], x.dtype, jnp.result_type(float), (min(0, *local_states), max(1, *local_states))
    return _compiled(structure, contents, kind, device.bare)


@functools.lru_cache(maxsize=16)
def _compiled(structure: Any, contents: tuple[Any, ...], kind: tuple[Any, ...], device: Device) -> Move:
    move = structure.unflatten(np.frombuffer(data, dtype).reshape(shape) for data, dtype, shape in contents)
    n_sites, dtype, real, bounds = kind

    def propose(_: None, row: jax.Array) -> Proposal:
        proposal = jax.tree.map(jnp.asarray, move).propose(row[None, :-1].astype(dtype), row[-1:])
        return jax.tree.map(lambda array: array[0], proposal)

    function = InLanes(propose, None, jax.ShapeDtypeStruct((n_sites + 1,), real), bounds, device).own
    return jax.device_put(move) if function is None else _LaneMove(jax.jit(function.prepare)(), function)
