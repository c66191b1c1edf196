import jax
import netket as nk
import numpy as np
import pytest

from vmcsr.errors import InputError
from vmcsr.models import Backflow


@pytest.mark.slow
def test_without_backflow_it_is_a_product_of_slater_determinants():
    states = np.asarray(nk.hilbert.SpinOrbitalFermions(4, s=1 / 2, n_fermions_per_spin=(2, 3)).all_states())
    model = Backflow((2, 3), features=(5,))
    params = jax.tree.map(np.array, model.init(jax.random.key(0), states)["params"])
    orbitals = [params[f"orbitals_{spin}"]["bias"].reshape(4, -1) for spin in (0, 1)]
    exact = [np.linalg.det(orbitals[0][n[:4] > 0]) * np.linalg.det(orbitals[1][n[4:] > 0]) for n in states]
    assert not np.allclose(np.exp(model.apply({"params": params}, states)), exact, rtol=1e-6)
    for spin in (0, 1):
        params[f"orbitals_{spin}"]["kernel"] *= 0
    np.testing.assert_allclose(np.exp(model.apply({"params": params}, states)), exact, atol=1e-12)
    with pytest.raises(InputError, match="do not fit"):
        model.apply({"params": params}, states[:, :4])


def test_complex_orbitals_give_a_complex_determinant():
    states = np.asarray(nk.hilbert.SpinOrbitalFermions(4, n_fermions=2).all_states())
    waves = np.exp(0.7j * np.outer(np.arange(4), [1, 2]))
    model = Backflow((2,), features=(3,), orbitals=waves)
    params = jax.tree.map(np.array, jax.jit(model.init)(jax.random.key(0), states)["params"])
    orbitals = (params["orbitals_0"]["bias"] + 1j * params["imaginary_0"]["bias"]).reshape(4, 2)
    np.testing.assert_allclose(orbitals, waves, atol=0.05)
    for name in ("orbitals_0", "imaginary_0"):
        params[name]["kernel"] *= 0
    exact = [np.linalg.det(orbitals[n > 0]) for n in states]
    np.testing.assert_allclose(np.exp(jax.jit(model.apply)({"params": params}, states)), exact, atol=1e-12)
