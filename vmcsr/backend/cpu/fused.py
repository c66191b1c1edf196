"""The CPU kernel behind `vmcsr.qgt.fused`, whose docstring has the formula and the layout.

A tile of samples goes forward and back while it is in the cache. Each thread takes a fixed range of tiles and
has its own sums, so the result does not depend on timing.
"""

from contextlib import AbstractContextManager

import jax
import numba
import numpy as np

from vmcsr.backend.cpu import xla
from vmcsr.backend.cpu.compiling import inlined, kernel, piece
from vmcsr.backend.cpu.handover import FUSED, MOST_THREADS, run_shares, serve, standing_by
from vmcsr.backend.cpu.products import LANES, ROWS, product
from vmcsr.backend.cpu.xla import data, operand, result, size

__all__ = ["LANES", "MOST_THREADS", "ROWS", "TILE", "fused_product", "helpers"]

TILE = 128  # samples


@piece
def _share(frame: int, thread: int) -> None:
    """Sum over the tiles that belong to `thread`, into its own row of the first result of the call `frame`."""
    a, v = data(operand(frame, 0), np.float32), data(operand(frame, 3), np.float32)
    n, inputs = size(operand(frame, 0), 0), size(operand(frame, 0), 1)
    parts, outputs = size(operand(frame, 1), 1), size(operand(frame, 1), 2)
    g = numba.carray(data(operand(frame, 1), np.float32), (n, parts, outputs))
    p, centre = data(operand(frame, 2), np.float32), data(operand(frame, 4), np.float32)
    layers = numba.carray(data(operand(frame, 5), np.int32), (size(operand(frame, 5), 0), 5))
    sums, threads, length = (
        data(result(frame, 0), np.float32),
        size(result(frame, 0), 0),
        size(result(frame, 0), 1),
    )
    z, z_start = data(result(frame, 1), np.float32), thread * TILE * outputs
    rows = numba.carray(z, (threads, TILE, outputs))[thread]
    for k in range(thread * length, (thread + 1) * length):
        sums[k] = 0
    totals = np.zeros(2, np.float32)

    for tile in range(n // TILE * thread // threads, n // TILE * (thread + 1) // threads):
        first = tile * TILE
        # Forward: z = a V in each layer.
        for layer in range(len(layers)):
            a_at, n_in, z_at, n_out, v_at = _as_integers(layers[layer])
            product(
                (z, z_start + z_at, outputs),
                (a, first * inputs + a_at, inputs, 1),
                (v, v_at, n_out),
                TILE,
                n_in,
                n_out,
                False,
            )
        # For each sample, w = p (g·z − centre), and g w takes the place of z.
        for row in range(TILE):
            # With one part, the second is the first again, and gets no weight.
            line, real, imaginary = rows[row], g[first + row, 0], g[first + row, parts - 1]
            y0, y1 = np.float32(0), np.float32(0)
            for j in range(outputs):
                y0 += real[j] * line[j]
                y1 += imaginary[j] * line[j]
            w0 = p[first + row] * (y0 - centre[0])
            w1 = p[first + row] * (y1 - centre[parts - 1]) * np.float32(parts - 1)
            totals[0] += w0
            totals[1] += w1
            for j in range(outputs):
                line[j] = w0 * real[j] + w1 * imaginary[j]
        # Back: a ⊗ (g w) is added to each layer's sums.
        for layer in range(len(layers)):
            a_at, n_in, z_at, n_out, v_at = _as_integers(layers[layer])
            into = (sums, thread * length + v_at, n_out)
            if n_in == 1:  # and that input is 1
                total = numba.carray(sums, threads * length)[into[1] : into[1] + n_out]
                for row in range(TILE):
                    line = rows[row, z_at : z_at + n_out]
                    for j in range(n_out):
                        total[j] += line[j]
                continue
            product(
                into,
                (a, first * inputs + a_at, 1, inputs),
                (z, z_start + z_at, outputs),
                n_in,
                TILE,
                n_out,
                True,
            )
    for part in range(parts):
        sums[(thread + 1) * length - LANES + part] = totals[part]


@inlined
def _as_integers(row: np.ndarray) -> tuple[np.int64, ...]:
    return np.int64(row[0]), np.int64(row[1]), np.int64(row[2]), np.int64(row[3]), np.int64(row[4])


@kernel
def _helper(number: int) -> None:
    serve(_share, FUSED, number)


def _handler(frame: int) -> int:
    """Handle XLA's call for `fused_product`. Its results are each thread's sums, and its work space for z."""
    if xla.is_call(frame):
        run_shares(_share, FUSED, frame, size(result(frame, 0), 0))
    return 0


def helpers(threads: int) -> AbstractContextManager:
    """Return a context within which `fused_product` runs on up to `threads` threads.

    Outside it, one thread does all the shares, and gives the same sums.
    """
    return standing_by(_helper, threads)


def fused_product(*operands: jax.Array | np.ndarray, threads: int) -> jax.Array:
    """Return Σ a ⊗ (g w) over this rank's samples, where w = p (g·z − centre) and z = a V in each layer.

    Args:
        *operands: Six arrays, all float32 but the last, for n samples of c parts each. n is a multiple of TILE.
            a: The inputs of all layers, side by side, (n, inputs).
            g: The derivatives of log ψ by their outputs, (n, c, outputs).
            p: The weights of the samples, (n,).
            v: The padded matrices V of all layers, packed into one flat array.
            centre: ⟨O⟩v, (c,).
            layers: An int32 table (layers, 5). A row holds where the layer starts in a, its number of inputs, where it
                starts in g, its padded number of outputs, and where it starts in v.
        threads: The number of shares that the samples are divided into.

    Returns:
        A flat array with the product, packed as v is, and then LANES more entries, whose first c are Σ w.
    """
    g, v = operands[1], operands[3]
    shapes = (threads, len(v) + LANES), (threads, TILE, g.shape[2])  # of the sums, and of the work space
    sums, _ = xla.call(_handler, [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes], *operands)
    return sums.sum(axis=0)
