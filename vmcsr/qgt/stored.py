"""The methods `dense` and `factored`: O is computed once and kept, as blocks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from vmcsr.backend.arithmetic import real_matmul, to_precision
from vmcsr.backend.chunks import map_chunks, sum_chunks
from vmcsr.backend.device import Device
from vmcsr.parallel import Communicator
from vmcsr.pytrees import PyTree, Variables
from vmcsr.qgt import fused
from vmcsr.qgt.blocks import Block, OuterBlock, is_dense_layer
from vmcsr.qgt.jacobian import Jacobian
from vmcsr.qgt.structure.plan import Plan

_ROW_CHUNK_BYTES = 2**22
_SLOW_TO_TRANSPOSE = 2**17  # entries, which no longer fit in a core's cache


class StoredJacobian(Jacobian):
    """X for which this rank's rows of O are kept, in `blocks` that lie side by side in the plan's column order.

    The blocks are neither weighted nor centred: each product applies p and ⟨O⟩.

    Attributes:
        kernel_threads: on how many threads the CPU kernel of `fused.py` makes the products, or 0 if XLA makes them.
    """

    blocks: tuple[Block, ...]
    kernel_threads: int = struct.field(pytree_node=False, default=0)

    def _by_kernel(self, **vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
        return fused.fused_products(self.device.load(fused.KERNEL), self.blocks, self.kernel_threads, **vectors)

    def by_block(self, v: jax.Array) -> list[tuple[Block, jax.Array]]:
        """Return each block together with its columns of `v`, (..., P), which are (..., width)."""
        edges = np.cumsum([block.width for block in self.blocks])[:-1]
        return list(zip(self.blocks, jnp.split(v, edges, axis=-1), strict=True))

    def raw_times(self, v: jax.Array) -> jax.Array:
        """Return O v for this rank's samples, (n, c), from `v`, (P,), as a sum over the blocks."""
        if self.kernel_threads:
            return self._by_kernel(v=v)[0]
        first, *others = (block.times(part) for block, part in self.by_block(v))
        return sum(others, first)

    def raw_adjoint_times(self, w: jax.Array) -> jax.Array:
        """Return this rank's share of O† w, (P,), from `w`, (n, c), block by block."""
        if self.kernel_threads:
            return self._by_kernel(weights=w)[1]
        return jnp.concatenate([block.adjoint_times(w) for block in self.blocks])

    def normal_times(self, v: jax.Array) -> jax.Array:
        """Return this rank's share of X†X v, (P,), from `v`, (P,). The CPU kernel reads the blocks only once for it."""
        if not self.kernel_threads:
            return super().normal_times(v)
        w, product = self._by_kernel(v=v, weights=self.weights, centre=real_matmul(self.mean, v))
        return product - real_matmul(w.sum(axis=0), self.mean.conj())

    def in_plain_jax(self) -> Jacobian:
        """Return the same X without a CPU kernel, so that JAX can transpose and differentiate its products."""
        return self.replace(kernel_threads=0)

    def in_single_precision(self) -> Jacobian:
        """Return a copy of X whose `normal_times` is about twice as fast. Call this method outside `jit`."""
        single = _in_single_precision(self)
        if not self.kernel_threads:
            return single
        cpu = self.device.load(fused.KERNEL)
        return single.replace(blocks=tuple(fused.with_bits(block, cpu) for block in single.blocks))

    def with_adjoints(self) -> Jacobian:
        """Return the same X for several products in a row. Its large dense layers also keep their inputs transposed."""

        def prepared(block: Block) -> Block:
            if is_dense_layer(block) and block.a.size >= _SLOW_TO_TRANSPOSE:
                return block.replace(adjoint=_adjoint(block))
            return block

        return self if self.kernel_threads else self.replace(blocks=tuple(prepared(block) for block in self.blocks))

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
def _in_single_precision(jacobian: StoredJacobian) -> StoredJacobian:
    single = jax.tree.map(lambda x: to_precision(x, np.float32) if x.dtype.kind in "fc" else x, jacobian)
    if jacobian.kernel_threads:
        return single.replace(blocks=tuple(fused.without_narrow_layers(block) for block in single.blocks))
    blocks = tuple(block.with_adjoint() if isinstance(block, OuterBlock) else block for block in single.blocks)
    return single.replace(blocks=blocks)


@partial(jax.jit, static_argnames=("plan", "comm", "device", "counts", "center", "chunk_size", "keep_log_psi"))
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
    """

    def evaluate(x: jax.Array) -> tuple[tuple[Block, ...], jax.Array | None]:
        blocks, log_psi = plan.evaluate(params, model_state, x)
        return blocks, log_psi if keep_log_psi else None

    blocks, log_psi = map_chunks(evaluate, samples, chunk_size)
    return _of_blocks(blocks, weights, plan, comm, device, counts, center), log_psi


def from_blocks(blocks: tuple[Block, ...], weights: jax.Array | np.ndarray, **common: Any) -> Jacobian:
    """Return X from this rank's `blocks` of O, which have been computed elsewhere. All ranks must call it.

    `weights` are p, (n,). `common` holds `plan`, `comm`, `device`, `counts` and `center`, as `store_jacobian` takes
    them. The two functions make the same sums over ranks.
    """
    mean = _mean_of(blocks, weights, **common)  # A compiled function would copy the blocks to return them.
    del common["center"]
    threads = _kernel_threads(common["plan"], len(weights), common["device"])
    return StoredJacobian(jax.device_put(weights), mean, blocks=blocks, kernel_threads=threads, **common)


@partial(jax.jit, static_argnames=("plan", "comm", "device", "counts", "center"))
def _mean_of(blocks: tuple[Block, ...], weights: jax.Array, **common: Any) -> jax.Array:
    return _of_blocks(blocks, weights, **common).mean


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
    jacobian = StoredJacobian(
        weights, mean, plan, comm, device, counts, blocks, _kernel_threads(plan, len(weights), device)
    )
    return jacobian.centred() if center else jacobian


def _kernel_threads(plan: Plan, n: int, device: Device) -> int:
    """Return `StoredJacobian.kernel_threads` for the blocks of `plan`, with `n` samples on this rank's `device`."""
    if not fused.can_fuse(plan, n, device) or device.load(fused.KERNEL) is None:
        return 0
    return fused.threads_for(plan.shapes, n, device)
