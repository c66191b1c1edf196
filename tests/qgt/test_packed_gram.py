"""The Gram matrix from rows in 16-bit integers, against NumPy's product of the true rows."""

import jax
import numpy as np
import pytest

from vmcsr.backend.device import Device
from vmcsr.parallel import SERIAL
from vmcsr.qgt import packed_gram
from vmcsr.qgt.blocks import DenseBlock, OuterBlock, SparseBlock
from vmcsr.qgt.stored import StoredJacobian
from vmcsr.qgt.structure.plan import trace_model

pytestmark = pytest.mark.usefixtures("kernels_on")
N = 45


def jacobian_and_rows(mode, dtype):
    """Return X with blocks of every kind, whose columns have very different sizes, and its rows."""
    random = np.random.default_rng(0)
    parts = 2 if mode == "complex" else 1

    def draw(*shape):
        re, im = random.normal(size=(2, *shape))
        return (re + 1j * im if mode == "holomorphic" else re).astype(dtype)

    blocks = (
        OuterBlock(draw(N, 4, 30), draw(N, parts, 4, 21)),
        OuterBlock(draw(N, 3, 5).real, 1e3 * draw(N, parts, 3, 2)),
        SparseBlock(random.integers(40, size=(N, 6)), draw(N, parts, 6), 40),
        DenseBlock(1e-3 * draw(N, parts, 700)),
    )
    blocks = jax.device_put(blocks)
    p = np.append(random.random(N - 1), 0)
    uncentred = np.concatenate([block.rows() for block in blocks], axis=2).astype(np.result_type(dtype, float))
    mean = np.einsum("n,ncp->cp", p / p.sum(), uncentred).astype(dtype)
    model = trace_model(lambda variables, x: variables["params"] @ x, np.zeros(1, dtype), {}, np.zeros(1))
    X = StoredJacobian(p, mean, model.plan(mode, factored=False), SERIAL, Device.here(), (N,), blocks)
    return X, (np.sqrt(p)[:, None, None] * (uncentred - mean)).reshape(parts * N, -1)


@pytest.mark.parametrize("by_kernel", [True, False])
@pytest.mark.parametrize(("mode", "dtype"), [("complex", float), ("real", np.float32), ("holomorphic", complex)])
def test_it_is_close_to_the_true_matrix_and_never_indefinite(monkeypatch, mode, dtype, by_kernel):
    monkeypatch.setattr(packed_gram, "_GROUP_BYTES", 2 * 700 * N)
    X, rows = jacobian_and_rows(mode, dtype)
    X = X.replace(device=Device("cpu", kernels=by_kernel))
    for weights in (None, 1 / (1e-9 + (abs(rows) ** 2).sum(axis=0))):
        expected = (rows if weights is None else rows * weights) @ rows.conj().T
        lower = np.tril(np.asarray(packed_gram.packed_product(X, weights))[: len(rows), : len(rows)])
        found = lower + np.tril(lower, -1).conj().T
        assert abs(found - expected).max() < 1e-4 * abs(expected).max()
        assert np.linalg.eigvalsh(found)[0] > -1e-13 * abs(expected).max()


@pytest.mark.parametrize("by_kernel", [True, False])
def test_a_row_that_is_not_finite_shows_in_the_result(by_kernel):
    X, _ = jacobian_and_rows("complex", float)
    blocks = (*X.blocks[:-1], DenseBlock(X.blocks[-1].values.at[3, 0, 5].set(np.nan)))
    gram = packed_gram.packed_product(X.replace(blocks=blocks, device=Device("cpu", kernels=by_kernel)), None)
    assert np.isnan(gram[6, 6]) and np.isfinite(gram[5, 5])
