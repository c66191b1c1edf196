"""Distinct rows with counts stand for the samples exactly, in few shapes."""

import numpy as np
import pytest

from vmcsr.errors import InputError
from vmcsr.qgt.unique import distinct_samples, first_occurrences


def repeated(n_distinct, n_samples, n_sites=13):
    numbers = np.random.default_rng(0).permutation(np.arange(n_samples) % n_distinct)
    return (2 * (numbers[:, None] >> np.arange(n_sites) & 1) - 1).astype(np.int8)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float64])
@pytest.mark.parametrize("n_sites", [1, 8, 11, 70])
def test_first_occurrences_agree_with_numpy(dtype, n_sites):
    rng = np.random.default_rng(n_sites)
    x = rng.choice([-1, 1], (300, n_sites)).astype(dtype)[rng.integers(300, size=1000)]
    index, inverse = first_occurrences(np.asfortranarray(x))
    np.testing.assert_array_equal(index, np.sort(np.unique(x, axis=0, return_index=True)[1]))
    np.testing.assert_array_equal(x[index][inverse], x)


def test_rows_with_one_hash_are_not_merged():
    def mix(word):
        word ^= word >> 32
        word = word * 0x9E3779B97F4A7C15 % 2**64
        return word ^ word >> 29

    x = np.array([[1, mix(1)], [2, mix(2)]], np.uint64)  # The second word cancels the first.
    np.testing.assert_array_equal(first_occurrences(x)[1], [0, 1])


def test_weighted_rows_give_the_same_averages():
    x = repeated(100, 1001)
    distinct = distinct_samples(x.reshape(7, 143, -1))
    assert len(distinct.samples) == 126 and np.count_nonzero(distinct.counts) == 100
    np.testing.assert_array_equal(distinct.samples[distinct.inverse], x)
    np.testing.assert_array_equal(distinct.samples, x[distinct.index])
    rows = distinct.samples.astype(float)
    np.testing.assert_array_equal(rows.T * distinct.counts @ rows, x.T.astype(float) @ x)


def test_sizes_are_few():
    sizes = {len(distinct_samples(repeated(n, 1024), True).samples) for n in range(1, 1025, 7)}
    assert sizes == {64, 128, 256, 512, 1024}


def test_it_switches_on_when_an_eighth_of_the_rows_repeat():
    assert distinct_samples(repeated(897, 1024)) is None
    assert len(distinct_samples(repeated(896, 1024)).samples) == 1024
    assert len(distinct_samples(repeated(512, 1024)).samples) == 512
    assert distinct_samples(repeated(2, 1024), unique=False) is None
    assert distinct_samples(np.zeros((0, 4)), unique=True) is None
    with pytest.raises(InputError, match="unique is"):
        distinct_samples(repeated(2, 8), unique="on")
