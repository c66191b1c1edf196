"""X†X of dense layers from products of pairs of their factors, without forming a row.

With rows a ⊗ g, the part of Σ p O†O between two blocks is one matrix product over the samples:

    Σ p conj(a_i g_j) a'_k g'_l = Σ (p a_i a'_k) (conj(g_j) g'_l).

Within one block a_i a_k is symmetric and conj(g_j) g_l is Hermitian, so half of each is enough. That is half the
arithmetic of a triangle of X†X, and a quarter in the holomorphic mode, since a is real. ⟨O⟩†⟨O⟩ is taken off
afterwards, which can cost digits: the result is for preconditioning a shifted system.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from vmcsr.backend.arithmetic import to_precision
from vmcsr.qgt.blocks import Block, is_dense_layer
from vmcsr.qgt.pair_sums import AnyArray, Pairs, pair_sums
from vmcsr.qgt.stored import StoredJacobian

# Each pair of blocks is compiled. A block that is no layer has the one input 1, which only pays if it is narrow.
_MOST_BLOCKS, _LARGEST_SHARE_OF_ROWS = 5, 1 / 8

Size = tuple[int, int]


def _size(block: Block) -> Size:
    """Return the numbers of inputs and of outputs of `block`. One that is no dense layer has a single input."""
    n_in = block.a.shape[2] if is_dense_layer(block) else 1
    return n_in, block.width // n_in


def suits(blocks: Sequence[Block]) -> bool:
    """Say whether the `blocks` suit this method: they are few, and nearly all their columns are in dense layers."""
    in_rows = sum(block.width for block in blocks if min(_size(block)) < 4)
    return len(blocks) <= _MOST_BLOCKS and in_rows <= _LARGEST_SHARE_OF_ROWS * sum(block.width for block in blocks)


def _bands(blocks: Sequence[Block]) -> dict[tuple[int, int], Size]:
    """Return how many bands of inputs and of gradients are needed, for each block paired with itself or a later one."""
    return {
        (first, second): (n_in // 2 + 1, n_out // 2 + 1) if first == second else (n_in, n_out)
        for second, (n_in, n_out) in enumerate(map(_size, blocks))
        for first in range(second + 1)
    }


def multiplications(blocks: Sequence[Block]) -> int:
    """Return how many multiplications the second moments of `blocks` take for one sample, if it is real."""
    return sum(blocks[first].width * s * t for (first, _), (s, t) in _bands(blocks).items())


def second_moments(jacobian: StoredJacobian, precision: DTypeLike) -> list[AnyArray]:
    """Return the sums over this rank's samples in `jacobian` that `covariance_from` needs. Call it outside `jit`.

    There is one array for each pair of blocks, or two, Re and Im, in the holomorphic mode. The products are made in the
    real dtype `precision`.
    """
    factors = _factors(jacobian.blocks)
    terms, bands = [], []
    for (first, second), counts in _bands(jacobian.blocks).items():
        a, (g, *_) = factors[first]
        other_a, other_gs = factors[second]
        terms += [(Pairs(a, other_a), Pairs(g, other_g)) for other_g in other_gs]
        bands += [counts] * len(other_gs)
    return pair_sums(jacobian.weights, terms, tuple(bands), precision, jacobian.device)


@jax.jit
def _factors(blocks: Sequence[Block]) -> list[tuple[jax.Array, list[jax.Array]]]:
    """Return a, (n, 1, in), and a list of g, each (n, parts, out), for each of the `blocks`.

    A real g is listed once. A complex g is two parts, Re and Im, and comes again times −i, for Im of conj(g) g'.
    """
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


def covariance_from(moments: Sequence[jax.Array], jacobian: StoredJacobian, precision: DTypeLike) -> jax.Array:
    """Return this rank's share of X†X, (P, P), from the `moments` that `second_moments` has given for `jacobian`.

    The result has the real dtype `precision`, or its complex counterpart in the holomorphic mode.
    """
    blocks = jacobian.blocks
    if jacobian.plan.layout.holomorphic:
        moments = [jax.lax.complex(*moments[k : k + 2]) for k in range(0, len(moments), 2)]
    parts = {}
    for ((first, second), (in_bands, out_bands)), sums in zip(_bands(blocks).items(), moments, strict=True):
        n_in, n_out = _size(blocks[first])
        other_in, other_out = _size(blocks[second])
        inputs, _ = _places(n_in, other_in, in_bands)
        gradients, swapped = _places(n_out, other_out, out_bands)
        whole = to_precision(sums, precision).reshape(in_bands * n_in, out_bands * n_out)[:, gradients]
        whole = jnp.where(swapped, whole.conj(), whole)[inputs]  # (n_in, other_in, n_out, other_out)
        whole = whole.swapaxes(1, 2).reshape(n_in * n_out, other_in * other_out)
        parts[second, first], parts[first, second] = whole.conj().T, whole
    uncentred = jnp.block([[parts[row, column] for column in range(len(blocks))] for row in range(len(blocks))])
    centre = sum(mean.conj()[:, None] * mean for mean in jacobian.mean)
    return to_precision(uncentred - jacobian.weights.sum() * centre, precision)


def _places(size: int, other: int, bands: int) -> tuple[np.ndarray, np.ndarray]:
    """Return where so many `bands` have each pair (j, l), and whether they have (l, j) instead, each (size, other)."""
    first, second = np.indices((size, other))
    band = (second - first) % other
    swapped = band >= bands
    return np.where(swapped, (other - band) * size + second, band * size + first), swapped
