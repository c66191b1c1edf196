"""Each ansatz against an independent statement of its formula, and its symmetry and refusals."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest

from tests.models.examples import configurations, random_variables, translated
from vmcsr.errors import InputError
from vmcsr.models import CNN, MLP, Plaquette, ViT


def gelu(z):
    return z * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))) / 2


def dense(layer, x):
    return x @ layer["kernel"] + layer.get("bias", 0)


class PlainCNN(nn.Module):
    like: CNN

    @nn.compact
    def __call__(self, x):
        like = self.like
        h = x.reshape(len(x), *like.extent, -1)
        window = (like.kernel_size,) * len(like.extent)
        for layer in range(like.depth):
            a = nn.gelu(nn.Conv(like.channels, window, padding="CIRCULAR", param_dtype=float)(h))
            h = a + h if like.residual and layer else a
        out = nn.Dense(2, use_bias=like.output_bias, param_dtype=float)(h).reshape(len(x), -1, 2).sum(1)
        return out[:, 0] + 1j * out[:, 1]


@pytest.mark.parametrize(
    "model",
    [
        CNN((6, 6), residual=False, output_bias=True),
        CNN((7,), channels=3, kernel_size=4),
        CNN((3, 2, 4), sites_per_cell=2, channels=3, depth=2),
    ],
)
def test_cnn_is_the_plain_flax_network_with_the_same_parameters(model):
    x = configurations(model, 5)
    plain = PlainCNN(model)
    variables = random_variables(plain, x)
    assert jax.tree.map(np.shape, variables) == jax.tree.map(np.shape, random_variables(model, x))
    np.testing.assert_allclose(jax.jit(model.apply)(variables, x), jax.jit(plain.apply)(variables, x), 1e-12)


@pytest.mark.parametrize("dtype", [float, complex])
def test_mlp_follows_its_formula(dtype):
    model, x = MLP([5, 4], dtype), configurations(CNN((6,)), 4)
    variables = random_variables(model, x)
    *hidden, last = variables["params"].values()
    h = x
    for layer in hidden:
        z = dense(layer, h)
        h = gelu(z.real) + 1j * gelu(z.imag)
    np.testing.assert_allclose(jax.jit(model.apply)(variables, x), dense(last, h)[:, 0], 1e-12)


def test_vit_follows_its_formula():
    model = ViT((6, 4), sites_per_cell=2, features=6, heads=2, depth=2)
    x = configurations(model, 3)
    variables = random_variables(model, x)
    p = variables["params"]

    def normalise(h):
        return (h - h.mean(-1, keepdims=True)) / np.sqrt(h.var(-1, keepdims=True) + 1e-6)

    h = dense(p["embed"], x.reshape(3, 3, 2, 2, 2, 2).transpose(0, 1, 3, 2, 4, 5).reshape(3, 3, 2, 8))
    for block in p["block_0"], p["block_1"]:
        values = dense(block["value"], normalise(h))
        alpha = np.repeat(block["attention"], 3, axis=1).reshape(3, 2, 6)
        mixed = sum(alpha[a, b] * np.roll(values, (-a, -b), (1, 2)) for a, b in np.ndindex(3, 2))
        h = h + dense(block["mix"], mixed)
        h = h + dense(block["down"], gelu(dense(block["up"], normalise(h))))
    z = normalise(h.sum((1, 2)))
    psi = np.cosh(dense(p["real"], z) + 1j * dense(p["imaginary"], z)).prod(1)
    np.testing.assert_allclose(np.exp(jax.jit(model.apply)(variables, x)), psi, 1e-11)


def test_plaquette_follows_its_formula():
    states = (-2, 0, 2)
    model = Plaquette((3, 4), shape=(2, 3), local_states=states, param_dtype=complex)
    x = configurations(model, 4, states=states)
    variables = random_variables(model, x)
    table = variables["params"]["table"].reshape(3, 4, -1)
    expected = np.zeros(4, complex)
    for n, i, j in np.ndindex(4, 3, 4):
        window = np.roll(x[n].reshape(3, 4), (-i, -j), (0, 1))[:2, :3].ravel()
        expected[n] += table[i, j, sum(states.index(s) * 3**k for k, s in enumerate(window))]
    np.testing.assert_allclose(jax.jit(model.apply)(variables, x), expected, 1e-12)


@pytest.mark.parametrize(
    ("model", "period"),
    [
        (CNN((3, 4, 3), channels=2, depth=2), 1),
        (ViT((8,), features=4, heads=2, depth=1), 2),
        (ViT((4, 4, 4), features=4, heads=2, depth=1, complex_output=False), 2),
        (Plaquette((4, 3), sites_per_cell=2, symmetry="translation"), 1),
    ],
)
def test_psi_has_its_translation_symmetry_and_no_more(model, period):
    x = configurations(model, 4)
    variables, apply = random_variables(model, x), jax.jit(model.apply)
    log_psi = apply(variables, x)
    for axis in range(len(model.extent)):
        np.testing.assert_allclose(apply(variables, translated(model, x, period, axis)), log_psi, 1e-11)
    other = translated(model, x, 1, 0) if period > 1 else x[:, ::-1]
    assert not np.allclose(apply(variables, other), log_psi)


def test_sites_are_numbered_as_in_netket():
    lattice = nk.graph.Kagome([3, 4], pbc=True)
    model = CNN((3, 4), sites_per_cell=3, channels=2, depth=1)
    x = configurations(model, 1)
    images = x[0][lattice.translation_group().to_array()]
    log_psi = jax.jit(model.apply)(random_variables(model, x), images)
    assert len(np.unique(images, axis=0)) == 12
    np.testing.assert_allclose(log_psi, log_psi[0], 1e-12)


@pytest.mark.parametrize(
    ("model", "output"),
    [
        (MLP(param_dtype=jnp.complex64), "complex64"),
        (CNN([4, 2], param_dtype=jnp.float32), "complex64"),
        (CNN([8], complex_output=False), "float64"),
        (ViT([4, 2], patch=[2, 1], param_dtype=jnp.float32), "complex64"),
        (Plaquette([4, 2], shape=[2, 1], param_dtype=jnp.float32), "float32"),
    ],
)
def test_any_batch_shape_and_the_dtype_are_kept(model, output):
    assert hash(model) == hash(model.clone())
    variables = random_variables(model, np.ones((1, 8), np.int8))
    assert all(leaf.dtype == model.param_dtype for leaf in jax.tree.leaves(variables))
    for batch in (), (0,), (2, 3):
        log_psi = jax.eval_shape(model.apply, variables, np.ones((*batch, 8), np.int8))
        assert (log_psi.shape, log_psi.dtype.name) == (batch, output)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MLP(()), "features is .* a list of 1 or more"),
        (lambda: CNN(6), "extent is 6. It must be a list"),
        (lambda: CNN((4,), depth=0), "depth is 0. It must be a whole number"),
        (lambda: CNN((4,), param_dtype=complex), "real parameters"),
        (lambda: CNN((4,)).init(jax.random.key(0), np.ones((2, 8))), "have 8 sites"),
        (lambda: ViT((5, 4)), "do not tile"),
        (lambda: ViT((4, 4), patch=(2,)), "one entry for each axis"),
        (lambda: ViT((4, 4), features=10, heads=4), "multiple of heads"),
        (lambda: Plaquette((4, 4), shape=5), "does not fit"),
        (lambda: Plaquette((8, 8), shape=5), "smaller shape"),
        (lambda: Plaquette((4,), symmetry="full"), "translation"),
        (lambda: Plaquette((4,)).ratios(4, (-2, 0, 2)), "hilbert.local_states"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()
