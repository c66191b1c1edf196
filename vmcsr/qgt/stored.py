"""The methods `dense` and `factored`: O is computed once and kept, as blocks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.arithmetic import to_precision
from vmcsr.backend.chunks import map_chunks, sum_chunks
from vmcsr.backend.device import Device
from vmcsr.parallel import Communicator
from vmcsr.pytrees import PyTree, Variables
from vmcsr.qgt.blocks import Block, OuterBlock, is_dense_layer
from vmcsr.qgt.jacobian import Jacobian
from vmcsr.qgt.structure.plan import Plan

_ROW_CHUNK_BYTES = 2**22
_SLOW_TO_TRANSPOSE = 2**17  # entries, which no longer fit in a core's cache


class StoredJacobian(Jacobian):
    """X for which this rank's rows of O are kept, in `blocks` that lie side by side in the plan's column order.

    The blocks are neither weighted nor centred: each product applies p and ⟨O⟩.
    """

    blocks: tuple[Block, ...]

    def by_block(self, v: jax.Array) -> list[tuple[Block, jax.Array]]:
        """Return each block together with its columns of `v`, (..., P), which are (..., width)."""
        edges = np.cumsum([block.width for block in self.blocks])[:-1]
        return list(zip(self.blocks, jnp.split(v, edges, axis=-1), strict=True))

    def raw_times(self, v: jax.Array) -> jax.Array:
        """Return O v for this rank's samples, (n, c), from `v`, (P,), as a sum over the blocks."""
        first, *others = (block.times(part) for block, part in self.by_block(v))
        return sum(others, first)

    def raw_adjoint_times(self, w: jax.Array) -> jax.Array:
        """Return this rank's share of O† w, (P,), from `w`, (n, c), block by block."""
        return jnp.concatenate([block.adjoint_times(w) for block in self.blocks])

    def with_adjoints(self) -> Jacobian:
        """Return the same X for several products in a row. Its large dense layers also keep their inputs transposed."""

        def prepared(block: Block) -> Block:
            if is_dense_layer(block) and block.a.size >= _SLOW_TO_TRANSPOSE:
                return block.replace(adjoint=_adjoint(block))
            return block

        return self.replace(blocks=tuple(prepared(block) for block in self.blocks))

    def sum_over_rows(self, function: Callable[[jax.Array], PyTree], at_least: int) -> PyTree:
        """Return this rank's share of the sum of `function(rows)` over chunks of rows of X, each (rows, P).

        A chunk has about `at_least` samples, or more if the device's working memory holds their rows.
        """

        def of_chunk(blocks: Sequence[Block], p: jax.Array) -> PyTree:
            return function(self.centre_rows(jnp.concatenate([block.rows() for block in blocks], axis=2), p))

        size = max(at_least, int(self.device.chunk_bytes(_ROW_CHUNK_BYTES) / self.mean.size / self.mean.dtype.itemsize))
        return sum_chunks(of_chunk, self.blocks, self.weights, size, skip_padding=True)


@jax.jit
def _adjoint(block: OuterBlock) -> jax.Array | None:
    return block.with_adjoint().adjoint


@jax.jit
def in_single_precision(jacobian: StoredJacobian) -> StoredJacobian:
    """Return a copy of `jacobian` in single precision for many products, each about twice as fast.

    The copy is not fit for anything else.
    """
    single = jax.tree.map(lambda x: to_precision(x, np.float32) if x.dtype.kind in "fc" else x, jacobian)
    blocks = tuple(block.with_adjoint() if isinstance(block, OuterBlock) else block for block in single.blocks)
    return single.replace(blocks=blocks)


@partial(jax.jit, static_argnames=("plan", "comm", "device", "counts", "center", "chunk_size", "keep_log_psi", "lanes"))
def store_jacobian(
    params: PyTree,
    model_state: Variables,
    samples: jax.Array,
    weights: jax.Array,
    *,
    plan: Plan,
    comm: Communicator,
    device: Device,
    counts: tuple[int, ...],
    center: bool,
    chunk_size: int,
    keep_log_psi: bool = True,
    lanes: Callable[[jax.Array | None, jax.Array, int], tuple[tuple[Block, ...], jax.Array]] | None = None,
    lane_weights: jax.Array | None = None,
) -> tuple[Jacobian, jax.Array | None]:
    """Compute this rank's blocks of O, and return X and log ψ of its samples, (n,). All ranks must call it.

    Args:
        params: the parameters, which are the same on all ranks.
        model_state: the model's other collections.
        samples: this rank's configurations, (n, n_sites), padded as in a `Batch`.
        weights: their weights p, (n,), which sum to 1 over all ranks.
        plan: the model, the mode, and how the columns are split into blocks.
        comm: the communicator of all ranks.
        device: what this rank computes on.
        counts: the number of samples of each rank, without padding.
        center: whether ⟨O⟩ is subtracted from O.
        chunk_size: the most samples that are differentiated at once.
        keep_log_psi: whether log ψ is returned, or None in its place. X does not need its last operations.
        lanes: the plan's pass as a lane program, if it has one.
        lane_weights: the weights of that program at `params`.
    """

    def evaluate(x: jax.Array) -> tuple[tuple[Block, ...], jax.Array | None]:
        blocks, log_psi = lanes(lane_weights, x, device.threads) if lanes else plan.evaluate(params, model_state, x)
        return blocks, log_psi if keep_log_psi else None

    blocks, log_psi = map_chunks(evaluate, samples, chunk_size)
    return _of_blocks(blocks, weights, plan, comm, device, counts, center), log_psi


def from_block(block: Block, weights: jax.Array | np.ndarray, **common: Any) -> Jacobian:
    """Return X from this rank's rows of O, which have been computed elsewhere. All ranks must call it.

    `block` has all P columns, and `weights` are p, (n,). `common` holds `plan`, `comm`, `device`, `counts` and
    `center`, as `store_jacobian` takes them. The two functions make the same sums over ranks.
    """
    mean = _mean_of(block, weights, **common)  # A compiled function would copy the rows to return them.
    common["center"] = False
    return _of_blocks((block,), cast(jax.Array, weights), **common).replace(mean=mean)


@partial(jax.jit, static_argnames=("plan", "comm", "device", "counts", "center"))
def _mean_of(block: Block, weights: jax.Array, **common: Any) -> jax.Array:
    return _of_blocks((block,), weights, **common).mean


def _of_blocks(
    blocks: tuple[Block, ...],
    weights: jax.Array,
    plan: Plan,
    comm: Communicator,
    device: Device,
    counts: tuple[int, ...],
    center: bool,
) -> Jacobian:
    mean = jnp.zeros((plan.parts, plan.layout.size), plan.layout.dtype)
    jacobian = StoredJacobian(weights, mean, plan, comm, device, counts, blocks)
    return jacobian.centred() if center else jacobian
