"""The ratios of the CNN and of the plaquette state against full forward passes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.models.examples import configurations, random_variables
from vmcsr.backend.device import Device
from vmcsr.models import CNN, Plaquette, geometry
from vmcsr.models.cnn.ratios import KERNEL, CNNRatios

pytestmark = pytest.mark.usefixtures("kernels_on")


def draw_moves(rng, x, rows, size, states):
    """Moves on sites from a window that wraps: some close, some far, some keeping their value."""
    n_sites = x.shape[1]
    windows = rng.integers(size, n_sites + 1, len(rows))
    sites = np.array([rng.integers(n_sites) + rng.choice(w, size, replace=False) for w in windows]) % n_sites
    values = rng.choice(states, sites.shape).astype(x.dtype)
    moved = x[rows]
    np.put_along_axis(moved, sites, values, axis=1)
    return sites, values, moved


def walk(model, ratios, size, states=(-1, 1), scale=0.3, tolerance=1e-11):
    """Take random moves, accepting some; each ratio, and the last cache, must be that of a full pass."""
    rng, x = np.random.default_rng(2), configurations(model, 8, states=states)
    variables, apply = random_variables(model, x, scale), jax.jit(model.apply)
    build, propose, commit = map(jax.jit, (ratios.cache, ratios.propose, ratios.commit))
    tables = jax.jit(ratios.prepare)(variables)
    cache = build(tables, x)
    for step in range(8):
        rows = np.arange(8) if step % 2 else rng.integers(8, size=8)
        sites, values, moved = draw_moves(rng, x, rows, size, states)
        log_ratios, change = propose(tables, cache, x, rows, sites, values)
        before, after = apply(variables, x[rows]), apply(variables, moved)
        assert abs(after - before).max() > 1e-3
        np.testing.assert_allclose(log_ratios, after - before, 0, tolerance * abs(after).max())
        if step % 2:
            accepted = rng.random(8) < 0.6
            cache, x = commit(tables, cache, change, accepted), np.where(accepted[:, None], moved, x)
    np.testing.assert_allclose(cache, build(tables, x), 0, tolerance * abs(cache).max())


def cnn_ratios(model, native):
    cpu = Device("cpu", native).load(KERNEL)
    return CNNRatios(model.extent, model.sites_per_cell, model.depth, model.kernel_size, model.residual, cpu)


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize(
    ("model", "size"),
    [
        (CNN((6, 6), residual=False, output_bias=True), 2),
        (CNN((11, 10), channels=19, depth=2), 2),
        (CNN((31,), sites_per_cell=2, channels=3, kernel_size=4, depth=2, complex_output=False), 4),
        (CNN((2, 5, 4), sites_per_cell=3, channels=2, depth=1), 1),
    ],
)
def test_cnn_ratios_equal_full_passes(model, size, native):
    walk(model, cnn_ratios(model, native), size)


def test_the_kernel_takes_large_weights_large_moves_and_single_precision():
    model = CNN((3, 3), channels=4)
    walk(model, cnn_ratios(model, True), 9, scale=300.0)
    model = CNN((3, 3), channels=4, param_dtype=jnp.float32)
    walk(model, cnn_ratios(model, True), 2, tolerance=1e-5)


def test_the_kernel_caches_what_pure_jax_does_and_keeps_a_nan():
    model = CNN((4, 3), channels=5)
    x = configurations(model, 3)
    variables = random_variables(model, x, 2.0)
    variables["params"]["Conv_2"]["bias"][1] = np.nan
    fast, pure = (cnn_ratios(model, native) for native in (True, False))
    caches = [jax.jit(lambda r=r: r.cache(r.prepare(variables), jnp.asarray(x)))() for r in (fast, pure)]
    assert np.isnan(caches[0][:, 2, :, :, 1]).all()
    np.testing.assert_allclose(caches[0][..., :5], caches[1], 1e-12, 1e-11)


@pytest.mark.parametrize(("extent", "kernel_size"), [((9, 4), 3), ((12,), 4)])
def test_the_reach_of_a_site_is_exactly_the_units_that_it_changes(extent, kernel_size):
    model = CNN(extent, channels=2, kernel_size=kernel_size)
    x = np.repeat(configurations(model, 1), 2, axis=0)
    x[1, 5] *= -1
    _, state = jax.jit(lambda v: model.apply(v, x, capture_intermediates=True))(random_variables(model, x))
    for layer, reach in enumerate(geometry.reach(extent, kernel_size, 3)):
        (z,) = state["intermediates"][f"Conv_{layer}"]["__call__"]
        assert sorted(reach[5]) == list(np.flatnonzero((abs(z[0] - z[1]) > 1e-14).any(axis=1)))


def test_small_lattices_take_full_passes():
    assert CNN((6, 6)).ratios(36, (-1, 1)) is None
    assert CNN((16, 16)).ratios(256, (-1, 1)).cpu
    with jax.enable_x64(False):
        ratios = CNN((16, 16)).ratios(256, (-1, 1))
    assert not ratios.cpu
    assert 2 <= ratios.max_sites < 768 / (9 + 25 + 49)


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (Plaquette((12,), param_dtype=complex), 2),
        (Plaquette((4, 3), sites_per_cell=2, symmetry="translation"), 4),
        (Plaquette((3, 2, 3), shape=(2, 2, 1), local_states=(2, 0, -2)), 3),
    ],
)
def test_plaquette_ratios_equal_full_passes(model, size):
    walk(model, model.ratios(configurations(model, 1).shape[1], model.local_states), size, model.local_states)
