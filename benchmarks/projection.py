"""A projection of the step time to many ranks: python -m benchmarks.projection

The work of one rank is measured, on one core, with its share of the samples of `tfi`. Communication is not:
an allreduce of B bytes on R ranks is taken to cost 2 · LATENCY · log₂R + 2B / BANDWIDTH.
"""

import os

os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])

from benchmarks.ours import driver_for, take_step, train  # noqa: E402

# isort: split
import dataclasses  # noqa: E402
import math  # noqa: E402
import warnings  # noqa: E402
from statistics import median  # noqa: E402

from benchmarks.tables import figure, table  # noqa: E402
from benchmarks.workers import CACHE  # noqa: E402
from benchmarks.workloads import WORKLOADS  # noqa: E402
from vmcsr import VmcsrWarning  # noqa: E402

SAMPLES, ITERATIONS, OTHER_COLLECTIVES = 262144, 250, 25
NETWORKS = {"2 µs, 10 GB/s": (2e-6, 10e9), "30 µs, 1 GB/s": (30e-6, 1e9)}


def _row(ranks: int) -> list[str]:
    workload = dataclasses.replace(WORKLOADS["tfi"](), samples=SAMPLES // ranks, rate=0.0)
    driver = driver_for(workload, solver="cg", preconditioner="none", maxiter=ITERATIONS, tol=1e-14)
    driver.restore(CACHE / "tfi")
    steps = [take_step(driver, 1.0) for _ in range(4)][1:]
    work = median(
        step["seconds"]["step"] + step["seconds"]["solve"] * (ITERATIONS / step["info"].iterations - 1)
        for step in steps
    )
    size = 4 * driver.state.n_parameters
    waits = [
        (ITERATIONS + OTHER_COLLECTIVES) * (2 * latency * math.log2(ranks) + 2 * size / bandwidth)
        for latency, bandwidth in NETWORKS.values()
    ]
    return [f"{ranks:,}", figure(work), *(figure(work + wait) for wait in waits)]


if __name__ == "__main__":
    warnings.simplefilter("ignore", VmcsrWarning)  # CG is stopped at ITERATIONS
    train("tfi")
    table(
        f"Projected seconds per step of `tfi` with {SAMPLES:,} samples and {ITERATIONS} iterations of CG.",
        ["ranks", "one rank's work, measured", *(f"step at {name}" for name in NETWORKS)],
        [_row(ranks) for ranks in (16, 64, 256, 1024)],
    )
