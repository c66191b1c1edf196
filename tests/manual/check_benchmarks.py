"""Every benchmark, at toy size: pytest tests/manual/check_benchmarks.py"""

import re
import sys

from benchmarks.__main__ import SECTIONS
from tests.launching import ROOT, run_ranks


def test_every_benchmark_prints_its_table():
    done = run_ranks(0, [sys.executable, "-m", "benchmarks", "--quick"], cwd=ROOT, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall(r"--- \|\n\| .*\d", done.stdout)) >= len(SECTIONS) and "nan" not in done.stdout
