"""Rows of NetKet's group convolutions by Fourier transform, against JAX's own derivative of the model."""

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest

from tests import reference as ref
from vmcsr.qgt.structure.plan import trace_model


def assert_right_rows(apply, params, x):
    model = trace_model(apply, params, {}, x[0])
    plan = model.plan("complex", factored=False)
    (block,), _ = jax.jit(plan.evaluate)(params, {}, x)

    def parts(flat):
        log_psi = apply({"params": plan.layout.unflatten(flat)}, x)
        return jnp.stack([log_psi.real, log_psi.imag], axis=1)

    assert ref.error(block.values, jax.jit(jax.jacrev(parts))(plan.layout.flatten(params))) < 1e-11
    return model.expanded.values()


@pytest.mark.parametrize(
    ("graph", "options", "has_phases"),
    [
        (nk.graph.Square(3), {"param_dtype": complex, "parity": 1}, False),
        pytest.param(
            nk.graph.Honeycomb([2, 2], pbc=True), {"param_dtype": float}, None, marks=pytest.mark.slow, id="basis"
        ),
        pytest.param(nk.graph.Chain(6), {"hidden_mask": np.arange(12) < 6}, False, marks=pytest.mark.slow, id="masked"),
    ],
)
def test_a_gcnn_has_the_rows_of_autodiff(graph, options, has_phases):
    model, x = (
        nk.models.GCNN(symmetries=graph, mode="fft", layers=2, features=2, **options),
        ref.spins(3, graph.n_nodes),
    )
    params = ref.random_like(jax.eval_shape(model.init, jax.random.key(0), x)["params"], scale=0.3)
    found = assert_right_rows(model.apply, params, x)
    assert found
    assert has_phases is None or any(each.phases is not None for each in found) == has_phases


@pytest.mark.parametrize(
    ("second", "is_found"), [([2, 3, 4, 0, 1], True), ([1, 0, 2, 3, 4], False)], ids=["a shift", "a swap"]
)
def test_only_copies_whose_transforms_are_alike_are_added_up(second, is_found):
    mapping = np.array([range(5), second])

    def apply(variables, x):
        weights = jnp.fft.fft(variables["params"][mapping])
        return jnp.tanh(jax.lax.dot_general(weights, x.astype(complex), (((1,), (1,)), ((), ())))).sum(axis=0)

    found = assert_right_rows(apply, ref.random_like(jnp.zeros(5, complex), scale=0.3), ref.spins(3, 5))
    assert [each.phases is not None for each in found] == [True] * is_found
