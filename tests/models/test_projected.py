import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest

from tests.models.examples import random_variables
from vmcsr.errors import InputError
from vmcsr.models import MLP, Projected, SymmetricRBM
from vmcsr.models.projected_ratios import ImageRatios
from vmcsr.models.rbm.ratios import RBMRatios
from vmcsr.netket.adapters import models as adapters
from vmcsr.netket.adapters.models import wave_function_for
from vmcsr.physics.symmetry import Symmetry

SHIFTS = (np.arange(6) + np.arange(6)[:, None]) % 6


@pytest.mark.parametrize(("k", "spin_flip"), [(0, 0), (1, -1)])
def test_it_sums_the_images_of_a_module_with_the_modules_own_variables(k, spin_flip):
    inner, characters = MLP((4,)), np.exp(2j * np.pi * k * np.arange(6) / 6)
    model, x = Projected(inner, SHIFTS, characters, spin_flip), np.int8([[1, 1, -1, 1, -1, -1], [1, 1, 1, 1, -1, 1]])
    variables = random_variables(inner, x)
    assert jax.tree.map(np.shape, variables) == jax.tree.map(np.shape, random_variables(model, x))
    phi = np.exp(jax.jit(inner.apply)(variables, np.stack([x[:, SHIFTS], -x[:, SHIFTS]])))
    log_psi = jax.jit(model.apply)(variables, x)
    np.testing.assert_allclose(np.exp(log_psi), (phi[0] + spin_flip * phi[1]) @ characters.conj(), rtol=1e-11)
    assert np.iscomplexobj(log_psi) == bool(k)


def test_bosons_cannot_be_flipped():
    with pytest.raises(InputError, match="Use spin_flip=0"):
        wave_function_for(Projected(MLP((4,)), SHIFTS, spin_flip=1), nk.hilbert.Fock(2, 6))


@pytest.mark.slow
def test_fermions_are_moved_as_by_the_unitary_of_the_modes():
    """That takes the determinant of some orbitals to the determinant of the moved orbitals."""
    hilbert, rng = nk.hilbert.SpinOrbitalFermions(3, s=1 / 2, n_fermions_per_spin=(2, 2)), np.random.default_rng(0)
    permutations = np.array([[0, 1, 2, 3, 4, 5], [1, 2, 0, 4, 5, 3], [0, 2, 1, 3, 5, 4]])
    characters, orbitals, x = np.array([1, 2j, -3]), rng.normal(size=(6, 4)), np.asarray(hilbert.all_states())
    model = Projected(nk.models.Slater2nd(hilbert, generalized=True), permutations, characters, -1, fermions=True)
    expected = 0
    for (image, character), shift in itertools.product(zip(permutations, characters, strict=True), (0, 3)):
        moved = orbitals[np.argsort((image + shift) % 6)]
        expected += (-1) ** shift * character.conj() * np.linalg.det([moved[row > 0] for row in x])
    np.testing.assert_allclose(np.exp(jax.jit(model.apply)({"params": {"M": orbitals}}, x)), expected, atol=1e-12)


class Wave(nn.Module):
    """It has the wave vector 2π / 3 under shifts by two sites, and is odd under a reflection with a flip."""

    declares: str

    def __call__(self, x):
        group = self.group()
        return jnp.log(jnp.exp(group.images(x) @ np.sin(np.arange(6.0) ** 2)) @ group.coefficients.conj() + 0j)

    @nn.nowrap
    def group(self):
        if self.declares == "shifts":
            return Symmetry(SHIFTS[::2], np.ones(3), np.exp(2j * np.pi * np.arange(3) / 3))
        return Symmetry([SHIFTS[0], SHIFTS[0, ::-1]], [1, -1], [1, -1])

    @nn.nowrap
    def invariances(self, n):
        return self.group()


class Undeclared(Wave):
    def __call__(self, x):
        return super().__call__(x)


@pytest.mark.parametrize(("declares", "count"), [("shifts", 8), ("reflection", 12)])
def test_terms_that_a_models_own_symmetries_make_equal_are_computed_once(declares, count):
    rng, group = np.random.default_rng(0), np.vstack([SHIFTS, SHIFTS[:, ::-1]])
    arguments, x = (group, rng.normal(size=(12, 2)) @ [1, 1j], -1), rng.choice([-1, 1], (5, 6))
    few, every = Projected(Wave(declares), *arguments), Projected(Undeclared(declares), *arguments)
    assert (len(few.symmetry()), len(every.symmetry())) == (count, 24)
    np.testing.assert_allclose(*(np.exp(jax.jit(model.apply)({}, x)) for model in (few, every)), atol=1e-12)


def test_a_sector_that_the_models_own_symmetry_excludes_is_refused():
    waves = np.exp(2j * np.pi * np.outer(range(2), range(6)) / 6)
    assert len(Projected(Wave("shifts"), SHIFTS, waves[1]).symmetry()) == 2
    with pytest.raises(InputError, match="leaves nothing"):
        Projected(Wave("shifts"), SHIFTS, waves[0])


def walk(model, hilbert, variables=None):
    """Exchanges within each half of the modes: their ratios, some committed, must be those of full passes."""
    rng, wave_function = np.random.default_rng(0), wave_function_for(model, hilbert)
    ratios = wave_function.ratios
    x, half = np.asarray(hilbert.random_state(jax.random.key(0), 8)), hilbert.size // 2
    variables, apply = variables or random_variables(model, x), jax.jit(model.apply)
    tables = jax.jit(ratios.prepare)(wave_function.arguments(variables))
    propose, commit = jax.jit(ratios.propose), jax.jit(ratios.commit)
    cache, seen = jax.jit(ratios.cache)(tables, x), 0
    for step in range(24):
        rows = np.arange(8) if step % 4 else rng.integers(8, size=8)
        sites = np.array([rng.choice(half, 2, replace=False) + half * rng.integers(2) for _ in rows])
        values, moved = x[rows[:, None], sites[:, ::-1]], x[rows]
        np.put_along_axis(moved, sites, values, axis=1)
        log_ratios, change = propose(tables, cache, x, rows, sites, values)
        before, after = np.exp(apply(variables, x[rows])), np.exp(apply(variables, moved))
        alive = abs(before) > 1e-9
        np.testing.assert_allclose((np.exp(log_ratios) * before)[alive], after[alive], 1e-9, 1e-11)
        seen += np.count_nonzero(alive & (abs(after - before) > 1e-6))
        if step % 4:
            accepted = (rng.random(8) < 0.7) & (abs(after) > 1e-9)
            cache, x = commit(tables, cache, change, accepted), np.where(accepted[:, None], moved, x)
    assert seen > 30
    return ratios


@pytest.mark.parametrize(
    ("inner", "kind"),
    [
        (nk.models.RBM(), RBMRatios),
        (SymmetricRBM(SHIFTS[:2, ::-1], [1, -2]), RBMRatios),
        (nk.models.Jastrow(), ImageRatios),
    ],
)
def test_it_keeps_the_ratios_of_a_model(inner, kind):
    model = Projected(inner, SHIFTS[:3], [1, 2j, -0.5], -1 if kind is RBMRatios else 1)  # A Jastrow state is even.
    assert isinstance(walk(model, nk.hilbert.Spin(0.5, 6)), kind)


@pytest.mark.slow
def test_ratios_have_the_signs_of_fermions_and_survive_images_without_amplitude(monkeypatch):
    monkeypatch.setattr(adapters, "MOST_FERMIONS_FOR_WHOLE_DETERMINANTS", 0)
    hilbert, rng = nk.hilbert.SpinOrbitalFermions(6, s=1 / 2, n_fermions_per_spin=(3, 3)), np.random.default_rng(1)
    model = Projected(nk.models.Slater2nd(hilbert, restricted=False), np.hstack([SHIFTS, SHIFTS + 6]), None, -1, True)
    down, up = rng.normal(size=(2, 6, 3))
    assert isinstance(walk(model, hilbert, {"params": {"M_0": down, "M_1": up}}), ImageRatios)
    down[0], up[3] = 0, 0.3 * up[1] - 0.7 * up[2]  # Some determinants are exactly 0, and some but for rounding.
    walk(model, hilbert, {"params": {"M_0": down, "M_1": up}})
