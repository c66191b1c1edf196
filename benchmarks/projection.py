"""A projection of the step time to many ranks.

The work of one rank is measured, on one core, with its share of the samples. Communication is not:
an allreduce of B bytes on R ranks is taken to cost 2 · LATENCY · log₂R + 2B / BANDWIDTH.
CG has no preconditioner here. Where a rank has so few samples that CG does not keep its residuals orthogonal, it is
charged a third more iterations.
"""

import dataclasses
import math
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple
from unittest import mock

from benchmarks.scale import CACHE, sized
from benchmarks.tables import figure, table

SAMPLES, ITERATIONS, OTHER_COLLECTIVES = sized(262144, 4096), 250, 40
NAMES, RANKS = ("tfi", "pair", "resnet"), sized((64, 256, 1024), (16,))
NETWORKS = {"2 µs, 10 GB/s": (2e-6, 10e9), "30 µs, 1 GB/s": (30e-6, 1e9)}
# With one rank's samples alone, CG would soon converge. So its pace is taken from its first iterations.
_TIMED_ITERATIONS = 16
_SECONDS = sized(6.0, 0.0)
_WITHOUT_ORTHOGONALISING = 4 / 3


class Work(NamedTuple):
    """What one rank does in a step."""

    rest: float  # the seconds of a step without CG's iterations
    pace: float  # the seconds of one iteration
    iterations: float
    summed_bytes: int  # in one iteration


def _work(name: str, ranks: int) -> Work:
    """Measure the work of one of so many `ranks` on the workload `name`."""
    from benchmarks.ours import WORKLOADS, driver_for, take_step
    from benchmarks.workers import timed
    from vmcsr.solve import iteration

    workload = dataclasses.replace(WORKLOADS[name](), samples=SAMPLES // ranks, rate=0.0)
    driver = driver_for(workload, solver="cg", preconditioner="none", maxiter=_TIMED_ITERATIONS, tol=1e-14)
    driver.restore(CACHE / name)
    loop, loops, orthogonalised = iteration._iterate, [], []

    def timed_loop(*operands: Any, **options: Any) -> Any:
        timed(lambda: operands)  # waits for them
        seconds, result = timed(lambda: loop(*operands, **options))
        loops.append(seconds)
        orthogonalised.append(options["orthogonalise"])
        return result

    for _ in range(2):  # The second compiles the warm start.
        take_step(driver, 1.0)
    rests, paces, end = [], [], time.monotonic() + _SECONDS
    while not paces or time.monotonic() < end:
        loops.clear()
        with mock.patch.object(iteration, "_iterate", timed_loop):
            step = take_step(driver, 1.0)
        paces.append(sum(loops) / step["info"].iterations)
        rests.append(step["seconds"]["step"] - sum(loops))
    iterations = ITERATIONS * (1 if any(orthogonalised) else _WITHOUT_ORTHOGONALISING)
    return Work(median(rests), median(paces), iterations, 4 * driver.state.n_parameters)


def _rows(name: str) -> Iterator[list[str]]:
    first: list[float] = []
    for ranks in RANKS:
        rest, pace, iterations, size = _work(name, ranks)
        sums = [2 * latency * math.log2(ranks) + 2 * size / bandwidth for latency, bandwidth in NETWORKS.values()]
        steps = [rest + iterations * pace + (iterations + OTHER_COLLECTIVES) * each for each in sums]
        first = first or [seconds * ranks for seconds in steps]
        cells = (
            f"{figure(seconds)} ({cost / ranks / seconds:.0%})" for seconds, cost in zip(steps, first, strict=True)
        )
        yield [f"`{name}`", f"{ranks:,}", figure(iterations * pace), figure(rest), *cells]


def main(names: Sequence[str], _: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])  # before JAX starts
    from benchmarks.ours import train
    from vmcsr import VmcsrWarning

    warnings.simplefilter("ignore", VmcsrWarning)  # CG is cut short
    names = [name for name in NAMES if name in names]
    for name in names:
        train(name)
    table(
        f"Projected seconds per step (and efficiency) with {SAMPLES:,} samples and {ITERATIONS} iterations of CG.",
        ["workload", "ranks", "CG, measured", "the rest, measured", *(f"step at {name}" for name in NETWORKS)],
        [row for name in names for row in _rows(name)],
    )
