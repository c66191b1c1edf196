"""Random parameters and configurations for the tests of the ansätze."""

import math

import jax
import numpy as np


def configurations(model, count, seed=0, states=(-1, 1)):
    n_sites = math.prod(model.extent) * model.sites_per_cell
    return np.random.default_rng(seed).choice(states, (count, n_sites)).astype(np.int8)


def random_variables(model, x, scale=0.3):
    """No leaf is small or zero, as some are at initialisation, so each one matters."""
    rng = np.random.default_rng(1)

    def draw(leaf):
        real, imaginary = scale * rng.normal(size=(2, *leaf.shape))
        return (real + 1j * imaginary if leaf.dtype.kind == "c" else real).astype(leaf.dtype)

    return jax.tree.map(draw, jax.eval_shape(model.init, jax.random.key(0), x))


def translated(model, x, cells, axis):
    return np.roll(x.reshape(len(x), *model.extent, -1), cells, axis + 1).reshape(x.shape)
