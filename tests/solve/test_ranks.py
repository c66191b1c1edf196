import json
import sys
from pathlib import Path

import pytest

from tests.launching import BACKENDS, run_ranks

pytestmark = pytest.mark.slow

# Model, method and diag_scale. Each back end meets every method, every mode and every solver.
CASES = {
    2: ["mixed:factored:0", "real:matrix_free:0.01"],
    3: ["holomorphic:factored:0", "real:dense:0"],
}
VARIANTS = {
    ("mpi4py", 2): ["march", "freezing", "norm_constraint"],
    ("mpi4jax", 2): ["clipping", "signal_to_noise"],
}


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "backend", [BACKENDS[0], pytest.param("mpi4jax", marks=[*BACKENDS[1].marks, pytest.mark.slow])]
)
def test_uneven_shares_agree_with_all_samples_on_one_rank(backend, ranks):
    script = Path(__file__).with_name("agreement_on_ranks.py")
    done = run_ranks(
        ranks,
        [sys.executable, script, *CASES[ranks], *VARIANTS.get((backend, ranks), [])],
        backend=backend,
        timeout=400,
    )
    assert done.stdout.count("checked") == ranks, done.stderr


def test_collectives_and_bytes_are_as_documented_and_drift_is_mended():
    """The table is in docs/clusters.md."""
    done = run_ranks(2, [sys.executable, Path(__file__).with_name("traffic_on_ranks.py")], backend="mpi4py")
    assert done.returncode == 0, done.stderr
    P, N, factors = 300, 600, 12 + 25
    panels = {"minsr": 3, "cholesky": 2}
    expected = {
        "cg": lambda k: (17 + k, 4 * P * k),
        "cholesky": lambda k: (16 + 2 * panels["cholesky"] + 2 * k, 6 * P**2 + 8 * P * k),
        "minsr": lambda k: (18 + 2 * panels["minsr"] + 2 * k, 4 * N**2 + 2 * N * factors + (8 * P + 4 * N) * k),
        "pinv": lambda _: (16, 8 * P**2),
    }
    for solver, (iterations, collectives, n_bytes) in json.loads(done.stdout).items():
        count, most = expected[solver](iterations)
        assert collectives == count, solver
        assert n_bytes <= most + 100 * P, solver
