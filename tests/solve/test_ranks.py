import sys
from pathlib import Path

import pytest

from tests.launching import BACKENDS, run_ranks

# Model, method and diag_scale. Each back end meets every method, every mode and every solver.
CASES = {
    2: ["mixed:factored:0", "real:matrix_free:0.01"],
    3: ["holomorphic:factored:0", "real:dense:0"],
}


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("backend", BACKENDS)
def test_uneven_shares_agree_with_all_samples_on_one_rank(backend, ranks):
    script = Path(__file__).with_name("agreement_on_ranks.py")
    done = run_ranks(ranks, [sys.executable, script, *CASES[ranks]], backend=backend, timeout=400)
    assert done.stdout.count("checked") == ranks, done.stderr
