"""Quenches and spectra of default jobs, against exact ones: python -m benchmarks.dynamics [JOB ...]

The jobs are in benchmarks/jobs/quenches/ and benchmarks/jobs/spectra/. Each runs on one core, and a quench also on two
ranks. Finished runs are kept in the cache.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.exact_evolution import errors_of
from benchmarks.exact_spectra import bethe_edge, exact_lines, l1_errors
from benchmarks.one_core import costs_of_job
from benchmarks.scale import CACHE, sized
from benchmarks.tables import table
from vmcsr.jobs.request import read_request

JOBS = Path(__file__).with_name("jobs")
QUENCHES, SPECTRA = (sorted((JOBS / kind).glob("*.toml")) for kind in ("quenches", "spectra"))
BROADENING = 0.2  # The jobs have J = 1 in spin units, or t = 1.
_MOST_SITES_FOR_LANCZOS = 24
_TOY = sized([], ["system.size=4", "optimizer.steps=2", "sampling.samples=64", "measure.samples=256"])


def _result(job: Path, overrides: list[str], ranks: int = 1) -> dict[str, Any]:
    """Return the result of `job` on so many `ranks`, and on one rank also its costs."""
    folder = CACHE / "dynamics" / f"{job.stem}-on-{ranks}"
    if not (folder / "row.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        arguments = ["--out", folder, *(["--set", *overrides] if overrides else [])]
        costs = {}
        if ranks == 1:
            costs = costs_of_job(min(os.sched_getaffinity(0)), job, *arguments, stdout=sys.stderr)
        else:
            command = ["mpirun", "-n", str(ranks), sys.executable, "-m", "vmcsr", "run", job, *arguments]
            subprocess.run(command, stdout=sys.stderr, check=True)
        (folder / "row.json").write_text(json.dumps(json.loads((folder / "result.json").read_text()) | costs))
    return json.loads((folder / "row.json").read_text())


def _quench_row(job: Path, ranks: int) -> list[str]:
    overrides = [*_TOY, *sized([], ["quench.time=0.1"])]
    result = _result(job, overrides, ranks)
    found = result["quench"]
    errors, bar = errors_of(read_request(job, overrides).first, found)
    trusted = errors[np.array(found["time"]) <= found["trusted_until"]]
    figures = f"{found['trusted_until']:.2f}", f"{trusted.max():.4f}", f"{errors.max():.4f}", f"{bar:.4f}"
    minutes = f"{result['cpu_seconds'] / 60:.1f}" if ranks == 1 else ""
    return [f"`{job.stem}`", str(ranks), f"`{found['ansatz']['kind']}`", *figures, minutes]


def _spectrum_row(job: Path) -> list[str]:
    result, system = _result(job, _TOY), read_request(job, _TOY).first.hamiltonian.completed()
    spectrum = result["dynamical_structure_factor"]
    probe = "zz" if "zz" in spectrum else "nn"
    if system.n_sites <= _MOST_SITES_FOR_LANCZOS:
        errors = l1_errors(spectrum[probe], exact_lines(system, probe, spectrum["q"]), BROADENING)
        error = f"L1: {errors.max():.3f}"
    else:
        edge = np.array(spectrum[probe]["lower_edge"]["mean"][1 : system.n_sites // 2 + 1])
        error = f"lower edge: {abs(edge / bethe_edge(system.n_sites) - 1).max():.1%}"
    samples = "exact sum" if spectrum["samples"] is None else f"{spectrum['samples']:,}"
    costs = f"{result['cpu_seconds'] / 60:.1f}", f"{result['peak_bytes'] / 1e9:.1f}"
    return [f"`{job.stem}`", str(spectrum[probe]["basis"]), samples, error, *costs]


def print_tables(names: list[str], ranks: tuple[int, ...] = (1, 2)) -> None:
    rows = [_quench_row(job, count) for job in QUENCHES if job.stem in names for count in ranks]
    if rows:
        header = ["job", "ranks", "ansatz", "trusted until", "largest error until then", "until t = 1", "error bar"]
        table("Local observables after a quench, against the exact ones.", [*header, "core-minutes"], rows)
    rows = [_spectrum_row(job) for job in SPECTRA if job.stem in names]
    if rows:
        header = ["job", "states", "samples", "largest error over q", "core-minutes", "GB"]
        table("Dynamical structure factors, against the exact ones.", header, rows)


def main(*_: Any) -> None:
    print_tables(
        sized([job.stem for job in QUENCHES + SPECTRA], ["ising-32", "heisenberg-ring-48"]), sized((1, 2), (1,))
    )


if __name__ == "__main__":
    print_tables(sys.argv[1:] or [job.stem for job in QUENCHES + SPECTRA])
