"""More of the random programs of tests/backend/lanes/test_programs.py."""

import pytest

from tests.backend.lanes.test_programs import check_program


@pytest.mark.parametrize("seed", range(100, 124))
def test_random_programs(seed):
    check_program(seed)
