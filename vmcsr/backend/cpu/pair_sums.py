"""The CPU kernel behind `vmcsr.qgt.pair_sums`, for inputs that are all ±1 or all 0 and 1, as configurations are.

Inputs are taken four at a time. Two such groups sort the samples into 256 buckets, in each of which all their pairs
are constant. So one addition for each sample does the work of 16 multiplications or more, and a small matrix
product over the buckets does the rest.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vmcsr.backend.cpu.compiling import floats, inlined, kernel
from vmcsr.backend.cpu.products import LANES, ROWS, product
from vmcsr.backend.cpu.simd import store, vectors_of

load, _ = vectors_of(LANES)

_GROUP, _BUCKETS = 4, 256
# STRIP columns of the buckets stay in the nearest cache, and as many of a tile of _TILE samples in the next.
STRIP, _TILE = 16, 4096
# Sums over more buckets than this go on in double precision.
_RUN = 64


class Sorts(NamedTuple):
    """The plan of how the pairs of inputs are dealt out to the sorts, each of which puts the samples into 256 buckets.

    Attributes:
        inputs: The numbers of the inputs that give the bits of a sort's buckets, or −1 for an unused bit, (sorts, 8).
        edges: The bounds of each sort's part of `pairs` and `values`, (sorts + 1,).
        pairs: The place of each pair among the bands, (pairs,).
        values: The product of each pair's inputs in each bucket, and then rows of zeros, (pairs + ROWS, 256).
    """

    inputs: np.ndarray
    edges: np.ndarray
    pairs: np.ndarray
    values: np.ndarray


def as_bits(inputs: list[np.ndarray]) -> tuple[np.ndarray, list[tuple[int, ...]], int] | None:
    """Write the distinct columns of `inputs`, a list of arrays (n, columns) for n samples, as rows of bits.

    Returns:
        None unless all entries are ±1, or all are 0 and 1. Otherwise there are three results. The first is the bits,
        (distinct + 1, n) in uint8, which are set where an input is 1. The second gives, for each array, the row of each
        of its columns; a column that is always 1 has the last row, as −1. The third is the value that is not 1.
    """
    ones = [x == 1 for x in inputs]
    n_others = sum(is_one.size - np.count_nonzero(is_one) for is_one in ones)
    low = next((value for value in (-1, 0) if sum(np.count_nonzero(x == value) for x in inputs) == n_others), None)
    if low is None:
        return None
    n = len(inputs[0])
    seen = {bytes([1]) * n: -1}
    numbers = [tuple(seen.setdefault(row.tobytes(), len(seen) - 1) for row in is_one.T.copy()) for is_one in ones]
    # The constant is kept, so that there is a row for −1 to index.
    constant, *rows = seen
    return np.frombuffer(b"".join([*rows, constant]), np.uint8).reshape(-1, n), numbers, low


@lru_cache(maxsize=32)
def plan_sorts(first: tuple[int, ...], second: tuple[int, ...], bands: int, low: int) -> Sorts:
    """Deal out the pairs of two lists of inputs to sorts, so that both inputs of a pair are constant in each bucket.

    Args:
        first: The numbers that `as_bits` gives the first inputs of the pairs. −1 is an input that is always 1.
        second: The numbers of their second inputs.
        bands: The number of bands. Band s pairs `first[j]` with `second[j + s]`, whose index goes around a ring.
        low: The value of an input that is not 1, which is −1 or 0.
    """
    n_groups = max(*first, *second, 0) // _GROUP + 1
    sorts: dict[frozenset[int], list[tuple[int, tuple[int, int]]]] = {}
    for pair in range(bands * len(first)):
        band, j = divmod(pair, len(first))
        both = first[j], second[(j + band) % len(second)]
        groups = {k // _GROUP for k in both if k >= 0} or {0}
        if len(groups) == 1:  # Any sort with this group will do.
            groups.add((min(groups) + 1) % n_groups)
        sorts.setdefault(frozenset(groups), []).append((pair, both))
    inputs = np.full((len(sorts), 2 * _GROUP), -1)
    values = []
    # The value of the input behind each bit, in each bucket: (8, 256).
    bit_values = np.where(np.arange(_BUCKETS) >> np.arange(2 * _GROUP)[:, None] & 1, 1, low)
    for row, members in zip(inputs, sorts.values(), strict=True):
        used = sorted({k for _, both in members for k in both} - {-1})
        row[: len(used)] = used
        of_input = dict(zip(used, bit_values, strict=False)) | {-1: np.ones(_BUCKETS)}
        values += [of_input[j] * of_input[k] for _, (j, k) in members]
    edges = np.cumsum([0, *map(len, sorts.values())])
    pairs = np.array([pair for members in sorts.values() for pair, _ in members])
    return Sorts(inputs, edges, pairs, np.array(values + ROWS * [np.zeros(_BUCKETS)], np.float32))


@inlined
def _strip(g: np.ndarray, h: np.ndarray, start: int, depth: int, column: int, band: int, right: np.ndarray) -> None:
    """Set `right[n, k]` to Σ_c g[c, column + k] h[c, column + k + band], for the `depth` samples n from `start` on."""
    (_, parts, width), ring, into, x, y = g.shape, h.shape[2], floats(right), floats(g), floats(h)
    for c in range(parts):
        for n in range(depth):
            row = (start + n) * parts + c
            for k in range(0, STRIP, LANES):
                at, pair = n * STRIP + k, load(x, row * width + column + k) * load(y, row * ring + band + column + k)
                store(into, at, pair + load(into, at) if c else pair)


@inlined
def _sort(right: np.ndarray, codes: np.ndarray, buckets: np.ndarray) -> None:
    """Set each row of `buckets`, (256, STRIP), to the sum of the rows of `right` whose `codes` name that bucket."""
    into, source = floats(buckets), floats(right)
    for k in range(_BUCKETS * STRIP):
        into[k] = 0
    for n in range(len(codes)):
        bucket = np.int64(codes[n]) * STRIP
        for k in range(0, STRIP, LANES):
            store(into, bucket + k, load(into, bucket + k) + load(source, n * STRIP + k))


@inlined
def _collect(sorts: Sorts, sort: int, buckets: np.ndarray, block: np.ndarray, out: np.ndarray) -> None:
    """Add the sums over `buckets`, weighted with the values of each pair of one `sort`, to `out` (pairs, up to STRIP).

    `block` is work space for the sums over each run of buckets.
    """
    (first, last), height = sorts.edges[sort : sort + 2], block.shape[1]
    for run in range(_BUCKETS // _RUN):
        left = floats(sorts.values), first * _BUCKETS + run * _RUN, _BUCKETS, 1
        right = floats(buckets), run * _RUN * STRIP, STRIP
        into = (floats(block), run * height * STRIP, STRIP)
        product(into, left, right, last - first, _RUN, STRIP, False, (0, 0))
    for row in range(last - first):
        for k in range(out.shape[1]):
            total = 0.0
            for run in range(_BUCKETS // _RUN):
                total += block[run, row, k]
            out[sorts.pairs[first + row], k] += total


@kernel
def add_strips(
    sorts: Sorts, bits: np.ndarray, g: np.ndarray, h: np.ndarray, used: int, share: int, shares: int, out: np.ndarray
) -> None:
    """Add the sums over samples of left pairs times right pairs to `out`, for one share of its strips of columns.

    The left pairs are those of the inputs. The right pair in band t and column k is Σ_c g[c, k] h[c, k + t].

    Args:
        sorts: The plan for the left pairs, from `plan_sorts`.
        bits: The inputs from `as_bits`, (inputs, n) in uint8.
        g: The first factor of the right pairs, times the weights of the samples, (n, c, k) in float32. Its last axis is
            padded to whole strips.
        h: Their second factor, continued around its ring, (n, c, k + bands − 1) in float32.
        used: The number of samples to sum over, from the first on.
        share: The share of the strips to compute, counted from 0.
        shares: The number of shares, which threads may compute at the same time.
        out: The sums, (pairs, bands, k).
    """
    n_bands, n_sorts = out.shape[1], len(sorts.inputs)
    buckets, right = np.empty((_BUCKETS, STRIP), np.float32), np.empty((min(used, _TILE), STRIP), np.float32)
    block = np.empty((_BUCKETS // _RUN, np.diff(sorts.edges).max() + ROWS, STRIP), np.float32)
    codes = np.zeros((n_sorts, used), np.uint8)
    for sort in range(n_sorts):
        for bit, number in enumerate(sorts.inputs[sort]):
            line, source, weight = codes[sort], bits[number], np.uint8((number >= 0) << bit)
            for n in range(used):
                line[n] += weight * source[n]
    for start in range(0, used, _TILE):
        for strip in range(share, n_bands * (g.shape[2] // STRIP), shares):
            column, band = strip // n_bands * STRIP, strip % n_bands
            _strip(g, h, start, min(_TILE, used - start), column, band, right)
            for sort in range(n_sorts):
                _sort(right, codes[sort][start : start + _TILE], buckets)
                _collect(sorts, sort, buckets, block, out[:, band, column : column + STRIP])
