"""The kernel behind `vmcsr.sampling.streams`. NumPy's own Philox needs Python for each new key."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import types

from vmcsr.backend.cpu.compiling import Lowering, inlined, intrinsic, kernel

_MULTIPLIERS = np.uint64(0xD2E7470EE14C6C93), np.uint64(0xCA5A826395121157)
_KEY_STEPS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBB67AE8584CAA73B)


def philox(seed: int, chains: np.ndarray, counter: int, counts: int) -> np.ndarray:
    """Return uniform random numbers for each chain, the same as NumPy's `Philox` gives with the key (seed, chain).

    Args:
        seed: The first word of every key.
        chains: The index of each chain among those of all ranks, (chains,), which is the second word of its key.
        counter: The position in the streams at which to start.
        counts: How many steps the counter takes. Each gives four numbers.

    Returns:
        Numbers in [0, 1), (chains, counts, 4).
    """
    numbers = np.empty((len(chains), counts, 4))
    _fill(np.uint64(seed), np.array(chains, np.uint64), counter, numbers)
    return numbers


@intrinsic
def _high_word(_: object, a: types.Type, b: types.Type) -> Lowering:
    """Return the upper 64 bits of the 128-bit product of `a` and `b`."""

    def generate(_: object, builder: ir.IRBuilder, __: object, values: Sequence[ir.Value]) -> ir.Value:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(value, wide) for value in values))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate


@inlined
def _uniform(word: np.uint64) -> float:
    return np.int64(word >> np.uint64(11)) * 2.0**-53


@inlined
def four_uniforms(seed: np.uint64, chain: np.uint64, counter: int) -> tuple[float, float, float, float]:
    """Return four numbers in [0, 1), which ten rounds of Philox make of a `counter` and the key (`seed`, `chain`)."""
    (first, second), zero = _MULTIPLIERS, np.uint64(0)
    a, b, c, d, low, high = np.uint64(counter), zero, zero, zero, seed, chain
    for _ in range(10):
        a, b, c, d = _high_word(second, c) ^ b ^ low, second * c, _high_word(first, a) ^ d ^ high, first * a
        low, high = low + _KEY_STEPS[0], high + _KEY_STEPS[1]
    return _uniform(a), _uniform(b), _uniform(c), _uniform(d)


@kernel
def _fill(seed: np.uint64, chains: np.ndarray, counter: int, out: np.ndarray) -> None:
    """Fill `out`, (chains, counts, 4), from the values of the counter that follow `counter`."""
    for row in range(len(chains)):
        for count in range(out.shape[1]):
            for place, number in enumerate(four_uniforms(seed, chains[row], counter + count + 1)):
                out[row, count, place] = number
