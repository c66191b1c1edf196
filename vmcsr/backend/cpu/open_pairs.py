"""The pairs of sites that an exchange can pick, those whose values differ, inside a numba kernel.

In general a running sum of their weights is made anew for each proposal. With two local states and equal weights
they are a set of bits, which a change of one site toggles.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from vmcsr.backend.cpu.compiling import inlined, intrinsic


class PairTable(NamedTuple):
    pairs: np.ndarray  # (n_pairs, 2)
    weights: np.ndarray  # (n_pairs,)
    toggles: np.ndarray  # (n_sites, words) uint64: the pairs that a site is in. No words where bits will not do.


def pair_table(pairs: np.ndarray, weights: np.ndarray, n_sites: int, n_states: int) -> PairTable:
    as_bits = n_states == 2 and bool((weights == 1).all())
    toggles = np.zeros((n_sites, -(-len(pairs) // 64) * as_bits), np.uint64)
    if as_bits:
        words, bits = np.divmod(np.arange(len(pairs))[:, None], 64)
        np.bitwise_xor.at(toggles, (pairs, words), np.uint64(1) << bits.astype(np.uint64))
    return PairTable(pairs, weights, toggles)


@intrinsic
def _ones(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, values: builder.ctpop(values[0])


@inlined
def running_weight(table: PairTable, levels: np.ndarray, cumulative: np.ndarray) -> float:
    """The weight of the open pairs, with its running sum."""
    pairs, total = table.pairs, 0.0
    for pair in range(len(pairs)):
        total += table.weights[pair] * (levels[np.uint32(pairs[pair, 0])] != levels[np.uint32(pairs[pair, 1])])
        cumulative[pair] = total
    return total


@inlined
def pair_at_weight(cumulative: np.ndarray, weight: float) -> int:
    pair = 0
    for candidate in range(len(cumulative) - 1):
        pair += cumulative[candidate] <= weight
    return pair


@inlined
def toggle(table: PairTable, site: int, bits: np.ndarray) -> float:
    """Note a change of `site` in `bits`, and count the open pairs."""
    count = 0
    for word in range(len(bits)):
        bits[word] ^= table.toggles[np.uint32(site), word]
        count += _ones(bits[word])
    return float(count)


@inlined
def pair_at_count(bits: np.ndarray, count: int) -> int:
    """The open pair that so many others come before. It takes no branch, since none could be predicted."""
    word, before, total = 0, 0, 0
    for candidate in range(len(bits) - 1):
        total += _ones(bits[candidate])
        word, before = (candidate + 1, total) if total <= count else (word, before)
    place, chosen = np.uint64(0), bits[np.uint32(word)]
    for width in (32, 16, 8, 4, 2, 1):
        below = _ones(chosen & ((np.uint64(1) << (place + np.uint64(width))) - np.uint64(1)))
        place += np.uint64(width * (before + below <= count))
    return 64 * word + int(np.int64(place))
