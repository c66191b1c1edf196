"""Do the error bars of Green-function Monte Carlo hold? Walks with many seeds, against exact energies.

The jobs are in benchmarks/jobs/gfmc/. A good guide comes from the state that a job has optimised, and a poor one from
its random first state. A job may replace either by a Jastrow factor, so each is also forced to guide the walk itself.
"""

import vmcsr.netket  # noqa: F401

# isort: split
import math
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.scale import sized
from benchmarks.tables import table
from vmcsr import VmcsrWarning
from vmcsr.jobs.request import read_request
from vmcsr.jobs.resolve import resolve
from vmcsr.jobs.run import run_plan
from vmcsr.jobs.stopping import StopRequest
from vmcsr.measure.gfmc import pilot
from vmcsr.parallel import SERIAL

JOBS = sorted((Path(__file__).with_name("jobs") / "gfmc").glob("*.toml"))
SEEDS = sized(20, 1)
_TOY = ["optimizer.steps=2", "sampling.samples=64", "measure.gfmc=0.002"]


def _result(job: Path, folder: Path, *overrides: str) -> dict[str, Any]:
    plan = resolve(read_request(job, [*sized([], _TOY), *overrides]))
    return run_plan(plan, folder, SERIAL, StopRequest(None)).result


def _figures(job: Path, *overrides: str) -> list[str]:
    """Walk from one state of `job` with every seed, and compare the energies with the exact one."""
    results = []
    for seed in range(1, SEEDS + 1):
        with tempfile.TemporaryDirectory() as folder:
            results.append(_result(job, Path(folder), *overrides, "optimizer.steps=0", f"sampling.seed={seed}"))
    exact, walks = results[0]["exact_energy"], [result["gfmc"] for result in results]
    deviations = np.array([walk["energy"] - exact for walk in walks])
    errors = np.array([walk["energy_error"] for walk in walks])
    return [
        f"{np.median([result['energy'] for result in results]) - exact:.2g}",
        " or ".join(sorted({walk["guide"] for walk in walks})),
        f"{deviations.mean():+.2g}",
        f"{np.median(errors):.2g}",
        f"{np.count_nonzero(abs(deviations) < 2 * errors)} of {SEEDS}",
    ]


def _rows(job: Path) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as optimised:
        _result(job, Path(optimised), "measure.gfmc=false")
        for label, overrides in {"optimised": [f"ansatz.init='{optimised}'"], "random": []}.items():
            yield [f"`{job.stem}`", label, *_figures(job, *overrides)]
            with mock.patch.object(pilot, "_GAIN_OF_A_CHEAPER_GUIDE", math.inf):
                yield [f"`{job.stem}`", f"{label}, forced", *_figures(job, *overrides)]


def main(*_: Any) -> None:
    with warnings.catch_warnings(action="ignore", category=VmcsrWarning):
        rows = [row for job in sized(JOBS, JOBS[-1:]) for row in _rows(job)]
    header = ["job", "state", "its error", "guide", "mean deviation", "error bar", "within two error bars"]
    table("Energies of Green-function Monte Carlo, counted from the exact ones.", header, rows)
