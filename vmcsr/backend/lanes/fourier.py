"""Fourier transforms in lanes: by butterflies where the length has only small factors, and else as a matrix product."""

import cmath
from collections.abc import Sequence

import jax
import numpy as np

from vmcsr.backend.lanes.complexes import Array, Complex, as_complex, concatenated, constant, joined
from vmcsr.backend.lanes.graph import Unsupported
from vmcsr.backend.lanes.linear import merged
from vmcsr.backend.lanes.sums import contract

_LONGEST_FFT = 64
# A transform of this length at most becomes one loop of elementwise operations, if it is a product of these factors.
_LONGEST_BY_BUTTERFLIES, _RADICES = 24, (2, 3, 5)


def fft(x: Array, fft_type: jax.lax.FftType, fft_lengths: tuple[int, ...], **_: object) -> Array:
    """Return the Fourier transform of `x` like `jax.lax.fft`, along each axis in turn.

    `fft_type` is FFT, IFFT, RFFT or IRFFT, and `fft_lengths` are the lengths of the transform along the last axes.
    """
    kind = jax.lax.FftType(fft_type).name
    axes = list(range(len(x.shape) - len(fft_lengths), len(x.shape)))
    if max(fft_lengths) > _LONGEST_FFT:
        raise Unsupported(f"an fft of length {max(fft_lengths)}")
    passes = list(zip(axes, fft_lengths, strict=True))
    if kind == "RFFT":  # The last axis goes first, while the numbers are still real.
        passes.reverse()
    for axis, length in passes:
        if kind == "IRFFT" and axis == axes[-1]:  # which is linear only in real and imaginary parts
            unit = np.eye(x.shape[-1])
            z = as_complex(x)
            x = _by_matrix(concatenated(-1, z.re, z.im), axis, np.fft.irfft(np.concatenate([unit, 1j * unit]), length))
        elif kind == "RFFT" and axis == axes[-1]:
            x = _by_matrix(x, axis, np.fft.rfft(np.eye(length)))
        elif _suits_butterflies(length):
            x = _by_butterflies(as_complex(x), axis, is_inverse=kind in ("IFFT", "IRFFT"))
        else:
            x = _by_matrix(x, axis, (np.fft.ifft if kind in ("IFFT", "IRFFT") else np.fft.fft)(np.eye(length)))
    return x


def _by_matrix(x: Array, axis: int, matrix: np.ndarray) -> Array:
    """Return the product of `x` with the constant `matrix` along one `axis`."""
    others = [k for k in range(len(x.shape)) if k != axis]
    shape = [x.shape[k] for k in others] + [matrix.shape[1]]
    key = ("fft", matrix.shape, matrix.tobytes())
    if key not in x.graph.known:
        x.graph.known[key] = constant(x.graph, matrix[None])
    product = contract(merged(x, [], others, [axis]), x.graph.known[key])
    return product.moved(lambda ids: np.moveaxis(ids.reshape(shape), -1, axis))


def _suits_butterflies(length: int) -> bool:
    rest = length
    for radix in _RADICES:
        while rest > 1 and rest % radix == 0:
            rest //= radix
    return rest == 1 and length <= _LONGEST_BY_BUTTERFLIES


def _by_butterflies(z: Complex, axis: int, *, is_inverse: bool) -> Array:
    """Return the transform of `z` along one `axis`. One that the graph has already is used again."""
    key = ("butterflies", z.shape, axis, is_inverse, z.re.ids.tobytes(), z.im.ids.tobytes())
    if key not in z.graph.known:
        entries = [z[(*[slice(None)] * axis, k)] for k in range(z.shape[axis])]
        results = _transformed(entries, 1 if is_inverse else -1)
        if is_inverse:
            results = [result * (1 / len(entries)) for result in results]
        z.graph.known[key] = joined(lambda *ids: np.stack(ids, axis), results)
    return z.graph.known[key]


def _transformed(entries: Sequence[Complex], sign: int) -> list[Complex]:
    """Return Σ_t entries[t] exp(2πi · sign · k t / n) for each k, by the method of Cooley and Tukey."""
    n = len(entries)
    if n == 1:
        return list(entries)
    radix = next(factor for factor in _RADICES if n % factor == 0)
    parts = [_transformed(entries[first::radix], sign) for first in range(radix)]
    columns = []
    for k in range(n // radix):
        turned = [_times(part[k], cmath.exp(2j * cmath.pi * sign * first * k / n)) for first, part in enumerate(parts)]
        columns.append(_butterfly(turned, sign))
    return [column[row] for row in range(radix) for column in columns]


def _butterfly(entries: Sequence[Complex], sign: int) -> list[Complex]:
    """Return `_transformed` for a prime number n of entries. The results k and n − k share their products."""
    first, n = entries[0], len(entries)
    if n == 2:
        return [first + entries[1], first - entries[1]]
    halves = range(1, n // 2 + 1)
    sums = {t: entries[t] + entries[n - t] for t in halves}
    differences = {t: entries[t] - entries[n - t] for t in halves}
    results = {0: sum(sums.values(), first)}
    for k in halves:
        turns = {t: cmath.exp(2j * cmath.pi * sign * k * t / n) for t in halves}
        even = sum((sums[t] * turns[t].real for t in halves), first)
        odd, *others = (differences[t] * turns[t].imag for t in halves)
        odd = _times(sum(others, odd), 1j)
        results[k], results[n - k] = even + odd, even - odd
    return [results[k] for k in range(n)]


def _times(z: Complex, factor: complex) -> Complex:
    """Return `z` times a `factor` of size 1, without multiplications if that is 1 or ±i up to rounding."""
    if cmath.isclose(factor, 1):
        return z
    if cmath.isclose(factor, 1j):
        return Complex(-z.im, z.re)
    if cmath.isclose(factor, -1j):
        return Complex(z.im, -z.re)
    return Complex(z.re * factor.real - z.im * factor.imag, z.re * factor.imag + z.im * factor.real)
