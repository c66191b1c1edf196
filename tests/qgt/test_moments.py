"""X†X from pairs of factors, by the kernel and in JAX, against the explicit formula."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vmcsr
from tests import reference as ref
from vmcsr.backend.device import Device
from vmcsr.qgt import pair_sums
from vmcsr.qgt.moments import covariance_from, second_moments, suits
from vmcsr.qgt.pair_sums import Pairs
from vmcsr.solve.tensor import system_of


def rbm(variables, x):
    w = variables["params"]
    return jnp.log(jnp.cosh(x @ w["kernel"] + w["hidden"])).sum(axis=-1) + x @ w["visible"]


def two_layers(variables, x):
    w = variables["params"]
    y = jnp.tanh(jnp.tanh(x @ w["kernel"] + w["hidden"]) @ w["second"])
    return y.sum(axis=-1) + 1j * y[..., 0] * (x @ w["visible"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("apply_fun", "dtype", "mode"),
    [(rbm, float, "real"), (rbm, complex, "holomorphic"), (two_layers, float, "complex")],
)
def test_the_covariance_equals_the_formula_and_preconditions(apply_fun, dtype, mode):
    shapes = {"kernel": (9, 18), "hidden": (18,), "visible": (9,)}
    shapes |= {"second": (18, 4)} if apply_fun is two_layers else {}
    params = ref.random_like({name: np.zeros(shape, dtype) for name, shape in shapes.items()}, scale=0.2)
    samples, weights = ref.spins(90, sites=9), np.random.default_rng(0).uniform(size=90) * (np.arange(90) < 80)
    S = vmcsr.geometric_tensor(apply_fun, params, samples, weights=weights, diag_shift=1e-3, mode=mode)
    jacobian = system_of(S).jacobian
    assert suits(jacobian.blocks)
    exact, _ = ref.tensor_and_force(ref.jacobian(apply_fun, params, samples, mode), mode, None, weights)
    order = jacobian.plan.order
    for precision, bound in ((np.float32, 1e-6), (np.float64, 1e-13)):
        found = jax.jit(covariance_from, static_argnums=2)(second_moments(jacobian, precision), jacobian, precision)
        assert ref.error(found, exact[np.ix_(order, order)]) < bound

    b = S.force(ref.energies_for(90))
    x, info = S.solve(b, solver="cholesky", tol=1e-10)
    assert info.iterations <= 4 and not info.fallbacks
    assert ref.error(ref.flat(x, mode), np.linalg.solve(ref.regularised(exact, 1e-3), ref.flat(b, mode))) < 1e-6


@pytest.mark.parametrize(("values", "by_kernel"), [((-1, 1), True), ((0, 1), True), ((1,), True), ((-1, 0, 1), False)])
@pytest.mark.parametrize("threads", [1, 3])
def test_pair_sums_equal_numpy_over_several_tiles(values, by_kernel, threads, monkeypatch):
    monkeypatch.setattr(Device, "threads", threads)
    random, n = np.random.default_rng(1), 4500
    p = random.uniform(size=n) * (np.arange(n) < 4400) / n
    a, b = (random.choice(np.array(values, float), (n, 1, size)) for size in (14, 3))
    a[..., -1], b[..., 0] = 1, a[..., 5]
    g, h = (random.normal(size=(n, 2, size)) for size in (19, 2))
    terms, bands = [(Pairs(a, a), Pairs(g, g)), (Pairs(a, b), Pairs(g, h))], ((8, 10), (3, 2))

    def in_bands(x, y, count):
        around = (np.arange(x.shape[2]) + np.arange(count)[:, None]) % y.shape[2]
        return np.einsum("ncj,ncsj->nsj", x, y[:, :, around]).reshape(n, -1)

    found, in_jax = (pair_sums.pair_sums(p, terms, bands, np.float32, Device("cpu", on)) for on in (True, False))
    for (left, right), (s, t), *totals in zip(terms, bands, found, in_jax, strict=True):
        assert isinstance(totals[0], np.ndarray) == by_kernel
        exact = (p[:, None] * in_bands(*left, s)).T @ in_bands(*right, t)
        assert max(ref.error(total.reshape(exact.shape), exact) for total in totals) < 5e-6
