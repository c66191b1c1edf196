"""Products of rows with a vector, and weighted sums of rows, for the kernel of `fused.py`.

A complex array is read as a real one with twice the columns, and arrays are given as (pointer, start). Where all rows
meet the same vector, four rows go at once. That vector is then read once for the four, and no sum waits for the last.
"""

from typing import Any

from vmcsr.backend.cpu.bit_products import WIDTH
from vmcsr.backend.cpu.compiling import Pointer, inlined, uncounted
from vmcsr.backend.cpu.simd import negate_odd, store, sum_of_lanes, swap_pairs, vectors_of

# The forms of a sample's row: one real part, two real parts, or one complex part.
REAL, TWO_PARTS, COMPLEX = range(3)

Place = tuple[Pointer, int]

_load, _full = vectors_of(WIDTH)


@inlined
def dots(g: Place, z: Place, length: int, form: int) -> tuple[float, float]:
    """Return g·z for one sample as two numbers: its two parts, or Re and Im. For the `form` REAL, the first counts.

    z has this `length`, and so has each part of g.
    """
    (gs, g_at), (zs, z_at) = g, z
    first = second = _full(zs, 0.0)
    whole = length - length % WIDTH
    for k in range(0, whole, WIDTH):
        g_k, z_k = _load(gs, g_at + k), _load(zs, z_at + k)
        first = first + g_k * z_k
        if form == COMPLEX:
            second = second + g_k * swap_pairs(z_k)
        elif form == TWO_PARTS:
            second = second + _load(gs, g_at + length + k) * z_k
    one = sum_of_lanes(negate_odd(first) if form == COMPLEX else first)
    other = one if form == REAL else sum_of_lanes(second)
    for k in range(whole, length):
        term = gs[g_at + k] * zs[z_at + k]
        one += -term if form == COMPLEX and k % 2 else term
        if form != REAL:
            other += gs[g_at + k] * zs[z_at + (k ^ 1)] if form == COMPLEX else gs[g_at + length + k] * zs[z_at + k]
    return one, other


@inlined
def weigh(g: Place, w: tuple[float, float], h: Place, length: int, form: int, adds: bool) -> None:
    """Write Σ w conj(g) over the parts of one sample into `h`, or add it to `h` if this `adds`.

    `w` is two numbers, and `length` and `form` describe g, all as for `dots`.
    """
    (gs, g_at), (hs, h_at) = g, h
    first = negate_odd(_full(gs, w[0])) if form == COMPLEX else _full(gs, w[0])
    whole = length - length % WIDTH
    for k in range(0, whole, WIDTH):
        g_k = _load(gs, g_at + k)
        terms = first * g_k
        if form != REAL:
            terms = terms + w[1] * (swap_pairs(g_k) if form == COMPLEX else _load(gs, g_at + length + k))
        store(hs, h_at + k, terms + _load(hs, h_at + k) if adds else terms)
    for k in range(whole, length):
        term = (-w[0] if form == COMPLEX and k % 2 else w[0]) * gs[g_at + k]
        if form != REAL:
            term += w[1] * gs[g_at + (k ^ 1 if form == COMPLEX else length + k)]
        hs[h_at + k] = hs[h_at + k] + term if adds else term


@inlined
def _four_vectors(rows: Pointer, start: int, length: int) -> tuple[Any, Any, Any, Any]:
    """Return the vector at `start` of `rows`, and the three below it. Each row has this `length`."""
    second, third, fourth = start + length, start + 2 * length, start + 3 * length
    return _load(rows, start), _load(rows, second), _load(rows, third), _load(rows, fourth)


@inlined
def _plus_products(sums: tuple[Any, ...], vectors: tuple[Any, ...], factor: Any) -> tuple[Any, Any, Any, Any]:
    """Return the four `sums`, each with `factor` times one of the four `vectors` added."""
    a, b, c, d = vectors
    return sums[0] + a * factor, sums[1] + b * factor, sums[2] + c * factor, sums[3] + d * factor


@inlined
def _combination(vectors: tuple[Any, ...], weights: tuple[float, ...]) -> Any:
    """Return the sum of the four `vectors`, each times one of the four `weights`."""
    a, b, c, d = vectors
    return weights[0] * a + weights[1] * b + weights[2] * c + weights[3] * d


@uncounted
def add_products_of_rows(rows: Place, shape: tuple[int, int], v: Place, w: Place, is_complex: bool) -> None:
    """Add R v to `w`. The `rows` of R lie side by side, and `shape` is their number and their length in reals."""
    (gs, g_at), (vs, v_at), (ws, w_at) = rows, v, w
    n_rows, length = shape
    in_fours, whole = n_rows - n_rows % 4, length - length % WIDTH
    zero = _full(vs, 0.0)
    for first in range(0, in_fours, 4):
        plain = crossed = (zero, zero, zero, zero)
        for k in range(0, whole, WIDTH):
            vectors, v_k = _four_vectors(gs, g_at + first * length + k, length), _load(vs, v_at + k)
            plain = _plus_products(plain, vectors, v_k)
            if is_complex:
                crossed = _plus_products(crossed, vectors, swap_pairs(v_k))
        for row in range(4):
            if is_complex:
                ws[w_at + 2 * (first + row)] += sum_of_lanes(negate_odd(plain[row]))
                ws[w_at + 2 * (first + row) + 1] += sum_of_lanes(crossed[row])
            else:
                ws[w_at + first + row] += sum_of_lanes(plain[row])
    for row in range(n_rows):
        done = whole if row < in_fours else 0
        rest = (gs, g_at + row * length + done)
        one, other = dots(rest, (vs, v_at + done), length - done, COMPLEX if is_complex else REAL)
        if is_complex:
            ws[w_at + 2 * row] += one
            ws[w_at + 2 * row + 1] += other
        else:
            ws[w_at + row] += one


@uncounted
def add_weighted_rows(rows: Place, shape: tuple[int, int], w: Place, total: Place, is_complex: bool) -> None:
    """Add R† w to `total`. The `rows` of R and their `shape` are as for `add_products_of_rows`."""
    (gs, g_at), (ws, w_at), (hs, h_at) = rows, w, total
    n_rows, length = shape
    in_fours, whole = n_rows - n_rows % 4, length - length % WIDTH
    step = 2 if is_complex else 1
    for first in range(0, in_fours, 4):
        at = w_at + step * first
        real = ws[at], ws[at + step], ws[at + 2 * step], ws[at + 3 * step]
        imaginary = (ws[at + 1], ws[at + 3], ws[at + 5], ws[at + 7]) if is_complex else real
        for k in range(0, whole, WIDTH):
            vectors = _four_vectors(gs, g_at + first * length + k, length)
            terms = _combination(vectors, real)
            if is_complex:
                terms = negate_odd(terms) + swap_pairs(_combination(vectors, imaginary))
            store(hs, h_at + k, terms + _load(hs, h_at + k))
    for row in range(n_rows):
        done = whole if row < in_fours else 0
        rest = (gs, g_at + row * length + done)
        weights = ws[w_at + step * row], ws[w_at + step * row + step - 1]
        weigh(rest, weights, (hs, h_at + done), length - done, COMPLEX if is_complex else REAL, True)
