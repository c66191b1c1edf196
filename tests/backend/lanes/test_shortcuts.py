"""Sums that are taken before a linear layer, and Fourier transforms by butterflies, against JAX and NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.backend.lanes.running import in_lanes
from vmcsr.backend.cpu.lanes import LaneFunction
from vmcsr.backend.lanes.real import ANY
from vmcsr.backend.lanes.unroll import unrolled

pytestmark = pytest.mark.usefixtures("kernels_on")
RANDOM = np.random.default_rng(0)
W, X = RANDOM.normal(size=(8, 8)), RANDOM.normal(size=(5, 12, 8))


def test_sums_after_a_layer_are_right_in_every_form():
    def sums(w, x):
        def layer():
            return jnp.tanh(x) @ w

        twice_read = layer()
        return [
            (x + layer() + w[0]).sum(axis=0),
            (layer() + 2.0).sum(),
            (layer() + x[:, :1]).mean(axis=0),
            (layer() @ w + w[0]).sum(axis=0),
            layer().sum(axis=1),
            (jnp.exp(1j * x) @ (w + 1j * w.T)).sum(axis=0),
            twice_read.sum(axis=0) * twice_read[0],
            (jnp.tanh(x).reshape(3, 4, 8) @ w).sum(axis=1),
        ]

    for found, expected in zip(in_lanes(sums, W, X), jax.vmap(sums, (None, 0))(W, X), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12)


def test_a_layer_before_a_sum_is_applied_once():
    def work(function):
        return LaneFunction(unrolled(function, W, X[0]), ANY, float).work

    assert work(lambda w, x: (x @ w + w[0]).sum(axis=0)) < work(lambda w, x: x @ w + w[0]) / 5


def test_fourier_transforms_of_every_length_are_numpy_s():
    lengths = (1, 2, 3, 4, 5, 6, 7, 9, 10, 12, 20)
    x = RANDOM.normal(size=(3, 2, 2, 20))

    def transforms(fft, x):
        z = x[0] + 1j * x[1]
        return [function(z[:, :n]) for n in lengths for function in (fft.fft2, fft.ifft)] + [fft.fft(x[0, :, :6])]

    found = in_lanes(lambda _, x: transforms(jnp.fft, x), None, x)
    for ours, *expected in zip(found, *(transforms(np.fft, row) for row in x), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-13)
