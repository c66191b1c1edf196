"""The CPU kernel behind `vmcsr.qgt.fused`, whose docstring has the formulas.

A tile of samples goes forward and back while it is in the cache. Each thread takes a fixed range of tiles and has its
own sums, so the result does not depend on timing. A complex array is read as a real one with twice the columns.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.arithmetic import round_up
from vmcsr.backend.cpu import bit_products, xla
from vmcsr.backend.cpu.bit_products import BITS, WIDTH, product_of_bits
from vmcsr.backend.cpu.compiling import Pointer, inlined, pointer, prefetch, shared, uncounted, words
from vmcsr.backend.cpu.handover import FRAME, MOST_THREADS, SHARE, run_shares, share_function
from vmcsr.backend.cpu.products import ROWS, product
from vmcsr.backend.cpu.row_products import (
    COMPLEX,
    REAL,
    TWO_PARTS,
    add_products_of_rows,
    add_weighted_rows,
    dots,
    weigh,
)
from vmcsr.backend.cpu.xla import data, operand, result, size

__all__ = ["BITS", "WIDTH", "products"]

# The operands of a call. Each block then has three more: its g or its rows, and two that describe its inputs.
_HEAD, _LAYOUT, _V, _WEIGHTS, _CENTRE, _FIRST_BLOCK = range(6)
# The results of a call.
_PRODUCT, _W, _SUMS, _WORK = range(4)
# The entries of the operand _HEAD.
_GOES_FORWARD, _GOES_BACK, _FORM, _TILE = range(4)
# The kinds of block.
_GIVEN_ROWS, _LAYER, _LAYER_OF_SPINS, _LAYER_OF_OCCUPATIONS = range(4)
_SPARE_ROWS = max(ROWS, 4)  # Products are made in whole blocks, which reach beyond the last row and the last column.

_SHARE_FUNCTION = np.zeros(1, np.int64)
_share_function = shared("vmcsr_fused_share", _SHARE_FUNCTION)


@inlined
def _layout_of(frame: int, block: int) -> tuple[Any, ...]:
    """Return a block's kind, its positions, inputs and real outputs, and where it starts in v and in the sums."""
    row = pointer(xla.address(operand(frame, _LAYOUT)) + 4 * 6 * block, np.int32)
    return np.int64(row[0]), np.int64(row[1]), np.int64(row[2]), np.int64(row[3]), np.int64(row[4]), np.int64(row[5])


@inlined
def _tile_of(frame: int, block: int, first: int, count: int) -> tuple[int, int]:
    """Return the address and the bytes of a block's g, or of its rows, for `count` samples from `first` on."""
    _, positions, _, n_out, _, _ = _layout_of(frame, block)
    parts = 2 if data(operand(frame, _HEAD), np.int32)[_FORM] == TWO_PARTS else 1
    sample_bytes = parts * positions * n_out * (8 if xla.has_doubles(result(frame, _SUMS)) else 4)
    return xla.address(operand(frame, _FIRST_BLOCK + 3 * block)) + first * sample_bytes, count * sample_bytes


@uncounted
def _forward(frame: int, block: int, first: int, count: int, work: int, w: Pointer, dtype: type[np.floating]) -> None:
    """Add one block's part of O v to `w`, for `count` samples from `first` on. `work` is the thread's work space."""
    kind, positions, n_in, n_out, in_v, _ = _layout_of(frame, block)
    form = data(operand(frame, _HEAD), np.int32)[_FORM]
    v, g = data(operand(frame, _V), dtype), data(operand(frame, _FIRST_BLOCK + 3 * block), dtype)
    inputs = operand(frame, _FIRST_BLOCK + 3 * block + 1)
    length, parts = positions * n_out, 2 if form == TWO_PARTS else 1
    if kind == _GIVEN_ROWS:
        rows, of_tile = (g, first * parts * length), (w, first if form == REAL else 2 * first)
        add_products_of_rows(rows, (count * parts, length), (v, in_v), of_tile, form == COMPLEX)
        return
    z_address = work + 4 * bit_products.WORK_SPACE
    z = pointer(z_address, dtype)
    if kind == _LAYER:
        a = (data(inputs, dtype), first * positions * n_in, n_in, 1)
        own_g = _tile_of(frame, block, first, count)
        product((z, 0, n_out), a, (v, in_v, n_out), count * positions, n_in, n_out, False, own_g)
    else:
        into, right = (pointer(z_address, np.float32), 0, n_out), (data(operand(frame, _V), np.float32), in_v, n_out)
        codes = (data(inputs, np.uint8), first * size(inputs, 1), size(inputs, 1))
        low = -1.0 if kind == _LAYER_OF_SPINS else 0.0
        product_of_bits(into, codes, right, (count, n_in, n_out), low, pointer(work, np.float32), False)
    for k in range(count):
        sample = first + k
        one, other = dots((g, sample * parts * length), (z, k * length), length, form)
        if form == REAL:
            w[sample] += one
        else:
            w[2 * sample] += one
            w[2 * sample + 1] += other


@uncounted
def _back(
    frame: int, block: int, first: int, count: int, work: int, w: Pointer, sums: int, dtype: type[np.floating]
) -> None:
    """Add one block's part of O† w to the thread's `sums`, an address, for `count` samples from `first` on."""
    kind, positions, n_in, n_out, _, in_sums = _layout_of(frame, block)
    form = data(operand(frame, _HEAD), np.int32)[_FORM]
    g, inputs = data(operand(frame, _FIRST_BLOCK + 3 * block), dtype), operand(frame, _FIRST_BLOCK + 3 * block + 2)
    length, parts = positions * n_out, 2 if form == TWO_PARTS else 1
    if kind == _GIVEN_ROWS:
        rows, of_tile = (g, first * parts * length), (w, first if form == REAL else 2 * first)
        add_weighted_rows(rows, (count * parts, length), of_tile, (pointer(sums, dtype), in_sums), form == COMPLEX)
        return
    h_address = work + 4 * bit_products.WORK_SPACE
    h = pointer(h_address, dtype)
    for k in range(count):
        sample = first + k
        weights = (w[sample], w[sample]) if form == REAL else (w[2 * sample], w[2 * sample + 1])
        weigh((g, sample * parts * length), weights, (h, k * length), length, form, False)
    if kind == _LAYER:
        a, a_at = data(inputs, dtype), first * positions * n_in
        # The product jumps about in a, which the processor cannot foresee.
        for k in range(0, count * positions * n_in, 8):
            prefetch(a, a_at + k)
        is_last = block + 1 == size(operand(frame, _LAYOUT), 0)
        next_g = _tile_of(frame, 0, first + count, count) if is_last else _tile_of(frame, block + 1, first, count)
        into = (pointer(sums, dtype), in_sums, _padded(n_out))
        product(into, (a, a_at, 1, n_in), (h, 0, n_out), n_in, count * positions, n_out, True, next_g)
    else:
        total, right = (pointer(sums, np.float32), in_sums, _padded(n_out)), (pointer(h_address, np.float32), 0, n_out)
        codes = (data(inputs, np.uint8), first // BITS, size(inputs, 1))
        low = -1.0 if kind == _LAYER_OF_SPINS else 0.0
        product_of_bits(total, codes, right, (n_in, count, n_out), low, pointer(work, np.float32), True)


@inlined
def _padded(n_out: int) -> int:
    """Return the distance from one row of a block's sums to the next."""
    return -(-n_out // WIDTH) * WIDTH


@inlined
def _own_row(buffer: int, share: int, dtype: type[np.floating]) -> int:
    """Return the address of the first whole cache line in the row of `buffer`, (shares, length), of one `share`."""
    start = xla.address(buffer) + share * size(buffer, 1) * (8 if xla.has_doubles(buffer) else 4)
    return -(-start // 64) * 64


@uncounted
def _tiles(frame: int, share: int, dtype: type[np.floating]) -> None:
    """Go through the tiles of samples that belong to one `share` of the call `frame`."""
    head, n_blocks = data(operand(frame, _HEAD), np.int32), size(operand(frame, _LAYOUT), 0)
    n, per_sample = size(result(frame, _W), 0), 1 if head[_FORM] == REAL else 2
    w, given, centre = (
        data(result(frame, _W), dtype),
        data(operand(frame, _WEIGHTS), dtype),
        data(operand(frame, _CENTRE), dtype),
    )
    sums, work = _own_row(result(frame, _SUMS), share, dtype), _own_row(result(frame, _WORK), share, dtype)
    for k in range(size(result(frame, _SUMS), 1) - WIDTH if head[_GOES_BACK] else 0):
        pointer(sums, dtype)[k] = 0
    shares, units = size(result(frame, _SUMS), 0), -(-n // BITS)
    end = min(n, units * (share + 1) // shares * BITS)
    for first in range(units * share // shares * BITS, end, head[_TILE]):
        count = min(head[_TILE], end - first)
        for k in range(first * per_sample, (first + count) * per_sample):
            w[k] = 0 if head[_GOES_FORWARD] else given[k]
        for block in range(n_blocks if head[_GOES_FORWARD] else 0):
            _forward(frame, block, first, count, work, w, dtype)
        if head[_GOES_FORWARD] and head[_GOES_BACK]:
            for part in range(per_sample):
                for sample in range(first, first + count):
                    w[sample * per_sample + part] = given[sample] * (w[sample * per_sample + part] - centre[part])
        for block in range(n_blocks if head[_GOES_BACK] else 0):
            _back(frame, block, first, count, work, w, sums, dtype)


@uncounted
def _add_up(frame: int, dtype: type[np.floating]) -> None:
    """Write the sums of all shares into the product, without their padding."""
    total = data(result(frame, _PRODUCT), dtype)
    for share in range(size(result(frame, _SUMS), 0)):
        sums = pointer(_own_row(result(frame, _SUMS), share, dtype), dtype)
        for block in range(size(operand(frame, _LAYOUT), 0)):
            _, _, n_in, n_out, in_v, in_sums = _layout_of(frame, block)
            for row in range(n_in):
                at, source = in_v + row * n_out, in_sums + row * _padded(n_out)
                for k in range(n_out):
                    total[at + k] = total[at + k] + sums[source + k] if share else sums[source + k]


def _share(task: int) -> int:
    frame, share = words(task)[FRAME], words(task)[SHARE]
    if xla.has_doubles(result(frame, _SUMS)):
        _tiles(frame, share, np.float64)
    else:
        _tiles(frame, share, np.float32)
    return 0


def _handler(frame: int) -> int:
    if xla.is_call(frame):
        run_shares(words(_share_function())[0], frame, size(result(frame, _SUMS), 0))
        if data(operand(frame, _HEAD), np.int32)[_GOES_BACK]:
            if xla.has_doubles(result(frame, _SUMS)):
                _add_up(frame, np.float64)
            else:
                _add_up(frame, np.float32)
    return 0


# One block of O. For a layer it is g, (n, c, T, out), and the real a, (n, T, in). Otherwise it is the rows,
# (n, c, width) or (n, width), and None. The third entry is None unless a has only two values. It then holds the codes
# of a and of its transpose, as `bit_products.py` describes them, and the lower value, which is −1 or 0.
Operands = tuple[jax.Array, jax.Array | None, tuple[jax.Array, jax.Array, int] | None]


def products(
    blocks: Sequence[Operands],
    v: jax.Array | None,
    weights: jax.Array | None,
    centre: jax.Array | None,
    *,
    tile: int,
    threads: int,
) -> tuple[jax.Array, jax.Array]:
    """Return w, (n, c), and O† w, (P,), for this rank's n samples. All blocks have the same precision.

    With `v` alone, w is O v and the second result means nothing. With `weights` alone, w is those weights. With all
    three, w is weights · (O v − centre).

    Args:
        blocks: The blocks of O.
        v: A vector over the columns of these blocks, (P,).
        weights: Either w itself, (n, c), or with `v` the real weights of the samples, (n,).
        centre: ⟨O⟩v, (c,).
        tile: The number of samples that go forward and back together. With codes it is a multiple of BITS.
        threads: The number of shares that the samples are divided into.
    """
    n, dtype = len(blocks[0][0]), blocks[0][0].dtype
    parts = blocks[0][0].shape[1] if blocks[0][0].ndim > 2 else 1
    real = np.finfo(dtype).dtype
    numbers = 2 if dtype.kind == "c" else 1  # real ones in an entry of g
    nothing = jnp.zeros(1, real)
    layout, arrays = [], []
    in_v = in_sums = most_work = 0
    for g, a, codes in blocks:
        positions, n_in = (1, 1) if a is None else a.shape[1:]
        n_out = numbers * g.shape[-1]
        if a is None:
            kind, inputs, spare = _GIVEN_ROWS, (nothing, nothing), 0
        elif codes is None:
            kind, inputs, spare = _LAYER, (a, a), _SPARE_ROWS
        else:
            kind, inputs, spare = _LAYER_OF_SPINS if codes[2] else _LAYER_OF_OCCUPATIONS, codes[:2], _SPARE_ROWS
        layout.append((kind, positions, n_in, n_out, in_v, in_sums))
        arrays += [g, *inputs]
        in_v += n_in * n_out
        in_sums += (n_in + spare) * round_up(n_out, WIDTH)
        most_work = max(most_work, 0 if a is None else (tile * positions + spare) * n_out)

    threads = min(threads, MOST_THREADS)
    results = [
        jax.ShapeDtypeStruct((in_v // numbers,), dtype),
        jax.ShapeDtypeStruct((n, parts), dtype),
        jax.ShapeDtypeStruct((threads, in_sums + WIDTH), real),
        jax.ShapeDtypeStruct((threads, bit_products.WORK_SPACE + most_work + 2 * WIDTH), real),
    ]
    form = COMPLEX if dtype.kind == "c" else TWO_PARTS if parts == 2 else REAL
    head = np.array([v is not None, weights is not None, form, tile], np.int32)
    vectors = [
        nothing if v is None else jnp.pad(v.astype(dtype), (0, WIDTH)),
        nothing if weights is None else weights.astype(dtype if v is None else real),
        nothing if centre is None else centre.astype(dtype),
    ]
    _SHARE_FUNCTION[0] = share_function(_share)
    found = xla.call(_handler, results, head, np.array(layout, np.int32), *vectors, *arrays, vmap_method="sequential")
    return found[_W], found[_PRODUCT]
