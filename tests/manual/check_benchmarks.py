"""Every benchmark, at toy size: pytest tests/manual/check_benchmarks.py"""

import re
import sys

import pytest

from benchmarks.__main__ import SECTIONS
from tests.launching import ROOT, run_ranks

# These share nothing in the cache with the others, so the two parts can run at once.
OF_JOBS = ["results", "control", "variants", "tolerance", "accuracy", "suite", "ladder", "gfmc", "records", "dynamics"]


@pytest.mark.parametrize(
    "sections", [[name for name in SECTIONS if name not in OF_JOBS], OF_JOBS], ids=["steps", "jobs"]
)
def test_every_benchmark_prints_its_table(sections):
    done = run_ranks(0, [sys.executable, "-m", "benchmarks", "--quick", *sections], cwd=ROOT, timeout=1200)
    assert done.returncode == 0, f"The end of stderr:\n{done.stderr[-4000:]}\nThe end of stdout:\n{done.stdout[-1000:]}"
    assert len(re.findall(r"--- \|\n\| .*\d", done.stdout)) >= len(sections) and "nan" not in done.stdout
