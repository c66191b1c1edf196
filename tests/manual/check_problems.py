"""Whole jobs that take too long for the quick tests: pytest tests/manual/check_problems.py"""

import pytest

from tests.jobs.conftest import job_from, run  # noqa: F401
from tests.jobs.test_hard_problems import assert_near_and_judged_rightly
from tests.released.test_promises import FOLDERS, QUICK, assert_goes_on, name_of


@pytest.mark.parametrize(
    ("name", "exact", "tolerance"),
    [
        ("triangular 3×4", -27.7232, 0.04),
        ("kagome 2×3", -32.1931, 0.04),
        ("bosons on a ring of 8, U = 4", -7.450, 0.01),
        ("spin-1 ring of 8", -11.337, 0.02),
        ("Kitaev 2×2", -6.9282, 0.02),
    ],
)
def test_it_ends_near_the_exact_energy_and_is_judged_rightly(run, name, exact, tolerance):  # noqa: F811
    assert_near_and_judged_rightly(run, name, exact, tolerance)


@pytest.mark.parametrize("stored", [folder for folder in FOLDERS if folder not in QUICK], ids=name_of)
def test_a_stored_folder_goes_on(stored, tmp_path):
    assert_goes_on(stored, tmp_path)
