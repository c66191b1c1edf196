"""Random numbers that follow a chain's global index, whichever rank or thread holds the chain.

They are those of NumPy's `Philox` (Philox4x64-10: Salmon et al., SC 2011).
"""

import functools
from collections.abc import Iterator
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel

_PER_COUNT = 4  # Philox gives four 64-bit words for each value of its counter.
_MULTIPLIERS = np.uint64(0xD2E7470EE14C6C93), np.uint64(0xCA5A826395121157)
_KEY_STEPS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBB67AE8584CAA73B)


def uniforms(seed: int, chains: np.ndarray, first_sweep: int, sweeps: int, sweep_size: int) -> np.ndarray:
    """Return (chains, sweeps, sweep_size, 2) numbers in [0, 1): one to pick each move, one to accept it.

    Chain c reads the Philox stream with key (seed, c), at a position given by the number of the sweep, so the numbers
    do not depend on how the chains or the sweeps are divided among calls.

    Args:
        seed: the seed that all chains share.
        chains: the index of each wanted chain among those of all ranks, (chains,).
        first_sweep: the number of the first sweep.
        sweeps: how many consecutive sweeps are wanted.
        sweep_size: the number of proposals in a sweep.
    """
    counts = -(-2 * sweep_size // _PER_COUNT)
    cpu = Device.here().load(_KERNEL)
    draw = cpu.philox if cpu else _by_numpy
    numbers = draw(seed, chains, first_sweep * counts, sweeps * counts)
    numbers = numbers.reshape(len(chains), sweeps, counts * _PER_COUNT)[..., : 2 * sweep_size]
    return np.ascontiguousarray(numbers).reshape(len(chains), sweeps, sweep_size, 2)


def uniforms_on_device(seed: int, chains: np.ndarray, sweeps: range, sweep_size: int) -> Iterator[jax.Array]:
    """Yield the numbers of `uniforms` for one sweep after another, each (chains, sweep_size, 2).

    They are made on the device, where they are used. `sweeps` holds the consecutive numbers of the sweeps, and `seed`,
    `chains` and `sweep_size` are as for `uniforms`.
    """
    dtype = jnp.result_type(float)
    with jax.enable_x64(True):
        *key, sweep = jax.device_put([np.asarray(part, np.uint64) for part in (seed, chains, sweeps.start)])
    for _ in sweeps:
        with jax.enable_x64(True):
            numbers, sweep = _in_jax(*key, sweep, sweep_size, dtype)
        yield numbers


@functools.partial(jax.jit, static_argnums=(3, 4))
def _in_jax(
    seed: jax.Array, chains: jax.Array, sweep: jax.Array, sweep_size: int, dtype: DTypeLike
) -> tuple[jax.Array, jax.Array]:
    """Return the random numbers of one `sweep`, (chains, sweep_size, 2), and the number of the next sweep."""

    def one_round(_: jax.Array, words: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        a, b, c, d, low, high = words  # the four words of the counter, and the two of the key
        first, second = _MULTIPLIERS
        mixed = _high_word(second, c) ^ b ^ low, second * c, _high_word(first, a) ^ d ^ high, first * a
        return *mixed, low + _KEY_STEPS[0], high + _KEY_STEPS[1]

    counts = -(-2 * sweep_size // _PER_COUNT)
    zero = jnp.zeros((len(chains), counts), np.uint64)
    counters = zero + sweep * counts + jnp.arange(1, counts + 1, dtype=np.uint64)
    words = jax.lax.fori_loop(0, 10, one_round, (counters, zero, zero, zero, seed, chains[:, None]))[:_PER_COUNT]
    numbers = (jnp.stack(words, axis=-1) >> 11).astype(np.float64).reshape(len(chains), -1) * 2.0**-53
    return numbers[:, : 2 * sweep_size].reshape(len(chains), sweep_size, 2).astype(dtype), sweep + 1


def _high_word(a: np.uint64, b: jax.Array) -> jax.Array:
    """Return the upper 64 bits of the 128-bit product of `a` and `b`."""
    half = np.uint64(32)
    mask = np.uint64(2**32 - 1)
    middle = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    return (a >> half) * (b >> half) + (middle >> half) + ((middle & mask) + (a & mask) * (b >> half) >> half)


def _by_numpy(seed: int, chains: np.ndarray, counter: int, counts: int) -> np.ndarray:
    """Return (chains, counts, 4) numbers in [0, 1): those of `counts` values of Philox's counter, from `counter` on."""
    streams = (np.random.Philox(counter=counter, key=np.array([seed, chain], np.uint64)) for chain in chains)
    numbers = [np.random.Generator(stream).random((counts, _PER_COUNT)) for stream in streams]
    return np.reshape(numbers, (len(chains), counts, _PER_COUNT))


def _trial(cpu: ModuleType) -> tuple[np.ndarray, np.ndarray]:
    """Return a few numbers from the kernel `cpu`, and the same ones from NumPy."""
    arguments = 2**63 + 5, np.array([0, 7]), 11, 3
    return cpu.philox(*arguments), _by_numpy(*arguments)


_KERNEL = Kernel("philox", _trial, beside_any_device=True)
