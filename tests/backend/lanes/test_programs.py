"""Seeded random programs in lanes, against JAX."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from llvmlite import binding

from tests.backend.lanes.running import assert_same, in_jax, in_lanes
from vmcsr.backend.cpu.lane_code import Processor
from vmcsr.backend.cpu.lanes import LaneFunction
from vmcsr.backend.lanes.graph import Unsupported
from vmcsr.backend.lanes.unroll import unrolled

SITES = 12
X = np.random.default_rng(0).integers(-1, 2, (19, SITES)).astype(np.int8)


class Writer:
    """Each method takes a matrix h, real or complex, to another. Its choices and weights follow from a seed."""

    def __init__(self, seed, numbers, x, is_reference):
        self.is_reference = is_reference
        self.random, self.numbers, self.x = np.random.default_rng(seed), numbers, x

    def size(self, most=7):
        return int(self.random.integers(2, most))

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def weights(self, *shape, dtype=None):
        re, im = self.numbers[self.random.integers(len(self.numbers), size=(2, *shape))]
        return re + 1j * im if (self.random.random() < 0.3 if dtype is None else dtype.kind == "c") else re

    def dense(self, h):
        n = self.size(30)
        return h @ self.weights(h.shape[1], n) + self.weights(n)

    def from_the_left(self, h):
        return self.weights(self.size(), len(h)) @ h

    def attention(self, h):
        return jax.nn.softmax((h @ h.T).real, axis=self.pick(0, 1)) @ h

    def convolution(self, h):
        groups, width = self.pick(1, 2), self.size(4)
        h = jnp.tile(h, (1, groups))
        kernel = self.weights(width, h.shape[1] // groups, 2 * self.size(4), dtype=h.dtype)
        strides, gaps, reaches = ((self.pick(1, 2),) for _ in range(3))
        padding = [(self.pick(0, 1, 3), 5)]
        numbers = ("NWC", "WIO", "NWC")
        return jax.lax.conv_general_dilated(h[None], kernel, strides, padding, gaps, reaches, numbers, groups)[0]

    def pooling(self, h):
        neutral, op = self.pick((-np.inf, jax.lax.max), (0.0, jax.lax.add))
        return h + jax.lax.reduce_window(h.real, neutral, op, (2, 3), (1, 1), "SAME")

    def norm(self, h):
        h = h - h.mean(axis=1, keepdims=True)
        return h * jax.lax.rsqrt(jnp.mean(abs(h) ** 2, axis=1, keepdims=True) + 0.1) * self.weights(h.shape[1])

    def activation(self, h):
        if jnp.iscomplexobj(h):
            return self.pick(jnp.sin, jnp.conj, jnp.square, lambda z: jnp.log(2 + jnp.tanh(0.3 * z)), jnp.real)(h)
        return self.pick(jax.nn.gelu, jax.nn.selu, jax.nn.silu, jax.nn.softplus, jax.nn.relu, jax.nn.hard_tanh)(h)

    def fourier(self, h):
        if jnp.iscomplexobj(h):
            name, options = self.pick(("ifft2", {}), ("irfft2", {"s": (len(h), 5)}), ("fft", {"axis": 0}))
        else:
            name, options = self.pick(("rfft2", {}), ("fft2", {}))
        in_xla, in_numpy = (functools.partial(getattr(module, name), **options) for module in (jnp.fft, np.fft))
        # XLA's own fft fails on some of the layouts that XLA picks, so a reference takes NumPy's.
        return jax.pure_callback(in_numpy, jax.eval_shape(in_xla, h), h) if self.is_reference else in_xla(h)

    def rearrangement(self, h):
        order = self.random.integers(len(h), size=self.size())
        return self.pick(
            lambda: jnp.roll(h.T[::-1], 1, axis=1),
            lambda: jnp.pad(h, ((1, 0), (0, 2)), self.pick("wrap", "constant", "reflect")),
            lambda: jnp.concatenate([h[order], self.weights(1, h.shape[1])]),
            lambda: h.at[order].add(1 + h[0]).at[0, -1].set(0.5),
            lambda: jnp.stack(jnp.split(jnp.tile(h, (2, 1)), 2)).prod(axis=0),
        )()

    def lookup(self, h):
        x, n = self.x.astype(int), len(h)
        return self.pick(
            lambda: h[(x[:5] + 3 * x[5:10]) % n],
            lambda: h + self.weights(3, h.shape[1])[x[np.arange(n) % SITES] + 1],
            lambda: h * self.weights(40)[x.sum() + 20] + jnp.take(h, x[0] * n, 0, mode="fill", fill_value=2),
            lambda: jax.lax.dynamic_slice(jnp.tile(h, (2, 2)), (x[0] + 1, 3 * x[1] * x[2]), h.shape),
            lambda: h.at[(x[:4] + 1) % n].add(h[0]).at[x[5] + 1].set(h[1]),
            lambda: h[jnp.nonzero(x > 0, size=3)[0] % n],
        )()

    def order(self, h):
        keys = self.x[np.arange(h.size) % SITES].reshape(h.shape)
        return self.pick(
            lambda: jnp.take_along_axis(h, jnp.argsort(keys, axis=0), 0),
            lambda: h + jnp.argmax(keys, axis=0) - jnp.argmin(keys, axis=1)[:, None],
            lambda: h + jax.lax.top_k(keys.astype(float), 2)[1].sum(),
            lambda: jnp.cumsum(h, axis=self.pick(0, 1)) + jnp.any((keys > 0) ^ (keys[:1] == 0), axis=0),
        )()

    def determinant(self, h):
        n = min(h.shape)
        sign, size = jnp.linalg.slogdet(0.3 * h[:n, :n] + jnp.eye(n)[self.random.permutation(n)])
        return h * sign + size

    def loop(self, h):
        weights = self.weights(h.shape[1], h.shape[1], dtype=h.dtype)
        last, all_ = jax.lax.scan(lambda c, row: (0.3 * c @ weights + row, c), h[0], h, reverse=self.pick(False, True))
        return jax.lax.cond(self.x[0] > 0, lambda: all_ * last, lambda: all_ - last)


STEPS = [name for name in vars(Writer) if name not in ("size", "pick", "weights") and name[0] != "_"]


def program(seed, length=None, *, is_reference=False):
    def function(numbers, x):
        writer, results = Writer(seed, numbers, x, is_reference), []
        h = x.reshape(3, 4) + writer.weights(3, 4)
        for name in writer.random.permutation(STEPS)[:length]:
            h = getattr(writer, name)(h)[:9, :9]
            h = h / (1 + abs(h).max() / 2)
            results.append(h)
        return results

    return function


NUMBERS = np.random.default_rng(1).normal(size=1000)


def check_program(seed):
    expected = in_jax(program(seed, is_reference=True), NUMBERS, X)
    assert_same(in_lanes(program(seed), NUMBERS, X, np.float64, (-1, 1)), expected, 1e-10)


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.slow), 1, 2])
def test_random_programs(seed):
    """tests/manual/check_lanes.py has many more."""
    check_program(seed)


def processors():
    host = binding.get_host_cpu_features()
    avx2 = [Processor("haswell", "")] * bool(host.get("avx2") and host.get("fma"))
    return [Processor(), *avx2, Processor("generic", "")]


@pytest.mark.slow
def test_single_precision_on_wide_and_narrow_vectors():
    expected = in_jax(program(7, 8, is_reference=True), NUMBERS, X)
    for processor in processors():
        assert_same(in_lanes(program(7, 8), NUMBERS, X, np.float32, (-1, 1), processor), expected, 2e-4)


def test_a_value_depends_on_neither_its_lane_nor_its_neighbours():
    function = LaneFunction(unrolled(program(3, 6), NUMBERS, X[0]), (-1, 1), np.float32)
    run = jax.jit(lambda x: function(function.prepare(NUMBERS), x)[-1])
    rows = np.random.default_rng(0).integers(len(X), size=70)
    np.testing.assert_array_equal(run(X[rows]), np.asarray(run(X))[rows])


def test_a_singular_matrix_and_a_nan_stay_in_their_lanes():
    x = np.random.default_rng(0).normal(size=(5, 4, 4))
    x[1, :, 2], x[3, 1, 1] = 0, np.nan
    sign, size = in_lanes(lambda _, x: tuple(jnp.linalg.slogdet(x)), None, x)
    with np.errstate(invalid="ignore"):
        expected = np.linalg.slogdet(x)
    np.testing.assert_allclose(size, expected.logabsdet, rtol=1e-12)
    np.testing.assert_array_equal(np.delete(sign, 3), np.delete(expected.sign, 3))


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: jnp.linalg.eigvalsh(jnp.outer(x, x * 1.0)), "eigh"),
        (lambda x: jax.lax.while_loop(lambda y: y < 5, lambda y: y + 1, x[0]), "while"),
        (lambda x: x.astype(int) @ 3 ** np.arange(10, 10 + SITES), "int64 results that may be too large"),
        (lambda x: (100 * x) * 2, "int8 results that may be too large"),
        (lambda x: x.astype(np.uint8), "uint8 results"),
        (lambda x: x << 1, "shift_left"),
        (lambda x: x & 1, "and"),
        (lambda x: jnp.max(1j * x), "reduce_max of complex"),
        (lambda x: jnp.fft.fft(jnp.tile(x, 20)), "fft of length 240"),
    ],
)
def test_what_cannot_be_done_exactly_is_refused_by_name(function, named):
    with pytest.raises(Unsupported, match=named):
        LaneFunction(unrolled(lambda _, x: function(x), None, X[0]), (-1, 1), np.float32)
