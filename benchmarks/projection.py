"""A projection of the step time to many ranks.

The work of one rank is measured, on one core, with its share of the samples of `tfi`. Communication is not:
an allreduce of B bytes on R ranks is taken to cost 2 · LATENCY · log₂R + 2B / BANDWIDTH.
"""

import dataclasses
import math
import os
import warnings
from statistics import median
from typing import Any

from benchmarks.scale import CACHE, sized
from benchmarks.tables import figure, table

SAMPLES, ITERATIONS, OTHER_COLLECTIVES = sized(262144, 4096), 250, 25
NETWORKS = {"2 µs, 10 GB/s": (2e-6, 10e9), "30 µs, 1 GB/s": (30e-6, 1e9)}


def _row(ranks: int) -> list[str]:
    from benchmarks.ours import WORKLOADS, driver_for, take_step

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


def main(*_: Any) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])  # before JAX starts
    from benchmarks.ours import train
    from vmcsr import VmcsrWarning

    warnings.simplefilter("ignore", VmcsrWarning)  # CG is stopped at ITERATIONS
    train("tfi")
    table(
        f"Projected seconds per step of `tfi` with {SAMPLES:,} samples and {ITERATIONS} iterations of CG.",
        ["ranks", "one rank's work, measured", *(f"step at {name}" for name in NETWORKS)],
        [_row(ranks) for ranks in sized((16, 64, 256, 1024), (16,))],
    )
