"""Sums over samples of products of pairs: the arithmetic of `vmcsr.qgt.moments`.

Pairs lie in bands, since slices are faster than gathers. Of x and y, band s holds Σ_c x[c, j] y[c, j + s] for all j,
with y's index taken around a ring. As many bands as y is long hold every pair; for y = x, about half as many do.
"""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from vmcsr.backend.arithmetic import real_matmul, round_up
from vmcsr.backend.chunks import sum_chunks
from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.backend.threads import map_threads

# Sums within a chunk are in the asked precision, and those over chunks in the weights'.
_CHUNK = 1024

AnyArray = jax.Array | np.ndarray


class Pairs(NamedTuple):
    """Two real arrays over n samples, `x`, (n, c, j), and `y`, (n, c, l), whose entries are multiplied in pairs."""

    x: AnyArray
    y: AnyArray


Terms = Sequence[tuple[Pairs, Pairs]]
Bands = tuple[tuple[int, int], ...]


def pair_sums(p: AnyArray, terms: Terms, bands: Bands, precision: DTypeLike, device: Device) -> list[AnyArray]:
    """Return Σ_n p · left[s, j] · right[t, k] over this rank's samples for each term, as (s·j, t, k).

    Here s and t number the bands of the term's left and right pairs.

    Args:
        p: the weights of the samples, (n,). The results have their dtype.
        terms: the left and the right pairs of each sum. The left ones have c = 1.
        bands: for each term, how many bands of its left and of its right pairs are wanted.
        precision: the real dtype in which the products are made.
        device: what this rank computes on. Its CPU kernel takes single precision, if the left pairs are bits.
    """
    cpu = device.load(KERNEL) if precision == np.float32 else None
    sums = None if cpu is None else _by_kernel(cpu, p, terms, bands, device.threads)
    return sums or sums_in_jax(p, terms, bands, precision)


def _by_kernel(cpu: ModuleType, p: AnyArray, terms: Terms, bands: Bands, threads: int) -> list[AnyArray] | None:
    """Return `pair_sums` from the CPU kernel, or None unless the left pairs are bits: all ±1, or all 0 and 1."""
    used = int(np.flatnonzero(p).max(initial=0)) + 1
    inputs = {id(x): np.asarray(x)[:used, 0] for left, _ in terms for x in left}
    found = cpu.as_bits(list(inputs.values()))
    if found is None:
        return None
    bits, columns, low = found
    numbers = dict(zip(inputs, columns, strict=True))
    packed = jax.tree.map(np.asarray, _packed(p, [right for _, right in terms], bands, cpu.STRIP))
    sorts = [
        cpu.plan_sorts(*(numbers[id(x)] for x in left), s, low) for (left, _), (s, _) in zip(terms, bands, strict=True)
    ]
    sums = [
        np.zeros((len(plan.pairs), t, right.x.shape[2]))
        for plan, (_, right), (_, t) in zip(sorts, terms, bands, strict=True)
    ]

    def share(thread: int) -> None:
        for plan, (g, h), out in zip(sorts, packed, sums, strict=True):
            cpu.add_strips(plan, bits, g, h, used, thread, threads, out)

    map_threads(share, range(threads), threads)
    return [out.astype(p.dtype, copy=False) for out in sums]


def _ring(y: AnyArray, length: int) -> jax.Array:
    """Return `y`, (n, c, l), continued periodically along its last axis, and cut to this `length`."""
    return jnp.tile(y, -(-length // y.shape[2]))[:, :, :length]


@partial(jax.jit, static_argnums=(2, 3))
def _packed(p: jax.Array, rights: list[Pairs], bands: Bands, strip: int) -> list[tuple[jax.Array, jax.Array]]:
    """Return p·x and y of each of the `rights` in single precision, as rings that cover whole strips of the kernel."""
    packed = []
    for (g, h), (_, count) in zip(rights, bands, strict=True):
        width = round_up(g.shape[2], strip)
        weighted = (p[:, None, None] * g).astype(np.float32)
        packed.append((_ring(weighted, width), _ring(h.astype(np.float32), width + count - 1)))
    return packed


@partial(jax.jit, static_argnums=(2, 3))
def sums_in_jax(p: jax.Array, terms: Terms, bands: Bands, precision: DTypeLike) -> list[jax.Array]:
    """Compute `pair_sums` in JAX, a chunk of samples at a time. This is the twin of the CPU kernel.

    `p`, `terms`, `bands` and `precision` are as there, and so is the result.
    """

    dtype = np.dtype(precision)

    def in_bands(pairs: Pairs, count: int) -> jax.Array:
        x, y = (array.astype(dtype) for array in pairs)
        size = x.shape[2]
        ring = _ring(y, size + count)
        shifted = jnp.stack([ring[:, :, s : s + size] for s in range(count)], axis=2)
        return jnp.reshape(sum(x[:, c, None] * shifted[:, c] for c in range(x.shape[1])), (len(x), -1))

    def of_chunk(terms: Terms, p: jax.Array) -> list[jax.Array]:
        sums = []
        for (left, right), (s, t) in zip(terms, bands, strict=True):
            total = real_matmul((p.astype(dtype)[:, None] * in_bands(left, s)).T, in_bands(right, t))
            sums.append(total.reshape(len(total), t, -1).astype(p.dtype))
        return sums

    return sum_chunks(of_chunk, terms, p, _CHUNK, skip_padding=True)


def _trial(cpu: ModuleType) -> tuple[list[AnyArray] | None, list[jax.Array]]:
    """Return the sums of one small term from the kernel and from JAX."""
    random = np.random.default_rng(0)
    p = random.random(50)
    a = random.choice([-1.0, 1.0], (50, 1, 9))
    g = random.normal(size=(50, 2, 19))
    terms = [(Pairs(a, a), Pairs(g, g))]
    bands = ((3, 2),)
    return _by_kernel(cpu, p, terms, bands, 2), sums_in_jax(p, terms, bands, np.float64)


KERNEL = Kernel("pair_sums", _trial, 1e-5)
