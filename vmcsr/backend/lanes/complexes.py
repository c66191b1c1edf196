"""Complex arrays in a lane program, as pairs of real ones, and the functions that take either kind."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from vmcsr.backend.lanes import functions as real
from vmcsr.backend.lanes.graph import Graph
from vmcsr.backend.lanes.real import Index, Real, apply
from vmcsr.backend.lanes.real import joined as joined_reals


@dataclass(frozen=True, eq=False)
class Complex:
    """An array of complex numbers in each lane, held as its real part `re` and imaginary part `im`, of one shape.

    Its arithmetic also takes real arrays and real numbers.
    """

    re: Real
    im: Real

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array in one lane."""
        return self.re.shape

    @property
    def graph(self) -> Graph:
        """The graph that computes both parts."""
        return self.re.graph

    def moved(self, move: Callable[[np.ndarray], ArrayLike]) -> "Complex":
        """Return the array rearranged by `move`, a function of a NumPy array such as a transposition."""
        return Complex(self.re.moved(move), self.im.moved(move))

    def __getitem__(self, index: Index) -> "Complex":
        return Complex(self.re[index], self.im[index])

    def __neg__(self) -> "Complex":
        return Complex(-self.re, -self.im)

    def __add__(self, other: "Array | float") -> "Complex":
        re, im = parts(other)
        total = self.re + re
        return Complex(total, (self.im + im).moved(lambda ids: np.broadcast_to(ids, total.shape)))

    def __sub__(self, other: "Array | float") -> "Complex":
        return self + -other

    def __rsub__(self, other: "Array | float") -> "Complex":
        return -self + other

    def __mul__(self, other: "Array | float") -> "Complex":
        re, im = parts(other)
        return Complex(self.re * re - self.im * im, self.re * im + self.im * re)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: "Array | float") -> "Complex":
        if isinstance(other, Complex) and other.im.value != 0:
            return other.__rtruediv__(self)
        divisor, _ = parts(other)
        return Complex(self.re / divisor, self.im / divisor)

    def __rtruediv__(self, other: "Array | float") -> "Complex":
        """Divide by Smith's method, in which no square can overflow. It leaves the same signs on zeros as XLA's."""
        re, im = parts(other)
        is_steep = abs(self.re) < abs(self.im)
        large, small = real.where(is_steep, self.im, self.re), real.where(is_steep, self.re, self.im)
        small = real.where(abs(large).equals(math.inf), 0.0, small)  # so that 1 / (∞ + i∞) is 0
        ratio = small / large
        scale = 1 / (large + small * ratio)
        p, q = real.where(is_steep, ratio, 1.0), real.where(is_steep, 1.0, ratio)
        return Complex((re * p + im * q) * scale, (im * p - re * q) * scale)

    def __abs__(self) -> Real:
        large, square = self._size()
        return large * real.sqrt(1 + square)

    def _size(self) -> tuple[Real, Real]:
        """Return the size of the larger part, and the square of the smaller part divided by that size."""
        small, large = apply("min", abs(self.re), abs(self.im)), apply("max", abs(self.re), abs(self.im))
        ratio = real.where(large.equals(0) | large.equals(math.inf), 0.0, small / large)
        return large, ratio * ratio

    def equals(self, other: "Array | float") -> Real:
        """Return the truth values that say where the array equals `other`, an array or a real number."""
        re, im = parts(other)
        return self.re.equals(re) & self.im.equals(im)


Array = Real | Complex
# For a function whose result is real if its argument is, and complex if its argument is.
SameKind = TypeVar("SameKind", bound=Array)


def parts(x: Array | float) -> tuple[Real | float, Real | float]:
    """Return the real and the imaginary part of `x`, an array or a real number. That of a real `x` is the number 0."""
    return (x.re, x.im) if isinstance(x, Complex) else (x, 0.0)


def as_complex(x: Array) -> Complex:
    """Return `x` as a complex array. A real one gets a constant imaginary part of 0, which needs no work."""
    return x if isinstance(x, Complex) else Complex(x, x.full(0.0, x.shape))


def constant(graph: Graph, values: ArrayLike) -> Array:
    """Return the array in `graph` that holds the real or complex `values` in every lane."""
    numbers = np.asarray(values)
    if np.iscomplexobj(numbers):
        return Complex(Real.constant(graph, numbers.real), Real.constant(graph, numbers.imag))
    return Real.constant(graph, numbers)


def joined(join: Callable[..., ArrayLike], arrays: Sequence[Array]) -> Array:
    """Return the `arrays` put together by `join`, a function of NumPy arrays. The result is complex if any array is."""
    if not any(isinstance(array, Complex) for array in arrays):
        return joined_reals(join, cast(Sequence[Real], arrays))
    whole = list(map(as_complex, arrays))
    return Complex(joined_reals(join, [z.re for z in whole]), joined_reals(join, [z.im for z in whole]))


def concatenated(axis: int, *arrays: Array) -> Array:
    """Return the `arrays` joined along `axis`, like `np.concatenate`."""
    return joined(lambda *ids: np.concatenate(ids, axis), arrays)


def entries(x: Array, places: np.ndarray, fill: complex) -> Array:
    """Return `x.ravel()[places]`, in the shape of `places`, where the place −1 stands for the number `fill`."""
    if places.min(initial=0) >= 0:
        return x.moved(lambda ids: ids.ravel()[places])
    return joined(lambda ids, last: np.append(ids, last)[places], [x, constant(x.graph, fill)])


@overload
def where(condition: Real, a: Real | float, b: Real | float) -> Real: ...
@overload
def where(condition: Real, a: Array | float, b: Array | float) -> Array: ...
def where(condition: Real, a: Array | float, b: Array | float) -> Array:
    """Return `a` where `condition` holds and `b` elsewhere, like `np.where`. The result is complex if either is."""
    if isinstance(a, Complex) or isinstance(b, Complex):
        return Complex(*(real.where(condition, *pair) for pair in zip(parts(a), parts(b), strict=True)))
    return real.where(condition, a, b)


def integer_power(x: Array, n: int) -> Array:
    """Return `x` to the whole power `n`, by repeated squaring."""
    if n < 0:
        return 1 / integer_power(x, -n)
    if n == 0:
        return x * 0.0 + 1.0
    if n == 1:
        return x
    half = integer_power(x * x, n // 2)
    return half * x if n % 2 else half


def exp(z: Complex) -> Complex:
    """Return exp(z) for each entry of `z`."""
    size = real.exp(z.re)
    sin, cos = real.sin_and_cos(z.im)
    return Complex(size * cos, real.where(z.im.equals(0), 0.0, size * sin))


def expm1(z: Complex) -> Complex:
    """Return exp(z) − 1, without cancellation for small `z`."""
    e = real.expm1(z.re)
    sin, cos = real.sin_and_cos(0.5 * z.im)
    return Complex(e - 2 * (e + 1) * sin * sin, 2 * (e + 1) * sin * cos)


def log(z: Complex) -> Complex:
    """Return the principal logarithm of `z`. On the branch cut, the sign of a zero imaginary part picks the side."""
    large, square = z._size()
    return Complex(real.log(large) + 0.5 * real.log1p(square), real.atan2(z.im, z.re))


def log1p(z: Complex) -> Complex:
    """Return log(1 + z), without cancellation for small `z`."""
    u = 1 + z
    near = abs(z.re) + abs(z.im) < 0.5
    size = 0.5 * real.log1p(z.re * (2 + z.re) + z.im * z.im)
    far = log(u)
    return Complex(real.where(near, size, far.re), far.im)


def sqrt(z: Complex) -> Complex:
    """Return the principal square root of `z`."""
    large = real.sqrt(0.5 * abs(z) + 0.5 * abs(z.re))
    small = real.where(large.equals(0), 0.0, 0.5 * abs(z.im) / large)
    im = real.where(z.re < 0, large, small)
    # XLA takes the upper side of the cut for an imaginary part of −0 too, unlike NumPy and its own logarithm.
    return Complex(real.where(z.re < 0, small, large), real.where(z.im < 0, -im, im))


def rsqrt(z: Complex) -> Complex:
    """Return 1 / √z as XLA does. On the branch cut that tells −0 from +0, which XLA's square root does not."""
    root = sqrt(z)
    return 1 / Complex(root.re, real.with_sign_of(z.im, abs(root.im)))


def sinh_and_cosh(z: Complex) -> tuple[Complex, Complex]:
    """Return sinh(z) and cosh(z), which share their work."""
    sinh, cosh = real.sinh_and_cosh(z.re)
    sin, cos = real.sin_and_cos(z.im)
    return Complex(sinh * cos, cosh * sin), Complex(cosh * cos, sinh * sin)


def sin_and_cos(z: Complex) -> tuple[Complex, Complex]:
    """Return sin(z) = −i sinh(iz) and cos(z) = cosh(iz)."""
    sinh, cosh = sinh_and_cosh(Complex(-z.im, z.re))
    return Complex(sinh.im, -sinh.re), cosh


def tanh(z: Complex) -> Complex:
    """Return tanh(z). The real part of `z` is clipped to ±30, where the result has saturated, so nothing overflows."""
    sinh, cosh = real.sinh_and_cosh(real.clip(z.re, -30.0, 30.0))
    sin, cos = real.sin_and_cos(z.im)
    return Complex(sinh * cosh, sin * cos) * (1 / (sinh * sinh + cos * cos))


def tan(z: Complex) -> Complex:
    """Return tan(z) = −i tanh(iz)."""
    turned = tanh(Complex(-z.im, z.re))
    return Complex(turned.im, -turned.re)


def logistic(z: Complex) -> Complex:
    """Return the logistic function 1 / (1 + exp(−z))."""
    return 1 / (1 + exp(-z))


def sign(z: Complex) -> Complex:
    """Return z / |z|, or 0 where `z` is 0."""
    size = abs(z)
    return z / real.where(size.equals(0), 1.0, size)


def power(z: Complex, y: Complex) -> Array:
    """Return `z` to the power `y`, as exp(y log z). It is 1 where y = 0, and 0 where z = 0 and Re y > 0."""
    return where(y.equals(0.0), 1.0, where(z.equals(0.0) & (y.re > 0), 0.0, exp(y * log(z))))
