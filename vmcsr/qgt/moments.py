"""X†X of dense layers from products of pairs of their factors, without forming a row.

With rows a ⊗ g, the part of Σ p O†O between two blocks is one matrix product over the samples:

    Σ p conj(a_i g_j) a'_k g'_l = Σ (p a_i a'_k) (conj(g_j) g'_l).

Within one block a_i a_k is symmetric and conj(g_j) g_l is Hermitian, so half of each is enough. That is half the
arithmetic of a triangle of X†X, and a quarter in the holomorphic mode, since a is real. ⟨O⟩†⟨O⟩ is taken off
afterwards, which can cost digits: the result is for preconditioning a shifted system.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.arithmetic import to_precision
from vmcsr.qgt.blocks import Block, is_dense_layer
from vmcsr.qgt.pair_sums import Pairs, pair_sums
from vmcsr.qgt.stored import StoredJacobian

# Each pair of blocks is compiled. A block that is no layer has the one input 1, which only pays if it is narrow.
_MOST_BLOCKS, _LARGEST_SHARE_OF_ROWS = 5, 1 / 8

Size = tuple[int, int]


def _size(block: Block) -> Size:
    """Its inputs and outputs."""
    n_in = block.a.shape[2] if is_dense_layer(block) else 1
    return n_in, block.width // n_in


def suits(blocks: Sequence[Block]) -> bool:
    """Whether the blocks suit this method."""
    in_rows = sum(block.width for block in blocks if min(_size(block)) < 4)
    return len(blocks) <= _MOST_BLOCKS and in_rows <= _LARGEST_SHARE_OF_ROWS * sum(block.width for block in blocks)


def _bands(blocks: Sequence[Block]) -> dict[tuple[int, int], Size]:
    """For each block and each one from it on, the bands of inputs and of gradients that are needed."""
    return {
        (first, second): (n_in // 2 + 1, n_out // 2 + 1) if first == second else (n_in, n_out)
        for second, (n_in, n_out) in enumerate(map(_size, blocks))
        for first in range(second + 1)
    }


def multiplications(blocks: Sequence[Block]) -> int:
    """For one sample, if it is real."""
    return sum(blocks[first].width * s * t for (first, _), (s, t) in _bands(blocks).items())


def second_moments(jacobian: StoredJacobian, precision: Any) -> list[Any]:
    """What `covariance_from` needs of this rank's samples. Call it outside `jit`."""
    factors, terms, bands = _factors(jacobian.blocks), [], []
    for (first, second), counts in _bands(jacobian.blocks).items():
        (a, (g, *_)), (b, hs) = factors[first], factors[second]
        terms += [(Pairs(a, b), Pairs(g, h)) for h in hs]
        bands += [counts] * len(hs)
    return pair_sums(jacobian.weights, terms, tuple(bands), precision, jacobian.device)


@jax.jit
def _factors(blocks: Sequence[Block]) -> list[tuple[jax.Array, list[jax.Array]]]:
    """a and g of each block. A complex g is two parts, Re and Im, and comes again times −i, for Im of conj(g) g'."""
    factors = []
    for block in blocks:
        if is_dense_layer(block):
            a, g = block.a, block.g[:, :, 0]
        else:
            g = block.rows()
            a = jnp.ones((len(g), 1, 1), g.real.dtype)
        gs = [jnp.concatenate([h.real, h.imag], axis=1) for h in (g, -1j * g)] if jnp.iscomplexobj(g) else [g]
        factors.append((a, gs))
    return factors


def covariance_from(moments: Sequence[jax.Array], jacobian: StoredJacobian, precision: Any) -> jax.Array:
    """This rank's share of X†X, (P, P)."""
    blocks = jacobian.blocks
    if jacobian.plan.layout.holomorphic:
        moments = [jax.lax.complex(*moments[k : k + 2]) for k in range(0, len(moments), 2)]
    parts = {}
    for ((first, second), (s, t)), sums in zip(_bands(blocks).items(), moments, strict=True):
        (m, n), (k, j) = _size(blocks[first]), _size(blocks[second])
        (inputs, _), (gradients, swapped) = _places(m, k, s), _places(n, j, t)
        whole = to_precision(sums, precision).reshape(s * m, t * n)[:, gradients]
        whole = jnp.where(swapped, whole.conj(), whole)[inputs].swapaxes(1, 2).reshape(m * n, k * j)
        parts[second, first], parts[first, second] = whole.conj().T, whole
    uncentred = jnp.block([[parts[row, column] for column in range(len(blocks))] for row in range(len(blocks))])
    centre = sum(mean.conj()[:, None] * mean for mean in jacobian.mean)
    return to_precision(uncentred - jacobian.weights.sum() * centre, precision)


def _places(size: int, other: int, bands: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the bands have the pair (j, l), and whether they have (l, j) instead."""
    first, second = np.indices((size, other))
    band = (second - first) % other
    swapped = band >= bands
    return np.where(swapped, (other - band) * size + second, band * size + first), swapped
