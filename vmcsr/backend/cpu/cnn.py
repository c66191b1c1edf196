"""The CPU kernel behind `vmcsr.models.cnn.ratios`: the same changes, pushed forward cell by cell.

Each changed cell adds Δh·W to the pre-activations that read it, so a layer costs only as much as the
cells that changed below it, and overlapping regions count once. With every site changed it is a full pass.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.cpu import xla
from vmcsr.backend.cpu.compiling import Pointer, inlined
from vmcsr.backend.cpu.simd import REGISTER_BYTES, clip, mantissa_to_exponent, store, vectors_of
from vmcsr.backend.cpu.xla import data, operand, result, size

LANES = REGISTER_BYTES // 8
load, full = vectors_of(LANES)
CHANNEL_BLOCK = 2 * LANES
_CELL_BLOCK = 4

# gelu(z) = z / (1 + 2^y) with y = z·(LINEAR + CUBIC·z²): flax's tanh form, rearranged.
_LINEAR = -2 * math.sqrt(2 / math.pi) / math.log(2)
_CUBIC = 0.044715 * _LINEAR
# Adding this rounds a number to a whole n, and leaves n + 1023, the exponent field of 2ⁿ, in the lowest bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
# Taylor series of 2^f, highest power first; the next term is below 2e-16 for |f| ≤ 1/2.
_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(12, -1, -1))


@inlined
def _gelu(z: Any) -> Any:
    """Return gelu of each lane of the vector `z`. The power 2^y is split into 2ⁿ and a series for the fraction of y."""
    y = clip(z * (z * z * _CUBIC + _LINEAR), -200.0, 200.0)
    rounded = y + _ROUNDER
    fraction = y - (rounded - _ROUNDER)
    power = fraction * _SERIES[0] + _SERIES[1]
    for coefficient in _SERIES[2:]:
        power = power * fraction + coefficient
    return z / (power * mantissa_to_exponent(rounded) + 1.0)


@inlined
def _accumulate(
    z: Pointer, to: tuple[int, ...], dh: Pointer, of: tuple[int, ...], kernel: Pointer, at: int, n_in: int, width: int
) -> None:
    """Do z[to[i]] += dh[of[i]] @ kernel[at], for one tap and four cells i, with the sums in registers.

    `to`, `of` and `at` say where the cells and the tap's matrix, (n_in, width), start in their flat arrays.
    """
    for j in range(0, width, CHANNEL_BLOCK):
        k = j + LANES
        a0, a1, a2, a3 = load(z, to[0] + j), load(z, to[1] + j), load(z, to[2] + j), load(z, to[3] + j)
        b0, b1, b2, b3 = load(z, to[0] + k), load(z, to[1] + k), load(z, to[2] + k), load(z, to[3] + k)
        for i in range(n_in):
            u, v = load(kernel, at + i * width + j), load(kernel, at + i * width + k)
            h0, h1, h2, h3 = dh[of[0] + i], dh[of[1] + i], dh[of[2] + i], dh[of[3] + i]
            a0, b0 = h0 * u + a0, h0 * v + b0
            a1, b1 = h1 * u + a1, h1 * v + b1
            a2, b2 = h2 * u + a2, h2 * v + b2
            a3, b3 = h3 * u + a3, h3 * v + b3
        store(z, to[0] + j, a0)
        store(z, to[0] + k, b0)
        store(z, to[1] + j, a1)
        store(z, to[1] + k, b1)
        store(z, to[2] + j, a2)
        store(z, to[2] + k, b2)
        store(z, to[3] + j, a3)
        store(z, to[3] + k, b3)


@inlined
def _reach(cell: int, count: int, reached: Pointer, seen: Pointer, dh: Pointer, width: int) -> int:
    """Add `cell` to the first `count` entries of `reached`, unless `seen` marks it, and return their new count.

    A cell that is added is as yet unchanged, so its `width` entries of `dh` are set to 0.
    """
    if seen[cell]:
        return count
    seen[cell], reached[count] = 1, cell
    for j in range(0, width, LANES):
        store(dh, cell * width + j, full(dh, 0.0))
    return count + 1


def _handler(frame: int) -> int:
    """Handle XLA's call for `push_changes`, which lists the operands and the results."""
    if not xla.is_call(frame):
        return 0
    units, rows = data(operand(frame, 0), np.float64), data(operand(frame, 1), np.int32)
    sites, steps = data(operand(frame, 2), np.int32), data(operand(frame, 3), np.float64)
    first, later = data(operand(frame, 4), np.float64), data(operand(frame, 5), np.float64)
    readers, flags = data(operand(frame, 6), np.int32), data(operand(frame, 7), np.int32)
    totals, z = data(result(frame, 0), np.float64), data(result(frame, 1), np.float64)
    dh, reached = data(result(frame, 2), np.float64), data(result(frame, 3), np.int32)
    seen = data(result(frame, 4), np.int32)
    depth, cells, width = size(operand(frame, 0), 1), size(operand(frame, 0), 3), size(operand(frame, 0), 4)
    moves, move_size = size(operand(frame, 2), 0), size(operand(frame, 2), 1)
    n_taps, sites_per_cell = size(operand(frame, 4), 0), size(operand(frame, 4), 1)
    channels = size(operand(frame, 5), 2)
    residual, write = flags[0], flags[1]

    # One spare cell, which reads and feeds only itself, fills up the last block of cells.
    for cell in range(cells):
        seen[cell] = 0
    for j in range(cells * width, (cells + 1) * width):
        z[j], dh[j] = 0.0, 0.0

    for move in range(moves):
        # The move changes the input. The first `count` entries of `reached` list the cells that have changed.
        count = 0
        for k in range(move * move_size, (move + 1) * move_size):
            if steps[k] != 0.0:
                cell, channel = divmod(int(sites[k]), sites_per_cell)
                count = _reach(cell, count, reached, seen, dh, width)
                dh[cell * width + channel] += steps[k]

        for layer in range(depth):
            cached_z = (rows[move] * depth + layer) * 2 * cells * width
            cached_a = cached_z + cells * width
            # The cells that read a changed cell join the list, and all start from their cached z.
            changed = count
            for i in range(changed):
                for tap in range(n_taps if count < cells else 0):
                    count = _reach(int(readers[reached[i] * n_taps + tap]), count, reached, seen, dh, width)
            for i in range(count):
                for j in range(reached[i] * width, (reached[i] + 1) * width, LANES):
                    store(z, j, load(units, cached_z + j))

            # z' = z + W ∗ Δh
            kernel, n_in = (first, sites_per_cell) if layer == 0 else (later, channels)
            start = max(layer - 1, 0) * n_taps
            for i in range(0, changed, _CELL_BLOCK):
                c0 = int(reached[i])
                c1 = reached[i + 1] if i + 1 < changed else cells
                c2 = reached[i + 2] if i + 2 < changed else cells
                c3 = reached[i + 3] if i + 3 < changed else cells
                of = (c0 * width, c1 * width, c2 * width, c3 * width)
                for tap in range(n_taps):
                    to = (
                        readers[c0 * n_taps + tap] * width,
                        readers[c1 * n_taps + tap] * width,
                        readers[c2 * n_taps + tap] * width,
                        readers[c3 * n_taps + tap] * width,
                    )
                    _accumulate(z, to, dh, of, kernel, (start + tap) * n_in * width, n_in, width)

            # Δh ← gelu(z') − a, plus the old Δh in a residual layer
            for i in range(count):
                for j in range(reached[i] * width, (reached[i] + 1) * width, LANES):
                    activation = _gelu(load(z, j))
                    change = activation - load(units, cached_a + j)
                    store(dh, j, change + load(dh, j) if residual and layer > 0 else change)
                    if write:
                        store(units, cached_z + j, load(z, j))
                        store(units, cached_a + j, activation)

        for j in range(0, width, LANES):
            total = full(dh, 0.0)
            for i in range(count):
                total = total + load(dh, reached[i] * width + j)
            store(totals, move * width + j, total)
        for i in range(count):
            seen[reached[i]] = 0
    return 0


def push_changes(
    units: jax.Array,
    rows: jax.Array,
    sites: jax.Array,
    steps: jax.Array,
    kernels: list[jax.Array],
    readers: np.ndarray,
    *,
    residual: bool,
    write: bool,
) -> tuple[jax.Array, jax.Array]:
    """Push the changes that M moves make to cached configurations through the layers of the network.

    Args:
        units: The pre-activations and the activations of B configurations, (B, depth, 2, cells, width) in float64. The
            width is a multiple of `CHANNEL_BLOCK`.
        rows: The configuration that each move starts from, (M,).
        sites: The sites that each move changes, (M, K).
        steps: What it adds to their values, (M, K).
        kernels: The weights of each layer, (taps, inputs, width).
        readers: The cell that reads each cell through each tap, (cells, taps).
        residual: Whether each layer but the first adds its input to its output.
        write: Whether the moves are carried out, which updates the units in place.

    Returns:
        Σ_cells Δh of the last layer, (M, width), and the units, which only change with `write`.
    """
    n_rows, _, _, cells, width = units.shape
    first, *others = kernels
    later = jnp.stack(others) if others else jnp.zeros((1, 1, 1, width))
    results = [
        jax.ShapeDtypeStruct((len(rows), width), jnp.float64),  # the totals
        *[jax.ShapeDtypeStruct((cells + 1, width), jnp.float64)] * 2,  # work space for z and Δh
        *[jax.ShapeDtypeStruct((cells,), jnp.int32)] * 2,  # and for the cells that are reached, as a list and as flags
    ]
    if write:
        results.append(jax.ShapeDtypeStruct(units.shape, jnp.float64))
    totals, *rest = xla.call(
        _handler,
        results,
        units.astype(jnp.float64),
        # The kernel checks no bounds, so indices are clipped, as JAX's own gather does.
        jnp.clip(rows, 0, n_rows - 1).astype(jnp.int32),
        jnp.clip(sites, 0, cells * first.shape[1] - 1).astype(jnp.int32),
        steps.astype(jnp.float64),
        first.astype(jnp.float64),
        later.astype(jnp.float64),
        np.pad(readers, ((0, 1), (0, 0)), constant_values=cells).astype(np.int32),
        np.array([residual, write], np.int32),
        input_output_aliases={0: 5} if write else {},
    )
    return totals, rest[-1] if write else units
