"""A `Symmetry` and the signs of reordered fermions, against loops in NumPy."""

import itertools

import jax
import numpy as np
import pytest

from vmcsr.physics.symmetry import Symmetry, reordering_signs, signs_of_permutations

SHIFTS = (np.arange(6) + np.arange(6)[:, None]) % 6
DIHEDRAL = np.vstack([SHIFTS, SHIFTS[:, ::-1]])
OCCUPATIONS = np.array(list(itertools.product((0, 1), repeat=6)), np.int8)
SPINS = 2 * OCCUPATIONS - 1
PERMUTATIONS = np.random.default_rng(0).permuted(np.tile(np.arange(6), (7, 1)), axis=1)


def wave(k, count=6):
    return np.exp(2j * np.pi * k * np.arange(count) / count)


def sign_by_inversions(x, permutation):
    """Return the sign of sorting the modes that the fermions of x[permutation] have come from."""
    origins = [mode for mode in permutation if x[mode]]
    return (-1) ** sum(a > b for a, b in itertools.combinations(origins, 2))


def rough(x):
    """Return a function of the configurations that has no symmetry."""
    return (np.random.default_rng(1).normal(size=(64, 2)) @ [1, 1j])[(x > 0) @ 2 ** np.arange(6)]


def projection(symmetry, phi):
    """Return the function Σ_g coefficients[g] term_g of the docstring of `Symmetry`."""

    def psi(x):
        total = 0
        for row, sign, coefficient in zip(symmetry.permutations, symmetry.signs, symmetry.coefficients, strict=True):
            reordering = np.array([sign_by_inversions(each, row) for each in x]) if symmetry.fermions else 1
            total += coefficient * reordering * phi(sign * x[:, row])
        return total

    return psi


@pytest.mark.parametrize("in_jax", [False, True], ids=["NumPy", "JAX"])
def test_reordering_signs_count_inversions(in_jax):
    def signs(x, permutations):
        found = jax.jit(lambda x: reordering_signs(x, permutations))(x) if in_jax else reordering_signs(x, permutations)
        assert isinstance(found, jax.Array) == in_jax
        return np.asarray(found)

    expected = np.array([[sign_by_inversions(x, row) for row in PERMUTATIONS] for x in OCCUPATIONS])
    assert 0.3 < np.mean(expected < 0) < 0.7
    for shape in ((64,), (4, 16)):
        x = OCCUPATIONS.reshape(*shape, 6)
        for rows in (slice(None), slice(1), slice(6), 2):  # Six permutations of six modes make a square table.
            wanted = expected.reshape(*shape, -1)[..., rows]
            np.testing.assert_array_equal(
                signs(x, PERMUTATIONS[rows]), 1.0 * wanted.astype(np.float32 if in_jax else float), strict=True
            )
    np.testing.assert_array_equal(signs(OCCUPATIONS[45], PERMUTATIONS), expected[45])
    assert signs(OCCUPATIONS[45], PERMUTATIONS[2]) == expected[45, 2]


@pytest.mark.parametrize("n", [1, 2, 3, 8, 9, 33])
def test_the_sign_of_a_permutation_is_the_determinant_of_its_matrix(n):
    shuffled = np.random.default_rng(0).permuted(np.tile(np.arange(n), (20, 1)), axis=1)
    rows = np.vstack([np.arange(n), np.roll(np.arange(n), 1), np.roll(np.arange(n), -1), shuffled])
    np.testing.assert_allclose(signs_of_permutations(rows), np.linalg.det(np.eye(n)[rows]))


@pytest.mark.parametrize("spin_flip", [0, 1, -1])
def test_the_projection_has_the_characters_that_were_asked_for(spin_flip):
    symmetry = Symmetry.of(SHIFTS, wave(1), spin_flip)
    psi = projection(symmetry, rough)
    assert abs(psi(SPINS)).max() > 1
    np.testing.assert_allclose(psi(SPINS[:, SHIFTS[1]]), wave(1)[1] * psi(SPINS), atol=1e-12)
    assert [parity for parity in (1, -1) if np.allclose(psi(-SPINS), parity * psi(SPINS))] == [spin_flip][
        : abs(spin_flip)
    ]
    np.testing.assert_allclose(rough(symmetry.images(SPINS)) @ symmetry.coefficients, psi(SPINS), atol=1e-12)


@pytest.mark.parametrize("fermions", [False, True])
@pytest.mark.parametrize("spin_flip", [0, 1, -1])
@pytest.mark.parametrize("characters", [np.ones(6), wave(3), wave(1)], ids=["trivial", "real", "complex"])
def test_the_arguments_give_the_same_symmetry_again(characters, spin_flip, fermions):
    symmetry = Symmetry.of(SHIFTS, characters, spin_flip, fermions)
    permutations, found, parity = symmetry.arguments()
    np.testing.assert_array_equal(permutations, SHIFTS)
    np.testing.assert_allclose(found, characters, atol=1e-12)
    assert parity == spin_flip and np.iscomplexobj(found) == (abs(characters.imag).max() > 0.1)
    again = Symmetry.of(permutations, found, parity, fermions)
    assert again == symmetry and hash(again) == hash(symmetry)
    other = Symmetry.of(SHIFTS, wave(2), -spin_flip, fermions)
    assert other != symmetry and other.group() == symmetry.group()


def test_elements_without_a_character_are_left_out():
    symmetry = Symmetry.of(SHIFTS, [2, 0, -1, 0, -1, 0], -1)
    np.testing.assert_array_equal(symmetry.arguments()[0], SHIFTS[::2])
    assert len(symmetry) == 6 and Symmetry.of(*symmetry.arguments()) == symmetry


@pytest.mark.parametrize("fermions", [False, True])
@pytest.mark.parametrize(
    ("own", "count"),
    [
        ((SHIFTS[::2], wave(1, 3), 0), 4),
        ((SHIFTS[::3], [1, -1], 0), 6),
        ((DIHEDRAL[[0, 6]], [1, -1], 0), 6),
        ((SHIFTS, wave(2), 0), 2),
    ],
    ids=["complex", "real", "not normal", "all shifts"],
)
def test_a_reduced_sum_gives_the_same_state_with_one_term_for_each_coset(own, count, fermions):
    x, invariances = OCCUPATIONS if fermions else SPINS, Symmetry.of(*own, fermions)
    # This φ has term_h = coefficients[h] φ.
    phi = projection(Symmetry(invariances.permutations, invariances.signs, invariances.characters, fermions), rough)
    whole = Symmetry.of(DIHEDRAL, np.random.default_rng(2).normal(size=(12, 2)) @ [1, 1j], 0, fermions)
    reduced = whole.reduced_by(invariances)
    assert len(reduced) == count and abs(projection(whole, phi)(x)).max() > 1
    np.testing.assert_allclose(projection(reduced, phi)(x), projection(whole, phi)(x), atol=1e-11)


@pytest.mark.parametrize(("k", "spin_flip"), list(itertools.product(range(6), (1, -1))))
def test_a_reduced_sum_is_none_just_where_the_projection_vanishes(k, spin_flip):
    phi = projection(Symmetry.of(SHIFTS[::2], wave(1, 3), -1), rough)
    invariances = Symmetry.of(SHIFTS[::2], wave(1, 3).conj(), -1)
    whole = Symmetry.of(SHIFTS, wave(k), spin_flip)
    reduced, expected = whole.reduced_by(invariances), projection(whole, phi)(SPINS)
    assert (reduced is None) == (abs(expected).max() < 1e-10) == (k % 3 != 1 or spin_flip == 1)
    if reduced is not None:
        assert len(reduced) == 2
        np.testing.assert_allclose(projection(reduced, phi)(SPINS), expected, atol=1e-11)
