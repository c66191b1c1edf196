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
# So many columns of the buckets stay in the nearest cache, and of a tile of samples in the next.
STRIP, _TILE = 16, 4096
# Sums over more buckets than this go on in double precision.
_RUN = 64


class Sorts(NamedTuple):
    """How the pairs of inputs are dealt out to the sorts."""

    inputs: np.ndarray  # (sorts, 8): those that give a bucket's bits, or −1
    edges: np.ndarray  # (sorts + 1,): each sort's part of the next two
    pairs: np.ndarray  # places among the bands
    values: np.ndarray  # (pairs + ROWS, 256): the pair's product in each bucket


def as_bits(inputs: list[np.ndarray]) -> tuple[np.ndarray, list[tuple[int, ...]], int] | None:
    """The distinct columns of the `inputs` (n, ·) as rows of bits, their numbers, and the value that is not 1."""
    ones = [x == 1 for x in inputs]
    others = sum(x.size - np.count_nonzero(x) for x in ones)
    low = next((low for low in (-1, 0) if sum(np.count_nonzero(x == low) for x in inputs) == others), None)
    if low is None:
        return None
    n = len(inputs[0])
    seen = {bytes([1]) * n: -1}
    numbers = [tuple(seen.setdefault(row.tobytes(), len(seen) - 1) for row in x.T.copy()) for x in ones]
    # The constant is kept, so that there is a row for −1 to index.
    constant, *rows = seen
    return np.frombuffer(b"".join([*rows, constant]), np.uint8).reshape(-1, n), numbers, low


@lru_cache(maxsize=32)
def plan_sorts(first: tuple[int, ...], second: tuple[int, ...], bands: int, low: int) -> Sorts:
    """For the pairs of `first` and `second`, which number the inputs; −1 is an input that is always 1."""
    n_groups = max(*first, *second, 0) // _GROUP + 1
    sorts: dict[frozenset[int], list[tuple[int, tuple[int, int]]]] = {}
    for pair in range(bands * len(first)):
        band, j = divmod(pair, len(first))
        both = first[j], second[(j + band) % len(second)]
        groups = {k // _GROUP for k in both if k >= 0} or {0}
        if len(groups) == 1:  # Any sort with this group will do.
            groups.add((min(groups) + 1) % n_groups)
        sorts.setdefault(frozenset(groups), []).append((pair, both))
    inputs, values = np.full((len(sorts), 2 * _GROUP), -1), []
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
    (_, parts, width), ring, into, x, y = g.shape, h.shape[2], floats(right), floats(g), floats(h)
    for c in range(parts):
        for n in range(depth):
            row = (start + n) * parts + c
            for k in range(0, STRIP, LANES):
                at, pair = n * STRIP + k, load(x, row * width + column + k) * load(y, row * ring + band + column + k)
                store(into, at, pair + load(into, at) if c else pair)


@inlined
def _sort(right: np.ndarray, codes: np.ndarray, buckets: np.ndarray) -> None:
    into, source = floats(buckets), floats(right)
    for k in range(_BUCKETS * STRIP):
        into[k] = 0
    for n in range(len(codes)):
        bucket = np.int64(codes[n]) * STRIP
        for k in range(0, STRIP, LANES):
            store(into, bucket + k, load(into, bucket + k) + load(source, n * STRIP + k))


@inlined
def _collect(sorts: Sorts, sort: int, buckets: np.ndarray, block: np.ndarray, out: np.ndarray) -> None:
    """`out` is (pairs, up to STRIP)."""
    (first, last), height = sorts.edges[sort : sort + 2], block.shape[1]
    for run in range(_BUCKETS // _RUN):
        left = floats(sorts.values), first * _BUCKETS + run * _RUN, _BUCKETS, 1
        right = floats(buckets), run * _RUN * STRIP, STRIP
        product((floats(block), run * height * STRIP, STRIP), left, right, last - first, _RUN, STRIP, False)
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
    """Add left pairs times right pairs to `out` (pairs, bands, k), for `used` samples and a share of the strips.

    bits: (inputs, n) uint8. g: float32 (n, c, k), with the weights, and padded to whole strips.
    h: float32 (n, c, k + bands − 1), around its ring.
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
