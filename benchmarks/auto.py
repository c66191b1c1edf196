"""`auto` against the best forced method and solver, over a grid of N and P.

Each contender solves the same few steps of a trained state, and the later ones are timed. A contender is left out if
its arithmetic alone, at this machine's peak rate, would outlast `auto`; if its first iterations show that CG would take
twice as long as `auto`; or if it needs more than the default memory budget.
"""

from benchmarks.ours import driver_for, train

# isort: split
import itertools
import sys
import warnings
from statistics import mean
from typing import Any

import jax
import netket as nk
import numpy as np

import vmcsr
from benchmarks.peak import matmul_rate
from benchmarks.scale import CACHE, TRAINING_STEPS, sized
from benchmarks.tables import figure, table
from benchmarks.workers import timed
from benchmarks.workloads import DIAG_SHIFT, WORKLOADS, ising
from vmcsr.backend.device import Device
from vmcsr.netket.insides import private
from vmcsr.qgt.structure.plan import trace_model
from vmcsr.solve.options import Request
from vmcsr.solve.sizes import Sizes
from vmcsr.solve.solvers.base import solver_named
from vmcsr.solve.task import Task

GRID = {
    "small": (512, 4096, 40960),
    "j1j2": (512, 4096, 40960),
    "tfi": (512, 4096, 40960),
    "mlp": (512, 4096),
    "cnn": (1024,),
}
GRID = sized(GRID, {"tfi": (256,)})
CONTENDERS = [
    *itertools.product(("factored", "dense"), ("cg", "cg+auto", "minsr", "cholesky")),
    ("matrix_free", "cg"),
]
CONTENDERS = sized(CONTENDERS, CONTENDERS[:4:2])
UNTIMED, TIMED, PROBE = 3, 3, 10


def _steps(name: str, n_samples: int) -> tuple[Any, list[tuple]]:
    """The model, and the parameters, samples and local energies of consecutive steps."""
    workload = ising(nk.models.RBM(alpha=1), 1024, 0.005, side=5) if name == "small" else WORKLOADS[name]()
    driver = driver_for(workload, unique=False)
    if name == "small":
        driver.run(TRAINING_STEPS, show_progress=False)
    else:
        train(name)
        driver.restore(CACHE / name)
    state, steps = driver.state, []
    for _ in range(UNTIMED + TIMED):
        state.n_samples = n_samples
        steps.append((state.parameters, state.samples, state.local_estimators(workload.hamiltonian).data))
        state.n_samples = workload.samples
        driver.run(1, show_progress=False)
    return private.apply_function(state), steps


def _solve(apply_fun: Any, steps: list[tuple], **options: Any) -> tuple[list[float], list[Any]]:
    sr = vmcsr.NaturalGradient(apply_fun, diag_shift=DIAG_SHIFT, **options)
    state, seconds, infos = sr.init(steps[0][0]), [], []
    for step in steps:
        took, (_, state, info) = timed(lambda state=state, step=step: sr.update(state, *step))
        seconds.append(took)
        infos.append(info)
    return seconds, infos


def _per_step(apply_fun: Any, steps: list[tuple], **options: Any) -> float:
    """Of code that is compiled already. Short runs are repeated, and the fastest counts."""
    runs, spent = [], 0.0
    while spent < sized(1.0, 1e-9):
        seconds, _ = _solve(apply_fun, steps, **options)
        runs.append(mean(seconds[UNTIMED:]))
        spent += sum(seconds)
    return min(runs)


def _label(info: Any) -> str:
    return f"{info.method}, {info.solver}" + " with modes" * (info.preconditioner == "recycled")


def _row(name: str, n_samples: int, peak: float) -> list[str]:
    apply_fun, steps = _steps(name, n_samples)
    seconds, infos = _solve(apply_fun, steps)
    auto, found = mean(seconds[UNTIMED:]), []
    model = trace_model(apply_fun, steps[0][0], {}, np.asarray(steps[0][1])[0, 0])
    iterations: dict[str, int] = {}
    for method, contender in CONTENDERS:
        solver, _, preconditioner = contender.partition("+")
        plan = model.plan(infos[-1].mode, factored=method == "factored")
        sizes = Sizes(plan, (n_samples,), method, False, Device.here())
        costs = solver_named(solver, Task(Request(solver, 1e-5, None), sizes, DIAG_SHIFT))
        needed = iterations.get(contender, 1) if solver == "cg" else 1
        if not costs.fits() or (costs.flops() + needed * sizes.product_flops) / peak > auto:
            continue
        options = {"method": method, "solver": solver, "preconditioner": preconditioner or "none"}
        if contender in iterations:
            short, longer = (_solve(apply_fun, steps[:2], maxiter=k, **options)[0][1] for k in (1, 1 + PROBE))
            if short + (longer - short) * needed / PROBE > 2 * auto:
                continue
        seconds, forced = _solve(apply_fun, steps[UNTIMED - 1 : UNTIMED + 1], **options)
        if solver == "cg":
            iterations.setdefault(contender, forced[-1].iterations)
        if seconds[-1] < 1.5 * auto or (preconditioner and seconds[-1] < 3 * auto):
            seconds = [_per_step(apply_fun, steps, **options)]
        found.append((seconds[-1], _label(forced[-1])))
        print(f"{name}, {n_samples}: {found[-1]}, {forced[-1].iterations} iterations", file=sys.stderr)
    (best, label), auto = min(found), _per_step(apply_fun, steps)
    jax.clear_caches()
    counts = [f"{n_samples:,}", f"{sum(leaf.size for leaf in jax.tree.leaves(steps[0][0])):,}"]
    row = [f"`{name}`", *counts, _label(infos[-1]), figure(auto), label, figure(best), f"{auto / best:.2f}"]
    print(row, file=sys.stderr)
    return row


def main(names: list[str], _: int) -> None:
    warnings.simplefilter("ignore", vmcsr.VmcsrWarning)  # the probes stop early
    peak = matmul_rate(np.float32)
    table(
        "Seconds for a solve: `auto` against the best forced choice.",
        ["model", "N", "P", "`auto` took", "seconds", "best forced", "seconds", "ratio"],
        [
            _row(name, n_samples, peak)
            for name, sizes in GRID.items()
            for n_samples in sizes
            if name.replace("small", "tfi") in names
        ],
    )
