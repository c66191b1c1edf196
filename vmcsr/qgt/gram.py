"""The Gram matrix K = X W X† over the samples of all ranks, a panel at a time.

A layer with rows a ⊗ g adds (A A†) ∘ (G G†), which costs N² (in + out) instead of N² in·out. Its factors
are gathered, and each rank computes some rows of the panel. Other blocks add R R† from their rows R; for
those the ranks swap samples for columns, so that none holds all rows of the Jacobian. On a CPU, `packed_gram.py`
usually supplies that second term.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from vmcsr.backend.arithmetic import matmul, real_matmul, to_precision
from vmcsr.backend.device import Device
from vmcsr.qgt.blocks import Block, OuterBlock
from vmcsr.qgt.jacobian import Jacobian
from vmcsr.qgt.matrix_free import MatrixFreeJacobian
from vmcsr.qgt.stored import StoredJacobian

_GROUP_BYTES = 2**25  # in double precision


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


class Gram:
    """The Gram matrix K = X W X† over the rows of all ranks, ready to give its panels. All ranks must make it together.

    Args:
        jacobian: this rank's rows of X.
        column_weights: the diagonal of W, (P,), or None for the identity.
        precision: the real dtype in which K, or each of its two parts, is held.
        row_precision: the real dtype in which rows are formed and multiplied.
        edges: the edges of the panels that will be asked for, from 0 to the size of K.
        of_rows: this rank's share of the term from the blocks whose rows are formed, if it has been computed already.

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
        of_rows: jax.Array | None = None,
    ) -> None:
        jacobian = jacobian.stored() if isinstance(jacobian, MatrixFreeJacobian) else jacobian
        assert isinstance(jacobian, StoredJacobian)
        self.comm = jacobian.comm
        self.size = edges[-1]
        root_p = jnp.sqrt(jacobian.weights)[:, None, None]
        means = jacobian.by_block(jacobian.mean)
        as_factors, _ = split_blocks(jacobian.blocks, weighted=column_weights is not None)
        factored = [means[k] for k in as_factors]
        if of_rows is None:
            self.from_rows = _panels_from_rows(jacobian, column_weights, precision, row_precision, edges)
        else:
            panels = {start: of_rows[start : self.size, start:stop] for start, stop in pairwise(edges)}
            self.from_rows = {start: to_precision(panel, precision) for start, panel in panels.items()}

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


def in_groups(blocks: Mapping[int, Block], width: int) -> list[list[int]]:
    """Return the keys of `blocks` in groups of neighbours with at most `width` columns. A wider block stays alone."""
    groups: list[list[int]] = []
    for key in blocks:
        if not groups or sum(blocks[member].width for member in (*groups[-1], key)) > width:
            groups.append([])
        groups[-1].append(key)
    return groups


def _panels_from_rows(
    jacobian: StoredJacobian,
    column_weights: jax.Array | None,
    precision: DTypeLike,
    row_precision: DTypeLike,
    edges: tuple[int, ...],
) -> dict[int, jax.Array]:
    """Return `Gram.from_rows` by XLA's products. The arguments are those of `Gram`, and all ranks must call it."""
    root_p = jnp.sqrt(jacobian.weights)[:, None, None]
    root_weights = jnp.ones(jacobian.mean.shape[1]) if column_weights is None else jnp.sqrt(column_weights)
    means = jacobian.by_block(jacobian.mean)
    factors = [part.astype(np.dtype(row_precision)) for _, part in jacobian.by_block(root_weights)]
    _, formed = split_blocks(jacobian.blocks, weighted=column_weights is not None)
    panels: dict[int, jax.Array] = {}
    for group in in_groups(formed, group_width(max(jacobian.counts) * jacobian.plan.parts, jacobian.device)):
        # XLA would form all rows at once. Made to wait for the last group, this one takes over its memory.
        after = 1 + 0 * sum(panel[0, 0].real for panel in panels.values())
        rows = [_rows(*means[k], after * root_p, row_precision) * factors[k] for k in group]
        r = _some_columns_of_all_rows(jacobian, jnp.concatenate(rows, axis=2))
        for start, stop in pairwise(edges):
            term = matmul(r[start:], r[start:stop].conj().T)
            panels[start] = panels.get(start, 0) + to_precision(term, precision)
    return panels


def _rows(block: Block, mean: jax.Array, root_p: jax.Array, precision: DTypeLike) -> jax.Array:
    """Return this rank's rows of X for `block`, (n, c, width), from its `mean`, (c, width), and √p, (n, 1, 1).

    Rows that have to be multiplied out are multiplied in `precision`.
    """
    if not isinstance(block, OuterBlock):
        return to_precision(root_p * (block.rows() - mean), precision)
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
