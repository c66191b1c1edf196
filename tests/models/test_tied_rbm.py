"""The RBM with tied weights is the product that it says it is, and its fast ratios agree with it."""

import itertools

import jax
import numpy as np
import pytest

from tests.models.examples import random_variables
from vmcsr import check_ansatz
from vmcsr.models.constant import Constant
from vmcsr.models.rbm.tied import TiedRBM

SHIFTS_BY_TWO = np.array([np.roll(np.arange(6), -shift) for shift in (0, 2, 4)])
STATES = np.array(list(itertools.product([1, -1], repeat=6)), np.int8)


@pytest.mark.parametrize("is_even", [False, True])
def test_it_follows_its_formula_and_has_its_symmetries(is_even):
    model = TiedRBM(Constant.of(SHIFTS_BY_TWO), 2, is_even, complex)
    variables = random_variables(model, STATES)
    params, apply = variables["params"], jax.jit(model.apply)
    angles = STATES[:, SHIFTS_BY_TWO] @ params["kernel"] + params.get("hidden_bias", 0)
    expected = np.cosh(angles).prod(axis=(1, 2)) * np.exp(STATES @ np.tile(params.get("visible_bias", [0, 0]), 3))
    np.testing.assert_allclose(np.exp(apply(variables, STATES)), expected, rtol=1e-11)
    np.testing.assert_allclose(np.exp(apply(variables, np.roll(STATES, 2, axis=1))), expected, rtol=1e-11)
    assert np.allclose(np.exp(apply(variables, -STATES)), expected) == is_even


@pytest.mark.slow
def test_its_derivatives_and_its_ratios_pass_their_check():
    model = TiedRBM(Constant.of(SHIFTS_BY_TWO), 2, param_dtype=complex)
    report = check_ansatz(model, random_variables(model, STATES)["params"], STATES[::7], local_states=(1, -1))
    assert report.ok and "ratios" in str(report)
