import jax
import numpy as np
import pytest

from tests.models.examples import random_variables
from tests.models.pair_cases import assert_kernel_is_module, built, ring
from vmcsr.errors import InputError
from vmcsr.models import PairProduct
from vmcsr.models.images import factors_of, log_sum
from vmcsr.models.pfaffian import log_pfaffian
from vmcsr.physics.symmetry import Symmetry

pytestmark = pytest.mark.slow


def pfaffian(a):
    """By expansion along the first row."""
    rests = {j: np.delete(np.arange(len(a)), [0, j]) for j in range(1, len(a))}
    return sum((-1) ** (j + 1) * a[0, j] * pfaffian(a[np.ix_(rest, rest)]) for j, rest in rests.items()) if rests else 1


@pytest.mark.parametrize(("n_sites", "dtype"), [(5, complex), (6, float)])
def test_without_counts_it_follows_its_formula_and_its_derivative_does(n_sites, dtype):
    model, x = PairProduct(1, dtype), np.random.default_rng(0).choice([-1, 1], (6, n_sites)).astype(np.int8)
    params = random_variables(model, x)["params"]

    def psi(params):
        rows, columns, layer = *np.triu_indices(6, 1), params["Dense_0"]
        for spins in x:
            down, a = np.append(spins < 0, False).astype(int), np.zeros((6, 6), dtype)
            a[rows, columns] = params["pairs"][down[rows], down[columns], np.arange(15)]
            yield pfaffian(a) * np.cosh(spins @ layer["kernel"] + layer["bias"]).prod()

    along = jax.tree.map(np.cos, params)
    value, slope = jax.jit(lambda p, t: jax.jvp(lambda p: model.apply({"params": p}, x), (p,), (t,)))(params, along)
    ahead, behind = (
        np.array(list(psi(jax.tree.map(lambda p, t, h=h: p + h * t, params, along)))) for h in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(np.exp(value), list(psi(params)), rtol=1e-11)
    np.testing.assert_allclose(slope * np.exp(value), (ahead - behind) / 2e-6, rtol=1e-6)


def test_pivots_of_zero():
    dimers, singular = np.zeros((2, 6, 6))
    dimers[[0, 1, 2], [5, 3, 4]] = 2, 3, -5
    singular[1:, 1:] = 1
    found = jax.jit(log_pfaffian)(np.array([dimers, singular])[:, *np.triu_indices(6, 1)])
    np.testing.assert_allclose(np.exp(found), [pfaffian(dimers), 0], atol=1e-12)


def test_it_is_the_state_of_paired_fermions_times_its_factors():
    """(Σ f_ij c†_i↑ c†_j↓)^n is a Pfaffian over the occupied modes, in any order of those."""
    model, _, variables, x = built("spins", complex)
    params, couplings, pairs = variables["params"], np.zeros((12, 12), complex), np.zeros((12, 12), complex)
    couplings[np.triu_indices(12, 1)], pairs[~np.eye(12, dtype=bool)] = params["jastrow"], params["pairs"]
    ratios = []
    for spins, log_psi in zip(x[:3], jax.jit(model.apply)(variables, x[:3]), strict=True):
        a = pairs * np.outer(spins > 0, spins < 0)
        factors = np.exp(spins @ couplings @ spins) * np.cosh(spins @ params["kernel"] + params["bias"]).prod()
        ratios.append(pfaffian(a - a.T) * factors / np.exp(log_psi))
    np.testing.assert_allclose(ratios, (-1) ** (6 * 5 // 2), rtol=1e-9)


@pytest.mark.parametrize("name", ["tied", "tied electrons"])
def test_images_that_its_ties_make_equal_are_computed_once(name):
    model, projected, variables, x = built(name, float)
    every = Symmetry.of(projected.permutations, projected.characters, projected.spin_flip, model.fermions)
    expected = jax.jit(lambda x: log_sum(model.apply(variables, every.images(x)), factors_of(every, x, complex, None)))(
        x
    )
    np.testing.assert_allclose(np.exp(jax.jit(projected.apply)(variables, x) - expected), 1, rtol=1e-9)
    assert len(every) == 6 * len(projected.symmetry())


@pytest.mark.parametrize("name", [pytest.param("tied", marks=pytest.mark.slow), "unpaired"])
def test_the_kernel_is_the_module(name):
    """tests/manual/check_pairs.py has the other forms and types."""
    assert_kernel_is_module(name, float)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"singlet": True}, "Give the counts"),
        ({"counts": (3, 2)}, "add up to the 6 sites"),
        ({"counts": (0, 0)}, "numbers of particles"),
        ({"counts": (4, 2), "singlet": True}, "two equal counts"),
        ({"counts": (3, 3), "jastrow": "gutzwiller"}, "needs fermions"),
        ({"counts": (3, 3), "translations": ring(6)[:2]}, "whole group"),
        ({"counts": (3, 3), "translations": ring(6), "sign_rule": [1, 1, -1] * 2}, "keep sign_rule"),
        ({"counts": (3, 3), "start": np.eye(5)}, r"shape \(6, 6\)"),
    ],
)
def test_refusals(fields, cause):
    with pytest.raises(InputError, match=cause):
        PairProduct(**fields).init(jax.random.key(0), np.ones((1, 6)))
