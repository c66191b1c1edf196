"""Spaces, Hamiltonians and moves from plain arrays."""

import itertools

import jax
import numpy as np
import pytest

from tests.vmc.ring import X, Z
from vmcsr import InputError, vmc
from vmcsr.sampling.local_energy import local_energies

RING = [(0, 1), (1, 2), (2, 3), (3, 0)]
HALF_FILLED = vmc.Sites(4, total=0)


@pytest.mark.parametrize(("values", "total"), [((1, -1), 2), ((0, 1, 2), 5), ((2, 0, -2), -2), ((0, 1), None)])
def test_random_configurations_cover_the_space_and_no_more(values, total):
    expected = {row for row in itertools.product(values, repeat=4) if total in (None, sum(row))}
    assert set(map(tuple, vmc.Sites(4, values, total).random(jax.random.key(0), 2000).tolist())) == expected


@pytest.mark.parametrize("values", [(1, -1), (0, 1, 2)])
def test_terms_follow_the_order_of_kron(values):
    rng, size = np.random.default_rng(1), len(values)
    first, second = (a + a.conj().T for a in rng.normal(size=(2, size, size, 2)) @ [1, 1j])
    space = vmc.Sites(3, values)
    hamiltonian = vmc.sum_of_terms(space, [(np.kron(first, second), (2, 0)), (first, (1,))])
    one = np.eye(size)
    dense = np.kron(np.kron(second, one), first) + np.kron(np.kron(one, first), one)

    rows, slopes = np.array(list(itertools.product(values, repeat=3)), np.int8), rng.normal(size=3)
    problem = vmc.Problem(vmc.wave_function_of(lambda v, x: x @ v["params"], space), hamiltonian)
    psi = np.exp(rows @ slopes)
    found = local_energies(hamiltonian, problem.evaluator({"params": jax.device_put(slopes)}, rows.dtype), rows)
    np.testing.assert_allclose(found, dense @ psi / psi, atol=1e-10)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: vmc.Sites(4, (0, 1, 3)), "evenly spaced"),
        (lambda: vmc.Sites(4, total=1), "add up to total = 1"),
        (lambda: vmc.Sites(4, total=6), "add up to total = 6"),
        (lambda: vmc.sum_of_terms(HALF_FILLED, []), "no terms"),
        (lambda: vmc.sum_of_terms(HALF_FILLED, [(Z, (4,))]), "distinct sites from 0 to 3"),
        (lambda: vmc.sum_of_terms(HALF_FILLED, [(Z, (0, 1))]), "4 × 4"),
        (lambda: vmc.sum_of_terms(vmc.Sites(4), [(X @ Z, (0,))]), "Hermitian"),
        (lambda: vmc.sum_of_terms(HALF_FILLED, [(X, (0,))]), "changes the total"),
        (lambda: vmc.flips(HALF_FILLED), "Use exchanges"),
        (lambda: vmc.exchanges(vmc.Sites(4), RING), "Use flips"),
        (lambda: vmc.exchanges(vmc.Sites(4, (0, 1, 2), 4), RING), "two values"),
        (lambda: vmc.exchanges(HALF_FILLED, [(0, 1), (2, 3)]), "do not connect"),
        (lambda: vmc.exchanges(HALF_FILLED, [(0, 4)]), "from 0 to 3"),
    ],
)
def test_what_would_give_a_wrong_energy_is_refused(build, cause):
    with pytest.raises(InputError, match=cause):
        build()
