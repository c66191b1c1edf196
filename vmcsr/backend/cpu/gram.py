"""The kernels behind `vmcsr.qgt.gram`, in single precision: rows from their factors, and R Rᵀ of rows.

One thread computes each entry of a result, so the result does not depend on the number of threads.
"""

from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp
import numba
import numpy as np

from vmcsr.backend.arithmetic import round_up
from vmcsr.backend.cpu import xla
from vmcsr.backend.cpu.compiling import kernel, piece
from vmcsr.backend.cpu.handover import GRAM, MOST_THREADS, run_shares, serve, standing_by
from vmcsr.backend.cpu.products import LANES, ROWS, product
from vmcsr.backend.cpu.xla import data, operand, result, size

_STRIP = 2 * LANES  # columns of R Rᵀ
_DEPTH = 6144 // _STRIP  # So many entries of a strip's rows stay in the nearest cache.


@piece
def _form(frame: int, thread: int) -> None:
    """Compute the part of `centred_rows` that belongs to `thread`, which is a range of the samples."""
    a, g, mean = data(operand(frame, 0), np.float32), data(operand(frame, 1), np.float32), operand(frame, 2)
    n, positions, height = size(operand(frame, 0), 0), size(operand(frame, 0), 1), size(operand(frame, 0), 2)
    parts, n_in, n_out, width = size(mean, 0), size(mean, 1), size(mean, 2), size(operand(frame, 1), 3)
    means, root_p = numba.carray(data(mean, np.float32), (parts, n_in, n_out)), data(operand(frame, 3), np.float32)
    rows, threads = numba.carray(data(result(frame, 0), np.float32), (n, parts, n_in, n_out)), size(result(frame, 1), 0)
    scratch = data(result(frame, 1), np.float32)
    block = numba.carray(scratch, (threads, height, width))[thread]
    for sample in range(n * thread // threads, n * (thread + 1) // threads):
        for part in range(parts):
            left, right = (
                (a, sample * positions * height, 1, height),
                (g, (sample * parts + part) * positions * width, width),
            )
            product((scratch, thread * height * width, width), left, right, n_in, positions, n_out, False)
            for i in range(n_in):
                row, found, centre, factor = rows[sample, part, i], block[i], means[part, i], root_p[sample]
                for j in range(n_out):
                    row[j] = factor * (found[j] - centre[j])


@piece
def _multiply(frame: int, thread: int) -> None:
    """Compute the strips of R Rᵀ that belong to `thread`, each from the diagonal down."""
    rows, n, width = data(operand(frame, 0), np.float32), size(operand(frame, 0), 0), size(operand(frame, 0), 1)
    gram, packed, threads = (
        data(result(frame, 0), np.float32),
        data(result(frame, 1), np.float32),
        size(result(frame, 1), 0),
    )
    own = thread * _DEPTH * _STRIP
    for start in range(0, width, _DEPTH):
        depth = min(_DEPTH, width - start)
        for strip in range(n // _STRIP):
            turn = strip % (2 * threads)  # Strips get shorter, so threads take them back and forth.
            if min(turn, 2 * threads - 1 - turn) != thread:
                continue
            first = strip * _STRIP
            for j in range(0, _STRIP, 4):
                at = (first + j) * width + start
                for k in range(depth):
                    for step in range(4):
                        packed[own + k * _STRIP + j + step] = rows[at + step * width + k]
            into, left = (gram, (strip * n + first) * _STRIP, _STRIP), (rows, first * width + start, width, 1)
            product(into, left, (packed, own, _STRIP), n - first, depth, _STRIP, start > 0)


@piece
def _share(frame: int, thread: int) -> None:
    """Do one thread's share of either function. The number of operands tells which of them has been called."""
    if xla.count_operands(frame) == 1:
        _multiply(frame, thread)
    else:
        _form(frame, thread)


@kernel
def _helper(number: int) -> None:
    serve(_share, GRAM, number)


def _handler(frame: int) -> int:
    if xla.is_call(frame):
        run_shares(_share, GRAM, frame, size(result(frame, 1), 0))
    return 0


def helpers(threads: int) -> AbstractContextManager:
    """Return a context within which `centred_rows` and `lower_product` run on up to `threads` threads."""
    return standing_by(_helper, threads)


def _call(shape: tuple[int, ...], scratch: tuple[int, int], threads: int, *operands: jax.Array) -> jax.Array:
    """Run the kernel on `operands`, for a result of this `shape`. `scratch` is the shape of a thread's work space."""
    all_scratch = (min(threads, MOST_THREADS), *scratch)
    results = [jax.ShapeDtypeStruct(each, np.float32) for each in (shape, all_scratch)]
    return xla.call(_handler, results, *(x.astype(np.float32) for x in operands))[0]


def _widened(x: jax.Array, multiple: int) -> jax.Array:
    """Return `x` in float32, with its last axis padded with zeros to a `multiple`."""
    return jnp.pad(x.astype(np.float32), [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % multiple)])


def centred_rows(a: jax.Array, g: jax.Array, mean: jax.Array, root_p: jax.Array, threads: int) -> jax.Array:
    """Return one layer's rows of the Jacobian X, √p (Σ_t a[t] ⊗ g[t] − mean), for this rank's n samples.

    Args:
        a: The layer's inputs at each of its T positions, (n, T, in).
        g: The derivatives of the c parts of log ψ by its outputs, (n, c, T, out).
        mean: The layer's part of ⟨O⟩ over all ranks, (c, in·out).
        root_p: The square roots of the weights of the samples, (n,).
        threads: The number of shares that the work is divided into.

    Returns:
        The rows in float32, (n, c, in·out).
    """
    means = mean.reshape(len(mean), a.shape[2], g.shape[3])
    shape = (len(a), *mean.shape)
    a, g = _widened(a, ROWS), _widened(g, LANES)
    return _call(shape, (a.shape[2], g.shape[3]), threads, a, g, means, root_p)


def lower_product(rows: jax.Array, threads: int) -> jax.Array:
    """Return R Rᵀ on and below the diagonal, and 0 above it, as (n, n) in float32.

    `rows` is the real matrix R, (n, width). The work is divided into shares for `threads` threads.
    """
    n = round_up(len(rows), _STRIP)
    padded = jnp.pad(rows, ((0, n - len(rows)), (0, 0)))
    strips = _call((n // _STRIP, n, _STRIP), (_DEPTH, _STRIP), threads, padded)
    return jnp.tril(strips.swapaxes(0, 1).reshape(n, n)[: len(rows), : len(rows)])
