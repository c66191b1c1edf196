"""The projected RBM is the sum that it says it is, and lies in the sector asked of it."""

import itertools

import jax
import netket as nk
import numpy as np
import pytest

from vmcsr.errors import InputError
from vmcsr.models.rbm.symmetric import SymmetricRBM

SHIFTS = np.array([np.roll(np.arange(5), shift) for shift in range(5)])
STATES = np.array(list(itertools.product([1, -1], repeat=5)), np.int8)


def amplitudes(model, n_sites=5):
    variables = jax.jit(model.init)(jax.random.key(0), np.ones((1, n_sites)))
    apply = jax.jit(model.apply)
    return variables["params"], lambda x: np.exp(np.asarray(apply(variables, x)))


@pytest.mark.parametrize(("momentum", "spin_flip", "dtype"), [(0, 1, float), (0, -1, float), (2, 0, complex)])
def test_formula_and_sector(momentum, spin_flip, dtype):
    characters = np.exp(2j * np.pi * momentum * np.arange(5) / 5)
    model = SymmetricRBM(SHIFTS, characters, spin_flip, alpha=1.4, param_dtype=dtype, init_scale=0.3)
    params, psi = amplitudes(model)
    weights, hidden, visible = (np.asarray(params[name]) for name in ("kernel", "hidden_bias", "visible_bias"))

    def rbm(x):
        return np.exp(x @ visible) * np.cosh(x @ weights + hidden).prod(axis=-1)

    expected = (rbm(STATES[:, SHIFTS]) + spin_flip * rbm(-STATES[:, SHIFTS])) @ characters.conj()
    np.testing.assert_allclose(psi(STATES), expected, atol=1e-11)
    np.testing.assert_allclose(psi(STATES[:, SHIFTS[1]]), characters[1] * expected, atol=1e-11)
    assert weights.shape == (5, 7) and np.abs(expected).max() > 0.1
    assert np.iscomplexobj(psi(STATES)) == (momentum != 0 or spin_flip < 0)
    if spin_flip:
        np.testing.assert_allclose(psi(-STATES), spin_flip * expected, atol=1e-11)


def test_a_space_group_of_netket():
    group = nk.graph.Square(3).space_group()
    characters = next(row for row in group.character_table()[1:] if abs(row[0] - 1) < 1e-9)
    _, psi = amplitudes(SymmetricRBM(group, characters, init_scale=0.3), 9)
    x = np.random.default_rng(0).choice([-1, 0, 1], (20, 9))
    assert np.abs(psi(x)).max() > 1e-3
    np.testing.assert_allclose(psi(x[:, np.asarray(group)]), psi(x)[:, None] * characters, atol=1e-9)


def test_equal_settings_share_compiled_code():
    assert len({SymmetricRBM(SHIFTS), SymmetricRBM(SHIFTS.tolist(), np.ones(5)), SymmetricRBM(SHIFTS[:1])}) == 2


def test_bad_settings_are_refused():
    for build, message in [
        (lambda: SymmetricRBM(SHIFTS[0]), "one row for each symmetry"),
        (lambda: SymmetricRBM(SHIFTS % 4), "every site"),
        (lambda: SymmetricRBM(SHIFTS, [1, 1]), "5 finite numbers"),
        (lambda: SymmetricRBM(SHIFTS, np.zeros(5)), "not all zero"),
        (lambda: SymmetricRBM(SHIFTS, spin_flip=2), "spin_flip"),
        (lambda: SymmetricRBM(SHIFTS, alpha=0.1), "no hidden unit"),
        (lambda: SymmetricRBM(SHIFTS).init(jax.random.key(0), np.ones((1, 6))), "have 6 sites"),
        (lambda: SymmetricRBM(SHIFTS, spin_flip=1).ratios(5, (0, 1)), "Use spin_flip=0"),
    ]:
        with pytest.raises(InputError, match=message):
            build()
