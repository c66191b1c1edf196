"""Real functions from plain arithmetic, to within a few roundings of the program's precision.

Each brings its argument into a short range, where a polynomial or a quotient of two is fitted at Chebyshev's nodes.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from vmcsr.backend.lanes.graph import Unsupported
from vmcsr.backend.lanes.real import Real, apply

# To more digits than a float holds.
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436")
_PI = Fraction("3.14159265358979323846264338327950288419716939937")


def where(condition: Real, a: Real | float, b: Real | float) -> Real:
    """Return `a` where `condition` holds and `b` elsewhere, like `np.where`. Every lane computes both."""
    return apply("select", condition, a, b)


def clip(x: Real, low: Real | float, high: Real | float) -> Real:
    """Return `x` limited to the range from `low` to `high`. A NaN stays NaN."""
    return apply("min", apply("max", x, low), high)


def sqrt(x: Real) -> Real:
    """Return √x, by the processor's own instruction."""
    return apply("sqrt", x)


def rsqrt(x: Real) -> Real:
    """Return 1 / √x."""
    return 1 / sqrt(x)


def with_sign_of(x: Real, size: Real) -> Real:
    """Return `size`, negated where the sign bit of `x` is set, as it also is for −0."""
    return where(apply("signbit", x), -size, size)


def _with_zeros_of(x: Real, odd: Real) -> Real:
    """Return `odd`, the values of an odd function of x, with the sign of x where x is 0. Its arithmetic loses that."""
    return where(x.equals(0), x, odd)


def sign(x: Real) -> Real:
    """Return 1 where `x` is positive and −1 where it is negative. Zeros and NaNs stay as they are."""
    return where(x > 0, 1.0, where(x < 0, -1.0, x))


@functools.cache
def _fitted(function: Callable[[np.ndarray], np.ndarray], low: float, high: float, degree: int) -> list[float]:
    """Return the coefficients, lowest first, of a polynomial of this `degree` that fits `function` on [low, high]."""
    nodes = low + (high - low) * (1 + np.polynomial.chebyshev.chebpts1(4 * degree)) / 2
    powers = nodes.astype(np.longdouble)[:, None] ** np.arange(degree + 1)
    values = function(nodes.astype(np.longdouble))
    coefficients = np.zeros(degree + 1)
    for _ in range(3):  # each fit takes up the rounding of the last
        left = (values - powers @ coefficients).astype(float)
        series = np.polynomial.Chebyshev.fit(nodes, left, degree, domain=(low, high))
        change = series.convert(kind=np.polynomial.Polynomial).coef
        coefficients[: len(change)] += change.astype(float)
    return coefficients.tolist()


def _polynomial(
    x: Real, function: Callable[[np.ndarray], np.ndarray], low: float, high: float, single: int, double: int
) -> Real:
    """Approximate `function(x)` for x in [low, high]. `single` and `double` are the degrees in the two precisions."""
    return _horner(x, _fitted(function, low, high, single if x.graph.dtype == np.float32 else double))


def _horner(x: Real, coefficients: list[float]) -> Real:
    """Evaluate a polynomial of degree 1 or more at `x`, by Horner's rule. Its `coefficients` come lowest first."""
    total: Real | float
    *others, total = coefficients
    for coefficient in others[::-1]:
        total = x * total + coefficient
    return total  # type: ignore[return-value]


def _minus_multiple(x: Real, n: Real, unit: Fraction, pieces: int) -> Real:
    """Return x − n·unit, with `unit` split into so many `pieces`.

    All pieces but the last are so short that their products with n are exact.
    """
    bits = 10 if x.graph.dtype == np.float32 else 26
    for _ in range(pieces - 1):
        mantissa, exponent = math.frexp(unit)
        piece = math.ldexp(round(mantissa * 2**bits), exponent - bits)
        x = x - n * piece
        unit = unit - Fraction(piece)
    return x - n * float(unit)


def _expm1_over_x(x: np.ndarray) -> np.ndarray:
    return np.expm1(x) / x


def _exp_parts(x: Real, halvings: int = 0) -> tuple[Real, Real]:
    """Return 2ⁿ and exp(r) − 1, for x = (n + halvings) ln 2 + r. At the ends of x's range, 2ⁿ is 0 and infinity."""
    top = np.finfo(x.graph.dtype).maxexp
    x = clip(x, (1 - top + halvings) * math.log(2), (top + 0.25 + halvings) * math.log(2))
    n = apply("rint", x * (1 / math.log(2)))
    r = _minus_multiple(x, n, _LN2, 2)
    return apply("power_of_two", n - halvings), r * _polynomial(r, _expm1_over_x, -0.35, 0.35, 5, 11)


def exp(x: Real) -> Real:
    """Return exp(x) as 2ⁿ exp(r), where x = n ln 2 + r. Since r ≥ 0, 2ⁿ overflows only where exp(x) does."""
    top = np.finfo(x.graph.dtype).maxexp
    x = clip(x, (1.25 - top) * math.log(2), (top + 0.25) * math.log(2))
    n = apply("floor", x * (1 / math.log(2)))
    r = _minus_multiple(x, n, _LN2, 2)
    return apply("power_of_two", n) * (1 + r * _polynomial(r, _expm1_over_x, 0, 0.7, 5, 11))


def _quarter_of_expm1(x: Real) -> Real:
    """Return (exp(x) − 1) / 4, which is finite wherever cosh(x) is."""
    scale, rest = _exp_parts(x, halvings=2)
    return where(x > 40, scale * (1 + rest), scale * rest + (scale - 0.25))


def expm1(x: Real) -> Real:
    """Return exp(x) − 1, without cancellation for small `x`."""
    return _with_zeros_of(x, 4 * _quarter_of_expm1(x))


@functools.cache
def _tanh_over_x(limit: float, degree: int) -> tuple[list[float], list[float]]:
    """Return the coefficients of P and Q, with tanh(x) / x ≈ P(x²) / Q(x²) up to `limit`, and P(0) = Q(0) = 1."""
    x = limit * (1 + np.polynomial.chebyshev.chebpts1(200)) / 2
    wanted = np.tanh(x) / x
    exponents = np.arange(1, degree + 1)
    powers = (x[:, None] / limit) ** (2 * exponents)
    below = np.ones_like(x)  # Q at the nodes
    for _ in range(6):  # P − wanted·Q is linear, and the last Q turns it into the relative error
        rows = np.column_stack([powers, -wanted[:, None] * powers, wanted - 1]) / (wanted * below)[:, None]
        p, q = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0].reshape(2, degree)
        below = 1 + powers @ q
    return [1.0, *(p / limit ** (2 * exponents)).tolist()], [1.0, *(q / limit ** (2 * exponents)).tolist()]


def tanh(x: Real) -> Real:
    """Return tanh(x): from a quotient of polynomials in single precision, and from exp(2x) − 1 in double."""
    if x.graph.dtype == np.float32:  # Beyond 9 it rounds to 1. A quotient takes two thirds of the operations below.
        square = apply("min", x * x, 81.0)
        above, below = _tanh_over_x(9.0, 4)
        return clip(x * _horner(square, above) / _horner(square, below), -1.0, 1.0)
    scale, rest = _exp_parts(apply("min", x + x, 40.0))
    e = scale * rest + (scale - 1)
    return _with_zeros_of(x, e / (e + 2))


def logistic(x: Real) -> Real:
    """Return the logistic function 1 / (1 + exp(−x))."""
    return 1 / (1 + exp(-x))


def sinh_and_cosh(x: Real) -> tuple[Real, Real]:
    """Return sinh(x) and cosh(x), from one exponential."""
    quarter = _quarter_of_expm1(abs(x))
    inverse = 1 / (1 + 4 * quarter)
    return with_sign_of(x, quarter * (2 + 2 * inverse)), 2 * quarter + (0.5 + 0.5 * inverse)


def _artanh_over_x(square: np.ndarray) -> np.ndarray:
    return np.arctanh(np.sqrt(square)) / np.sqrt(square)


def log(x: Real) -> Real:
    """Return log x = n ln 2 + 2 artanh((m − 1) / (m + 1)), where x = 2ⁿ m and m is near 1."""
    m = apply("mantissa", x)
    s = (m - 1) / (m + 1)
    usual = apply("exponent", x) * math.log(2) + (s + s) * _polynomial(s * s, _artanh_over_x, 0, 0.0295, 3, 7)
    return where((x > 0) & (x < math.inf), usual, where(x.equals(0), -math.inf, where(x < 0, math.nan, x)))


def log1p(x: Real) -> Real:
    """Return log(1 + x), without cancellation for small `x`."""
    u = 1 + x  # Its rounding cancels in log u / (u − 1).
    return where(u.equals(1) | u.equals(math.inf), x, log(u) * (x / (u - 1)))


def power(x: Real, y: Real) -> Real:
    """Return `x` to the power `y`. It is NaN where `x` is negative and finite, unless `y` is whole."""
    size = where(y.equals(0) | abs(x).equals(1), 1.0, exp(y * log(abs(x))))
    is_whole = apply("floor", y).equals(y)
    is_even = apply("floor", 0.5 * y).equals(0.5 * y)
    signed = where(is_whole & ~is_even, with_sign_of(x, size), size)
    return where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


def _sin_over_x(square: np.ndarray) -> np.ndarray:
    return np.sin(np.sqrt(square)) / np.sqrt(square)


def _cos(square: np.ndarray) -> np.ndarray:
    return np.cos(np.sqrt(square))


def sin_and_cos(x: Real) -> tuple[Real, Real]:
    """Return sin(x) and cos(x), from those of r, where x = n π/2 + r and |r| ≤ π/4.

    Raises:
        Unsupported: if `x` has finite bounds that are so large that r would keep too few digits.
    """
    if x.value == 0:
        return x, x.full(1.0, x.shape)
    if 2.0 ** (np.finfo(x.graph.dtype).nmant - 6) < max(map(abs, x.bounds)) < math.inf:
        raise Unsupported("the sine or cosine of a number that may be too large")
    n = apply("rint", x * (2 / math.pi))
    r = clip(_minus_multiple(x, n, _PI / 2, 3), -1.0, 1.0)  # The limits only hold an x that has no digits left.
    sin = r * _polynomial(r * r, _sin_over_x, 0, 0.64, 3, 7)
    cos = _polynomial(r * r, _cos, 0, 0.64, 4, 7)
    quarter = n - 4 * apply("floor", 0.25 * n)
    is_odd = abs(quarter - 2).equals(1)
    sin, cos = where(is_odd, cos, sin), where(is_odd, -sin, cos)
    return _with_zeros_of(x, where(quarter < 2, sin, -sin)), where(quarter < 2, cos, -cos)


def tan(x: Real) -> Real:
    """Return tan(x) = sin(x) / cos(x)."""
    sin, cos = sin_and_cos(x)
    return sin / cos


def _arctan_over_x(square: np.ndarray) -> np.ndarray:
    return np.arctan(np.sqrt(square)) / np.sqrt(square)


def atan2(y: Real, x: Real) -> Real:
    """Return the angle of the point (x, y), from −π to π. The sign of a zero picks the side, as in `np.arctan2`."""
    small, large = apply("min", abs(x), abs(y)), apply("max", abs(x), abs(y))
    is_steep = small > (math.sqrt(2) - 1) * large  # then the angle is measured from the diagonal
    t = where(is_steep, small - large, small) / where(is_steep, small + large, where(large.equals(0), 1.0, large))
    angle = t * _polynomial(t * t, _arctan_over_x, 0, 0.172, 5, 11) + where(is_steep, math.pi / 4, 0.0)
    angle = where(small.equals(math.inf), math.pi / 4, angle)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return with_sign_of(y, where(apply("signbit", x), math.pi - angle, angle))


def _scaled_erfc(t: np.ndarray) -> np.ndarray:
    """Return (x + 3) exp(x²) erfc(x) at t = (x − 3) / (x + 3), in which it is smooth enough for a polynomial."""
    from scipy.special import erfcx

    x = (3 * (1 + t) / (1 - t)).astype(float)
    return (x + 3) * erfcx(x)


def erfc(x: Real) -> Real:
    """Return the complementary error function 1 − erf(x), without cancellation for large `x`."""
    a = apply("min", abs(x), 30.0)
    inverse = 1 / (a + 3)
    tail = exp(-(a * a)) * inverse * _polynomial((a - 3) * inverse, _scaled_erfc, -1, 0.82, 9, 23)
    return where(x < 0, 2 - tail, tail)


def _erf_over_x(square: np.ndarray) -> np.ndarray:
    return np.array([math.erf(x) / x for x in np.sqrt(square.astype(float))])


def erf(x: Real) -> Real:
    """Return the error function of `x`: from a polynomial where |x| < 0.5, and from `erfc` elsewhere."""
    return where(abs(x) < 0.5, x * _polynomial(x * x, _erf_over_x, 0, 0.25, 4, 8), with_sign_of(x, 1 - erfc(abs(x))))


def asinh(x: Real) -> Real:
    """Return the inverse hyperbolic sine of `x`. Where x² might overflow, its size is log 2|x|."""
    a = abs(x)
    return with_sign_of(x, where(a > 1e8, log(a) + math.log(2), log1p(a + a * a / (1 + sqrt(1 + a * a)))))
