"""Sums over samples of products of pairs: the arithmetic of `vmcsr.qgt.moments`.

Pairs lie in bands, since slices are faster than gathers. Of x and y, band s holds Σ_c x[c, j] y[c, j + s] for all j,
with y's index taken around a ring. As many bands as y is long hold every pair; for y = x, about half as many do.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.arithmetic import real_matmul, round_up
from vmcsr.backend.chunks import sum_chunks
from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.backend.threads import map_threads

# Sums within a chunk are in the asked precision, and those over chunks in the weights'.
_CHUNK = 1024


class Pairs(NamedTuple):
    """Real x (n, c, j) and y (n, c, l)."""

    x: Any
    y: Any


Terms = Sequence[tuple[Pairs, Pairs]]
Bands = tuple[tuple[int, int], ...]


def pair_sums(p: Any, terms: Terms, bands: Bands, precision: Any, device: Device) -> list[Any]:
    """For each term, Σ_n p · left[s, j] · right[t, k] as (s·j, t, k), with so many bands. The left has c = 1."""
    cpu = precision == np.float32 and device.load(KERNEL)
    return (cpu and _by_kernel(cpu, p, terms, bands, device.threads)) or sums_in_jax(p, terms, bands, precision)


def _by_kernel(cpu: Any, p: Any, terms: Terms, bands: Bands, threads: int) -> list[Any] | None:
    """None unless the inputs are bits."""
    used = int(np.flatnonzero(p).max(initial=0)) + 1
    inputs = {id(x): np.asarray(x)[:used, 0] for left, _ in terms for x in left}
    if (found := cpu.as_bits(list(inputs.values()))) is None:
        return None
    bits, numbers, low = found[0], dict(zip(inputs, found[1], strict=True)), found[2]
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


def _ring(y: jax.Array, length: int) -> jax.Array:
    return jnp.tile(y, -(-length // y.shape[2]))[:, :, :length]


@partial(jax.jit, static_argnums=(2, 3))
def _packed(p: jax.Array, rights: list[Pairs], bands: Bands, strip: int) -> list[tuple[jax.Array, jax.Array]]:
    packed = []
    for (g, h), (_, count) in zip(rights, bands, strict=True):
        width = round_up(g.shape[2], strip)
        weighted = (p[:, None, None] * g).astype(np.float32)
        packed.append((_ring(weighted, width), _ring(h.astype(np.float32), width + count - 1)))
    return packed


@partial(jax.jit, static_argnums=(2, 3))
def sums_in_jax(p: jax.Array, terms: Any, bands: Bands, precision: Any) -> list[jax.Array]:
    def in_bands(pairs: Pairs, count: int) -> jax.Array:
        x, y = (array.astype(precision) for array in pairs)
        size = x.shape[2]
        ring = _ring(y, size + count)
        shifted = jnp.stack([ring[:, :, s : s + size] for s in range(count)], axis=2)
        return jnp.reshape(sum(x[:, c, None] * shifted[:, c] for c in range(x.shape[1])), (len(x), -1))

    def of_chunk(terms: Any, p: jax.Array) -> list[jax.Array]:
        sums = []
        for (left, right), (s, t) in zip(terms, bands, strict=True):
            total = real_matmul((p.astype(precision)[:, None] * in_bands(left, s)).T, in_bands(right, t))
            sums.append(total.reshape(len(total), t, -1).astype(p.dtype))
        return sums

    return sum_chunks(of_chunk, terms, p, _CHUNK, skip_padding=True)


def _trial(cpu: Any) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    p, a, g = random.random(50), random.choice([-1.0, 1.0], (50, 1, 9)), random.normal(size=(50, 2, 19))
    terms, bands = [(Pairs(a, a), Pairs(g, g))], ((3, 2),)
    return _by_kernel(cpu, p, terms, bands, 2), sums_in_jax(p, terms, bands, np.float64)


KERNEL = Kernel("pair_sums", _trial, 1e-5)
