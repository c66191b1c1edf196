"""`factored` finds the layers that it should, and is right whether or not it finds them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest
from flax import nnx

import vmcsr
from tests import reference as ref
from vmcsr.qgt.structure.plan import trace_model

SAMPLES = ref.spins(24, sites=8)
CHAIN = nk.graph.Chain(8)


def module(forward):
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return forward(self, x).reshape(len(x), -1).sum(axis=1)

    return Model()


def dense(features, dtype=float, **options):
    return nn.Dense(features, param_dtype=dtype, **options)


def weight(self, *shape, name="w"):
    return self.param(name, nn.initializers.zeros, shape, float)


def tied(self, x):
    w = weight(self, 8, 5)
    return jnp.tanh(jnp.tanh(x @ w) @ w.T)


def reused(self, x):
    layer = dense(8)
    return jnp.tanh(layer(jnp.tanh(layer(x))))


def scanned(self, x):
    w = weight(self, 3, 3)
    h, _ = jax.lax.scan(lambda h, s: (jnp.tanh(h @ w + s[:, None]), None), jnp.zeros((len(x), 3)), x.T)
    return dense(2)(h)


@jax.custom_vjp
def doubled_backward(x, w):
    return x @ w


doubled_backward.defvjp(lambda x, w: (x @ w, (x, w)), lambda kept, g: (g @ kept[1].T, 2 * kept[0].T @ g))


@jax.custom_jvp
def steep(x):
    return jnp.tanh(x)


steep.defjvp(lambda primals, tangents: (jnp.tanh(primals[0]), 3 * tangents[0]))


def custom(self, x):
    return jnp.tanh(doubled_backward(steep(dense(4)(x)), weight(self, 4, 3)))


def transposed(self, x):
    return jnp.tanh(jnp.einsum("aib,ni->anb", weight(self, 2, 8, 3), x)).swapaxes(0, 1)


def also_bare(self, x):
    w = weight(self, 8, 3)
    return jnp.tanh(x @ w) * w[0, 0]


def squared(self, x):
    return jnp.tanh(x @ weight(self, 8, 3) ** 2)


def shared(self, x):
    h = jnp.tanh(dense(12, complex)(x.reshape(-1, 2, 4)))
    return jnp.tanh(dense(12, complex)(h + 0.2 * h.conj()))


def convolutional(self, x):
    x = jnp.tanh(nn.Conv(4, (2, 3), padding="CIRCULAR", param_dtype=float)(x.reshape(-1, 2, 4, 1)))
    options = {"strides": (1, 2), "kernel_dilation": (1, 2), "feature_group_count": 2, "param_dtype": float}
    x = jnp.tanh(nn.Conv(6, (2, 2), padding=[(1, 0), (2, 1)], **options)(x))
    x = jnp.tanh(nn.ConvTranspose(2, (2, 2), strides=(2, 1), param_dtype=float)(x))
    return x[..., 0] + 1j * x[..., 1]


def odd_biases(self, x):
    """One differs between positions, one is shared by outputs, and one is passed by as well."""
    z = x.reshape(-1, 2, 4) @ self.param("w1", nn.initializers.zeros, (4, 9), float)
    h = jnp.tanh(z + self.param("by_position", nn.initializers.zeros, (2, 9), float)).reshape(len(x), -1)
    h = jnp.tanh(
        h @ self.param("w2", nn.initializers.zeros, (18, 3), float)
        + self.param("shared", nn.initializers.zeros, (1,), float)
    )
    z = h @ self.param("w3", nn.initializers.zeros, (3, 3), float)
    return jnp.tanh(z + self.param("passed_by", nn.initializers.zeros, (3,), float)) * z


def lookup(self, x):
    codes = (x.reshape(-1, 2, 4) > 0) @ (2 ** jnp.arange(4))
    return jnp.tanh(nn.Embed(16, 2, param_dtype=complex)(codes)).conj()


# The model, and how many of its leaves are found as (factors, sparse rows, rows formed from factors).
MODELS = {
    "rbm": (nk.models.RBM(param_dtype=complex), (2, 0, 0)),
    "mod_phase": (nk.models.RBMModPhase(), (2, 0, 0)),
    "jastrow": (nk.models.Jastrow(), (0, 0, 0)),
    "dense_symm": (
        nk.models.RBMSymm(symmetries=CHAIN.space_group(), alpha=4, param_dtype=complex),
        (0, 0, 1),
    ),
    "remat": (module(lambda _, x: jnp.tanh(nn.remat(nn.Dense)(3, param_dtype=float)(x))), (1, 0, 0)),
    "tied": (module(tied), (0, 0, 0)),
    "reused": (module(reused), (0, 0, 0)),
    "scanned": (module(scanned), (1, 0, 0)),
    "custom": (module(custom), (1, 0, 0)),
    "transposed": (module(transposed), (1, 0, 0)),
    "also_bare": (module(also_bare), (0, 0, 0)),
    "squared": (module(squared), (0, 0, 0)),
    "shared": (module(shared), (2, 0, 0)),
    "convolutional": (module(convolutional), (0, 0, 3)),
    "odd_biases": (module(odd_biases), (3, 0, 0)),
    "lookup": (module(lookup), (0, 1, 0)),
}


def check(apply_fun, params, method="factored", model_state=None):
    S = vmcsr.geometric_tensor(apply_fun, params, SAMPLES, model_state=model_state, method=method, diag_shift=1e-3)
    rows = ref.jacobian(apply_fun, params, SAMPLES, S.mode, model_state)
    exact = ref.regularised(ref.tensor_and_force(rows, S.mode)[0], 1e-3)
    v = ref.random_like(params)
    assert ref.error(ref.flat(S @ v, S.mode), exact @ ref.flat(v, S.mode)) < 1e-10
    return S, exact, v


def found(apply_fun, params, mode):
    plan = trace_model(apply_fun, params, {}, SAMPLES[0]).plan(mode, factored=True)
    return len(plan.outer), len(plan.sparse), len(plan.formed)


def parameters(model):
    return ref.random_like(jax.eval_shape(model.init, jax.random.key(0), SAMPLES)["params"], scale=0.2)


@pytest.mark.parametrize("name", MODELS)
def test_factored(name):
    model, expected = MODELS[name]
    params = parameters(model)
    S, exact, v = check(model.apply, params)
    assert found(model.apply, params, S.mode) == expected
    if name in ("shared", "lookup", "convolutional"):
        assert ref.error(S.to_dense(), exact) < 1e-10
        assert S.solve(v, solver="minsr", tol=1e-6)[1].iterations <= 4


@pytest.mark.parametrize("name", ["custom", "scanned"])
def test_matrix_free(name):
    check(MODELS[name][0].apply, parameters(MODELS[name][0]), "matrix_free")


def test_nnx():
    linear = nnx.Linear(8, 3, param_dtype=float, rngs=nnx.Rngs(0))
    graph, params = nnx.split(nnx.Sequential(linear, jnp.tanh))

    def apply_fun(variables, x):
        return nnx.merge(graph, variables["params"])(x).sum(axis=-1)

    check(apply_fun, params)
    assert found(apply_fun, params, "real") == (1, 0, 0)


@pytest.mark.parametrize("method", ref.METHODS)
def test_model_state_is_an_argument(method):
    model = module(lambda _, x: jnp.tanh(nn.BatchNorm(True, param_dtype=float)(dense(3)(x))))
    params = parameters(model)
    tensors = []
    for mean in (0.0, 0.7):
        state = {"batch_stats": {"BatchNorm_0": {"mean": jnp.full(3, mean), "var": jnp.ones(3)}}}
        tensors.append(check(model.apply, params, method, state)[1])
    assert not np.allclose(*tensors)
