"""The open pairs of sites, inside a numba kernel: those whose values differ, so that an exchange can pick them.

In general a running sum of their weights is made anew for each proposal. With two local states and equal weights they
are a set of bits, which a change of one site toggles.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from vmcsr.backend.cpu.compiling import Lowering, inlined, intrinsic


class PairTable(NamedTuple):
    """The pairs of sites whose values an exchange may swap.

    Attributes:
        pairs: The two sites of each pair, (n_pairs, 2).
        weights: The relative probability that each pair is picked if it is open, (n_pairs,).
        toggles: The pairs that each site is in, as bits, (n_sites, words) in uint64. It has no words where bits will
            not do.
    """

    pairs: np.ndarray
    weights: np.ndarray
    toggles: np.ndarray


def pair_table(pairs: np.ndarray, weights: np.ndarray, n_sites: int, n_states: int) -> PairTable:
    """Return the table of `pairs` (n_pairs, 2) with their `weights` (n_pairs,), among `n_sites` sites.

    The table has bits only if the number of local states, `n_states`, is 2 and all weights are 1.
    """
    as_bits = n_states == 2 and bool((weights == 1).all())
    n_words = -(-len(pairs) // 64) if as_bits else 0
    toggles = np.zeros((n_sites, n_words), np.uint64)
    if as_bits:
        words, bits = np.divmod(np.arange(len(pairs))[:, None], 64)
        np.bitwise_xor.at(toggles, (pairs, words), np.uint64(1) << bits.astype(np.uint64))
    return PairTable(pairs, weights, toggles)


@intrinsic
def _ones(_: object, word: types.Type) -> Lowering:
    """Return the number of bits that are set in the 64-bit `word`."""
    return types.int64(types.uint64), lambda _, builder, __, values: builder.ctpop(values[0])


@inlined
def running_weight(table: PairTable, levels: np.ndarray, cumulative: np.ndarray) -> float:
    """Return the total weight of the pairs in `table` that are open in the configuration `levels`, (n_sites,).

    The running sum of those weights is written to `cumulative`, (n_pairs,).
    """
    pairs, total = table.pairs, 0.0
    for pair in range(len(pairs)):
        total += table.weights[pair] * (levels[np.uint32(pairs[pair, 0])] != levels[np.uint32(pairs[pair, 1])])
        cumulative[pair] = total
    return total


@inlined
def pair_at_weight(cumulative: np.ndarray, weight: float) -> int:
    """Return the first pair at which the running sum `cumulative` exceeds `weight`, or the last pair if none does."""
    pair = 0
    for candidate in range(len(cumulative) - 1):
        pair += cumulative[candidate] <= weight
    return pair


@inlined
def toggle(table: PairTable, site: int, bits: np.ndarray) -> float:
    """Flip the bits of all pairs in `table` that contain `site`, and return the number of open pairs.

    `bits`, (words,) in uint64, has a bit set for each open pair, and is changed in place.
    """
    count = 0
    for word in range(len(bits)):
        bits[word] ^= table.toggles[np.uint32(site), word]
        count += _ones(bits[word])
    return float(count)


@inlined
def pair_at_count(bits: np.ndarray, count: int) -> int:
    """Return the index of the open pair that `count` other open pairs come before, among those set in `bits`.

    The search takes no branch, since the processor could predict none.
    """
    word, before, total = 0, 0, 0
    for candidate in range(len(bits) - 1):
        total += _ones(bits[candidate])
        word, before = (candidate + 1, total) if total <= count else (word, before)
    place, chosen = np.uint64(0), bits[np.uint32(word)]
    for width in (32, 16, 8, 4, 2, 1):
        below = _ones(chosen & ((np.uint64(1) << (place + np.uint64(width))) - np.uint64(1)))
        place += np.uint64(width * (before + below <= count))
    return 64 * word + int(np.int64(place))
