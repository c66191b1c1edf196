"""Rewritten convolutions equal XLA's own."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from vmcsr.backend.convolutions import with_matmul_convolutions


def compare(function, x, *, rewritten):
    def ours(x):
        return with_matmul_convolutions(function, x)

    assert ("conv_general_dilated" not in str(jax.make_jaxpr(ours)(x))) == rewritten
    got, expected = jax.jit(lambda x: (ours(x), function(x)))(x)
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("shape", "options", "rewritten"),
    [
        ((4, 5), {"kernel_size": (3, 2), "padding": "CIRCULAR"}, True),
        ((7, 8), {"kernel_size": (3, 3), "strides": (2, 3), "param_dtype": complex}, True),
        ((11,), {"kernel_size": 3, "kernel_dilation": 2, "strides": 2, "padding": "VALID"}, True),
        ((6,), {"kernel_size": 2, "padding": [(-1, 3)]}, True),
        ((3, 3, 2), {"kernel_size": (2, 2, 2)}, True),
        ((6,), {"kernel_size": 3, "feature_group_count": 2}, False),
        ((6,), {"kernel_size": 3, "input_dilation": 2, "padding": 1}, False),
    ],
)
def test_flax_convolutions(shape, options, rewritten):
    x = np.random.default_rng(0).normal(size=(3, *shape, 2))
    layer = nn.Conv(4, **{"param_dtype": float} | options)
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(layer.init, jax.random.key(0), x)
    phase = 1 + 0.5j if options.get("param_dtype") is complex else 1
    variables = jax.tree.map(lambda leaf: phase * rng.normal(size=leaf.shape), shapes)
    compare(lambda x: layer.apply(variables, x), x, rewritten=rewritten)


def test_other_layouts_and_surroundings():
    rng = np.random.default_rng(2)
    x, kernel = rng.normal(size=(2, 5, 3, 4)), rng.normal(size=(3, 2, 2, 2))

    def convolve(x):
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, ("CWNH", "HOWI", "CWNH"))

    def surrounded(x):
        y = jax.nn.relu(jax.jit(convolve)(x))
        return jax.lax.scan(lambda total, row: (total + jax.checkpoint(jax.nn.softplus)(row), None), y[0], y)[0]

    compare(surrounded, x, rewritten=True)
    compare(lambda x: jax.lax.fori_loop(0, 2, lambda _, y: convolve(y), x), x, rewritten=False)
