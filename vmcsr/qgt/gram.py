"""The Gram matrix K = X W X† over the samples of all ranks, a panel at a time.

A layer with rows a ⊗ g adds (A A†) ∘ (G G†), which costs N² (in + out) instead of N² in·out. Its factors
are gathered, and each rank computes some rows of the panel. Other blocks add R R† from their rows R; for
those the ranks swap samples for columns, so that none holds all rows of the Jacobian.
"""

from collections.abc import Sequence
from itertools import pairwise, product
from types import ModuleType
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from vmcsr.backend.arithmetic import matmul, real_matmul, to_precision
from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.pytrees import PyTree
from vmcsr.qgt.blocks import Block, OuterBlock
from vmcsr.qgt.jacobian import Jacobian
from vmcsr.qgt.matrix_free import MatrixFreeJacobian
from vmcsr.qgt.stored import StoredJacobian

_GROUP_BYTES = 2**25  # in double precision
_LEAST_WORK = 1e9  # multiplications that are worth compiling a kernel for

# A block whose rows are formed, with its columns of ⟨O⟩, (c, width), and of √W, (width,).
_Formed = tuple[Block, jax.Array, jax.Array]


def split_blocks(blocks: Sequence[Block], *, weighted: bool) -> tuple[dict[int, OuterBlock], dict[int, Block]]:
    """Return the `blocks` that stay factored and those whose rows are formed, each under its place in `blocks`.

    `weighted` says that W is not the identity. The rows of all blocks are formed then.
    """
    factored = {k: block for k, block in enumerate(blocks) if not weighted and _factors_are_cheaper(block)}
    formed = {k: block for k, block in enumerate(blocks) if k not in factored}
    return factored, formed


def _factors_are_cheaper(block: Block) -> TypeGuard[OuterBlock]:
    """Say whether `block` has factors, and their T² products cost less than one product of its rows."""
    if not isinstance(block, OuterBlock):
        return False
    _, positions, n_in = block.a.shape
    return positions == 1 or positions**2 * (n_in + block.g.shape[3] + 64) < block.width


def from_all_ranks(jacobian: Jacobian, stacked: jax.Array) -> jax.Array:
    """Turn the gathered array `stacked`, (ranks, n, c, ...), into (rows of X over all ranks, ...).

    Each rank's padding is left out, by the counts of samples that `jacobian` holds.
    """
    joined = jnp.concatenate([stacked[rank, :count] for rank, count in enumerate(jacobian.counts)])
    return joined.reshape(-1, *stacked.shape[3:])


def own_rows(jacobian: Jacobian, y: jax.Array) -> jax.Array:
    """Return this rank's part of `y`, a vector over the rows of `jacobian` on all ranks, padded with 0 to (n, c)."""
    rank, counts = jacobian.comm.rank, jacobian.counts
    mine = y.reshape(sum(counts), -1)[sum(counts[:rank]) : sum(counts[: rank + 1])]
    return jnp.pad(mine, ((0, len(jacobian.weights) - counts[rank]), (0, 0)))


def gram_kernel(jacobian: Jacobian, weighted: bool, row_precision: DTypeLike) -> ModuleType | None:
    """Return the CPU kernel that forms and multiplies the rows of `jacobian`, or None if XLA is to do that.

    The kernel is for rows that are real, many enough, and have a `row_precision` of float32. `weighted` says that W is
    not the identity, so that the rows of all blocks are formed.
    """
    plan = jacobian.plan
    _, formed = split_blocks(plan.shapes, weighted=weighted)
    width = sum(block.width for block in formed.values())
    work = max(jacobian.counts) * sum(jacobian.counts) * plan.parts**2 * width
    suits = row_precision == np.float32 and not plan.layout.holomorphic and work >= _LEAST_WORK
    return jacobian.device.load(_KERNEL) if suits else None


class Gram:
    """The Gram matrix K = X W X† over the rows of all ranks, ready to give its panels. All ranks must make it together.

    Args:
        jacobian: this rank's rows of X.
        column_weights: the diagonal of W, (P,), or None for the identity.
        precision: the real dtype in which K, or each of its two parts, is held.
        row_precision: the real dtype in which rows are formed and multiplied.
        edges: the edges of the panels that will be asked for, from 0 to the size of K.

    Attributes:
        size: the number of rows of X over all ranks, without padding.
        from_rows: this rank's share of each panel from the blocks whose rows are formed, under the panel's start.
        factors: a, (size, T, in), and √p g, (size, T, out), over all ranks, for each block that stays factored.
        centring: the arrays m and u, each (size, c), that centre the factored blocks; None if there are none.
    """

    def __init__(
        self,
        jacobian: Jacobian,
        column_weights: jax.Array | None,
        precision: DTypeLike,
        row_precision: DTypeLike,
        edges: tuple[int, ...],
    ) -> None:
        jacobian = jacobian.stored() if isinstance(jacobian, MatrixFreeJacobian) else jacobian
        assert isinstance(jacobian, StoredJacobian)
        self.comm = jacobian.comm
        self.size = edges[-1]
        root_p = jnp.sqrt(jacobian.weights)[:, None, None]
        scales = jacobian.by_block(
            jnp.ones(jacobian.mean.shape[1]) if column_weights is None else jnp.sqrt(column_weights)
        )
        means = jacobian.by_block(jacobian.mean)
        as_factors, as_rows = split_blocks(jacobian.blocks, weighted=column_weights is not None)
        factored = [means[k] for k in as_factors]
        formed = [(*means[k], scales[k][1]) for k in as_rows]

        cpu = gram_kernel(jacobian, column_weights is not None, row_precision)
        threads = jacobian.device.threads
        row_dtype = np.dtype(row_precision)
        self.from_rows: dict[int, jax.Array] = {}
        for group in _groups(formed, group_width(max(jacobian.counts) * jacobian.plan.parts, jacobian.device)):
            # XLA would form all rows at once. Made to wait for the last group, this one takes over its memory.
            after = 1 + 0 * sum(panel[0, 0].real for panel in self.from_rows.values())
            rows = [
                _rows(block, mean, after * root_p, row_precision, cpu, threads) * scale.astype(row_dtype)
                for block, mean, scale in group
            ]
            r = _some_columns_of_all_rows(jacobian, jnp.concatenate(rows, axis=2))
            lower = None if cpu is None else cpu.lower_product(r, threads)
            for start, stop in pairwise(edges):
                term = matmul(r[start:], r[start:stop].conj().T) if lower is None else lower[start:, start:stop]
                self.from_rows[start] = self.from_rows.get(start, 0) + to_precision(term, precision)

        def gathered(x: jax.Array) -> jax.Array:
            return from_all_ranks(jacobian, self.comm.gather(to_precision(x, precision)))

        self.factors = []
        for block, _ in factored:
            assert isinstance(block, OuterBlock)
            a = jnp.repeat(block.a[:, None], jacobian.plan.parts, axis=1)
            self.factors.append((gathered(a), gathered(root_p[..., None] * block.g)))
        self.centring = None
        if factored:
            # Centring adds −m u† − u m†, where u is √p on the rows of one part and m = √p (O − ⟨O⟩/2) ⟨O⟩†.
            overlap = sum(
                jnp.stack([block.times(part.conj()) for part in mean], axis=2) - real_matmul(mean, mean.conj().T) / 2
                for block, mean in factored
            )
            u = root_p * jnp.eye(jacobian.plan.parts)
            self.centring = jnp.split(gathered(jnp.concatenate([root_p * overlap, u], axis=2)), 2, axis=1)

    def panel(self, start: int, stop: int) -> jax.Array:
        """Return this rank's share of K[start:, start:stop], where `start` and `stop` are consecutive edges.

        The panel is the sum of the shares over all ranks. What lies above K's diagonal may be left out.
        """
        terms = [self.from_rows[start]] if self.from_rows else []
        if self.centring is not None:
            mine = self.comm.share(self.size - start)
            left, top = slice(start + mine.start, start + mine.stop), slice(start, stop)
            m, u = self.centring
            part = -sum(
                m[left, k, None] * u[top, k].real + u[left, k, None].real * m[top, k].conj() for k in range(u.shape[1])
            )
            for a, g in self.factors:
                for s, t in product(range(a.shape[1]), repeat=2):
                    part += matmul(a[left, s], a[top, t].conj().T) * matmul(g[left, s], g[top, t].conj().T)
            terms.append(jnp.pad(part, ((mine.start, self.size - start - mine.stop), (0, 0))))
        return sum(terms[1:], terms[0])


def group_width(n_rows: int, device: Device) -> int:
    """Return up to how many columns narrow blocks are joined, for `n_rows` rows of X per rank on this `device`.

    They are joined because each group costs a collective and a pass over K.
    """
    return int(device.chunk_bytes(_GROUP_BYTES) / 8 / n_rows)


def _groups(formed: list[_Formed], width: int) -> list[list[_Formed]]:
    """Join neighbours in `formed` into groups of at most `width` columns. A wider block is a group of its own."""
    groups: list[list[_Formed]] = []
    for entry in formed:
        if not groups or sum(block.width for block, *_ in (*groups[-1], entry)) > width:
            groups.append([])
        groups[-1].append(entry)
    return groups


def _rows(
    block: Block, mean: jax.Array, root_p: jax.Array, precision: DTypeLike, cpu: ModuleType | None, threads: int
) -> jax.Array:
    """Return this rank's rows of X for `block`, (n, c, width), from its `mean`, (c, width), and √p, (n, 1, 1).

    Rows that have to be multiplied out are multiplied in `precision`, by the kernel `cpu` if there is one.
    """
    if not isinstance(block, OuterBlock):
        return to_precision(root_p * (block.rows() - mean), precision)
    if cpu:
        return cpu.centred_rows(block.a, block.g, mean, root_p.ravel(), threads)
    a, g, root_p, mean = (to_precision(x, precision) for x in (block.a, root_p[..., None] * block.g, root_p, mean))
    return OuterBlock(a, g).rows() - root_p * mean


def _some_columns_of_all_rows(jacobian: Jacobian, rows: jax.Array) -> jax.Array:
    """Swap this rank's `rows`, (n, c, width), for (rows over all ranks, about width / ranks).

    All ranks must call it.
    """
    ranks = jacobian.comm.size
    padded = jnp.pad(rows, ((0, 0), (0, 0), (0, -rows.shape[2] % ranks)))
    by_rank = jnp.moveaxis(padded.reshape(*rows.shape[:2], ranks, -1), 2, 0)
    return from_all_ranks(jacobian, jacobian.comm.exchange(by_rank))


def _trial(cpu: ModuleType) -> tuple[PyTree, PyTree]:
    """Return the rows R of a small layer and the lower triangle of R Rᵀ, from the kernel and from XLA."""
    random = np.random.default_rng(0)
    operands = [random.normal(size=shape) for shape in ((37, 3, 11), (37, 2, 3, 45), (2, 11 * 45), (37, 1, 1))]

    @jax.jit
    def both(a: jax.Array, g: jax.Array, mean: jax.Array, root_p: jax.Array) -> tuple[PyTree, PyTree]:
        r = _rows(OuterBlock(a, g), mean, root_p, np.float64, cpu, 2).reshape(74, -1)
        exact = _rows(OuterBlock(a, g), mean, root_p, np.float64, None, 2).reshape(74, -1)
        return (r, cpu.lower_product(r, 2)), (exact, jnp.tril(exact @ exact.T))

    with cpu.helpers(2):
        return jax.block_until_ready(both(*operands))


_KERNEL = Kernel("gram", _trial, 1e-5)
