"""Large batches of determinants, and of other LAPACK calls, neither deadlock nor change their results."""

import math
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import vmcsr.models  # noqa: F401 (it changes how batches are compiled)
from tests.launching import run_ranks

RANDOM = np.random.default_rng(0)


def batches_in(function, *arguments):
    """How many matrices each LAPACK call of the compiled function is given."""
    text = jax.jit(function).lower(*arguments).as_text()
    shapes = re.findall(r"custom_call @lapack_.*: \(.*?tensor<((?:\d+x){2,})", text)
    return [math.prod(map(int, shape.split("x")[:-3])) for shape in shapes]


@pytest.mark.parametrize(("dtype", "most"), [(float, 24), (complex, 8)])
def test_determinants_and_their_derivatives_go_in_small_batches(dtype, most):
    a = RANDOM.normal(size=(3, 17, 20, 20)).astype(dtype)
    a += 1j * RANDOM.normal(size=a.shape) if dtype is complex else 0
    derivative = jax.grad(lambda a: jnp.linalg.slogdet(a)[1].sum())
    assert max(batches_in(derivative, a)) == most
    for ours, theirs in zip(jnp.linalg.slogdet(a), np.linalg.slogdet(a), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10)
    np.testing.assert_allclose(jax.jit(derivative)(a), np.linalg.inv(a).swapaxes(-1, -2), atol=1e-8)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (jnp.linalg.cholesky, np.linalg.cholesky),
        (jnp.linalg.eigvalsh, np.linalg.eigvalsh),
        (jnp.linalg.svdvals, np.linalg.svdvals),
        (lambda a: jnp.linalg.qr(a)[0], lambda a: np.linalg.qr(a)[0]),
        (jax.vmap(lambda a: jax.scipy.linalg.lu(a[:, :40])[1]), lambda a: scipy.linalg.lu(a[..., :40])[1]),
    ],
    ids=["cholesky", "eigh", "svd", "qr", "lu of a tall matrix"],
)
def test_other_factorisations_do_too(ours, theirs):
    a = RANDOM.normal(size=(5, 60, 90))
    a = a @ a.swapaxes(1, 2)
    assert set(batches_in(ours, a)) == {1}
    np.testing.assert_allclose(jax.jit(ours)(a), theirs(a), atol=1e-9)


TWO_DETERMINANTS = """
import jax, jax.numpy as jnp, numpy as np
jax.config.update("jax_enable_x64", True)
import vmcsr

def log_psi(variables, x):
    matrices = (jnp.eye(32) + x[:, :, None] * w for w in variables["params"])
    return sum(jnp.linalg.slogdet(matrix)[1] for matrix in matrices)

random = np.random.default_rng(0)
params, x = list(0.05 * random.normal(size=(2, 32, 32))), random.choice([-1.0, 1.0], size=(64, 32))
for _ in range(40):
    found = vmcsr.geometric_tensor(log_psi, params, x, method="dense").log_psi
    np.testing.assert_allclose(found, sum(np.linalg.slogdet(np.eye(32) + x[:, :, None] * w)[1] for w in params))
"""


@pytest.mark.slow
def test_a_users_model_with_two_determinants_does_not_hang_on_two_threads():
    job = run_ranks(0, [sys.executable, "-c", TWO_DETERMINANTS], env={"PJRT_NPROC": "2"}, timeout=120)
    assert job.returncode == 0, job.stderr
